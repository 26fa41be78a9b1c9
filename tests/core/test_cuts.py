"""Oversized messages, tool results and media."""

import json
import re

import pytest

from contextmode import Message
from contextmode.tools import reopen_result
from tests.core.chats import call, new_session, sent, small_talk, tool_step, turn

FLIGHTS = json.dumps(
    [
        {"flight": f"HAT{n:03}", "price": 100 + n, "notes": "a pleasant cabin with wide seats " * 6}
        for n in range(6)
    ]
)


@pytest.mark.parametrize("budget", [120, 300, 500])
@pytest.mark.parametrize(
    "sentence", ["Parcel ZX-{n}-TRK weighs {n}.25 kg. ", "包裹ZX-{n}-TRK重{n}.25公斤，", "ZX-{n}-TRK {n}.25 "]
)
def test_an_oversized_question_is_cut_with_a_mark_and_between_identifiers(sentence, budget):
    text = sent(new_session(budget).build("".join(sentence.format(n=n) for n in range(1000, 1300))))
    assert "[shortened" in text and "ZX-1000-TRK" in text
    assert not re.search(r"\d|ZX|TRK", re.sub(r"ZX-\d{4}-TRK|\d{4}\.25", "", text))


def test_a_megabyte_is_ordinary_input():
    session = new_session()
    huge = "Please read this log. " + "All systems were nominal that day. " * 30_000 + "What failed?"
    session.add("user", huge)
    text = sent(session.build())
    assert "Please read this log." in text and "What failed?" in text
    assert session.transcript()[0]["content"] == huge


def test_an_oversized_result_is_cut_rather_than_the_question():
    session = new_session(500)
    session.extend(
        [{"role": "user", "content": "Find my parcel."}, *tool_step("c1", "It moved again. " * 600)]
    )
    prompt = session.build()
    assert "[shortened" in sent(prompt)
    assert [message.role for message in prompt.messages] == ["user", "assistant", "tool"]
    assert prompt.messages[0].text == "Find my parcel."


@pytest.mark.parametrize("budget", range(90, 400, 20))
def test_parallel_calls_and_their_results_stay_or_go_together(budget):
    session = new_session(budget)
    calls = {"role": "assistant", "content": None, "tool_calls": [call("a"), call("b")]}
    results = [{"role": "tool", "tool_call_id": id, "content": "Sunny and mild. " * 15} for id in "ba"]
    session.extend([{"role": "user", "content": "Weather?"}, calls, *results])
    for question in (None, "And tomorrow?"):
        prompt = session.build(question)
        assert sent(prompt)
        assert sum(message.role == "tool" for message in prompt.messages) in ((0, 2) if question else (2,))


def test_an_unanswered_call_and_a_stray_result_give_a_valid_prompt_and_are_kept():
    session = new_session()
    unanswered, stray = tool_step("c1", "")[0], tool_step("c2", "stray")[1]
    session.extend([{"role": "user", "content": "Look it up."}, unanswered, stray])
    assert sent(session.build("Never mind.")).endswith("Never mind.")
    assert len(session.transcript()) == 3


def test_an_old_result_keeps_identifiers_with_what_they_identify_and_a_handle():
    session = new_session(1000)
    session.extend([{"role": "user", "content": "Find flights."}, *tool_step("c1", FLIGHTS)])
    session.extend([{"role": "assistant", "content": "I found six."}, *small_talk(25)])
    text = sent(session.build("Book the cheapest."))
    assert all(re.search(rf"HAT{n:03}\D{{1,20}}{100 + n}", text) for n in range(6))
    assert text.count("pleasant cabin") < 36
    handle = re.search(r"handle (m\d+)", text)[1]
    assert reopen_result(session, handle) == FLIGHTS


def test_a_long_result_is_reopened_page_by_page():
    session = new_session()
    result = " ".join(f"HAT{n:04}" for n in range(1000))
    session.extend([{"role": "user", "content": "List them."}, *tool_step("c1", result)])
    handle, offset, pages = re.search(r"handle (m\d+)", sent(session.build()))[1], 0, []
    while offset is not None:
        page, _, more = reopen_result(session, handle, offset).partition("\n[")
        pages.append(page)
        offset = int(re.search(r"offset=(\d+)", more)[1]) if more else None
    assert len(pages) > 1 and "".join(pages) == result
    assert all(page.startswith("HAT") for page in pages)
    assert "no message" in reopen_result(session.switch_scene("other"), handle)


def test_an_error_outlasts_the_ordinary_results_after_it():
    session = new_session(1000)
    session.extend(
        [{"role": "user", "content": "Deploy it."}, *tool_step("c0", "Error: the disk is read-only")]
    )
    for n in range(1, 40):
        session.extend(tool_step(f"c{n}", "The step went well. " * 40))
    text = sent(session.build())
    assert "Deploy it." in text and "the disk is read-only" in text


WORDS = "word " * 2000
HEAVY = {
    "arguments": tool_step("c1", "done", json.dumps({"text": WORDS})),
    "reasoning": [Message("assistant", "Done.", reasoning=WORDS)],
    "images": [{"role": "user", "content": ["Look.", {"type": "image_url", "image_url": {"url": "a.png"}}]}],
}


@pytest.mark.parametrize("kind", HEAVY)
def test_all_that_is_sent_is_counted(kind):
    session = new_session(500)
    for _ in range(5):
        session.extend([*turn("Go on."), *HEAVY[kind]])
    prompt = session.build("And now?")
    assert sent(prompt).endswith("And now?")
    assert all(message.reasoning != WORDS for message in prompt.messages)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}},
        {"type": "input_audio", "input_audio": {"data": "A" * 400_000, "format": "wav"}},
        {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64," + "A" * 400_000},
        },
    ],
    ids=["image", "audio", "file"],
)
def test_an_attachment_is_priced_by_its_type_and_not_as_text(part):
    prompt = new_session(16_000).build([{"type": "text", "text": "What is this?"}, part])
    assert prompt.to_openai()[0]["content"][1] == part
    assert prompt.tokens > 50


@pytest.mark.parametrize("text", ["<|endoftext|>", "a\x00b", "👩‍👩‍👧", "lone \ud800 surrogate"], ids=ascii)
def test_odd_characters_are_ordinary_text(text):
    session = new_session()
    session.extend(turn(text))
    assert session.build(text).to_openai()[::2] == [{"role": "user", "content": text}] * 2
