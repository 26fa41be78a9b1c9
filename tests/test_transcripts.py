"""Transcript and probe files, as libraries write them and as people save them."""

import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ThinkingBlock, ToolCallBlock
from llama_index.core.storage.chat_store import SimpleChatStore

from contextmode.errors import InputError
from contextmode.evaluate import Probe, read_probes, read_transcript, validity_problems
from contextmode.transcripts import json_files

CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"parcel":"ZX-41"}'}}
CHAT = [
    {"role": "system", "content": "You track parcels."},
    {"role": "user", "content": "Where is ZX-41? 谢谢"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "In Leeds", "tool_call_id": "c1"},
    {"role": "assistant", "content": "It is in Leeds."},
]
LANGCHAIN = [
    SystemMessage("You track parcels."),
    HumanMessage("Where is ZX-41? 谢谢"),
    AIMessage(
        [
            {"type": "thinking", "thinking": "Look it up.", "signature": "s"},
            {"type": "tool_use", "id": "c1", "name": "track", "input": {"parcel": "ZX-41"}},
        ],
        tool_calls=[{"id": "c1", "name": "track", "args": {"parcel": "ZX-41"}}],
    ),
    ToolMessage("In Leeds", tool_call_id="c1"),
    AIMessageChunk("It is in Leeds."),
]
LLAMAINDEX = [
    ChatMessage(role="system", content="You track parcels."),
    ChatMessage(role="user", content="Where is ZX-41? 谢谢"),
    ChatMessage(
        role="assistant",
        blocks=[
            ThinkingBlock(content="Look it up."),
            ToolCallBlock(tool_call_id="c1", tool_name="track", tool_kwargs={"parcel": "ZX-41"}),
        ],
    ),
    ChatMessage(role="tool", content="In Leeds", additional_kwargs={"tool_call_id": "c1"}),
    ChatMessage(role="chatbot", content="It is in Leeds."),
]
LLAMAINDEX_DUMPS = [message.model_dump(mode="json") for message in LLAMAINDEX]
NULLS = dict.fromkeys(["name", "tool_calls", "tool_call_id", "function_call", "refusal", "at"])
HELLO = {"role": "user", "content": "Hello"}
BYE = {"role": "user", "content": "Bye"}


def lines(values, separator="\n"):
    return separator.join(json.dumps(value, ensure_ascii=False) for value in values)


def chat_store(**chats):
    return {**SimpleChatStore().to_dict(), "store": chats}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / "chat.json"
        text = data if isinstance(data, str | bytes) else json.dumps(data)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


FORMS = {
    "openai list": CHAT,
    "openai request": {"model": "any", "messages": CHAT},
    "openai lines": lines(CHAT),
    "one object on a line": lines([{"messages": CHAT}]) + "\n",
    "null fields": [{**NULLS, **message} for message in CHAT],
    "messages_to_dict": messages_to_dict(LANGCHAIN),
    "dumpd": dumpd(LANGCHAIN),
    "dumpd of a graph's state": dumpd({"messages": LANGCHAIN}),
    "langchain model_dump": lines(message.model_dump() for message in LANGCHAIN),
    "llamaindex dumps": LLAMAINDEX_DUMPS,
    "chat store": chat_store(ann=LLAMAINDEX_DUMPS),
    "bom and crlf": "\ufeff" + json.dumps(CHAT, indent=2).replace("\n", "\r\n"),
    "blank lines": "\r\n" + lines(CHAT, "\r\n  \r\n") + "\r\n\r\n",
    "roles in another case": [{**message, "role": message["role"].title() + " "} for message in CHAT],
    "keys in another case": [{key.title(): value for key, value in message.items()} for message in CHAT],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_messages(saved, form):
    assert read_transcript(saved(FORMS[form])) == CHAT


@pytest.mark.parametrize("objects", [LANGCHAIN, LLAMAINDEX])
def test_framework_objects_need_no_file(objects):
    assert read_transcript(objects) == CHAT


def test_sharegpt_results_are_paired_with_their_calls(saved):
    turns = [
        {"from": "human", "value": "Where is ZX-41?"},
        {"from": "function_call", "value": '{"name": "track", "arguments": {"parcel": "ZX-41"}}'},
        {"from": "observation", "value": "In Leeds"},
        {"from": "gpt", "value": "It is in Leeds."},
    ]
    messages = read_transcript(saved([{"id": "a", "system": "You track parcels.", "conversations": turns}]))
    assert [message["role"] for message in messages] == [message["role"] for message in CHAT]
    assert messages[2]["tool_calls"][0]["function"] == CALL["function"]
    assert validity_problems(messages) == []


def test_a_llamaindex_image_becomes_an_openai_part(saved):
    blocks = [TextBlock(text="Look"), ImageBlock(url="https://example.com/a.png")]
    [message] = read_transcript(saved(ChatMessage(blocks=blocks).model_dump_json()))
    assert message["content"] == [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    ]


def test_a_line_separator_inside_a_message_does_not_end_the_line(saved):
    message = {"role": "user", "content": "one\u2028two\x85three"}
    assert read_transcript(saved(lines([message, BYE]))) == [message, BYE]


@pytest.mark.parametrize(
    "fields",
    [
        {"at": "2024-03-21T14:30:00Z"},
        {"at": " 2024-03-21 14:30 "},
        {"at": "2024-03-21T22:30:00+08:00"},
        {"at": "Thu Mar 21 2024 22:30:00 GMT+0800 (China Standard Time)"},
        {"at": "2024/03/21 (Thu) 14:30"},
        {"at": "21/03/2024 14:30"},
        {"at": "14:30 2024-03-21"},
        {"at": "3/21/2024 2:30 PM"},
        {"at": "21-Mar-24 14:30"},
        {"at": "March 21st, 2024 at 2:30pm"},
        {"at": "2024年3月21日 下午2:30"},
        {"timestamp": 1711031400},
        {"timestamp": "1711031400000"},
        {"at": None, "createdAt": "20240321T143000Z"},
        {"date": "21 March 2024", "time": "14:30"},
        {"additional_kwargs": {"timestamp": "2024-03-21 14:30:00 UTC"}},
    ],
    ids=str,
)
def test_spellings_of_one_time(saved, fields):
    assert read_transcript(saved([HELLO | fields])) == [
        HELLO | {"at": datetime(2024, 3, 21, 14, 30, tzinfo=UTC)}
    ]


def test_a_blank_time_is_unknown(saved):
    assert read_transcript(saved([HELLO | {"at": ""}])) == [HELLO]


def test_an_ambiguous_date_needs_the_option(saved):
    path = saved(lines([HELLO, BYE | {"at": "01/02/2024"}], "\n\n"))
    with pytest.raises(
        InputError, match=r"line 3.*'01/02/2024' could be 02 January 2024 or 01 February.*ISO"
    ):
        read_transcript(path)
    assert read_transcript(path, day_first=True)[1]["at"].month == 2
    assert read_transcript(path, day_first=False)[1]["at"].month == 1


def test_day_first_leaves_iso_dates_alone(saved):
    assert read_transcript(saved([HELLO | {"at": "2024-01-02"}]), day_first=True)[0]["at"].month == 1


@pytest.mark.parametrize(
    "at",
    ["soon", "14:30", "March 21", "2024-02-30", "24-03-21", "2024-03-21 14:30 CST", 45372.6, True, [2024]],
)
def test_a_time_is_never_guessed(saved, at):
    with pytest.raises(InputError, match="message 2") as raised:
        read_transcript(saved([HELLO, BYE | {"at": at}]))
    assert repr(at) in str(raised.value)


@pytest.mark.parametrize(
    "data",
    [
        lines([{"messages": [HELLO]}, {"messages": [BYE]}]),
        [{"conversations": [HELLO]}, {"conversations": [BYE]}],
        [[HELLO], [BYE]],
        chat_store(ann=[HELLO], bob=[BYE]),
        lines([HELLO | {"thread_id": "ann"}, BYE | {"thread_id": "bob"}]),
    ],
)
def test_several_conversations_are_not_merged(saved, data):
    path = saved(data)
    with pytest.raises(InputError, match=r"2 conversations.*Choose one"):
        read_transcript(path)
    assert read_transcript(path, conversation=2) == [BYE]
    with pytest.raises(InputError, match="1 to 2"):
        read_transcript(path, conversation=3)


def test_a_conversation_is_chosen_by_id(saved):
    assert read_transcript(saved(chat_store(ann=[HELLO], bob=[BYE])), conversation="bob") == [BYE]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (" \n", "is empty"),
        ([], "no messages"),
        ({"name": "a package", "version": "1.0"}, "not a transcript"),
        ([1, 2, 3], "not a transcript"),
        ("user,Hello\nassistant,Hi\n", "line 1.*user,Hello.*must be JSON"),
        (lines([HELLO, BYE])[:-5], "line 2"),
        (json.dumps([HELLO]).encode("utf-16"), "not UTF-8"),
        ([HELLO, "Bye"], "message 2: 'Bye' is not a message"),
        ([HELLO, {"role": "narrator", "content": "Later"}], "message 2: Unknown role 'narrator'. Use"),
        ([{"role": "user", "body": "Hello"}], 'message 1.*"body": \'Hello\'.*under "content"'),
        (lines([{"messages": [HELLO]}, BYE]), "line 2.*beside whole conversations"),
        ("[" * 200 + "]" * 200, "nested more than"),
        pytest.param("[" * 1_000_000, "nested more than", id="very deep"),
        pytest.param("9" * 1_000_000, "too long", id="very long number"),
    ],
)
def test_a_bad_file_is_refused_at_once_with_the_cause(saved, data, complaint):
    path = saved(data)
    started = time.perf_counter()
    with pytest.raises(InputError, match=complaint) as raised:
        read_transcript(path)
    assert time.perf_counter() - started < 5
    assert str(path) in str(raised.value)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "none.json", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_transcript(path)


def test_an_oversized_file_is_refused(saved, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_FILE_CHARS", 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read_transcript(saved(CHAT))


WORDS = st.sampled_from(
    [
        *("role", "type", "content", "blocks", "block_type", "text", "data", "kwargs", "id", "at", "name"),
        *("tool_calls", "function", "user", "assistant", "tool", "function_call", "constructor", "image"),
    ]
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | WORDS
    | st.text("0123456789-/:+ TZ", max_size=25),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, JSON, max_size=4))
def test_any_record_is_read_or_refused_but_never_crashes(fields):
    try:
        [message] = read_transcript([{"role": "assistant", **fields}])
    except InputError as error:
        assert "message 1" in str(error) or "not a transcript" in str(error)
    else:
        assert message["role"] in ("system", "user", "assistant", "tool")


PROBES = [
    {"question": "Which parcel?", "evidence": "ZX-41", "after": None},
    {"evidence": ["Leeds", 41], "after": 4, "label": "tools"},
]


@pytest.mark.parametrize("data", [PROBES, {"probes": PROBES}, "\ufeff" + lines(PROBES, "\r\n\r\n")])
def test_probe_files(saved, data):
    assert read_probes(saved(data)) == [
        Probe("Which parcel?", "ZX-41"),
        Probe(None, ["Leeds", "41"], after=4, label="tools"),
    ]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ([], "no probes"),
        (["Which parcel?"], "probe 1.*not a probe"),
        ([PROBES[0], {"question": "Where?", "answer": "Leeds"}], "probe 2.*answer.*evidence"),
        ([{"question": "Where?", "evidence": "…"}], "probe 1.*letters or digits"),
    ],
)
def test_a_bad_probe_file_names_the_probe(saved, data, complaint):
    with pytest.raises(InputError, match=complaint):
        read_probes(saved(data))
