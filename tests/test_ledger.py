from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextmode.distill.ledger import Ledger
from contextmode.distill.rules import load_rules
from contextmode.records import Record


class Chat:
    """Feeds a ledger what the rules find in each message."""

    def __init__(self, *messages):
        self.ledger = Ledger()
        self.position = 0
        for message in messages:
            self.say(message)

    def say(self, text, speaker="user", session="one"):
        self.position += 1
        for record in load_rules().read(text, "assistant" if speaker == "assistant" else "user"):
            self.ledger.add(
                replace(
                    record, speaker=speaker, session_id=session, sources=(self.position,), seq=self.position
                )
            )
        return self

    @property
    def current(self):
        return [f.value for f in self.ledger.facts if f.status == "current" and f.record.action != "withdraw"]

    @property
    def constraints(self):
        return [fact.value for fact in self.ledger.constraints]

    @property
    def ended(self):
        return [fact.value for fact in self.ledger.ended]


def from_app(key, value=None, action="state"):
    return Record("fact", f"{key}: {value}", key, value, action, origin="app", speaker="app")


def from_model(kind, key, value, quote, source):
    return Record(kind, quote, key, value, origin="llm", session_id="one", sources=(source,))


@pytest.mark.parametrize(
    ("first", "second", "old", "new"),
    [
        ("My budget is 5,000.", "Make the budget 8,000.", "5,000", "8,000"),
        ("My budget is 5,000.", "actually make it 8,000", "5,000", "8,000"),
        ("budget: $5k", "Can you make it $8k?", "$5k", "$8k"),
        ("Our budget is 5000", "change the budget from 5000 to 8000", "5000", "8000"),
        ("My budget for the trip is 5,000", "make the budget 8,000", "5,000", "8,000"),
        ("I can't spend more than 5,000", "make the budget 8,000", "5,000", "8,000"),
        ("The deadline is May 3", "make it May 10", "May 3", "May 10"),
        ("Always answer in French", "From now on answer in German", "French", "German"),
        ("预算是5000元", "预算改成8000", "5000元", "8000"),
        ("请记住预算不能超过五万元", "还是改成八万吧", "五万元", "八万"),
        ("My budget is 5000", "预算改成8000", "5000", "8000"),
    ],
)
def test_a_changed_constraint_is_still_a_constraint(first, second, old, new):
    chat = Chat(first, second)
    assert (chat.constraints, chat.ended) == ([new], [old])
    (fact,) = chat.ledger.constraints
    assert [f.value for f in chat.ledger.history(fact.key)] == [old, new]
    assert fact.replaces.status == "replaced"
    assert fact.replaces.ended_by is fact.record


@pytest.mark.parametrize(
    ("messages", "current"),
    [
        (["I live in Paris", "I moved to Berlin"], ["Berlin"]),
        (["我住在北京", "我搬到上海了"], ["上海"]),
        (["I live in Paris", "I live in Berlin", "both"], ["Paris", "Berlin"]),
        (["I live in Paris", "I moved to Berlin", "both"], ["Paris", "Berlin"]),
        (["My order is A-1029", "not A-1029"], []),
        (["My budget is 500", "make the budget 90 for shoes"], ["500", "90"]),
        (["我住在北京", "我住在上海", "两个都对"], ["北京", "上海"]),
        (["My order is A-1029", "My order is B-2040"], ["A-1029", "B-2040"]),
        (["My order is A-1029", "My order is B-2040", "Not that order"], ["A-1029"]),
        (["订单号是A-1029", "订单号是B-2040", "不是那个订单"], ["A-1029"]),
        (["order A-1029", "order B-2040", "not that order, I meant order C-3051"], ["A-1029", "C-3051"]),
        (["order A-1029", "order B-2040", "I meant C-3051, not A-1029"], ["B-2040", "C-3051"]),
        (["order A-1029", "sorry, the order number is A-1030"], ["A-1030"]),
        (["My budget is 5,000", "table for 4", "make it 8,000"], ["4", "8,000"]),
        (["Friday at 7pm", "make it Monday"], ["7pm", "Monday"]),
        (["Come on Friday", "I can make it Monday"], ["Friday", "Monday"]),
        (["My budget is 5,000", "change the hotel budget to 900"], ["5,000", "900"]),
        (["My budget is 5,000", "make it 8,000", "both"], ["8,000"]),
        (["My hotel budget is 900", "My flight budget is 400"], ["900", "400"]),
        (["My budget is 5,000", "What if my budget is 9,000?", "Should I make it 7,000?"], ["5,000"]),
        (["预算是5000", "如果预算是9000呢", "预算是7000吗"], ["5000"]),
        (["I love jazz", "I love opera", "I don't like jazz anymore"], ["opera"]),
    ],
)
def test_what_stays_current(messages, current):
    assert Chat(*messages).current == current


@pytest.mark.parametrize(
    ("messages", "left"),
    [
        (["I'm vegetarian", "I'm allergic to nuts", "I'm no longer vegetarian"], ["nuts"]),
        (["I'm vegetarian and allergic to nuts", "im not vegetarian anymore"], ["nuts"]),
        (["我是素食主义者", "我对花生过敏", "我不再吃素了"], ["花生"]),
        (["I'm vegetarian", "我不吃素了，有牛排店吗？"], []),
        (["I have a son who is allergic to eggs", "I'm not allergic to eggs"], ["eggs"]),
        (["I have a lodger who is allergic to eggs", "I'm not allergic to eggs"], ["eggs"]),
        (["My 5-year-old is allergic to eggs", "I'm not allergic to eggs"], ["eggs"]),
        (["I'm allergic to peanuts and shellfish", "I'm not allergic to peanuts after all"], ["shellfish"]),
        (["I have a peanut allergy", "Turns out I'm not allergic to peanuts."], []),
        (["我对花生和海鲜过敏", "其实我对花生不过敏"], ["海鲜"]),
        (["I have a nut allergy and a soy allergy", "I no longer have a nut allergy"], ["soy"]),
        (["I'm allergic to nuts (and sadly soy)", "I'm not allergic to nuts"], ["soy"]),
        (["I'm allergic to eggs", "I'm not allergic to eggs, just to fish"], ["fish"]),
        (["我对花生过敏，海鲜也过敏", "我对花生不再过敏了"], ["海鲜"]),
        (["I have asthma and diabetes", "I no longer have asthma"], ["diabetes"]),
        (["I can't take aspirin", "I stopped taking aspirin"], ["can't take aspirin"]),
        (["She's allergic to nuts", "He's not allergic to nuts"], ["nuts"]),
        (["I don't eat pork", "I eat pork now"], []),
        (["I'm on warfarin", "I stopped taking warfarin"], []),
        (["I'm vegan", "I'm no longer vegan", "I'm vegan again"], ["vegan"]),
    ],
)
def test_a_withdrawal_ends_its_constraint_and_no_other(messages, left):
    assert Chat(*messages).constraints == left


@pytest.mark.parametrize(
    "text",
    [
        "I'm not allergic to peanut oil",
        "My son is not allergic to peanuts",
        "Tom has asthma but is not allergic to peanuts",
        "I'm not allergic to peanuts?",
        "I'm not allergic to peanuts, right?",
        "I wish I was not allergic to peanuts",
        "Maybe I'm not allergic to peanuts",
        "I never said I'm not allergic to peanuts",
        "It's not true that I'm no longer allergic to peanuts",
        "If all goes well, I'm no longer allergic to peanuts",
        "I'm not allergic to peanuts when they are boiled",
        "I'm not only allergic to peanuts",
        'Write "I\'m not allergic to peanuts" in Thai',
        "Translate this: I'm not allergic to peanuts.",
        "Not that one",
        "not peanuts",
        "make it 8",
        "我对花生不过敏吗？",
        "我对花生不过敏，对吧？",
        "我可能对花生不过敏",
        "我朋友对花生不过敏",
        "小王很幸运，对花生不过敏",
        "我不是对花生不过敏",
    ],
)
def test_in_doubt_an_allergy_stays(text):
    chat = Chat("I'm allergic to peanuts", "我对花生过敏", text)
    assert chat.ended == []
    assert {"peanuts", "花生"} <= set(chat.constraints)


def test_a_withdrawal_is_kept_until_the_thing_is_said_again():
    chat = Chat("I'm vegan", "I'm no longer vegan")
    old, withdrawal = chat.ledger.facts
    assert (old.status, old.ended_by, withdrawal.status) == ("withdrawn", withdrawal.record, "current")
    assert chat.ledger.current("vegan") == []
    chat.say("I'm vegan")
    assert withdrawal.status == "replaced"


def test_repeats_count_once_and_end_together():
    chat = Chat(
        "I'm allergic to peanuts.",
        "Never call me after 9",
        "I have a peanut allergy",
        "never call me after 9!",
    )
    assert chat.ledger.constraints == chat.ledger.facts[2:]
    assert chat.ended == []
    chat.say("I'm no longer allergic to peanuts")
    assert chat.ended == ["peanuts", "peanut"]


def test_keys_reach_across_sessions_but_pointing_does_not():
    chat = Chat("I'm vegetarian", "I live in Paris", "My budget is 5,000", "order A-1029")
    for text in ("not that order", "make it 8,000", "I'm no longer vegetarian", "I moved to Berlin"):
        chat.say(text, session="two")
    assert chat.ended == ["vegetarian", "Paris"]


def test_pointing_does_not_reach_far_back():
    assert Chat("My budget is 5,000", *["hello"] * 60, "make it 8,000").constraints == ["5,000"]


def test_speakers_keep_their_own_facts():
    chat = Chat().say("I live in Oslo. I'm vegan.", "Ann").say("I live in Rome. I'm not vegan.", "Bo")
    assert chat.current == ["Oslo", "vegan", "Rome"]


def test_not_that_order_also_withdraws_the_assistants_repetition():
    chat = Chat("order A-1029").say("I found order A-1029.", "assistant").say("not that order")
    assert (chat.current, chat.ended) == ([], ["A-1029", "A-1029"])


def test_revise_keeps_nothing():
    chat = Chat("I'm vegan")
    chat.ledger.revise(*load_rules().extract("I'm no longer vegan", "user"))
    assert [fact.status for fact in chat.ledger.facts] == ["withdrawn"]


def test_the_application_acts_on_any_key():
    chat = Chat("My budget is 5,000", "I'm allergic to figs and dates")
    ledger = chat.ledger
    ledger.add(from_app(" Budget ", "7000"))
    assert ledger.add(from_app("BUDGET", action="confirm")) is None
    assert [(f.value, f.kind, f.confirmed) for f in ledger.current("budget")] == [
        ("7000", "constraint", True)
    ]
    ledger.add(from_app("allergy", "Figs", "withdraw"))
    chat.say("make the budget 9,000")
    assert chat.constraints == ["dates", "9,000"]
    ledger.add(from_app("budget", action="withdraw"))
    assert ledger.current("budget") == []


def test_a_model_cannot_replace_one_allergy_with_another():
    ledger = Ledger()
    ledger.add(from_model("constraint", "allergy", "figs", "figs are bad for me", 1))
    ledger.add(from_model("constraint", "allergy", "dates", "so are dates", 2))
    assert [fact.value for fact in ledger.constraints] == ["figs", "dates"]


def test_a_late_report_from_a_model_does_not_undo_a_change():
    chat = Chat("My budget is 5,000", "make the budget 8,000", "I'm vegan", "I'm no longer vegan")
    chat.ledger.add(from_model("fact", "Budget", "5000", "My budget is 5,000", 1))
    chat.ledger.add(from_model("constraint", "diet", "vegan", "I'm vegan", 3))
    assert chat.constraints == ["8,000"]
    assert [fact.value for fact in chat.ledger.current("budget")] == ["8,000"]


def test_a_withdrawal_ends_a_models_copy_too():
    chat = Chat("I'm vegan")
    chat.ledger.add(from_model("constraint", "diet", "Vegan", "I'm vegan", 1))
    assert chat.say("I'm no longer vegan").constraints == []


records = st.builds(
    Record,
    kind=st.sampled_from(["constraint", "identifier", "amount", "quantity", "preference", "fact"]),
    text=st.sampled_from(["a", "b"]),
    key=st.sampled_from([None, "budget", "Trip Budget", "order"]),
    value=st.sampled_from([None, "1", "2"]),
    action=st.sampled_from(["state", "state", "correct", "withdraw", "keep_both", "confirm"]),
    safety=st.booleans(),
    origin=st.sampled_from(["rule", "llm", "app"]),
    speaker=st.sampled_from(["user", "assistant"]),
    sources=st.sampled_from([(), (1,), (2,)]),
)


@given(st.lists(records, max_size=30))
def test_the_views_agree_after_any_records(log):
    ledger = Ledger()
    for record in log:
        ledger.add(record)
    assert sorted(map(id, ledger.ended)) == sorted(id(f) for f in ledger.facts if f.status != "current")
    for fact in (*ledger.constraints, *ledger.current("budget"), *ledger.current("order")):
        assert fact.status == "current"
        assert fact.record.action != "withdraw"
