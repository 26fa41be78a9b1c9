"""Media, thinking and tool calls, into the log and out again."""

import io

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import (
    AudioBlock,
    CacheControl,
    CachePoint,
    ChatMessage,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    VideoBlock,
)

from contextmode import ContextMode, InputError
from llamaindex_contextmode import ContextModeMemory
from tests.llamaindex.hosts import PNG, assistant, small_talk, text_of, user, weather

MEDIA = [
    ImageBlock(image=PNG, detail="low"),
    ImageBlock(url="https://example.com/map.png"),
    AudioBlock(audio=b"\xff\xfb\x90 sound", format="mp3"),
    AudioBlock(url="https://example.com/tour.mp3"),
    VideoBlock(video=b"\xff film", video_mimetype="video/mp4"),
    DocumentBlock(data=b"%PDF-1.4 \xff", title="ticket", document_mimetype="application/pdf"),
    DocumentBlock(url="https://example.com/ticket.pdf"),
]


def thought(words, *blocks):
    thinking = ThinkingBlock(content=words, additional_information={"signature": "c2lnbmVk"})
    return ChatMessage(role="assistant", blocks=[thinking, *blocks])


def result(text, call_id="c1"):
    return ChatMessage(role="tool", content=text, additional_kwargs={"tool_call_id": call_id})


def call(**arguments):
    return ToolCallBlock(tool_call_id="c1", tool_name="search", tool_kwargs=arguments)


def thinking_in(messages):
    return [b.content for message in messages for b in message.blocks if isinstance(b, ThinkingBlock)]


def test_every_kind_of_block_comes_back_unchanged_from_a_file(tmp_path):
    history = [
        ChatMessage(
            blocks=[TextBlock(text="Look."), *MEDIA, CachePoint(cache_control=CacheControl(type="ephemeral"))]
        ),
        thought("Search first.", TextBlock(text="One moment."), call(query="ferry")),
        ChatMessage(
            role="tool",
            blocks=[CitableBlock(title="Guide", source="guide.pdf", content=[TextBlock(text="At noon.")])],
            additional_kwargs={"tool_call_id": "c1"},
        ),
        ChatMessage(role="model", content="At noon.", additional_kwargs={"thought_signature": b"\xff\x00"}),
        user("<|endoftext|> \0 🙂"),
        ChatMessage(role="assistant", blocks=[TextBlock(text="One."), TextBlock(text="Two.")]),
    ]
    options = {"session_id": "s", "store": tmp_path / "memory.db", "max_tokens": 20_000}
    ContextModeMemory.from_defaults(**options).put_messages(history)

    reopened = ContextModeMemory.from_defaults(**options)
    assert reopened.get_all() == history
    assert reopened.get() == history
    reopened.set(history)
    assert reopened.get_all() == history


def test_media_survive_as_openai_parts_alone():
    first, second = (ContextModeMemory.from_defaults(max_tokens=20_000) for _ in range(2))
    first.put(ChatMessage(blocks=[TextBlock(text="Look."), *MEDIA]))

    second.session.extend(first.session.build().to_openai())

    assert second.get_all() == first.get_all()


def test_an_attachment_that_llamaindex_has_no_block_for_becomes_a_note():
    session = ContextMode().session("s")
    session.add(
        "user", [{"type": "file", "file": {"file_id": "f1"}}, {"type": "image_url", "image_url": "no url"}]
    )

    assert (
        text_of(ContextModeMemory.from_session(session).get())
        == "[file omitted]\n[unreadable image_url omitted]"
    )


def test_an_attached_file_or_stream_is_kept_as_it_was_when_sent(tmp_path):
    upload = tmp_path / "upload.png"
    upload.write_bytes(PNG)
    message = ChatMessage(blocks=[ImageBlock(path=upload), ImageBlock(image=io.BytesIO(PNG))])
    memory = ContextModeMemory.from_defaults()

    memory.put(message)
    upload.unlink()

    assert [block.resolve_image().read() for block in memory.get()[0].blocks] == [PNG, PNG]
    with pytest.raises(InputError, match="cannot be read"):
        memory.put(message)


async def test_a_question_with_an_image_stays_through_a_tool_loop(provider, llm):
    memory = ContextModeMemory.from_defaults()
    question = ChatMessage(blocks=[ImageBlock(image=PNG), TextBlock(text="How is the weather?")])

    await FunctionAgent(tools=[weather], llm=llm).run(question, memory=memory)

    assert [request.text.count("How is the weather?") for request in provider.requests] == [1, 1]
    assert provider.requests[1].messages[0]["content"][0]["type"] == "image_url"


def test_signed_thinking_from_elsewhere_goes_once_the_prompt_differs_from_the_conversation():
    memory = ContextModeMemory.from_defaults()
    unsigned = ChatMessage(role="assistant", blocks=[ThinkingBlock(content="free"), TextBlock(text="Hi.")])
    memory.put_messages([user("Hi."), unsigned, user("Well?"), thought("finished", TextBlock(text="Yes."))])
    memory.put_messages([user("Search."), thought("running", call()), result("Found.")])
    assert thinking_in(memory.get()) == ["free", "finished", "running"]

    memory.session.pin("Be brief.")

    assert thinking_in(memory.get()) == ["free"]
    assert thinking_in(memory.get_all()) == ["free", "finished", "running"]


def test_thinking_that_was_masked_is_dropped():
    memory = ContextModeMemory.from_defaults(redact="personal")
    memory.put_messages([user("Hello."), thought("Nothing personal.", TextBlock(text="Hi."))])
    memory.put_messages([user("Who am I?"), thought("Write to ann@example.com.", TextBlock(text="OK."))])

    assert thinking_in(memory.get()) == ["Nothing personal."]
    assert "ann@example.com" not in str(memory.session.dump())


def test_thinking_and_arguments_count_and_are_cut():
    memory = ContextModeMemory.from_defaults(max_tokens=400)
    long_call = thought("Let me think. " * 500, call(text="A long draft. " * 500))
    long_call.additional_kwargs["tool_calls"] = [{"id": "c1", "input": {"text": "A long draft. " * 500}}]
    memory.put_messages([user("Write it."), long_call, result("Saved as D-17. " + "More detail. " * 500)])

    question, cut_call, cut_result, *restart = memory.get()

    # The model is unknown, and an older one refuses a running loop that has lost its signed thinking.
    assert [message.role for message in restart] == ["assistant", "user"]
    assert memory.session.tokenizer.count(question.model_dump_json() + cut_call.model_dump_json()) < 400
    assert [(type(block), block.tool_call_id) for block in cut_call.blocks[-1:]] == [(ToolCallBlock, "c1")]
    assert cut_result.additional_kwargs == {"tool_call_id": "c1"}
    assert "D-17" in cut_result.content
    assert "[shortened; handle" in cut_result.content


def test_reasoning_outside_the_blocks_counts_too():
    reply = ChatMessage(role="assistant", content="Yes.", additional_kwargs={"thinking": "Well now. " * 500})
    memory = ContextModeMemory.from_defaults(max_tokens=300, chat_history=[user("Is it?"), reply])

    shown = memory.get(input="Why?")[-1]

    assert shown.content.startswith("Yes.")
    assert shown.additional_kwargs == {}


@pytest.mark.parametrize(
    "reply",
    [
        {
            "additional_kwargs": {
                "tool_calls": [{"id": "c1", "function": {"name": "search", "arguments": "{}"}}]
            }
        },
        {"additional_kwargs": {"tool_calls": [{"id": "c1", "name": "search", "input": {}}]}},
        {"blocks": [ToolCallBlock(tool_name="search")]},
    ],
    ids=["openai", "anthropic", "no id"],
)
def test_each_clients_form_of_a_call_stays_with_its_result(reply):
    turn = [user("Search."), ChatMessage(role="assistant", **reply), result("Found."), assistant("Done.")]
    memory = ContextModeMemory.from_defaults()

    memory.put_messages([*small_talk(1), *turn])

    assert memory.get()[2:] == turn
