"""Scenes, inheritance, the board, and sessions that travel."""

import json
from datetime import timedelta

import pytest

from contextmode import ContextMode, Policy, ScopeError
from tests.core.chats import CARD, START, new_session, say, section, sent, small_talk, turn


def test_switching_archives_a_scene_and_going_back_restores_it():
    memory = ContextMode()
    billing = memory.session("chat").switch_scene("billing")
    say(billing, "My order number is A-1029.")
    billing.state["stage"] = "refund"
    before = sent(billing.build("Well?"))
    travel = billing.switch_scene("travel")
    say(travel, "The boat is blue.")
    assert sent(travel.build("My order?")) == "The boat is blue.\nOK.\nMy order?"
    assert [row["content"] for row in travel.export()] == ["The boat is blue.", "OK."]
    assert (billing.scene, memory.session("chat").scene) == ("billing", "travel")
    assert sent(travel.switch_scene("billing").build("Well?")) == before


def test_a_call_can_draw_on_the_scenes_that_it_names():
    session = new_session()
    say(session.switch_scene("billing"), "My order number is A-1029.")
    say(session.switch_scene("health"), "My order of insulin came.")
    text = sent(session.build("Which order?", include_scenes=["billing"]))
    assert "A-1029" in text and "insulin" not in text


def test_clearing_a_scene_keeps_the_task_and_the_other_scenes():
    session = new_session()
    session.set_task("Be brief.")
    other = session.switch_scene("other")
    for scene in (session, other):
        say(scene, f"I'm allergic to {scene.scene} dust.")
    session.clear()
    assert sent(session.build("Hello")) == "Be brief.\nHello"
    assert "other dust" in sent(other.build("Hello"))


def test_only_promotion_crosses_scenes_and_a_withdrawal_follows_it():
    memory = ContextMode()
    health = memory.session("first", user_id="ann", scene="health")
    say(health, "I'm vegetarian.", "I'm allergic to latex.")
    readers = [health.switch_scene("travel"), memory.session("second", user_id="ann", scene="travel")]
    health.promote(health.facts.current("vegetarian")[0])
    for text in (sent(reader.build("What am I allergic to?")) for reader in readers):
        assert "vegetarian" in text and "latex" not in text
    say(health, "I'm no longer vegetarian.")
    assert [sent(reader.build("Hello")) for reader in readers] == ["Hello", "Hello"]


@pytest.mark.parametrize("user_id", ["bob", None])
def test_a_session_opens_only_for_its_owner(user_id):
    memory = ContextMode()
    say(memory.session("chat", user_id="ann"), "Hello")
    with pytest.raises(ScopeError):
        memory.session("chat", user_id=user_id)


def later_prompt(said, question, **settings):
    memory = ContextMode(policy=Policy(**settings))
    say(memory.session("earlier", user_id="ann"), *said)
    return memory.session("later", user_id="ann").build(question)


@pytest.mark.parametrize(
    ("standing", "passing", "question", "stale"),
    [
        ("I'm allergic to peanuts.", "No spice tonight.", "Any spice in the soup?", "out of date"),
        ("我对花生过敏。", "今晚不吃辣。", "今晚的汤辣不辣？", "过时"),
    ],
)
def test_standing_constraints_are_inherited_dated_and_marked(standing, passing, question, stale):
    text = sent(later_prompt([standing, passing], question))
    assert standing in text and "2026-03-02" in text and stale in text
    assert passing not in text
    assert sent(later_prompt([standing], question, inherit=False)) == question


def test_at_most_three_other_items_are_inherited_and_only_relevant_ones():
    said = [f"I love {kind} hotels." for kind in ("quiet", "old", "small", "seaside", "cheap")]
    assert section(later_prompt(said, "Which hotels are free?"), "inherited").count("hotels") == 3
    assert sent(later_prompt(said, "How far is the moon?")) == "How far is the moon?"
    assert sent(later_prompt(["我们下周五到。"], "周长怎么算？")) == "周长怎么算？"


def test_a_constraint_that_is_not_standing_is_inherited_only_when_relevant():
    assert "$5,000" in section(later_prompt(["My budget is $5,000."], "What was my budget?"), "inherited")
    assert "$5,000" not in sent(later_prompt(["My budget is $5,000."], "How far is the moon?"))


def test_a_newer_item_outweighs_a_better_but_much_older_match():
    memory = ContextMode(policy=Policy(inherit_items=1))
    memory.session("new", user_id="ann").extend(turn("I love big hotels."))
    memory.session("old", user_id="ann").extend(turn("I love quiet hotels.", at=START - timedelta(days=365)))
    assert "big" in section(
        memory.session("now", user_id="ann").build("Quiet hotels?", now=START), "inherited"
    )


def test_the_current_session_wins():
    memory = ContextMode()
    session = memory.session("now", user_id="ann")
    say(memory.session("earlier", user_id="ann"), "I live in Paris.", "I'm vegetarian.")
    assert "Paris" in sent(session.build("Where do I live?"))
    say(session, "I live in Berlin.", "I'm no longer vegetarian.")
    text = sent(session.build("Where do I live?"))
    assert "Paris" not in text and "I'm vegetarian" not in text


def test_inheritance_can_be_switched_off_for_a_call():
    memory = ContextMode()
    say(memory.session("earlier", user_id="ann"), "I'm allergic to peanuts.")
    assert sent(memory.session("now", user_id="ann").build("Hello", modes={"inherit": False})) == "Hello"


def test_recall_can_reach_the_users_earlier_turns_with_secrets_masked():
    said = [f"The kayak was paid for with card {CARD} at the marina."]
    assert "marina" not in sent(later_prompt(["The kayak lies at the marina."], "Where is the kayak?"))
    text = sent(later_prompt(said, "Where is the kayak?", recall="user"))
    assert "marina" in text and CARD not in text


def test_agents_share_a_board_and_nothing_else():
    memory = ContextMode()
    planner, booker = (memory.session(name, boards=["trip"]) for name in ("planner", "booker"))
    say(planner, "A private musing.")
    post = planner.board("trip").post({"done": "flight HAT170 booked"}, priority="critical")
    assert (post.source, post.priority) == ("planner", "critical") and post.time
    text = sent(booker.build("What next?"))
    assert "HAT170" in text and "musing" not in text
    assert sent(memory.session("outsider").build("What next?")) == "What next?"


def test_a_boards_constraint_outlasts_its_chatter():
    memory = ContextMode(policy=Policy(max_tokens=400))
    memory.board("trip").post("Spend at most $900.", priority="constraint")
    for n in range(60):
        memory.board("trip").post(f"Looked at hotel {n}.")
    assert "Spend at most $900." in sent(memory.session("booker", boards=["trip"]).build("What next?"))


def test_an_update_is_retried_when_another_writer_gets_in_first():
    board, seen = ContextMode().board("trip"), []
    board.post(1, key="count")

    def add_one(count):
        if not seen:
            board.post(10, key="count")
        seen.append(count)
        return count + 1

    assert board.update("count", add_one).content == 11
    assert seen == [1, 10]


def test_a_session_travels_as_json():
    session = new_session()
    session.set_task("Serve {shop}.", params={"shop": "Acme"})
    session.pin("No refunds.")
    session.extend(turn("我对花生过敏。") + small_talk(60, "zh", busy=True))
    session.state["stage"] = "paying"
    session.rewind()
    data = json.dumps(session.dump())
    copy = ContextMode(policy=session.policy).load(data)
    assert copy.build("潮汐？", now=START).to_openai() == session.build("潮汐？", now=START).to_openai()
    assert copy.dump() == json.loads(data)
    assert json.loads(data)["format"] == 2
