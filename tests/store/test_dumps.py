"""Sessions as JSON and back, and the files of format 1, which every later version must open."""

import copy
import json
import shutil
from pathlib import Path

import pytest

from contextmode import InputError, Policy, ScopeError
from contextmode.store.schema import FORMAT
from tests.store.tools import NOW, chat, letter_counts, tables, texts

FIXTURES = Path(__file__).parents[1] / "fixtures"
DUMP = json.loads((FIXTURES / "format1.json").read_text("utf-8"))
SMALL = Policy(max_tokens=700)


def prompt_of(session):
    return session.build("Which lighthouse did I want to see?", now=NOW).to_openai()


def assert_whole(session):
    said = texts(session)
    assert (session.id, session.user_id, session.scene) == ("trip", "mara", "planning")
    assert len(said) == 48
    assert said[0] == "I'm allergic to walnuts. My budget is 5,000 euros."
    assert said[-2:] == ["我想去灯塔看日出。", "好的，日出是六点。"]
    assert session.messages()[3].native.data() == {"artifact": [1, 2]}
    assert dict(session.state) == {"stage": "booking"}
    assert session.facts["harbour"] == "Skarvik"
    system, *rest = prompt_of(session)
    assert (
        system["content"] == "You plan trips for Tern Travel.\n\nAnswer politely.\n\nQuote prices in euros."
    )
    for kept in ("allergic to walnuts", "Mara travels with a dog."):
        assert kept in repr(rest)
    assert texts(session.switch_scene("billing")) == ["Please send the invoice by post."]
    session.switch_scene("planning")
    assert session.dump() == {**DUMP, "format": FORMAT}


def test_a_format_1_store_opens_whole(tmp_path, open_memory):
    path = shutil.copy(FIXTURES / "format1.db", tmp_path)
    assert len({row[4] for row in tables(f"sqlite:///{path}")["events"]}) == 13  # Every kind that it had.
    memory = open_memory(path, policy=SMALL, create=False)
    assert_whole(session := memory.session("trip", user_id="mara"))
    assert memory.board("crew").get("ferry") == {"seats": 2}
    assert open_memory(path, namespace="other").owners() == {"trip": None}
    embedded = []
    with_vectors = open_memory(path, embedder=lambda given: letter_counts(embedded.extend(given) or given))
    with_vectors.session("trip", user_id="mara").build("And the ferry?")
    assert with_vectors.flush(60) and embedded and texts(session)[0] not in embedded
    session.add("user", "Thank you.")
    assert memory.forget(user_id="mara") == ["trip"]
    assert memory.board("crew").entries() == []


def test_a_format_1_dump_loads_whole(store, open_memory):
    assert_whole(open_memory(store, policy=SMALL).load(DUMP))


DUMPS_2 = json.loads((FIXTURES / "format2.json").read_text("utf-8"))


def assert_format_2_is_whole(memory):
    for dump in DUMPS_2:
        assert memory.session(dump["session_id"], user_id=dump["user_id"]).dump() == {
            **dump,
            "format": FORMAT,
        }
    trip = memory.session("trip", user_id="mara")
    *_, guest, thought, _, reply = trip.messages()
    assert (guest.user_id, thought.signed, thought.extras) == ("ivo", True, {"vendor_note": "kept"})
    assert reply.receipt is not None
    assert "Mention the tides." in prompt_of(trip)[0]["content"]
    assert "I use a wheelchair." in [item.text for item in memory.memories("mara")]
    memory.session("list").reconcile(
        [*memory.session("list").transcript()[:2], {"role": "user", "content": "Why?"}]
    )
    assert texts(memory.session("list")) == ["Which pier is it?", "The north one.", "Why?"]
    memory.forget(user_id="ivo")
    assert "I get seasick on small boats." not in texts(trip)


def test_a_format_2_store_opens_whole(tmp_path, open_memory):
    path = shutil.copy(FIXTURES / "format2.db", tmp_path)
    assert len({row[4] for row in tables(f"sqlite:///{path}")["events"]}) == 15  # Every kind that it has.
    assert_format_2_is_whole(open_memory(path, policy=SMALL, create=False))


def test_format_2_dumps_load_whole(store, open_memory):
    memory = open_memory(store, policy=SMALL)
    for dump in DUMPS_2:
        memory.load(dump)
    assert_format_2_is_whole(memory)


def test_a_round_trip_gives_the_same_prompt_and_can_be_repeated(store, open_memory):
    source = open_memory(policy=SMALL).load(DUMP)
    source.extend(chat(5))
    memory, text = open_memory(store, policy=SMALL), json.dumps(source.dump())
    for given in (DUMP, text, text.encode(), json.loads(text)):
        loaded = memory.load(given)
    assert loaded.dump() == source.dump()
    assert prompt_of(loaded) == prompt_of(source)


def test_an_older_dump_changes_nothing(store, open_memory):
    memory = open_memory(store)
    session = memory.load(DUMP)
    session.clear()
    session.switch_scene("billing")
    before = tables(store)
    assert texts(memory.load(DUMP)) == []
    assert tables(store) == before


@pytest.mark.parametrize("change", [lambda s: s.add("user", "one way"), lambda s: s.clear()])
def test_another_version_of_the_session_is_refused(store, open_memory, change):
    memory, elsewhere = open_memory(store), open_memory().load(DUMP)
    memory.load(DUMP).add("user", "another way")
    change(elsewhere)
    before = tables(store)
    with pytest.raises(InputError, match="another version"):
        memory.load(elsewhere.dump())
    assert tables(store) == before


def test_an_erasure_elsewhere_is_not_passed_over(store, open_memory):
    memory, elsewhere = open_memory(store), open_memory().load(DUMP)
    memory.load(DUMP)
    elsewhere.clear()
    with pytest.raises(InputError, match="another version"):
        memory.load(elsewhere.dump())


def test_a_dump_cannot_take_over_someone_elses_session(store, open_memory):
    memory = open_memory(store)
    memory.session("trip", user_id="bob").add("user", "mine")
    with pytest.raises(ScopeError):
        memory.load(DUMP)


def test_loading_under_personal_masks_before_storage(store, open_memory):
    source = open_memory().session("s")
    source.add("user", "My e-mail is mara@tern.example.")
    source.state["contact"] = "mara@tern.example"
    source.set_task("Write to {address}.", params={"address": "mara@tern.example"})
    loaded = open_memory(store, policy=Policy(redact="personal")).load(source.dump())
    assert texts(loaded)[0].startswith("My e-mail is")
    assert "tern.example" not in repr(tables(store))


def damaged(kind, **changes):
    dump = copy.deepcopy(DUMP)
    event = next(event for event in dump["events"] if event["kind"] == kind)
    for name, value in changes.items():
        (event if name in ("seq", "scene", "time") else event["data"])[name] = value
    return dump


def test_damaged_and_newer_dumps_are_refused_with_nothing_stored(store, open_memory):
    memory = open_memory(store)
    for dump, reason in [
        ({**DUMP, "format": FORMAT + 1}, "Upgrade contextmode"),
        (json.dumps(DUMP)[:-40], "not a session dump"),
        (b"\xff\xfe\x00", "not a session dump"),
        ("[" * 100_000, "not a session dump"),
        (None, "not a session dump"),
        ({**DUMP, "session_id": ""}, "id must be"),
        ({**DUMP, "events": DUMP["events"][::-1]}, "out of order"),
        ({**DUMP, "events": [{"seq": 1, "kind": "vectors", "data": {}}]}, "damaged"),
        (damaged("erased", seq=2**70), "seq"),
        (damaged("message", role="system"), "role"),
        (damaged("message", name=7), "name"),
        (damaged("message", time=None), "scene or time"),
        (damaged("message", time=float("nan")), "time"),
        (damaged("message", scene="a\0b"), "scene"),
        (damaged("message", at="2030-01-01T00:00"), "no zone"),
        (damaged("message", tool_calls=[["id"]]), "damaged"),
        (damaged("record", sources=["first"]), "sources"),
        (damaged("pin", text=["Quote euros."]), "text"),
        (damaged("task", params=None), "params"),
    ]:
        with pytest.raises(InputError, match=reason):
            memory.load(dump)
    assert not any(tables(store).values())


def test_a_later_dump_loads_after_the_copy_has_been_embedded(store, open_memory):
    embedded = []
    source = open_memory(policy=SMALL).session("trip")
    mirror = open_memory(
        store, policy=SMALL, embedder=lambda given: letter_counts(embedded.extend(given) or given)
    )
    for day in ("Monday", "Tuesday", "Friday"):
        source.add("user", f"We sail on {day}.")
        source.add("assistant", f"{day} it is.")
        loaded = mirror.load(source.dump())
        assert mirror.flush(60) and loaded.transcript() == source.transcript()
    assert loaded.dump() == source.dump()
    assert embedded.count("We sail on Monday.") == 1 and "Friday it is." in embedded
