"""Providers' messages, and the exports and logs of chat applications: read along the live branch, with tools."""

import json
import zipfile
from datetime import UTC, datetime

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem
from typer.testing import CliRunner

import langchain_contextmode
import llamaindex_contextmode
from contextmode import ContextMode, InputError, Policy, Session
from contextmode.cli import app
from contextmode.evaluate import Probe, read_transcript, replay, validity_problems

NOON = datetime(2025, 3, 21, 12, tzinfo=UTC)
ISO = "2025-03-21T12:00:00.000Z"
ASKED, SAID, ANSWER = "Where are ZX-41 and ZX-42? 谢谢", "Let me look.", "In Leeds and York."


def text(words):
    return {"type": "text", "text": words}


def use(id, parcel):
    return {"type": "tool_use", "id": id, "name": "track", "input": {"parcel": parcel}}


def result(id, content):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def call(id, parcel):
    return {
        "id": id,
        "type": "function",
        "function": {"name": "track", "arguments": f'{{"parcel":"{parcel}"}}'},
    }


CHAT = [
    {"role": "user", "content": ASKED},
    {"role": "assistant", "content": SAID, "tool_calls": [call("c1", "ZX-41"), call("c2", "ZX-42")]},
    {"role": "tool", "content": "Leeds", "tool_call_id": "c1"},
    {"role": "tool", "content": "York", "tool_call_id": "c2"},
    {"role": "assistant", "content": ANSWER},
]
THINKING = {"type": "thinking", "thinking": "Two lookups.", "signature": "s"}
ANTHROPIC = [
    {"role": "user", "content": ASKED},
    {"role": "assistant", "content": [THINKING, text(SAID), use("c1", "ZX-41"), use("c2", "ZX-42")]},
    {"role": "user", "content": [result("c1", "Leeds"), result("c2", [text("York")])]},
    {"role": "assistant", "content": [text(ANSWER)]},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": ASKED}]},
    ResponseReasoningItem(id="rs_1", type="reasoning", summary=[]).model_dump(),
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": SAID}]},
    *(
        ResponseFunctionToolCall(type="function_call", id=f"fc_{id}", call_id=id, **function).model_dump()
        for id, function in ((each["id"], each["function"]) for each in CHAT[1]["tool_calls"])
    ),
    {"type": "function_call_output", "call_id": "c1", "output": "Leeds"},
    {"type": "function_call_output", "call_id": "c2", "output": [{"type": "input_text", "text": "York"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]


def entry(uuid, parent, role, content, reply=None, **more):
    message = {"role": role, "content": content, "id": reply}
    links = {"uuid": uuid, "parentUuid": parent, "isSidechain": False, "sessionId": "s"}
    return {"type": role, **links, "timestamp": ISO, "message": message, **more}


CLAUDE_CODE = [
    {"type": "summary", "summary": "Tracking parcels", "leafUuid": "elsewhere"},
    {"type": "file-history-snapshot", "messageId": "u1", "snapshot": {"trackedFileBackups": {}}},
    entry("m0", None, "user", "Caveat: these were made by local commands.", isMeta=True),
    entry("m1", "m0", "user", "<command-name>/model</command-name>"),
    entry("m2", "m1", "user", "<local-command-stdout>Set the model</local-command-stdout>"),
    entry("x1", "m2", "user", "A question that was rewound"),
    entry("x2", "x1", "assistant", [text("Its answer")], "r0"),
    entry("u1", "m2", "user", ASKED),
    entry("a1", "u1", "assistant", [THINKING], "r1"),
    entry("a2", "a1", "assistant", [text(SAID)], "r1"),
    entry("a3", "a2", "assistant", [use("c1", "ZX-41")], "r1"),
    entry("a4", "a3", "assistant", [use("c2", "ZX-42")], "r1"),
    entry("t1", "a3", "user", [result("c1", "Leeds")], toolUseResult={"stdout": "Leeds"}),
    entry("t2", "a4", "user", [result("c2", "York")]),
    {"type": "progress", "uuid": "p1", "parentUuid": "t1", "message": "Running a hook"},
    {
        "type": "system",
        "subtype": "compact_boundary",
        "uuid": "b",
        "parentUuid": None,
        "logicalParentUuid": "p1",
    },
    entry("s1", "b", "user", "This session is being continued.", isCompactSummary=True),
    entry("a5", "s1", "assistant", [text(ANSWER)], "r2"),
    entry("side", None, "user", "A sub-agent's task", isSidechain=True),
    {"type": "a-kind-from-next-year", "content": "Bookkeeping"},
]


def node(role, content, **more):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    author = {"role": role, "name": more.pop("name", None)}
    return {"author": author, "content": content, "create_time": NOON.timestamp(), "recipient": "all", **more}


def chatgpt(*messages, title="Parcels"):
    """A conversation in which each message follows the one before."""
    mapping = {"n0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        mapping[f"n{number}"] = {"message": message, "parent": f"n{number - 1}"}
    return {"title": title, "id": title.lower(), "mapping": mapping, "current_node": f"n{len(messages)}"}


def said(sender, *content, **more):
    notice = "This block is not supported on your current device yet."
    return {
        "sender": sender,
        "text": notice,
        "content": content,
        "created_at": ISO,
        "attachments": [],
        **more,
    }


CLAUDE = {
    "uuid": "one",
    "name": "Parcels",
    "chat_messages": [
        said("human", text(ASKED), uuid="u", parent_message_uuid="00000000-0000-4000-8000-000000000000"),
        said("assistant", text("An answer that was retried"), uuid="old", parent_message_uuid="u"),
        said(
            "assistant",
            *ANTHROPIC[1]["content"],
            *ANTHROPIC[2]["content"],
            {"type": "token_budget"},
            text(ANSWER),
            uuid="new",
            parent_message_uuid="u",
        ),
    ],
}
DATED = [message | {"at": NOON} for message in CHAT]
FORMS = {
    "anthropic": (ANTHROPIC, CHAT),
    "anthropic request": (
        {"system": [text("Track parcels.")], "messages": ANTHROPIC},
        [{"role": "system", "content": "Track parcels."}, *CHAT],
    ),
    "responses": (RESPONSES, CHAT),
    "responses call": (
        {"instructions": "Track parcels.", "input": ASKED, "output": RESPONSES[1:]},
        [{"role": "system", "content": "Track parcels."}, *CHAT],
    ),
    "claude code": (CLAUDE_CODE, DATED),
    "claude": ([CLAUDE], DATED),
    "chatgpt": ([chatgpt(node("system", ""), node("user", ASKED), node("assistant", ANSWER))], DATED[::4]),
}


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list | tuple) else value


def as_lines(data):
    records = data if isinstance(data, list) else [data]
    return "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)


SAVERS = {
    "plain": json.dumps,
    "bom and crlf": lambda data: "\ufeff" + json.dumps(data, indent=1).replace("\n", "\r\n"),
    "lines": as_lines,
    "no nulls": lambda data: json.dumps(without_nulls(data)),
}


@pytest.fixture
def saved(tmp_path):
    def save(data, how=json.dumps, name="conversations.json"):
        (tmp_path / name).write_bytes(how(data).encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("how", SAVERS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_however_it_was_saved(saved, form, how):
    data, expected = FORMS[form]
    assert read_transcript(saved(data, SAVERS[how])) == expected


def test_a_null_text_block_is_no_block():
    assert read_transcript([{"role": "user", "content": [text(None), text(ASKED)]}]) == CHAT[:1]


def test_words_beside_a_failed_result_stay_the_users():
    failed = result("c1", "No such parcel") | {"is_error": True}
    turns = [("user", ASKED), ("assistant", [use("c1", "ZX-41")]), ("user", [failed, text("Try ZX-14.")])]
    assert read_transcript([{"role": role, "content": content} for role, content in turns])[2:] == [
        {"role": "tool", "content": "Error: No such parcel", "tool_call_id": "c1"},
        {"role": "user", "content": "Try ZX-14."},
    ]


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    ],
)
def test_a_providers_image_becomes_an_openai_part(image):
    [message] = read_transcript([{"role": "user", "content": [image]}])
    assert message["content"] == [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def test_custom_and_hosted_responses_tools_keep_their_results():
    items = [
        {"role": "user", "content": ASKED},
        {"type": "mcp_list_tools", "id": "l", "server_label": "post", "tools": []},
        {"type": "mcp_call", "id": "m", "name": "track", "arguments": "{}", "output": "Leeds", "error": None},
        {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT town"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "York"},
    ]
    messages = read_transcript(items)
    assert validity_problems(messages) == []
    assert [message["content"] for message in messages if message["role"] == "tool"] == ["Leeds", "York"]
    assert messages[3]["tool_calls"][0]["function"] == {"name": "sql", "arguments": '{"input":"SELECT town"}'}


def test_claude_code_keeps_what_was_typed_during_a_step_and_survives_a_lost_parent():
    typed = {"type": "queued_command", "commandMode": "prompt", "prompt": "And ZX-43."}
    log = [
        entry("u1", None, "user", ASKED),
        entry("a1", "u1", "assistant", [use("c1", "ZX-41")], "r1"),
        entry("t1", "a1", "user", [result("c1", "Leeds")]),
        {"type": "attachment", "uuid": "q", "parentUuid": "t1", "attachment": typed},
        entry("a2", "never written", "assistant", [text(ANSWER)], "r2"),
    ]
    assert [m["content"] for m in read_transcript(log)] == [ASKED, None, "Leeds", "And ZX-43.", ANSWER]
    of_a_sub_agent = [record | {"isSidechain": True} for record in log]
    assert read_transcript(of_a_sub_agent) == read_transcript(log)


def test_chatgpt_follows_the_current_node_and_not_the_newest():
    export = chatgpt(node("user", ASKED), node("assistant", ANSWER))
    export["mapping"]["retry"] = {"message": node("assistant", "A later try"), "parent": "n1"}
    assert read_transcript(export)[-1]["content"] == ANSWER
    assert read_transcript(export | {"current_node": None})[-1]["content"] == "A later try"


def test_chatgpt_tools_become_calls_and_what_nobody_said_is_left_out():
    photo = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://1", "width": 9}
    messages = read_transcript(
        chatgpt(
            node("user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}),
            node("user", {"content_type": "multimodal_text", "parts": [photo, ASKED]}),
            node("tool", {"content_type": "tether_quote", "text": "A delivery note"}, name="file_search"),
            node("assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hmm."}]}),
            node("assistant", {"content_type": "code", "text": "search('ZX')"}, recipient="web.run"),
            node("tool", {"content_type": "tether_browsing_display", "result": "Leeds"}, name="web.run"),
            node("tool", "York", name="web.run"),
            node("assistant", ""),
            node("assistant", ANSWER + "\ue200cite\ue202turn0search0\ue201"),
        )
    )
    assert validity_problems(messages) == []
    contents = [f"[image]\n{ASKED}", None, "A delivery note", None, "Leeds\nYork", ANSWER]
    assert [message["content"] for message in messages] == contents
    assert messages[3]["tool_calls"][0]["function"]["name"] == "web_run"


def test_an_older_claude_export_has_only_text_and_attachments():
    note = {"file_name": "note.txt", "extracted_content": "Leave it next door."}
    first = {"sender": "human", "text": ASKED, "attachments": [note], "files": [{"file_name": "note.txt"}]}
    messages = read_transcript({"chat_messages": [first, {"sender": "assistant", "text": ANSWER}]})
    attached = f"[file: note.txt]\n````\nLeave it next door.\n````\n{ASKED}"
    assert messages == [{"role": "user", "content": attached}, CHAT[-1]]


def test_a_whole_export_is_replayed_from_its_zip_file_or_folder(saved, tmp_path):
    talk = [node(role, f"{ANSWER} {number} " * 20) for number in range(4) for role in ("user", "assistant")]
    files = [
        saved([chatgpt(*talk), chatgpt(title="Empty")], name="conversations-000.json"),
        saved([chatgpt(*talk[:4], title="Letters")], name="conversations-001.json"),
        saved({"email": "someone@example.com"}, name="user.json"),
    ]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for file in files:
            archive.write(file, f"export/{file.name}")
    for path in (tmp_path, tmp_path / "export.zip"):
        [played] = replay(path, Policy(max_tokens=600)).values()
        assert [turn.conversation for turn in played.turns] == ["1. Parcels"] * 4 + ["3. Letters"] * 2
        assert played.turns[4].history_tokens == played.turns[0].history_tokens
        assert len(read_transcript(path, conversation="Letters")) == 4
    with pytest.raises(InputError, match=r"3 conversations.*'Parcels'"):
        replay(tmp_path, probes=[Probe("Where?", "Leeds")])


@pytest.mark.parametrize(
    "content", ['{"version": 3}', '[{"type": "click", "x": 1}]', "<html>", "Ann: hello\nBot: hi"]
)
def test_an_unknown_file_is_told_the_formats(saved, content):
    with pytest.raises(InputError, match=r"OpenAI.*Anthropic.*ChatGPT and Claude.*Claude Code.*LangChain"):
        read_transcript(saved(content, str))


def test_a_damaged_export_names_the_place(saved, tmp_path):
    with pytest.raises(InputError, match=r"conversation 2: mapping\.n1\.message\.author"):
        read_transcript(saved([chatgpt(), chatgpt({"content": {}})]))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("conversations.json", "[1234]")
    (tmp_path / "bad.zip").write_bytes((tmp_path / "export.zip").read_bytes().replace(b"[1234]", b"[4321]"))
    with pytest.raises(InputError, match=r"Cannot read.*bad\.zip.*CRC"):
        read_transcript(tmp_path / "bad.zip")


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@given(st.sampled_from(list(FORMS)), st.data())
def test_any_damage_is_read_or_refused_but_never_crashes(form, data):
    damaged = json.loads(json.dumps(FORMS[form][0]))
    container, key = data.draw(st.sampled_from(list(places(damaged))))
    container[key] = data.draw(st.sampled_from([None, 7, "", "u1", "n2", [], [[]], {}, {"type": []}, True]))
    try:
        messages = read_transcript(damaged)
    except InputError as error:
        assert str(error)
    else:
        assert {message["role"] for message in messages} <= {"system", "user", "assistant", "tool"}


@pytest.mark.parametrize("write", ["extend", "reconcile"])
@pytest.mark.parametrize("history", [ANTHROPIC, RESPONSES], ids=["anthropic", "responses"])
def test_a_session_takes_tool_results_for_results_and_not_for_the_users_words(write, history):
    session = ContextMode().session("s")
    getattr(session, write)(history)
    session.reconcile(history)
    stored = [(message.role, message.text, message.tool_call_id) for message in session.messages()]
    assert stored == [(each["role"], each["content"], each.get("tool_call_id")) for each in CHAT]
    assert validity_problems(session.build("And ZX-43?").to_openai()) == []


def test_a_history_may_hold_the_anthropic_clients_own_blocks():
    session = ContextMode().session("s")
    blocks = [TextBlock(**text(SAID)), ToolUseBlock(**use("c1", "ZX-41"))]
    session.extend([CHAT[0], {"role": "assistant", "content": blocks}])
    assert session.messages()[1].to_openai()["tool_calls"] == [call("c1", "ZX-41")]


def test_add_takes_tool_blocks_too():
    session = ContextMode().session("s")
    for message in ANTHROPIC:
        session.add(**message)
    assert [message.role for message in session.messages()] == [message["role"] for message in CHAT]


each_importer = pytest.mark.parametrize(
    "import_history",
    [Session.import_history, langchain_contextmode.import_history, llamaindex_contextmode.import_history],
    ids=["core", "langchain", "llamaindex"],
)


@each_importer
@pytest.mark.parametrize("form", FORMS)
def test_a_history_is_imported_once_from_its_file_or_its_data(import_history, saved, form):
    data, expected = FORMS[form]
    session = ContextMode().session("s")
    for source in (data, saved(data), str(saved(data))):
        import_history(session, source)
        spoken = [each for each in expected if each["role"] != "system"]
        for stored, each in zip(session.messages(), spoken, strict=True):
            assert (stored.role, stored.text) == (each["role"], each["content"])
            assert "at" not in each or stored.at == NOON


@each_importer
def test_the_conversations_of_an_export_are_not_merged_into_one_session(import_history, saved):
    path = saved([chatgpt(node("user", ASKED)), chatgpt(node("user", "Dear Sir"), title="Letters")])
    session = ContextMode().session("s")
    with pytest.raises(InputError, match="2 conversations"):
        import_history(session, path)
    import_history(session, path, conversation="Letters")
    assert [message.text for message in session.messages()] == ["Dear Sir"]


def test_an_imported_history_lines_up_with_the_same_one_resent():
    session = ContextMode().session("s")
    session.import_history(ANTHROPIC)
    session.reconcile([*ANTHROPIC, {"role": "user", "content": "Thanks."}])
    assert [message.text for message in session.messages()] == [*(m["content"] for m in CHAT), "Thanks."]


def test_the_command_line_builds_from_a_log_and_replays_an_export(saved, tmp_path):
    built = CliRunner().invoke(app, ["build", str(saved(CLAUDE_CODE, as_lines)), "--ask", "And?", "--json"])
    assert json.loads(built.stdout)[:-1] == CHAT
    export = saved([CLAUDE, CLAUDE | {"uuid": "two"}])
    CliRunner().invoke(app, ["replay", str(export), "-o", str(tmp_path / "report.html")])
    assert "10 messages · 4 model calls" in (tmp_path / "report.html").read_text("utf-8")
