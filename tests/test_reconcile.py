"""Lining up a resent history with the log."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, InputError, Message, Policy
from contextmode.messages import Native

ALLERGY = "I'm allergic to peanuts."


@pytest.fixture
def session():
    with ContextMode() as memory:
        yield memory.session("chat")


def chat(*texts, ids=False):
    roles = ("user", "assistant")
    return [
        {"role": roles[number % 2], "content": text, "id": f"id-{number}" if ids else None}
        for number, text in enumerate(texts)
    ]


def turns(count):
    return [text for n in range(count) for text in (f"What about item {n} of my order?", f"Item {n} ships.")]


def texts(session):
    return [message.text for message in session.messages()]


def size(session):
    return len(session.dump()["events"])


def with_payload(text, payload, role="assistant", **fields):
    return Message(role, text, native=Native("test", lambda: payload), **fields)


def test_a_missing_head_stays(session):
    session.reconcile(chat(*turns(5)))
    session.reconcile(chat(*turns(5)[6:], "And now?"))
    assert texts(session) == [*turns(5), "And now?"]


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("place", range(8))
def test_an_edit_anywhere_replaces_that_message_and_can_be_undone(session, place, ids):
    original = turns(4)
    edited = [*original[:place], "Changed.", *original[place + 1 :]]
    for version in (original, edited, original):
        session.reconcile(chat(*version, ids=ids))
        assert texts(session) == version
    assert sum(event["kind"] == "message" for event in session.dump()["events"]) == 9


def test_what_was_learnt_goes_and_returns_with_its_message(session):
    first = ["Hello there.", "Hello!", ALLERGY, "Noted that."]
    session.reconcile(chat(*first))
    session.reconcile(chat(*first[:2], "I like jazz."))
    assert session.build().find("peanuts").verdict == "retired"
    assert "peanuts" not in str(session.facts.current())
    session.reconcile(chat(*first))
    assert "peanuts" in str(session.facts.current())


@pytest.mark.parametrize("stored", [["hi", "Hello!"], ["hi", "Hello!", "yes", "Good.", *turns(3)]])
@pytest.mark.parametrize("word", ["hi", "yes"])
@pytest.mark.parametrize("id", [None, "new"])
def test_a_lone_word_that_matches_retires_nothing(session, stored, word, id):
    session.reconcile(chat(*stored, ids=bool(id)))
    session.reconcile([{"role": "user", "content": word, "id": id}])
    assert texts(session) == [*stored, word]


@pytest.mark.parametrize("sent", [["hi", "Hey."], ["yes", "Good."], ["yes", "Good.", "yes"]])
def test_a_stock_exchange_retires_nothing(session, sent):
    stored = ["hi", "Hello!", "yes", "Good.", "yes", "Fine.", *turns(2)]
    session.reconcile(chat(*stored))
    session.reconcile(chat(*sent))
    assert texts(session) == [*stored, *sent]


@pytest.mark.parametrize("window", [4, 300])
def test_a_sliding_window_over_a_repetitive_chat_adds_only_its_end(session, window):
    stored = ["go on", "OK"] * 200
    session.reconcile(chat(*stored))
    session.reconcile(chat(*stored[-window:], "go on"))
    assert texts(session) == [*stored, "go on"]


def test_results_with_the_same_text_answer_different_calls(session):
    calls = [{"id": id, "function": {"name": "save", "arguments": "{}"}} for id in "ab"]
    session.extend([*chat("Save both."), {"role": "assistant", "tool_calls": calls}])
    for id in "ab":
        session.reconcile([{"role": "tool", "content": "done", "tool_call_id": id}])
    assert [message.tool_call_id for message in session.messages()[2:]] == ["a", "b"]


def test_a_list_with_no_overlap_is_appended_or_replaces(session):
    session.reconcile(chat("one", "two"))
    session.reconcile(chat("three", "four"))
    assert texts(session) == ["one", "two", "three", "four"]
    session.reconcile(chat("five"), replace=True)
    assert texts(session) == ["five"]


def test_a_resent_prompt_adds_none_of_its_own_text():
    session = ContextMode(policy=Policy(max_tokens=300)).session("chat")
    session.set_task("Be brief.")
    session.extend(chat(ALLERGY, "Noted that.", *turns(40)))
    prompt = session.build("Where should we eat?").to_openai()
    assert "<memory>" in str(prompt)
    session.reconcile([*prompt, {"role": "assistant", "content": "At home."}])
    assert texts(session) == [ALLERGY, "Noted that.", *turns(40), "Where should we eat?", "At home."]
    assert session.build("Thanks").to_openai()[0]["content"] == "Be brief."


def test_known_messages_keep_their_scene_and_time(session):
    then = datetime(2020, 1, 1, tzinfo=UTC)
    session.extend([{**message, "at": then} for message in chat(*turns(2))])
    billing = session.switch_scene("billing")
    billing.reconcile(chat(*turns(2), "What do I owe?"))
    assert texts(billing) == ["What do I owe?"]
    assert [message.at for message in session.messages()] == [then] * 4


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("place", [2, 3])
def test_an_edit_of_another_scenes_turn_stays_in_that_scene(session, place, ids):
    medical = turns(2)
    session.reconcile(chat(*medical, ids=ids))
    billing = session.switch_scene("billing")
    billing.reconcile(chat(*medical, "What do I owe?", "Ten pounds.", ids=ids))
    medical[place] = "The diagnosis was asthma."
    billing.reconcile(chat(*medical, "What do I owe?", "Ten pounds.", "Why?", ids=ids))
    assert (texts(session), texts(billing)) == (medical, ["What do I owe?", "Ten pounds.", "Why?"])


def test_a_list_of_one_scene_leaves_the_others_alone(session):
    other = session.switch_scene("other")
    session.extend(chat(*turns(1)))
    other.extend(chat("yes", "Done."))
    for history in ([*turns(1), "yes"], [*turns(1), "yes", "Fine.", "More?"]):
        session.reconcile(chat(*history))
        assert (texts(session), texts(other)) == (history, ["yes", "Done."])


def test_a_reply_retired_in_one_scene_is_new_in_another(session):
    session.extend(chat("Book the doctor.", "Done."))
    session.rewind()
    billing = session.switch_scene("billing")
    billing.reconcile(chat("Pay the bill.", "Done."))
    assert (texts(session), texts(billing)) == ([], ["Pay the bill.", "Done."])


@pytest.mark.parametrize("history", [["hi", "Hello!"], turns(3)])
def test_an_import_can_be_repeated_whatever_has_happened_since(session, history):
    session.extend(chat("Before.", "Yes."))
    session.import_history(chat(*history))
    session.extend(chat("After.", "Indeed."))
    session.import_history(chat(*history))
    assert texts(session) == ["Before.", "Yes.", *history, "After.", "Indeed."]
    session.rewind(2)
    kept = texts(session)
    session.import_history(chat(*history))
    assert texts(session) == kept


def test_a_changed_payload_comes_back_current_and_keeps_its_place(tmp_path):
    question = with_payload(ALLERGY, {}, "user")
    with ContextMode(tmp_path / "memory.db") as memory:
        session = memory.session("chat")
        session.reconcile([question, with_payload("Noted that.", {"v": 1})])
        before = session.transcript()
        session.build("Next?")
        session.reconcile([question, with_payload("Noted that.", {"v": (2,)})])
        assert session.build("Next?").messages[1].native.data() == {"v": [2]}
        events = size(session)
        session.reconcile([question, with_payload("Noted that.", {"v": (2,)})])
        assert (size(session), session.transcript()) == (events, before)
        dump = session.dump()
    with ContextMode(tmp_path / "memory.db") as memory:
        for copy in (memory.session("chat"), ContextMode().load(dump)):
            assert [message.native.data() for message in copy.messages()] == [{}, {"v": [2]}]


def test_reasoning_that_changes_far_back_is_counted_again(session):
    def history(reasoning):
        messages = [Message(m["role"], m["content"]) for m in chat(*turns(20))]
        messages[1] = with_payload(messages[1].text, {"thought": reasoning}, reasoning=reasoning)
        return messages

    session.reconcile(history("brief"))
    before = session.build("Next?").tokens
    session.reconcile(history("long " * 100))
    assert session.build("Next?").tokens >= before + 99


def test_a_changed_payload_is_masked_and_erased_with_its_scene():
    session = ContextMode(policy=Policy(redact="personal")).session("chat")
    for note in ("none", "ann@example.com", "ann@example.com"):
        session.reconcile([with_payload("Write to bob@example.com", {"note": note}, "user")])
    assert sum(event["kind"] == "message" for event in session.dump()["events"]) == 2
    assert "@example.com" not in str(session.dump())
    session.clear()
    assert "EMAIL" not in str(session.dump())


def test_expired_messages_do_not_return():
    session = ContextMode(policy=Policy(retention_days=1)).session("chat")
    long_ago = datetime.now(UTC) - timedelta(days=2)
    session.extend([{**message, "at": long_ago} for message in chat(*turns(2))])
    for new in (["New?"], ["New?", "Yes.", "More?"]):
        session.reconcile(chat(*turns(2), *new))
        assert texts(session) == new


def test_neither_rules_nor_the_llm_learn_from_a_programs_words():
    asked = []
    memory = ContextMode(llm=lambda messages: asked.append(messages) or "[]")
    session = memory.session("chat")
    session.reconcile(chat(ALLERGY, "Noted that.", *turns(8)), learn=False)
    session.build("Next?")
    memory.flush()
    assert (session.facts.current(), asked) == ([], [])


def test_a_bad_message_is_named_and_nothing_is_stored(session):
    with pytest.raises(InputError, match="Message 2: Unknown role"):
        session.reconcile([*chat("Fine."), {"role": "wizard", "content": "Not fine."}])
    assert texts(session) == []


STOCK = st.lists(st.sampled_from(["hi", "yes", "OK", "thanks", "好"]), max_size=12)
ACTIONS = st.lists(
    st.tuples(st.sampled_from(["add", "edit", "cut", "remove", "back"]), st.integers(0, 99)), max_size=15
)


@settings(deadline=None, max_examples=60)
@given(st.lists(STOCK, max_size=5), st.booleans())
def test_any_list_ends_up_in_the_log_and_repeating_it_changes_nothing(lists, replace):
    session = ContextMode().session("chat")
    for words in lists:
        session.reconcile(chat(*words), replace=replace)
        events, stored = size(session), iter(texts(session))
        assert all(word in stored for word in words)  # In order, with perhaps another caller's turns between.
        session.reconcile(chat(*words), replace=replace)
        assert size(session) == events


@settings(deadline=None, max_examples=60)
@given(STOCK, st.sampled_from(["hi", "yes", "OK"]))
def test_no_lone_message_retires_anything(words, word):
    session = ContextMode().session("chat")
    session.reconcile(chat(*words))
    session.reconcile(chat(word))
    assert texts(session)[: len(words)] == words
    assert texts(session)[-1] == word


@settings(deadline=None, max_examples=60)
@given(ACTIONS, st.booleans(), st.booleans())
def test_the_log_follows_a_caller_who_edits_forks_and_goes_back(actions, has_ids, is_stock):
    """With ids, even a chat of stock words is followed exactly. Without them, the words must differ."""
    session = ContextMode().session("chat")

    def message(role, number, id):
        text = (
            "yes" if is_stock and has_ids and number % 3 else f"This is message number {number} of the chat."
        )
        return {"role": role, "content": text, "id": id if has_ids else None}

    versions = [[message("user", 0, "first"), message("assistant", 1, "second")]]
    session.reconcile(versions[0])
    for number, (action, choice) in enumerate(actions, 2):
        history = list(versions[choice % len(versions)] if action == "back" else versions[-1])
        place = 1 + choice % (len(history) - 1)
        if action == "add":
            history.append(message(("user", "assistant")[len(history) % 2], number, f"id-{number}"))
        elif action == "edit":
            history[place] = message(history[place]["role"], number, history[place]["id"])
        elif action == "cut":
            del history[place + 1 :]
        elif action == "remove" and len(history) > 2:
            del history[place]
        session.reconcile(history)
        versions.append(history)
        assert texts(session) == [message["content"] for message in history]


@settings(deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 8), min_size=1, max_size=15), st.booleans())
def test_a_caller_who_trims_as_it_likes_loses_and_doubles_nothing(windows, has_ids):
    session = ContextMode().session("chat")
    history = chat(*turns(len(windows)), ids=has_ids)
    for turn, window in enumerate(windows):
        session.reconcile(history[max(0, 2 * turn - window) : 2 * turn + 1])
        session.extend([history[2 * turn + 1]])
    assert texts(session) == turns(len(windows))


@pytest.mark.parametrize("aside", [[ALLERGY, "Noted."], ["What about item 1 of my order?", "It is lost."]])
def test_a_list_with_ids_cannot_remove_what_it_never_held(session, aside):
    history = chat(*turns(3), ids=True)
    session.reconcile(history[:2])
    session.extend(chat(*aside))
    session.reconcile(history[:3])
    session.reconcile(history[:4])
    session.add("assistant", "A colleague has joined.")
    session.reconcile(history)
    assert texts(session) == [*turns(1), *aside, *turns(2)[2:], "A colleague has joined.", *turns(3)[4:]]
    events = size(session)
    session.reconcile(history)
    assert size(session) == events
    session.reconcile([*history[:2], *history[4:]])
    assert texts(session) == [*turns(1), *aside, "A colleague has joined.", *turns(3)[4:]]


def test_a_turn_that_is_run_again_follows_those_added_since(session):
    history = chat(*turns(2), ids=True)
    session.reconcile(history)
    session.extend(chat(ALLERGY, "Noted."))
    for _ in range(2):
        session.reconcile(history[:3])
        assert texts(session) == [*turns(1), ALLERGY, "Noted.", turns(2)[2]]


def test_an_added_turn_that_the_list_copied_is_stored_once(session):
    history = chat(*turns(4), ids=True)
    session.reconcile(history[:2])
    session.extend(chat(*turns(2)[2:], ALLERGY, "Noted."))
    session.reconcile(history)
    assert texts(session) == [*turns(2), ALLERGY, "Noted.", *turns(4)[4:]]
    events = size(session)
    session.reconcile(history)
    assert size(session) == events


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_added_turn_that_the_list_has_held_can_be_removed(session, has_ids):
    history = chat(*turns(3), ids=True)
    session.reconcile(history[:2])
    session.extend(history[2:4] if has_ids else chat(*turns(2)[2:]))
    session.reconcile(history[:5])
    session.reconcile([*history[:2], *history[4:]])
    assert texts(session) == [*turns(1), *turns(3)[4:]]


def said(role, text, id=None, **fields):
    return {"role": role, "content": text, "id": id, **fields}


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize("second_has", ["nothing", "the history", "the first question"])
def test_a_message_sent_during_a_tool_call_stays(session, ids, before, second_has):
    history = chat(*turns(before), "Book the ferry, please.", ids=ids)
    calling = said("assistant", "", tool_calls=[{"id": "c", "function": {"name": "book", "arguments": "{}"}}])
    session.reconcile([*history, calling])
    held = {"nothing": [], "the history": history[:-1], "the first question": history}[second_has]
    session.reconcile([*held, said("user", ALLERGY, "second" if ids else None), said("assistant", "Noted.")])
    finished = [
        *history,
        calling,
        said("tool", "Booked.", tool_call_id="c"),
        said("assistant", "It is done."),
    ]
    session.reconcile(finished[:-1])
    session.reconcile(finished)
    session.reconcile([*finished, said("user", "Thanks.")])
    assert texts(session) == [
        *turns(before),
        ALLERGY,
        "Noted.",
        *(m["content"] for m in finished[-4:]),
        "Thanks.",
    ]


@pytest.mark.parametrize(
    "greeting", ["Hi!", "您好，请问有什么可以帮您？", "Welcome to Acme. How can I help today?"]
)
@pytest.mark.parametrize("id", [None, "greeting"])
def test_a_fixed_greeting_is_stored_once_and_retires_nothing(session, greeting, id):
    questions = [ALLERGY, "yes", "yes", "Where should we eat?"]
    for question in questions:
        session.reconcile([said("assistant", greeting, id), said("user", question)])
        session.add("assistant", "Fine.")
    assert texts(session) == [greeting, *(text for question in questions for text in (question, "Fine."))]


@pytest.mark.parametrize("ids", [False, True])
def test_two_callers_keep_their_own_lists_in_one_session(session, ids):
    lists, expected = ([], []), []
    for number in range(8):
        for role, text in zip(("user", "assistant"), turns(8)[2 * number :], strict=False):
            lists[number % 2].append(said(role, text, text if ids else None))
            session.reconcile(lists[number % 2])
            expected.append(text)
    assert texts(session) == expected
    session.reconcile([*lists[0][:-2], said("user", "Something else.")])
    assert texts(session) == [*expected[:-4], *expected[-2:], "Something else."]


@pytest.mark.parametrize("ids", [False, True])
def test_a_turn_that_was_added_with_ids_stays(session, ids):
    history = chat(*turns(2), ids=ids)
    session.reconcile(history[:2])
    session.extend([said("user", ALLERGY, "theirs"), said("assistant", "Noted.", "their-reply")])
    session.reconcile(history)
    assert texts(session) == [*turns(1), ALLERGY, "Noted.", *turns(2)[2:]]


def test_a_payload_that_changes_far_back_is_stored(session):
    for version in (1, 2):
        messages = [with_payload(m["content"], {}, m["role"]) for m in chat(*turns(20))]
        messages[1] = with_payload(messages[1].text, {"version": version})
        session.reconcile(messages)
    assert session.messages()[1].native.data() == {"version": 2}


@pytest.mark.parametrize("text", ["(The conversation begins.)", "Here it is. [shortened]", "好的。"])
def test_words_that_a_prompt_also_uses_are_stored_when_a_user_types_them(session, text):
    session.reconcile(chat("Hello there."))
    session.reconcile(chat("Hello there.", "Hello!", text))
    assert texts(session) == ["Hello there.", "Hello!", text]


def test_a_resent_prompt_with_a_shortened_message_leaves_the_whole_one():
    session = ContextMode(policy=Policy(max_tokens=300)).session("chat")
    history = ["Tell me about the coast.", " ".join(turns(100))]
    session.extend(chat(*history))
    prompt = session.build("And the hills?").to_openai()
    assert "[shortened" in str(prompt)
    session.reconcile([*prompt, said("assistant", "They are green.")])
    assert texts(session) == [*history, "And the hills?", "They are green."]
