"""A turn that is under way while its session is erased, or claimed by a user."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from contextmode import InputError, Policy, ScopeError, Session
from contextmode.adapters.sessions import scratch_memory
from contextmode.store import fences, log
from contextmode.store.address import nested_id
from tests.store.tools import NOW, PATIENCE, all_bytes, chat, execute, tables, texts

SECRET = "xyloquartz"
NESTED = nested_id("s", "helper")
ERASURES = {
    "user": lambda memory: memory.forget(user_id="ann"),
    "session": lambda memory: memory.forget(session_id="s"),
    "scene": lambda memory: memory.session("s", user_id="ann").clear(),
}


def turn_of(session):
    return Session(session._scope.begin_turn())


def write_in_every_way(session):
    session.add("assistant", SECRET)
    session.reconcile(chat(1, about=SECRET))
    session.remember(SECRET)
    session.pin(SECRET)
    session.state["dish"] = SECRET
    session.board("kitchen").post(SECRET)
    session.board("kitchen").update("banned", lambda _: SECRET)
    session.switch_scene(SECRET)


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "nothing stored"])
@pytest.mark.parametrize("how", ERASURES)
def test_a_turn_that_began_before_an_erasure_stores_nothing_after_it(store, open_memory, how, is_stored):
    session = open_memory(store).session("s", user_id="ann")
    turn = turn_of(session)
    if is_stored:
        turn.add("user", SECRET)
    assert not turn._scope.was_erased()
    ERASURES[how](open_memory(store))
    before, token = tables(store), json.loads(json.dumps(turn._scope.began))
    elsewhere = Session(open_memory(store).session("s", user_id="ann")._scope.resumed(token))
    for each in (turn, elsewhere):
        write_in_every_way(each)
        assert each._scope.was_erased()
    assert tables(store) == before
    turn_of(session).add("user", "A later turn.")
    session.add("assistant", "On the old handle.")
    assert texts(session) == ["A later turn.", "On the old handle."]
    assert SECRET.encode() not in all_bytes(store)


@pytest.mark.parametrize("erased", ["s", NESTED])
def test_a_nested_turn_ends_with_any_session_that_it_is_in(store, open_memory, erased):
    memory = open_memory(store)
    turn = turn_of(memory.session(nested_id(NESTED, "deeper")))
    memory.forget(session_id=erased)
    turn.add("user", SECRET)
    assert memory.sessions() == []


def test_other_erasures_and_expiry_drop_no_turn(store, open_memory):
    memory = open_memory(store)
    for id, user in (("s", "ann"), ("s2", "ann"), (NESTED, "ann"), ("t", "bob")):
        memory.session(id, user_id=user).extend(chat(1, days_ago=90))
    turn = turn_of(memory.session("s", user_id="ann"))
    assert memory.forget(session_id="s2") + memory.forget(session_id=NESTED) == ["s2", NESTED]
    memory.forget(user_id="bob")
    memory.forget(user_id="s")
    memory.session("s", user_id="ann", scene="bar").clear()
    open_memory(store, namespace="other").forget(user_id="ann")
    open_memory(store, policy=Policy(retention_days=30))
    turn.add("assistant", "Still here.")
    assert texts(turn) == ["Still here."] and not turn._scope.was_erased()


@pytest.mark.parametrize("token", [None, "", "junk:junk", "another store's"])
def test_a_token_that_this_store_did_not_give_has_no_effect(store, open_memory, token):
    if token == "another store's":
        token = open_memory().session("s")._scope.begin_turn().began
    memory = open_memory(store)
    memory.forget(session_id="s")
    turn = Session(memory.session("s")._scope.resumed(token))
    turn.add("user", "hello")
    assert texts(turn) == ["hello"] and not turn._scope.was_erased()


@pytest.mark.parametrize("first", ["write", "erasure"])
@pytest.mark.parametrize("how", ERASURES)
def test_a_first_write_and_an_erasure_that_overlap(store, open_memory, monkeypatch, how, first):
    turn, eraser = turn_of(open_memory(store).session("s", user_id="ann")), open_memory(store)
    steps = {"write": lambda: turn.add("user", SECRET), "erasure": lambda: ERASURES[how](eraser)}
    inside, go_on = threading.Event(), threading.Event()
    target, name = (log, "append") if first == "write" else (fences.Fences, "record")
    real = getattr(target, name)

    def pause_before_committing(*arguments):
        real(*arguments)
        inside.set()
        assert go_on.wait(PATIENCE)

    monkeypatch.setattr(target, name, pause_before_committing)
    with ThreadPoolExecutor(2) as threads:
        running = [threads.submit(steps.pop(first))]
        assert inside.wait(PATIENCE)
        running.append(threads.submit(*steps.values()))
        wait(running, timeout=0.1)
        go_on.set()
        for step in running:
            step.result()
    assert SECRET.encode() not in all_bytes(store)


def test_erasures_leave_one_row_for_each_thing_erased_and_none_in_a_scratch_memory(store, open_memory):
    memory = open_memory(store)
    for number in range(3):
        memory.forget(user_id=SECRET)
        scratch_memory(memory).forget(session_id=number)
    assert len(kept := execute(store, "SELECT * FROM contextmode_fences")) == 1
    assert SECRET not in repr(kept)
    with scratch_memory(memory)._runtime.database.read() as connection:
        assert not connection.run(fences.fences.select())


def test_a_claimed_session_is_the_users_on_every_worker(store, open_memory):
    memory, other = open_memory(store), open_memory(store)
    visitor, earlier = other.session("s"), other.session("earlier", user_id="ann")
    visitor.add("user", f"I'm allergic to {SECRET}.")
    visitor.board("kitchen").post(SECRET)
    other.session(NESTED).add("user", "Look it up.")
    other.session("s2").add("user", "A stranger.")
    earlier.add("user", "Good morning.")
    assert not earlier.build("What can I eat?").find(SECRET)
    before = visitor.dump()["events"]

    assert memory.claim("s", user_id="ann").dump()["events"] == before
    assert other.owners() == {"earlier": "ann", "s": "ann", "s2": None, NESTED: "ann"}
    assert earlier.build("What can I eat?").find(SECRET)
    for refused in (visitor.transcript, lambda: visitor.add("user", "Mine."), lambda: other.session("s")):
        with pytest.raises(ScopeError):
            refused()
    assert memory.forget(user_id="ann") == ["earlier", "s", NESTED]
    assert SECRET.encode() not in all_bytes(store)
    assert len(tables(store)["owners"]) == 1


async def test_only_a_session_with_no_owner_can_be_claimed(store, open_memory):
    memory = open_memory(store)
    memory.session("s").add("user", "hello")
    memory.session("bob's", user_id="bob").add("user", "hello")
    for _ in range(2):
        assert texts(await memory.aclaim("s", user_id="ann")) == ["hello"]
    before = tables(store)
    for id, user in (("s", "bob"), ("bob's", "ann")):
        with pytest.raises(ScopeError, match="another user"):
            memory.claim(id, user_id=user)
    with pytest.raises(InputError):
        memory.claim("s", user_id=None)
    assert tables(store) == before


def test_placeholders_still_match_after_a_claim(store, open_memory):
    memory, said = open_memory(store, policy=Policy(redact="personal")), "Write to ann@example.org."
    memory.session("s").add("user", said)
    memory.claim("s", user_id="ann").add("user", said)
    first, second = texts(memory.session("s", user_id="ann"))
    assert first == second != said


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "nothing stored"])
def test_a_turn_goes_on_through_a_claim_and_ends_with_the_users_erasure(store, open_memory, is_stored):
    memory, other = open_memory(store), open_memory(store)
    memory.session("earlier", user_id="ann").add("user", f"I'm allergic to {SECRET}.")
    turn, unused = turn_of(memory.session("s")), turn_of(memory.session("s"))
    if is_stored:
        turn.add("user", "A question.")
    claimed = other.claim("s", user_id="ann")
    turn.board("kitchen").post("A note.")
    turn.add("assistant", "The answer.", at=NOW)
    Session(other._scope(NESTED, None, None, None, turn._scope.began)).add("user", "Look it up.")
    assert texts(claimed) == ["A question.", "The answer."][not is_stored :]
    assert not turn.build("What can I eat?").find(SECRET)
    with pytest.raises(ScopeError):
        turn_of(Session(unused._scope)).transcript()  # It began after the claim.
    assert other.forget(user_id="ann") == ["earlier", "s", NESTED]
    for each in (turn, unused):
        each.add("assistant", SECRET)
    assert not any(tables(store).values())


def test_of_two_users_who_claim_at_once_one_wins_and_no_message_is_lost(store, open_memory):
    memories = [open_memory(store) for _ in range(3)]
    for id in range(10):
        turn = turn_of(memories[0].session(id))
        with ThreadPoolExecutor(3) as threads:
            writing = threads.submit(lambda turn=turn: [turn.add("user", str(n)) for n in range(5)])
            claims = [threads.submit(memories[user].claim, id, user_id=user) for user in (1, 2)]
        writing.result()
        (winner,) = [claim.result() for claim in claims if not isinstance(claim.exception(), ScopeError)]
        assert texts(winner) == list("01234")
