"""The line that alone holds a rare word of the question is quoted, however it is buried and however it is asked for."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, Policy
from contextmode.recall.passages import spans
from tests.core.chats import new_session, section, sent, small_talk, tool_step, turn

# A word, the word that other rows have, and ways to ask about it.
ASKING = {
    "en": (
        "impounded",
        "cleared",
        [
            "impounded",
            "anything impounded?",
            "Which one did they impound",
            "Sorry to go back a bit, but could you find the one that got impounded for me?",
            "I'm writing this up for my manager. Give me the impounded one, so I can put it in the timeline.",
            "Draft a note about the impounded one.",
        ],
    ),
    "zh": (
        "已扣押",
        "已放行",
        ["扣押", "哪批被扣押了", "麻烦再看一下，被扣押的是哪一批？", "给扣押的那批写个说明"],
    ),
    "de": ("beschlagnahmt", "freigegeben", ["Kannst du mir sagen, welche Ladung beschlagnahmt wurde?"]),
}


def lines(template, heading=""):
    return lambda rows: heading + "\n".join(template.format(**row) for row in rows)


SHAPES = {
    "csv": lines("{id},{dock},{state}", "lot,dock,state\n"),
    "markdown": lines("| {id} | {dock} | {state} |", "| lot | dock | state |\n|---|---|---|\n"),
    "yaml": lines("  - lot: {id}\n    dock: {dock}\n    customs:\n      state: {state}", "lots:\n"),
    "prose": lambda rows: " ".join(
        "Lot {id} came in at dock {dock} and was {state}.".format(**row) for row in rows
    ),
    "json": lambda rows: json.dumps(nested(rows), ensure_ascii=False),
    "indented json": lambda rows: json.dumps(nested(rows), ensure_ascii=False, indent=2),
}


def nested(rows):
    return [
        {"lot": row["id"], "at": {"dock": row["dock"]}, "customs": {"state": row["state"]}} for row in rows
    ]


def lots(unusual, word="impounded", usual="cleared"):
    return [
        {"id": f"L-{700 + n}", "dock": n % 4, "state": word if n in unusual else usual} for n in range(60)
    ]


def buried(text, budget, *, writer="tool", turns_since=70, language="en"):
    messages = {
        "user": turn(text),
        "assistant": turn("Go on.", text),
        "tool": [turn("Go on.")[0], *tool_step("a", text), turn("", "Done.")[1]],
    }[writer]
    session = new_session(budget)
    session.extend(
        [*small_talk(5, language), *messages, *small_talk(turns_since, language, first=5, busy=True)]
    )
    return session


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.sampled_from([(language, question) for language in ASKING for question in ASKING[language][2]]),
    st.sampled_from(list(SHAPES)),
    st.sampled_from(["user", "assistant", "tool"]),
    st.integers(0, 59),
    st.sampled_from([600, 1000, 2000]),
    st.sampled_from([4, 70]),
)
def test_the_only_record_with_the_word_comes_with_its_name(asked, shape, writer, row, budget, turns_since):
    language, question = asked
    word, usual, _ = ASKING[language]
    text = SHAPES[shape](lots({row}, word, usual))
    talk = "zh" if language == "zh" else "en"
    prompt = sent(buried(text, budget, writer=writer, turns_since=turns_since, language=talk).build(question))
    assert re.search(f"L-{700 + row}[^L…]{{1,100}}{word}", prompt)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_passage_parts_a_field_from_its_records_name(shape):
    for length in range(1, 60):
        text = SHAPES[shape](lots({0}, "x" * length + " cleared"))
        parts = [text[start:end] for start, end in spans(text)]
        assert [part for part in parts if part.count("L-") != part.count("cleared")] == []


@pytest.mark.parametrize("shape", SHAPES)
def test_a_passage_that_is_cut_keeps_every_row_that_matches(shape):
    prompt = sent(buried(SHAPES[shape](lots({21, 24, 50})), 800).build("Which lots were impounded?"))
    assert [lot for lot in ("L-721", "L-724", "L-750") if lot not in prompt] == []


@pytest.mark.parametrize(
    ("shape", "heading"), [("csv", "lot,dock,state"), ("markdown", "| lot | dock | state |")]
)
def test_a_row_comes_with_the_names_of_its_columns(shape, heading):
    recalled = section(buried(SHAPES[shape](lots({55})), 600).build("anything impounded?"), "recalled")
    assert heading in recalled and "L-755" in recalled and "L-720" not in recalled


def test_the_match_is_found_among_clauses_that_each_have_an_exception():
    clauses = [f"乙方应在收到通知后{n}日内检查门窗，双方另有约定的除外。" for n in range(1, 50)]
    clauses.insert(30, "乙方弹奏钢琴不得晚于二十一点。")
    assert clauses[30] in sent(buried("".join(clauses), 600, language="zh").build("钢琴有什么限制？"))


def test_the_match_is_found_in_dictation_that_has_no_stops():
    talk = "so then we went over the figures again and nobody had much to add " * 30
    said = "the lanyards are at the east kiosk and spare lanyards cost two crowns "
    session = buried(talk + said + talk, 400, writer="user")
    assert "lanyards are at the east kiosk" in sent(session.build("where do i get my lanyard"))


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("The vpn is on gate nine.", "vpn"),
        ("The VAT came to 19 crowns.", "and the vat?"),
        ("Claim 4471 went to Oslo.", "4471"),
        ("The pod checkout-7 was OOMKilled.", "what got killed"),
        ("The reciept is in the glovebox.", "receipt where"),
        ("Priyanka comes on Wednesday.", "when does priyanak come"),
        ("הדרכון במגירה הכחולה.", "איפה דרכוני"),
        ("السيارة عند أبو خالد.", "وين سيارتي"),
    ],
)
def test_a_word_is_found_as_people_type_it(said, question):
    minutes = "The committee met again and read the minutes aloud. " * 25
    assert said in sent(buried(f"{minutes}{said} {minutes}", 800, writer="assistant").build(question))


def test_a_sure_literal_match_is_not_padded_with_small_talk():
    code = [f"def step_{n}(x):\n    return x + {n}\n" for n in range(90)]
    code[40] = "def computeShippingFee(kg):\n    return 4.5 * kg\n"
    session = new_session(900)
    session.extend([*small_talk(5), *turn("Go on.", "\n".join(code)), *small_talk(50, first=5)])
    recalled = section(session.build("how do we work out the shipping fee"), "recalled")
    assert "4.5 * kg" in recalled and recalled.count("Tell me") <= 3


def test_one_everyday_word_is_not_taken_for_a_slip_of_another():
    session = buried("The trail starts behind the chapel.", 800, writer="assistant")
    assert not session.search("trial") and session.search("chapell")


@pytest.mark.parametrize(
    ("burst", "question"),
    [
        (["oh btw", "the plumber", "hes coming thurs", "like 4ish"], "plumber when"),
        (["对了", "那个快递", "放门卫了", "取件码5839"], "快递咋取来着"),
    ],
)
def test_a_thought_that_was_typed_in_a_burst_is_recalled_whole(burst, question):
    session = new_session(800)
    session.extend(
        [*small_talk(5), *(turn(text)[0] for text in burst), turn("")[1], *small_talk(70, first=5)]
    )
    prompt = sent(session.build(question))
    assert [text for text in burst if text not in prompt] == []


def test_what_was_asked_to_be_forgotten_does_not_come_back_beside_a_match():
    memory = ContextMode(policy=Policy(max_tokens=800, recall="user"))
    first = memory.session("first", user_id="ann")
    first.extend(
        [turn(text)[0] for text in ("I have depression.", "so", "anyway", "the plumber comes thurs")]
    )
    first.extend(turn("Please forget what I told you about my depression.") + small_talk(60))
    prompt = sent(memory.session("second", user_id="ann").build("When does the plumber come?"))
    assert "anyway" in prompt and "depression" not in prompt
