"""Blocks that belong together stay or go together, and messages come in an order that providers take."""

import base64
import json
from itertools import pairwise

import pytest
from hypothesis import given
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import custom_tool
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from mistral_common.exceptions import InvalidMessageStructureException
from mistral_common.protocol.instruct.converters import convert_openai_messages
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import MistralRequestValidator, ValidationMode

from contextmode import ContextMode, InputError, Policy
from langchain_contextmode import ContextModeMiddleware, prepare, with_context
from llamaindex_contextmode import ContextModeMemory
from tests.core import histories
from tests.llamaindex.hosts import PNG
from tests.providers.test_reasoning import one_worker
from tests.support.provider import Call, Provider, Reply
from tests.support.provider_hosts import AGENTS, CONFIG, NEW_CLAUDE, middleware_agent

LONG = " ".join(f"Sentence {number} is about the harbour." for number in range(600))
SCREENSHOT = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


@pytest.mark.parametrize("found", ["Sun.", LONG], ids=["whole", "cut"])
@pytest.mark.parametrize(
    "name", ["langchain claude 5.5", "langchain claude 5.5, standard blocks", "core claude 5.5"]
)
def test_a_web_search_stays_or_goes_with_its_result_and_the_answer_stays(name, found):
    with Provider(lambda _: Reply("It is sunny.", thinking="Search.", found=found)) as provider:
        ask = AGENTS[name](provider, one_worker(1000))
        ask("What is the weather?")
        ask("And tomorrow?")
    follow_up = provider.requests[-1]
    assert "It is sunny." in follow_up.text and follow_up.tokens <= 1000
    assert ("server_tool_use" in str(follow_up.body)) == (found != LONG)


@pytest.mark.parametrize("version", ["responses/v1", "v1", "v0"])
@pytest.mark.parametrize("answer", ["It is sunny.", LONG], ids=["whole", "cut"])
def test_responses_items_stay_or_go_with_their_reasoning(answer, version):
    with Provider(lambda _: Reply(answer, thinking="Search.", found="Sun.")) as provider:
        ask = middleware_agent(provider.chat_responses(output_version=version), one_worker(1000))
        ask("What is the weather?")
        ask("And tomorrow?")
    kinds = {item["type"] for item in provider.requests[-1].body["input"]}
    assert kinds == ({"message"} if answer == LONG else {"message", "reasoning", "web_search_call"})


def test_a_custom_tools_long_result_is_cut_and_keeps_its_type():
    @custom_tool
    def run(code: str) -> str:
        """Run code."""
        return LONG

    with Provider(
        lambda r: "Done." if r.follows_tool else Reply(calls=[Call("run", "ls")], thinking="Run.")
    ) as provider:
        middleware_agent(provider.chat_responses(), one_worker(1000), tools=[run])("List the files.")
    output = provider.requests[-1].body["input"][-1]
    assert output["type"] == "custom_tool_call_output"
    assert "Sentence 0 is" in output["output"] and "[shortened" in output["output"]


@pytest.mark.parametrize(
    "content", [SCREENSHOT, [{"type": "input_image", "image_url": SCREENSHOT}]], ids=["url", "block"]
)
def test_computer_calls_keep_their_screenshots_through_a_long_run_and_an_interruption(content):
    memory, messages = ContextMode(policy=Policy(max_tokens=2000)), [HumanMessage("Book it.")]
    with Provider(
        lambda _: Reply(calls=[Call("computer", {"type": "screenshot"})], thinking="Look."), max_tokens=2000
    ) as provider:
        model = provider.chat_responses()
        for step in range(14):
            messages.append(reply := model.invoke(prepare(memory, messages, CONFIG, model=model)))
            kind = {"type": "computer_call_output"}
            result = ToolMessage(content, tool_call_id=reply.content[-1]["call_id"], additional_kwargs=kind)
            messages.append(HumanMessage("Stop, try again.") if step == 11 else result)
    assert all(
        request.body["input"][-1]["output"]["image_url"] == SCREENSHOT for request in provider.requests[1:12]
    )


@pytest.mark.parametrize(
    "block",
    [
        {
            "type": "search_result",
            "title": "Guide",
            "source": "guide.md",
            "content": [{"type": "text", "text": LONG}],
        },
        {"type": "json", "json": {"notes": LONG.split(". ")}},
        {"type": "next_years_block", "body": LONG},
    ],
    ids=lambda block: block["type"],
)
def test_a_long_result_in_a_block_is_cut_like_text_and_can_be_reopened(block):
    memory = ContextMode(policy=Policy(max_tokens=600))
    call = AIMessage("", tool_calls=[{"id": "a", "name": "find", "args": {}}])
    *_, result = prepare(
        memory, [HumanMessage("Find it."), call, ToolMessage([block], tool_call_id="a")], CONFIG
    )
    assert "Sentence 0 is" in result.text and "[shortened" in result.text
    assert "Sentence 300 is" in memory.session("chat").reopen(result.text.split()[-1][:-1])


@pytest.mark.parametrize("max_tokens", [300, 20_000])
def test_a_block_of_an_unknown_type_is_never_parted_from_its_message(max_tokens):
    block, session = (
        {"type": "next_years_block", "id": "x"},
        ContextMode(policy=Policy(max_tokens=max_tokens)).session("chat"),
    )
    session.extend([{"role": "user", "content": "Hello."}, {"role": "assistant", "content": [block, LONG]}])
    *earlier, question = session.build([LONG, block]).to_openai()
    replies = [
        message["content"]
        for message in earlier
        if "Sentence 0" in str(message) and message["role"] == "assistant"
    ]
    assert replies == ([[block, {"type": "text", "text": LONG}]] if max_tokens > 300 else [])
    assert block in question["content"]


def test_an_answer_goes_when_the_block_that_it_answers_has_gone():
    request = {"type": "mcp_approval_request", "id": "mcpr_1"}
    approval = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
    for asked, kept in (([request], True), ("Hm.", False)):
        session = ContextMode().session("chat")
        session.extend([{"role": "user", "content": "Go."}, {"role": "assistant", "content": asked}])
        assert (session.build([approval]).to_openai()[-1]["content"] == [approval]) == kept


def test_the_core_keeps_fields_that_it_does_not_know(tmp_path):
    call = {
        "id": "a",
        "type": "function",
        "function": {"name": "f", "arguments": "{}"},
        "extra_content": {"google": "sig"},
    }
    reply = {
        "role": "assistant",
        "content": None,
        "tool_calls": [call],
        "reasoning_content": "Ask ann@example.com.",
        "novel": [1],
    }
    said = [
        {"role": "user", "content": "Go."},
        reply,
        {"role": "tool", "tool_call_id": "a", "content": "Done."},
    ]
    ContextMode(tmp_path / "memory.db").session("chat").extend(said)
    session = ContextMode(tmp_path / "memory.db").session("chat")
    assert session.build().to_openai() == ContextMode().load(session.dump()).build().to_openai() == said

    masked = ContextMode(policy=Policy(redact="personal")).session("chat")
    masked.extend(said)
    assert "example.com" not in json.dumps(masked.dump())


@pytest.mark.parametrize("before", [[], [TextBlock(text="\n")]], ids=["alone", "after blank text"])
def test_a_gemini_call_in_llamaindex_keeps_its_signature_at_its_index(before):
    call = ToolCallBlock(tool_call_id="write", tool_name="write", tool_kwargs={"text": LONG})
    signatures = {"thought_signatures": [*[None] * len(before), b"\xffsigned"]}
    memory = ContextModeMemory.from_defaults(max_tokens=500)
    memory.put_messages(
        [
            ChatMessage("Write it."),
            ChatMessage(role="model", blocks=[*before, call], additional_kwargs=signatures),
            ChatMessage("Done.", role="tool", additional_kwargs={"tool_call_id": "write"}),
        ]
    )
    reply = memory.get()[1]
    by_type = dict(zip(map(type, reply.blocks), reply.additional_kwargs["thought_signatures"], strict=True))
    assert by_type[ToolCallBlock] == b"\xffsigned" and "[shortened" in str(reply.blocks)


CALL = AIMessage("\n", tool_calls=[{"id": "a", "name": "read", "args": {}}])


@pytest.mark.parametrize(
    "between", [[CALL], [CALL, ToolMessage("Fine.", tool_call_id="a")], [AIMessage(" ")], []]
)
@pytest.mark.parametrize(
    ("client", "model"), [("chat_openai", "mistral-large"), ("chat_anthropic", NEW_CLAUDE)]
)
def test_a_turn_with_no_answer_is_closed_before_the_next(client, model, between):
    with Provider() as provider:
        chain = with_context(getattr(provider, client)(model=model))
        chain.invoke([HumanMessage("First."), *between, HumanMessage("Second.")], CONFIG)
    assert provider.requests[0].texts[-1].endswith("Second.")


def test_a_prompt_that_is_resent_as_the_history_stores_none_of_our_replies():
    session = ContextMode().session("chat")
    session.reconcile([{"role": "user", "content": "First."}])
    session.reconcile(
        [
            *session.build("Second.", model="mistral-large").to_openai(),
            {"role": "assistant", "content": "Hi."},
        ]
    )
    assert [row["content"] for row in session.transcript()] == ["First.", "Second.", "Hi."]


def test_a_system_message_with_a_providers_blocks_stays_in_its_place():
    tools = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [{"type": "function", "name": "refund"}],
    }
    said = [
        HumanMessage("Hello."),
        AIMessage("Hi."),
        HumanMessage("Refund me."),
        SystemMessage([tools, {"type": "text", "text": "You may refund."}]),
    ]
    with Provider() as provider:
        agent = create_agent(
            provider.chat_responses(), system_prompt="Be brief.", middleware=[ContextModeMiddleware()]
        )
        agent.invoke({"messages": said}, CONFIG)
    assert provider.requests[0].texts == ["Be brief.", "Hello.", "Hi.", "Refund me.", "You may refund."]
    assert provider.requests[0].body["input"][-2] == tools
    with pytest.raises(InputError, match="additional_tools"):
        ContextMode().session("chat").add("system", [tools])


class _Validator(MistralRequestValidator):
    _allow_tool_call_and_content = True  # As for Mistral's current models, whose clients rewrite call ids.


def validate_for_mistral(messages):
    _Validator(ValidationMode.test).validate_request(
        ChatCompletionRequest(messages=convert_openai_messages(messages))
    )


def test_mistrals_validator_refuses_a_call_with_no_result():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    user, reply = {"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}
    with pytest.raises(InvalidMessageStructureException):
        validate_for_mistral([user, {"role": "assistant", "tool_calls": [call]}, reply, user])


@histories.quick(80)
@given(histories.histories(), histories.policies, histories.prose.filter(str.strip))
def test_generated_histories_pass_mistrals_own_validator(history, policy, question):
    session = ContextMode(policy=policy.replace(max_tokens=policy.max_tokens + 200)).session("chat")
    session.extend(history)
    # Its API has no speakers' names, and takes pictures only from users.
    messages = [
        {
            **{key: value for key, value in data.items() if key != "name"},
            "content": message.preface + message.text,
        }
        for message in session.build(question, model="mistral-large").messages
        for data in [message.to_openai()]
    ]
    validate_for_mistral(messages)
    assert ("user", "user") not in pairwise(message["role"] for message in messages)
