"""Seeing, adding to, editing and erasing what is remembered about a user, and keeping guests apart from them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, InputError, Policy
from contextmode.tools import forget
from tests.core.chats import (
    CARD,
    START,
    lines_with,
    new_session,
    say,
    section,
    sent,
    small_talk,
    tool_step,
    turn,
)

SAID = {
    "en": ("I have depression.", "I'm allergic to peanuts.", "depression"),
    "zh": ("我有抑郁症。", "我对花生过敏。", "抑郁"),
}


def item(memories, text):
    return next(each for each in memories if each.text == text)


def everything(memory, word):
    """All that the user's prompts, searches and dumps hold."""
    sessions = [memory.session(id, user_id="ann") for id in [*memory.sessions("ann"), "new"]]
    seen = [[s.build(word).to_openai()[:-1], s.search(word), s.dump(), s.transcript()] for s in sessions]
    context = [sent(session.build(word)).removesuffix(word) for session in sessions]
    return json.dumps([seen, context], ensure_ascii=False, default=str)


def test_items_come_from_all_of_a_users_sessions_and_nobody_elses():
    memory = ContextMode()
    say(memory.session("a", user_id="ann"), "I'm vegetarian.", "What time is it?", "My budget is $5,000.")
    say(memory.session("a", user_id="ann"), "Make the budget 8,000.")
    say(memory.session("b", user_id="ann", scene="work"), "Never deploy on a Friday.")
    say(memory.session("c", user_id="bob"), "I'm vegan.")
    assert [(each.text, each.kind, each.at, each.session_id) for each in memory.memories("ann")] == [
        ("I'm vegetarian.", "constraint", START, "a"),
        ("Make the budget 8,000.", "constraint", START, "a"),
        ("Never deploy on a Friday.", "constraint", START, "b"),
    ]
    with pytest.raises(InputError, match="No item"):
        memory.memories("bob").erase(next(iter(memory.memories("ann"))).id)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_erasing_takes_the_sentence_out_of_everything_and_leaves_the_rest(tmp_path, language):
    secret, other, word = SAID[language]
    path = tmp_path / "memory.db"
    with ContextMode(path, policy=Policy(max_tokens=1000)) as memory, ContextMode(path) as other_worker:
        session = memory.session("a", user_id="ann")
        session.extend(turn(f"{secret} {other}", f"You wrote: {secret}"))
        session.extend([*turn("Note it.")[:1], *tool_step("1", "Saved.", json.dumps({"note": secret}))])
        session.extend(small_talk(60, language))
        session.promote(next(fact for fact in session.facts.current() if fact.text == secret))
        say(memory.session("b", user_id="ann"), secret)
        assert word in everything(other_worker, word)
        memory.memories("ann").erase(item(memory.memories("ann"), secret).id)
        assert word not in everything(other_worker, word)
        assert [each.text for each in memory.memories("ann")] == [other]
        assert session.transcript()[0]["content"] == f"[erased] {other}"
        assert other in sent(memory.session("new", user_id="ann").build("Hello"))
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert secret.encode() not in stored and json.dumps(secret)[1:-1].encode() not in stored


def test_erasing_drops_the_summaries_and_vectors_made_from_the_sentence():
    memory = ContextMode(
        policy=Policy(max_tokens=1000, strategy="summary", recall="scene"),
        llm=lambda messages: (
            messages[-1]["content"].splitlines()[1].partition(": ")[2].replace("I have", "Has")
        ),
        embedder=lambda texts: [[1.0, "depression" in text] for text in texts],
    )
    session = memory.session("a", user_id="ann")
    session.extend(turn("I have depression and bad migraines.") + small_talk(12))
    memory.flush()
    assert "Has depression" in json.dumps(session.dump())
    memory.memories("ann").erase(next(iter(memory.memories("ann"))).id)
    memory.flush()
    assert "depression" not in everything(memory, "depression")


@settings(deadline=None, max_examples=25, derandomize=True)
@given(st.integers(0, 3), st.booleans(), st.booleans(), st.sampled_from(["en", "zh"]))
def test_a_resent_history_does_not_bring_an_erased_sentence_back(trimmed, with_ids, reloaded, language):
    secret, other, word = SAID[language]
    history = turn("Hello") + turn(f"{other} {secret}") + small_talk(2, language)
    history = [{**message, "id": f"id{n}"} if with_ids else message for n, message in enumerate(history)]
    memory = ContextMode()
    memory.session("a", user_id="ann").reconcile(history)
    memory.memories("ann").erase(item(memory.memories("ann"), secret).id)
    if reloaded:
        dump, memory = memory.session("a", user_id="ann").dump(), ContextMode()
        memory.load(dump)
    session = memory.session("a", user_id="ann")
    for _ in range(2):
        session.reconcile([*history[trimmed:], {"role": "user", "content": "And now?"}])
    assert word not in everything(memory, word)
    assert len(session.transcript()) == len(history) + 1


def test_a_prompt_from_before_an_erasure_can_be_resent():
    memory = ContextMode()
    memory.memories("ann").add("Ann keeps bees.")
    session = memory.session("a", user_id="ann")
    session.extend(turn("I have depression.") + small_talk(2))
    prompt = session.build("And now?").to_openai()
    memory.memories("ann").erase(item(memory.memories("ann"), "I have depression.").id)
    session.reconcile(prompt)
    assert "depression" not in everything(memory, "Hello") and len(session.transcript()) == 7


def test_the_user_can_say_an_erased_sentence_again():
    memory, history = ContextMode(), turn("I have depression.") + turn("Hello")
    session = memory.session("a", user_id="ann")
    session.reconcile(history)
    memory.memories("ann").erase(next(iter(memory.memories("ann"))).id)
    history += turn("I have depression.", "I see.")
    for length in (5, 5, 6, 6):
        session.reconcile(history[:length])
        said = [row["content"] for row in session.transcript() if row["role"] == "user"]
        assert said == ["[erased]", "Hello", "I have depression."]


def test_erasing_a_correction_does_not_bring_back_what_it_corrected():
    memory = ContextMode()
    say(session := memory.session("a", user_id="ann"), "My budget is $5,000.", "Make the budget 8,000.")
    memory.memories("ann").erase(item(memory.memories("ann"), "Make the budget 8,000.").id)
    assert "budget" not in session.facts and not list(memory.memories("ann"))


def test_an_added_item_is_in_every_later_prompt_until_it_is_erased():
    memory = ContextMode()
    memories, session = memory.memories("ann"), memory.session("a", user_id="ann")
    assert sent(session.build("Hello")) == "Hello"
    added = memories.add("Ann keeps bees.", at="2026-03-02T09:00:00Z")
    assert memories.add("Ann keeps bees.") == added
    assert list(memories) == [added] and added.at == START
    text = sent(session.build("Hello"))
    assert "Ann keeps bees." in text and "2026-03-02" in text
    memories.erase(added.id)
    assert sent(session.build("Hello")) == "Hello"
    memories.add("Ann keeps hens.")
    memory.forget(user_id="ann")
    assert len(memories) == 0


@pytest.mark.parametrize(
    ("old", "new", "key", "value"),
    [
        ("I live in Leeds.", "I live in York.", "home", "York"),
        ("我对花生过敏。", "我对腰果过敏。", "allergy", "腰果"),
    ],
)
def test_an_edited_item_keeps_its_id_and_loses_its_old_words(old, new, key, value):
    memory = ContextMode()
    say(session := memory.session("a", user_id="ann"), old, "I'm vegetarian.")
    before = item(memories := memory.memories("ann"), old)
    after = memories.edit(before.id, new)
    assert (after.id, after.at, after.text) == (before.id, before.at, new) and after in list(memories)
    assert session.facts[key] == value and "vegetarian" in session.facts
    assert new in sent(session.build("Hello"))
    assert new in sent(memory.session("b", user_id="ann").build("Where do I live?"))
    assert old not in everything(memory, "Hello")


@pytest.mark.parametrize("text", ["", " ", None, 3])
def test_blank_text_is_refused_and_nothing_is_lost(text):
    memories = ContextMode().memories("ann")
    added = memories.add("Ann keeps bees.")
    for change in (memories.add, lambda words: memories.edit(added.id, words)):
        with pytest.raises(InputError):
            change(text)
    assert list(memories) == [added]


async def test_memories_draw_as_a_table_with_secrets_masked_and_have_async_twins():
    memories = ContextMode().memories("ann")
    added = await memories.aadd(f"<b>Card</b> {CARD}")
    page = memories._repr_html_()
    assert "&lt;b&gt;Card" in page and CARD not in page
    await memories.aerase((await memories.aedit(added.id, "No card.")).id)
    assert await memories.aall() == []


@pytest.mark.parametrize("user_id", ["ann", None])
def test_the_tool_erases_one_item_and_asks_when_it_could_be_several(user_id):
    session = ContextMode().session("a", user_id=user_id)
    say(session, "I'm allergic to peanuts.", "I'm allergic to latex.", "我有抑郁症。", "请忘掉我的抑郁症。")
    say(session.switch_scene("other"), "I'm allergic to wasps.")
    assert "Nothing was erased" in forget(session, "wasps")
    _, first, _ = forget(session, "allergy").splitlines()
    assert forget(session, first.partition(": ")[0]) == forget(session, "抑郁症") == "Erased."
    assert [fact.text for fact in session.facts.current()] == ["I'm allergic to latex."]


def test_facts_is_a_mapping():
    session = new_session()
    say(session, "My name is Ann.", "我的工号是20817。", "I use a wheelchair")
    session.facts.update(tier="gold")
    assert dict(session.facts) == {"name": "Ann", "employee": "20817", "tier": "gold"}
    del session.facts["tier"]
    assert session.facts.pop("name") == "Ann" and list(session.facts) == ["employee"]
    with pytest.raises(KeyError):
        del session.facts["tier"]


@pytest.mark.parametrize("by_sentence", [True, False])
def test_a_fact_with_no_key_can_be_withdrawn(by_sentence):
    memory = ContextMode()
    say(session := memory.session("a", user_id="ann"), "I use a wheelchair")
    session.facts.invalidate("I use a wheelchair" if by_sentence else session.facts.current()[0])
    assert "no longer holds" in sent(session.build("Hello"))
    assert sent(memory.session("b", user_id="ann").build("Hello")) == "Hello"


@pytest.mark.parametrize("owner", ["ann", "u-1042"])
@pytest.mark.parametrize("recall", ["scene", "user"])
@pytest.mark.parametrize("with_ids", [True, False])
def test_a_guests_words_do_not_reach_the_owners_other_sessions(owner, recall, with_ids):
    memory = ContextMode(policy=Policy(recall=recall))
    group = memory.session("group", user_id=owner)
    group.add("user", "I have diabetes.", name="Bob", user_id="bob" if with_ids else None)
    group.add("user", "I'm allergic to peanuts.", name="Ann", user_id=owner if with_ids else None)
    text = sent(prompt := memory.session("private", user_id=owner).build("Who has diabetes?"))
    # A search of all the owner's sessions finds what was said to her, under its speaker's name.
    assert lines_with(text, "I have diabetes") == (["Bob: I have diabetes."] if recall == "user" else [])
    assert recall == "user" or ("peanuts" in text) == (with_ids or owner == "ann")
    assert "diabetes" not in section(prompt, "inherited constraints") + section(prompt, "inherited")
    assert "I have diabetes." not in [each.text for each in memory.memories(owner)]


def test_the_only_named_speaker_is_the_owner():
    memory = ContextMode()
    memory.session("a", user_id="u-1042").add("user", "I'm allergic to peanuts.", name="Ann")
    assert "peanuts" in sent(memory.session("b", user_id="u-1042").build("Hello"))


def test_forgetting_a_guest_erases_their_words_in_other_peoples_sessions(tmp_path):
    history = [
        {"role": "user", "content": "I have diabetes.", "name": "Bob", "user_id": "bob"},
        {"role": "user", "content": "I'm allergic to peanuts.", "name": "Ann"},
    ]
    with (
        ContextMode(tmp_path / "memory.db") as memory,
        ContextMode(tmp_path / "memory.db", namespace="b") as tenant,
    ):
        group, theirs = memory.session("group", user_id="ann"), tenant.session("group")
        group.reconcile(history)
        theirs.add("user", "I have asthma.", name="Robert", user_id="bob")
        assert "user_id" not in json.dumps(group.build().to_openai())
        assert memory.forget(user_id="bob") == []
        group.reconcile(history)
        assert [row["content"] for row in group.transcript()] == ["[erased]", "I'm allergic to peanuts."]
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert b"diabetes" not in stored and b"Bob" not in stored
        assert theirs.transcript()[0]["content"] == "I have asthma."


def test_a_user_id_needs_a_name():
    with pytest.raises(InputError, match="name"):
        new_session().add("user", "Hello", user_id="bob")


def test_a_scene_can_have_instructions_of_its_own():
    session = new_session()
    session.set_task("You work for Acme.")
    billing, travel = session.switch_scene("billing"), session.switch_scene("travel")
    billing.set_task("You handle {what}.", params={"what": "invoices"}, scene_only=True)
    travel.set_task("You book trips.", scene_only=True)
    billing.reconcile(billing.build("Hello").to_openai())
    billing.clear()
    copy = ContextMode().load(session.dump()).switch_scene("billing")
    assert [sent(scene.build("Hi")) for scene in (session, copy, travel)] == [
        "You work for Acme.\nHi",
        "You work for Acme.\n\nYou handle invoices.\nHi",
        "You work for Acme.\n\nYou book trips.\nHi",
    ]


def test_another_worker_sees_each_change_in_either_database(store, open_memory):
    memory, other = open_memory(store), open_memory(store)
    say(memory.session("a", user_id="ann"), "I have depression.", "I'm allergic to peanuts.")
    memory.session("a", user_id="ann").add("user", "I have diabetes.", name="Bob", user_id="bob")
    assert "diabetes" in everything(other, "Hello")
    memories = memory.memories("ann")
    memories.erase(item(memories, "I have depression.").id)
    memories.edit(item(memories, "I'm allergic to peanuts.").id, "I'm allergic to cashews.")
    memories.add("Ann keeps bees.")
    memory.forget(user_id="bob")
    assert [each.text for each in other.memories("ann")] == ["I'm allergic to cashews.", "Ann keeps bees."]
    assert not any(word in everything(other, "Hello") for word in ("depression", "peanuts", "diabetes"))
