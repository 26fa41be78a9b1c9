"""The stated limits refuse, odd text is ordinary, and generated input crashes no reader of text."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from contextmode import InputError, Message, Policy, StateError
from contextmode.messages import MAX_NESTING, MAX_STORED_CHARS, MAX_TEXT_CHARS, Native
from tests.store.tools import tables

ODD_TEXTS = [
    "<|endoftext|>",
    "a\0b",
    "half \ud83d of \udc00 pairs",
    "\\ud83d",
    "👩‍👩‍👧 🙂",
    "%s %(x)s :y ?",
    "",
    " \n",
]


def nested(levels):
    value = "core"
    for _ in range(levels):
        value = [value]
    return value


def containing_itself():
    value = []
    value += [value, value]
    return value


def call(arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": arguments}}],
    }


TEXT_WAYS = {
    "add": lambda s, text: s.add("user", text),
    "system": lambda s, text: s.add("system", text),
    "parts": lambda s, text: s.add("user", [{"type": "text", "text": text}]),
    "arguments": lambda s, text: s.extend([call(text)]),
    "reconcile": lambda s, text: s.reconcile([{"role": "user", "content": text}]),
    "resent system": lambda s, text: s.reconcile([{"role": "system", "content": text}]),
    "question": lambda s, text: s.build(text),
    "task": lambda s, text: s.set_task(text),
    "pin": lambda s, text: s.pin(text),
    "remember": lambda s, text: s.remember(text),
    "board": lambda s, text: s.board("b").post(text),
}
DATA_WAYS = {
    "parts": lambda s, data: s.add("user", [{"type": "data", "data": data}]),
    "arguments": lambda s, data: s.extend([call({"data": data})]),
    "native": lambda s, data: s.extend([Message("user", "hello", native=Native("any", data))]),
    "state": lambda s, data: s.state.update(data=data),
    "tools": lambda s, data: s.build("hello", tools=[{"data": data}]),
    "board": lambda s, data: s.board("b").post(data),
}


@pytest.fixture
def counted():
    return []


@pytest.fixture
def session(sqlite_store, open_memory, counted):
    """Its tokenizer notes the length of each text, which shows whether a refusal came before the work."""
    return open_memory(
        sqlite_store, tokenizer=lambda text: counted.append(len(text)) or len(text) // 4
    ).session("s")


@pytest.mark.parametrize("way", TEXT_WAYS)
def test_text_over_the_limit_is_refused_before_it_is_read(way, session, counted, sqlite_store):
    with pytest.raises(InputError, match=f"{MAX_TEXT_CHARS:,}"):
        TEXT_WAYS[way](session, "x" * (MAX_TEXT_CHARS + 1))
    assert max(counted) < MAX_TEXT_CHARS
    assert not any(tables(sqlite_store).values())


def test_an_attachment_over_the_limit_is_refused(session, sqlite_store):
    with pytest.raises(InputError, match=f"{MAX_STORED_CHARS:,}"):
        session.add("user", [{"type": "image_url", "image_url": {"url": "A" * MAX_STORED_CHARS}}])
    assert not any(tables(sqlite_store).values())


@pytest.mark.parametrize("way", DATA_WAYS)
def test_deep_or_endless_data_is_refused(way, session, sqlite_store):
    for data in (nested(MAX_NESTING + 1), nested(5000), containing_itself()):
        with pytest.raises(InputError, match=f"more than {MAX_NESTING} levels"):
            DATA_WAYS[way](session, data)
    assert not any(tables(sqlite_store).values())
    DATA_WAYS[way](session, nested(MAX_NESTING - 5))


@pytest.mark.parametrize("name", ["", " ", "a\0b", "\ud83d", "x" * 501])
def test_a_name_that_cannot_be_a_key_is_refused(name, open_memory):
    memory = open_memory()
    for options in ({"id": name}, {"id": "s", "user_id": name}, {"id": "s", "scene": name}):
        with pytest.raises(InputError):
            memory.session(**options)


def test_a_slot_name_that_is_not_unicode_is_refused(open_memory):
    with pytest.raises(StateError, match="surrogates"):
        open_memory().session("s").state["\ud83d"] = 1


@pytest.mark.parametrize("redact", ["secrets", "personal"])
def test_odd_text_is_ordinary(store, open_memory, redact):
    policy, name = Policy(redact=redact), "会话 🙂 %s :x '"
    writer = open_memory(store, policy=policy).session(name, user_id=name).switch_scene(name)
    for number, text in enumerate(ODD_TEXTS):
        writer.add("user", text, name=text)
        writer.add("assistant", None)
        writer.state[f"slot {number}"] = text
        writer.remember(f"Keep {text}")
        writer.board(name).post(text, key=name)
    reader = open_memory(store, policy=policy).session(name, user_id=name, scene=name, boards=[name])
    assert [row["content"] for row in reader.transcript()] == [x for text in ODD_TEXTS for x in (text, "")]
    assert list(reader.state.values()) == ODD_TEXTS
    for text in filter(str.strip, ODD_TEXTS):
        prompt = reader.build(text)
        assert prompt.to_openai()[-1]["content"].endswith(text)
        assert prompt.tokens <= policy.max_tokens
    assert open_memory().load(json.dumps(reader.dump())).transcript() == reader.transcript()


def test_a_message_of_a_megabyte_is_ordinary(store, open_memory):
    text = "The tide tables for Skarvik run on and on. 潮汐表很长。" * 20_500
    open_memory(store).session("s").add("user", text)
    reader = open_memory(store).session("s")
    assert len(text) > 1_000_000 and reader.transcript()[0]["content"] == text
    assert 0 < reader.build().tokens <= 4000


@pytest.mark.parametrize("reader", ["rules", "sentences", "redaction", "transcripts"])
def test_generated_input_causes_no_crash_under_a_cap(reader, tmp_path):
    pytest.importorskip("resource")
    command = [sys.executable, "-m", "tests.support.generated", reader, tmp_path]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert int(result.stdout) > 500
