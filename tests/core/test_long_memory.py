"""What was said early on still reads correctly long after it left the window, under default settings."""

from functools import cache

import pytest

from contextmode import ContextMode, Policy
from tests.core.chats import START, lines_with, new_session, say, section, sent, small_talk, turn

SCRIPTS = {
    "en": [
        ("My budget is $5,000.", "Got it, a budget of $5,000."),
        ("My order number is A-1029.", "OK."),
        ("My other order is B-2210.", "OK."),
        ("No spice, please.", "OK."),
        ("I'm vegetarian.", "OK."),
        ("Here is the contract:\n\nThe total fee must not exceed $900 per month.", "OK."),
        ("Check order C-3300.", "OK."),
        ("Not that order.", "OK."),
        ("Any news on my refund?", "You'll hear from us on Monday."),
        ("Make the budget 8,000.", "OK."),
        ("I'm no longer vegetarian.", "OK."),
    ],
    "zh": [
        ("我的预算是5000元。", "好的，预算5000元。"),
        ("我的订单号是A-1029。", "好的。"),
        ("还有一个订单号是B-2210。", "好的。"),
        ("我不吃辣。", "好的。"),
        ("我吃素。", "好的。"),
        ("合同内容如下：\n\n每月总费用不得超过900元。", "好的。"),
        ("查一下订单C-3300。", "好的。"),
        ("不是那个订单。", "好的。"),
        ("退款有消息吗？", "我们会在周一给您答复。"),
        ("预算改成8000元。", "好的。"),
        ("我不再吃素了。", "好的。"),
    ],
}
WORDS = {
    "en": {
        "old budget": "5,000",
        "new budget": "8,000",
        "spice": "spice",
        "no spice": "No spice",
        "diet": "I'm vegetarian",
        "diet ended": "no longer vegetarian",
        "contract": "must not exceed",
        "not that": "Not that order",
        "promise": "You'll hear from us on Monday",
    },
    "zh": {
        "old budget": "5000",
        "new budget": "8000",
        "spice": "辣",
        "no spice": "不吃辣",
        "diet": "我吃素",
        "diet ended": "不再吃素",
        "contract": "不得超过",
        "not that": "不是那个订单",
        "promise": "周一给您答复",
    },
}
QUESTIONS = {
    "en": [
        "How far away is the moon?",
        "What is my budget?",
        "Which order numbers did I give?",
        "Where should a vegetarian eat?",
        "What fee is in the contract?",
    ],
    "zh": [
        "月亮有多远？",
        "我的预算是多少？",
        "我给过哪些订单号？",
        "吃素的人去哪里吃饭好？",
        "合同里的费用是多少？",
    ],
}


@cache
def long_chat(language, busy):
    memory = ContextMode()
    said = [message for pair in SCRIPTS[language] for message in turn(*pair)]
    memory.session("chat", user_id="ann").extend(said + small_talk(300, language, busy=busy))
    return memory


@pytest.mark.parametrize("budget", [1000, 4000])
@pytest.mark.parametrize("busy", [False, True], ids=["plain", "busy"])
@pytest.mark.parametrize("language", ["en", "zh"])
class TestLongAfter:
    @pytest.fixture
    def prompts(self, language, busy, budget):
        session = long_chat(language, busy).session("chat", user_id="ann", policy=Policy(max_tokens=budget))
        return [session.build(question) for question in QUESTIONS[language]]

    def test_the_changed_budget_is_current(self, prompts, language):
        old, new = WORDS[language]["old budget"], WORDS[language]["new budget"]
        for text in map(sent, prompts):
            assert new in text
            assert all(new in line for line in lines_with(text, old))

    def test_both_order_numbers_stay(self, prompts):
        for text in map(sent, prompts):
            assert "A-1029" in text and "B-2210" in text

    def test_a_refusal_keeps_its_negation(self, prompts, language):
        words = WORDS[language]
        for text in map(sent, prompts):
            assert text.count(words["no spice"]) == text.count(words["spice"]) > 0

    def test_a_withdrawn_order_is_never_shown_as_current(self, prompts, language):
        for text in map(sent, prompts):
            assert all(WORDS[language]["not that"] in line for line in lines_with(text, "C-3300"))

    def test_the_assistants_promise_stays(self, prompts, language):
        assert all(WORDS[language]["promise"] in sent(prompt) for prompt in prompts)

    def test_a_pasted_contract_is_no_constraint_but_can_be_recalled(self, prompts, language):
        clause = WORDS[language]["contract"]
        assert clause in sent(prompts[-1])
        assert not any(b.priority == "constraint" and clause in b.content for p in prompts for b in p.blocks)

    def test_an_ended_diet_is_never_shown_as_current(self, prompts, language, busy):
        words = WORDS[language]
        later = long_chat(language, busy).session("later", user_id="ann")
        for text in map(sent, [*prompts, *map(later.build, QUESTIONS[language])]):
            assert all(words["diet ended"] in line for line in lines_with(text, words["diet"]))


@pytest.mark.parametrize(
    ("language", "allergy", "question"),
    [("en", "I'm allergic to peanuts", "Where should we eat?"), ("zh", "我对花生过敏", "我们去哪里吃饭？")],
)
def test_an_allergy_is_there_at_turn_1000_and_after_reopening(tmp_path, language, allergy, question):
    policy = Policy(max_tokens=1000)
    with ContextMode(tmp_path / "memory.db", policy=policy) as memory:
        session = memory.session("chat")
        session.extend(turn(allergy) + small_talk(998, language, busy=True))
        before = sent(session.build(question, now=START))
    with ContextMode(tmp_path / "memory.db", policy=policy) as memory:
        assert sent(memory.session("chat").build(question, now=START)) == before
    assert allergy in before


@pytest.mark.parametrize("budget", [400, 1000, 4000])
def test_a_worker_that_saw_every_turn_agrees_with_one_that_saw_none(budget):
    session, changes = new_session(budget), [*SCRIPTS["en"], *SCRIPTS["zh"]]
    for n, change in enumerate(changes * 2):
        session.extend(turn(*change) + small_talk(2, first=2 * n, busy=True, reply_repeats=3))
        warm = session.build("Which order, and what budget?", now=START).to_openai()
        if n % 4 == 3:
            cold = ContextMode(policy=session.policy).load(session.dump())
            assert cold.build("Which order, and what budget?", now=START).to_openai() == warm


@pytest.mark.parametrize("strategy", ["hybrid", "window", "summary", "entity"])
@pytest.mark.parametrize(
    ("language", "both", "withdrawal"),
    [
        ("en", "I'm vegetarian and allergic to peanuts.", "I'm no longer vegetarian."),
        ("zh", "我吃素，而且对花生过敏。", "我不再吃素了。"),
    ],
)
def test_a_half_withdrawn_sentence_is_quoted_with_its_withdrawal(strategy, language, both, withdrawal):
    memory = ContextMode(policy=Policy(max_tokens=1000, strategy=strategy))
    session = memory.session("chat", user_id="ann")
    session.extend(turn(both) + small_talk(50, language))
    assert withdrawal not in sent(session.build("Hello"))
    session.extend(turn(withdrawal) + small_talk(50, language))
    for reader in (session, memory.session("later", user_id="ann")):
        quoted = lines_with(sent(reader.build("Hello")), both)
        assert quoted and all(withdrawal in line for line in quoted)


def test_a_promoted_sentence_says_what_ended_but_not_in_the_other_scenes_words():
    session = new_session()
    say(session, "I'm vegetarian and allergic to peanuts.")
    session.promote(session.facts.current("allergy")[0])
    say(session, "I'm no longer vegetarian since the clinic visit.")
    text = sent(session.switch_scene("travel").build("Hello"))
    assert '"vegetarian" no longer holds' in lines_with(text, "allergic to peanuts")[0]
    assert "clinic" not in text


def test_an_old_session_learns_that_a_later_one_ended_its_constraint():
    memory = ContextMode()
    say(memory.session("old", user_id="ann"), "I'm vegetarian.")
    say(memory.session("new", user_id="ann"), "I'm no longer vegetarian.")
    assert "no longer vegetarian" in sent(memory.session("old", user_id="ann").build("Dinner ideas?"))


def test_a_value_changed_twice_points_to_the_last_one():
    session = new_session()
    say(session, "I live in Paris.", "I moved to Berlin.", "I moved to Lisbon.")
    session.extend(small_talk(80))
    recalled = lines_with(sent(session.build("Do I live in Paris?")), "I live in Paris.")
    for line in [recalled[0], session.search("Paris")[0]["content"]]:
        assert "Lisbon" in line and "Berlin" not in line


def test_a_value_that_came_back_is_not_called_outdated():
    session = new_session()
    say(session, "I live in Paris, near the canal.", "I moved to Berlin.", "I moved to Paris.")
    assert session.search("canal")[0]["content"] == "I live in Paris, near the canal."


def test_a_sentence_with_one_changed_value_says_so():
    session = new_session()
    say(session, "My budget is $5,000 and my order number is A-1029.", "Make the budget 8,000.")
    session.extend(small_talk(80))
    assert "8,000" in lines_with(section(session.build("Hello"), "facts"), "A-1029")[0]


def test_a_fact_that_the_application_withdrew_is_marked_while_its_message_is_in_view():
    session = new_session()
    say(session, "My order number is A-1029.")
    session.facts.invalidate("order")
    assert "no longer holds" in lines_with(section(session.build("Hello"), "changed facts"), "A-1029")[0]
    session.extend(small_talk(80))
    assert "A-1029" not in sent(session.build("Hello"))


def test_a_pinned_message_stays_with_its_withdrawal_beside_it():
    session = new_session()
    session.add("user", "I'm vegetarian.", priority="constraint")
    session.extend(turn("I'm no longer vegetarian.") + small_talk(80))
    assert "no longer" in lines_with(sent(session.build("Hello")), "I'm vegetarian.")[0]
