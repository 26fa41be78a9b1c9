"""A private in-memory store holds appends back, and nobody can tell."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine

from contextmode import ContextMode, Policy, StoreError
from tests.core.histories import quick
from tests.store.tools import NOW, texts

OWNERS = {"a": "ann", "b": "ann", "c": None}
SAID = ["I'm allergic to peanuts.", "My budget is $300.", "Where should we eat?", "Try the harbour."]


def say(session, count):
    for number in range(count):
        session.add(("user", "assistant")[number % 2], SAID[(count + number) % len(SAID)], at=NOW)


def logged(session):
    return [(event["seq"], event["kind"], event["data"]) for event in session.dump()["events"]]


ACTIONS = {
    "say one": lambda memory, session: say(session, 1),
    "say two": lambda memory, session: say(session, 2),
    "say more than can wait": lambda memory, session: say(session, 70),
    "build": lambda memory, session: session.build("What can I eat?", now=NOW).to_openai(),
    "dump": lambda memory, session: logged(session),
    "rewind": lambda memory, session: session.rewind(),
    "clear": lambda memory, session: session.clear(),
    "switch": lambda memory, session: session.switch_scene("other").scene,
    "post": lambda memory, session: session.board("notes").post("A note.") and None,
    "forget it": lambda memory, session: memory.forget(session_id=session.id),
    "forget ann": lambda memory, session: memory.forget(user_id="ann"),
    "lose the cache": lambda memory, session: memory._runtime.views.start_afresh(),
}


def observed(store, steps):
    with ContextMode(store, policy=Policy(max_tokens=300, recall="user")) as memory:
        for action, id in [*steps, *(("dump", id) for id in OWNERS)]:
            yield ACTIONS[action](memory, memory.session(id, user_id=OWNERS[id]))


@quick(60)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(ACTIONS)), st.sampled_from(list(OWNERS))), min_size=8, max_size=30
    )
)
def test_it_behaves_like_a_store_that_commits_every_append(steps):
    steps = [step for action, id in steps for step in (("say two", id), (action, id))]
    assert list(observed(None, steps)) == list(observed(create_engine("sqlite://"), steps))


def test_threads_lose_nothing_while_another_session_is_erased(open_memory):
    memory = open_memory()

    def write(worker):
        for number in range(150):
            memory.session(worker % 2, user_id="ann").add("user", f"{worker} {number}")
            if number % 25 == worker:
                memory.session("brief", user_id="ann").add("user", "Soon forgotten.")
                memory.forget(session_id="brief")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    memory._runtime.views.start_afresh()
    for worker in range(4):
        said = [text for text in texts(memory.session(worker % 2, user_id="ann")) if text[0] == str(worker)]
        assert said == [f"{worker} {number}" for number in range(150)]


def test_a_closed_store_takes_no_more():
    with ContextMode() as memory:
        say(session := memory.session("a"), 4)
    with pytest.raises(StoreError, match="closed"):
        session.add("user", "Anyone there?")


def test_a_held_message_reaches_the_users_other_session(open_memory):
    memory = open_memory()
    first, second = (memory.session(id, user_id="ann") for id in "ab")
    first.add("user", "Good morning.")
    first.add("assistant", "Good morning to you.")
    second.add("user", "Hello again.")
    assert not second.build("What can I eat?").find("peanuts")
    first.add("user", "I'm allergic to peanuts.")
    assert second.build("What can I eat?").find("peanuts")
