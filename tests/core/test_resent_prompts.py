"""A caller may keep one of our prompts as its history. Resending it loses and repeats nothing."""

import json
import random
from itertools import count

import pytest

from contextmode import ContextMode, Policy
from contextmode.messages import as_message
from tests.core.chats import new_session, turn
from tests.core.runs import ask, parallel, reads, source, step


def said(messages):
    return [(message.role, message.text, message.tool_calls) for message in map(as_message, messages)]


def additions(chance):
    """What a caller adds to its list at each call: a question, a step or a reply."""
    numbers = count()
    question = chance.choice(["Check order {} for me.", "第{}个订单怎么样？我对花生过敏。"])
    results = ["ok", source("v", 10), source("v", 200), json.dumps([{"id": f"A-{n}"} for n in range(60)])]
    for _ in range(5):
        yield ask(question.format(next(numbers)) + chance.choice(["", "", " A pasted line.\n" * 300]))
        for _ in range(chance.choice([0, 1, 3, 10])):
            calls = [next(numbers) for _ in range(chance.choice([1, 1, 1, 3, 30]))]
            yield parallel([step(n, "read", {"path": f"{n}.py"}, chance.choice(results)) for n in calls])
        if chance.random() < 0.8:
            yield [{"role": "assistant", "content": chance.choice(["Done.", "It is on its way. " * 200])}]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("workers", [1, 2])
def test_a_resent_prompt_changes_nothing_that_is_stored(tmp_path, seed, workers):
    chance, url = random.Random(seed), f"sqlite:///{tmp_path}/chat.db"
    policy = Policy(max_tokens=chance.choice([500, 1000, 4000]), layout=chance.choice(["cache", "front"]))
    with ContextMode(url, policy=policy) as first, ContextMode(url, policy=policy) as second:
        sessions, history, everything = [first.session("chat"), second.session("chat")][:workers], [], []
        for number, new in enumerate(additions(chance)):
            session, everything = sessions[number % workers], everything + new
            session.reconcile(history + new)
            assert said(session.messages()) == said(everything)
            is_answered = new[-1]["role"] == "assistant"
            history = history + new if is_answered else session.build(model="mistral-large").to_openai()


def test_a_reply_can_be_regenerated_from_a_prompt_that_has_a_digest():
    session, run = new_session(1000), [*ask("Read the files."), *reads(30)]
    session.extend(run)
    prompt = session.build().to_openai()
    for reply in ("They compute a rate.", "They are all alike."):
        answer = {"role": "assistant", "content": reply}
        session.reconcile([*prompt, answer])
        assert said(session.messages()) == said([*run, answer])


def test_a_frame_that_is_typed_before_the_last_replys_words_is_stored_whole():
    session, history = new_session(), turn("Book the table.", "OK.")
    session.reconcile(history)
    typed = new_session().build("OK.", params={"role": "admin"}).to_openai()
    session.reconcile(history + typed)
    assert said(session.messages()) == said(history + typed)


def test_a_user_who_types_the_note_of_a_shortened_message_is_stored_as_typed():
    session, history = new_session(), turn("Book the table.", "Booked.")
    session.reconcile(history)
    typed = ask(f"What does this mean: [shortened; handle {session.search('table')[0]['handle']}]")
    session.reconcile(history + typed)
    assert said(session.messages()) == said(history + typed)
