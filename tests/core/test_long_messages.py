"""What is kept of a text too long for the budget is the part that is asked about."""

import pytest

from contextmode import ContextMode, Policy
from tests.core.chats import small_talk

NEEDLE = "The boiler is serviced by Halvorsen and Sons every autumn."
QUESTION = "Who services the boiler?"


def report():
    lines = [f"Room {chr(65 + number % 26)} was inspected and nothing was amiss." for number in range(600)]
    return " ".join([*lines[:300], NEEDLE, *lines[300:]])


@pytest.fixture
def session():
    with ContextMode(policy=Policy(max_tokens=800)) as memory:
        yield memory.session("chat")


def test_a_question_about_the_previous_turns_pasted_text(session):
    session.add("user", report())
    session.add("assistant", "I have read it.")
    assert session.build(QUESTION).find(NEEDLE)


def test_a_question_at_the_end_of_the_pasted_text(session):
    assert session.build(f"{report()}\n\n{QUESTION}").find(NEEDLE)


def test_a_tool_result_is_cut_to_what_the_turn_asks(session):
    call = {"id": "call-1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    session.extend(
        [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call-1", "content": report()},
        ]
    )
    assert NEEDLE in session.build().to_openai()[-1]["content"]


def test_recalled_messages_that_were_not_adjacent_have_a_gap_between_them(session):
    session.extend(small_talk(1))
    for topic in ("The spare key is under the blue pot.", "The garage key hangs by the door."):
        session.add("user", topic)
        for number in range(40):
            session.add("assistant", "Understood.")
            session.add("user", f"Tell me about painting number {number} in the gallery.")
    context = session.build("Where is the spare key, and the garage key?").to_openai()[-1]["content"]
    between = context[context.index("blue pot") : context.index("garage key hangs")]
    assert "\n\n" in between


def test_a_question_recalls_the_same_whether_or_not_it_is_stored_yet(session):
    for number in range(80):
        session.add("user", f"Tell me about boiler model {number % 7} in room {number}.")
        session.add("assistant", f"Model {number % 7} needs a service every {number % 3 + 1} years.")
    question = "Which boiler is in room 12?"
    before = session.build(question).to_openai()
    session.add("user", question)
    assert session.build().to_openai() == before
