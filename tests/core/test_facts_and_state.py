"""Entity memory and task state."""

import json
from datetime import date

import pytest
import yaml
from pydantic import BaseModel, FutureDate, NonNegativeInt

from contextmode import ContextMode, InputError, StateError
from contextmode.tools import remember
from tests.core.chats import START, new_session, say, section, sent, small_talk, turn


@pytest.mark.parametrize(
    ("kind", "english", "chinese"),
    [
        ("identifier", "My order number is A-1029.", "我的订单号是A-1029。"),
        ("amount", "The deposit was $250.", "押金是250元。"),
        ("date", "We land next Friday.", "我们下周五到。"),
        ("quantity", "We are 6 adults.", "我们一共6个人。"),
        ("contact", "My email is ann@example.com.", "我的邮箱是ann@example.com。"),
        ("identity", "My name is Ann Lee.", "我叫李安。"),
        ("preference", "I prefer window seats.", "我喜欢靠窗的座位。"),
        ("decision", "Let's go with the blue one.", "我决定买蓝色的。"),
    ],
)
def test_a_fact_is_quoted_under_the_date_it_was_said(kind, english, chinese):
    for language, said in (("en", english), ("zh", chinese)):
        session = new_session(strategy="entity")
        session.extend(turn(said) + small_talk(3, language))
        assert kind in [
            fact.kind for fact in session.facts.current() if fact.text == said and fact.at == START
        ]
        text = sent(session.build("?"))
        assert text.index("2026-03-02") < text.index(said)


@pytest.mark.parametrize(
    ("reply", "promises"),
    [("You will get a reply within 48 hours.", 1), ("周一给您回复。", 1), ("周一已经给您回复了。", 0)],
)
def test_the_assistants_promises_are_facts(reply, promises):
    session = new_session()
    session.extend(turn("?", reply))
    assert [fact.kind for fact in session.facts.current()].count("promise") == promises


def test_a_rule_file_adds_to_the_rules(tmp_path):
    path = tmp_path / "clinic.toml"
    path.write_text(
        "[[rule]]\nkind = 'identifier'\nkey = 'bed'\nwhen = 'bed'\npattern = 'bed (?P<value>\\d+c)'"
    )
    session = new_session(rule_files=[path])
    say(session, "I am in bed 12C.")
    assert session.facts["bed"] == "12C"


@pytest.mark.parametrize(
    ("said", "values"),
    [
        (["I live in Paris.", "I moved to Berlin."], ["Paris", "Berlin"]),
        (["我住在巴黎。", "我搬到柏林了。"], ["巴黎", "柏林"]),
    ],
)
def test_the_newest_value_wins_and_the_history_keeps_source_and_time(said, values):
    session = new_session()
    say(session, *said)
    assert session.facts["home"] == values[1]
    history = session.facts.history("home")
    assert [(fact.value, fact.status, fact.at) for fact in history] == [
        (values[0], "replaced", START),
        (values[1], "current", START),
    ]
    assert [session.reopen(f"m{fact.record.sources[0]}") for fact in history] == said


@pytest.mark.parametrize(
    "said",
    [["I live in Paris.", "I live in Berlin.", "Both."], ["我住在巴黎。", "我住在柏林。", "两个都要。"]],
)
def test_both_keeps_both(said):
    session = new_session()
    say(session, *said)
    assert len(session.facts.current("home")) == 2


@pytest.mark.parametrize(
    "said",
    [
        "I'm not allergic to peanuts.",
        "Am I allergic to peanuts?",
        "What if I'm allergic to peanuts?",
        "我对花生不过敏。",
        "我对花生过敏吗？",
        "假如我对花生过敏呢？",
    ],
)
def test_denials_questions_and_suppositions_state_nothing(said):
    session = new_session()
    say(session, said)
    assert "allergy" not in session.facts


def test_injected_memory_is_not_learnt_again():
    session = new_session()
    session.extend(turn("I live in Paris.") + turn("I moved to Berlin.") + small_talk(60))
    before = len(session.facts.history())
    session.reconcile(session.build("Do you recall Paris?").to_openai())
    assert len(session.facts.history()) == before
    assert len(session.transcript()) == 125
    assert session.facts["home"] == "Berlin"


def test_the_application_sets_corrects_confirms_and_withdraws():
    session = new_session(confirm_keys=["order"])
    say(session, "My order number is A-1029.")
    assert "check with the user" in sent(session.build("Ship it."))
    session.facts.confirm("order")
    assert "check with the user" not in sent(session.build("Ship it."))
    session.facts.correct("order", "A-1092")
    session.facts["tier"] = "gold"
    text = sent(session.build("Ship it."))
    assert "order: A-1092" in text and "tier: gold" in text
    session.facts.invalidate("tier")
    assert session.facts.get("tier") is None
    assert "gold" not in sent(session.build("Ship it."))
    with pytest.raises(InputError, match="no current fact"):
        session.facts.correct("tier", "silver")


def test_a_rewind_takes_back_what_was_learnt():
    session = new_session()
    say(session, "My budget is $5,000.", "Make the budget 8,000.")
    session.rewind()
    assert session.facts["budget"] == "$5,000"


def test_times_amounts_promises_and_identity_outlast_any_summary():
    held = [
        "My name is Ann Lee.",
        "The deposit was $250.",
        "We land on May 3 at 6pm.",
        "We will reply within 48 hours.",
    ]
    session = new_session()
    session.extend([*turn(held[0]), *turn(held[1]), *turn(held[2], held[3]), *small_talk(300)])
    text = sent(session.build("Tell me more about tides, glaciers and comets."))
    assert [sentence for sentence in held if sentence not in text] == []


def test_facts_stay_compact_and_the_relevant_one_gets_in():
    session = new_session(4000)
    assert remember(session, "The zeppelin hangar is rented until winter.") == "Remembered."
    for n in range(100):
        session.remember(f"Shelf {n} holds the spare parts of machine {n}.")
    assert session.build("Hello").sections["facts"] <= 400
    assert "zeppelin hangar is rented" in sent(session.build("Is the zeppelin housed?"))


STATE = {"stage": "paying", "seats": 2, "pending": ["靠窗座位"]}


@pytest.mark.parametrize(("style", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_state_can_be_written_as_data(style, parse):
    session = new_session(state_format=style)
    session.state.update(STATE)
    assert parse(section(session.build("Next?"), "state")) == STATE


def test_state_is_written_afresh_and_kept_out_of_the_log():
    session = new_session()
    session.state.update(STATE)
    assert "stage is paying." in sent(session.build("Next?"))
    session.state["stage"] = "done"
    del session.state["pending"]
    text = sent(session.build("Next?"))
    assert "stage is done." in text and "paying" not in text and "靠窗" not in text
    assert session.transcript() == []


@pytest.mark.parametrize("style", ["sentences", "json", "yaml"])
@pytest.mark.parametrize("budget", [200, 4000])
def test_large_state_stays_compact_with_the_stage_and_the_relevant_slot_first(style, budget):
    session = new_session(budget, state_format=style)
    session.state.update(
        {f"slot {n}": "some ordinary value" for n in range(200)}, luggage="trunk", stage="paying"
    )
    prompt = session.build("What luggage is there?")
    assert prompt.sections["state"] <= max(300, budget // 10)
    assert "trunk" in sent(prompt) and "paying" in sent(prompt)
    assert prompt.find("slot 199").verdict == "outranked"


class Booking(BaseModel):
    day: FutureDate
    guests: NonNegativeInt = 0


@pytest.mark.parametrize(
    "update", [{"guests": -1}, {"guests": 3, "day": date(2001, 1, 1)}, {"guests": 3, "x": object()}]
)
def test_a_rejected_update_changes_nothing(update):
    session = ContextMode().session("chat", state_model=Booking)
    session.state["guests"] = 2
    before = session.dump()
    with pytest.raises(StateError):
        session.state.update(update)
    assert dict(session.state) == {"guests": 2}
    assert session.dump() == before


def test_mentions_are_newest_first():
    session = new_session()
    session.extend(small_talk(60) + turn("I saw the Hotel Miramar.") + turn("Then I saw the Hotel Astoria."))
    mentions = section(session.build("Book it."), "mentions")
    assert mentions.index("Astoria") < mentions.index("Miramar")
