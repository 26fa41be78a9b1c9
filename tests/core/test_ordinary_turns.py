"""Ordinary turns: the latest turn, the opening request and the summary, in prompts that are mostly a window."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.evaluate import count_tokens
from tests.core.chats import START, new_session, say, section, sent, small_talk, turn

SENTENCE = {"en": "Ferns unfurl slowly in the shade. ", "zh": "蕨类在阴凉处慢慢舒展。"}


def function(number):
    body = "".join(f"    total += rows[{line}].weight * {number}\n" for line in range(5))
    return f"def weigh_{number}(rows):\n    total = 0\n\n{body}    return total\n"


def code(functions, first=0):
    return "```python\n" + "\n\n".join(map(function, range(first, first + functions))) + "```"


def paragraph(number):
    return (
        f"Part {number} begins here. "
        + "It goes on about nothing much at all. " * 6
        + f"Part {number} ends here."
    )


def filled(language, tokens):
    """Text of about so many tokens."""
    each = count_tokens([{"role": "user", "content": SENTENCE[language] * 10}]) / 10
    return (SENTENCE[language] * max(1, int(tokens / each))).strip()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    budget=st.integers(400, 6000),
    shares=st.lists(st.integers(1, 20), min_size=3, max_size=3),
    fullness=st.sampled_from([0.3, 0.6, 0.7, 0.73]),
    language=st.sampled_from(["en", "zh"]),
    rules=st.sampled_from([0, 3, 60]),
    task=st.sampled_from([0, 0.2]),
    about_the_past=st.booleans(),
)
def test_the_latest_turn_is_whole_when_it_and_the_question_fit_in_three_quarters(
    budget, shares, fullness, language, rules, task, about_the_past
):
    session, instructions = new_session(budget), filled(language, task * budget)
    session.set_task(instructions)
    free = budget - count_tokens([{"role": "system", "content": instructions}]) - 3
    said, answer, question = (filled(language, fullness * (free - 60) * n / sum(shares)) for n in shares)
    question += " What did I say about tides and glaciers?" if about_the_past else ""
    latest = [*turn(said, answer), {"role": "user", "content": question}]
    if count_tokens(latest) > 0.75 * free:
        return
    say(session, *(f"Never book me on airline number {number}." for number in range(rules)))
    session.extend(small_talk(150, language, busy=True) + latest[:2])
    prompt = session.build(question)
    sent(prompt)
    assert [message.text for message in prompt.messages[-3:]] == [said, answer, question]


@pytest.mark.parametrize("follow_up", ["Add type hints", "line 12 fails", "加上类型标注"])
def test_an_answer_of_code_is_whole_for_a_follow_up_with_no_pronoun(follow_up):
    session, answer = new_session(4000), code(16)
    session.extend(small_talk(200, busy=True) + turn("Write the weighing functions.", answer))
    assert count_tokens([{"role": "assistant", "content": answer}]) > 1000
    assert session.build(follow_up).messages[-2].text == answer


def test_a_latest_turn_that_is_too_long_is_cut_between_paragraphs_around_what_is_asked():
    paragraphs = [paragraph(number) for number in range(40)]
    paragraphs[25] = "The boiler needs a new valve. Halvorsen and Sons can fit one. They charge by the hour."
    session = new_session(1000)
    session.extend(turn("Write the report.", "\n\n".join([*paragraphs[:12], code(2), *paragraphs[12:]])))
    answer = session.build("Shorten the bit on the boiler").messages[-2].text
    assert paragraphs[25] in answer and code(2) in answer and "[…]" in answer
    kept = [number for number in range(40) if f"Part {number} " in answer]
    assert len(kept) > 5 and all(paragraphs[number] in answer for number in kept)


def test_code_that_is_too_long_loses_whole_functions_and_keeps_its_fences():
    session = new_session(1000)
    session.extend(
        turn("Write the weighing functions.", f"Here they are.\n\n{code(40)}\n\nThat is all of them.")
    )
    answer = session.build("Why does weigh_23 fail?").messages[-2].text
    kept = [number for number in range(40) if f"weigh_{number}(" in answer]
    assert 23 in kept and 5 < len(kept) < 40
    assert all(function(number) in answer for number in kept) and answer.count("```") == 2


@pytest.mark.parametrize(
    ("language", "greeting", "opening"),
    [("en", "Hi!", "Help me plan a week in Portugal."), ("zh", "你好", "帮我安排一周的成都行程。")],
)
def test_the_opening_request_stays(language, greeting, opening):
    session = new_session(1000)
    session.extend(turn(greeting) + turn(opening) + small_talk(90, language))
    assert sent(session.build("Go on")).count(opening) == 1


@pytest.mark.parametrize(("results", "is_whole"), [(300, True), (5, False)], ids=["a run", "a chat"])
def test_a_long_opening_is_whole_where_later_user_messages_are_a_programs_output(results, is_whole):
    session, task = new_session(4000), " ".join(map(paragraph, range(20)))
    session.extend(turn(task, "I will look."))
    for number in range(30):
        session.extend(turn(filled("en", results), f"Next, file {number}. " + filled("en", 310 - results)))
    text = sent(session.build(filled("en", results)))
    assert "Part 0 begins here." in text and (task in text) == is_whole


EXCHANGES = {
    "en": (
        "Hello again! Why does the {0} pump keep stalling?",
        "Great question! Let's go through it.\n\n```\nflow = 0\n```\n\nThe {0} pump stalls because its filter is "
        "clogged.\n\nLet me know if you need more on the {0} pump.",
        "user: Why does the {0} pump keep stalling? assistant: The {0} pump stalls because its filter is clogged.",
    ),
    "zh": (
        "你好！{0}号水泵为什么总是停转？",
        "好问题！我们来看一下。\n\n```\nflow = 0\n```\n\n{0}号水泵停转的原因是滤网堵塞。\n\n希望这对修理水泵有帮助。",
        "user: {0}号水泵为什么总是停转？ assistant: {0}号水泵停转的原因是滤网堵塞。",
    ),
}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_summary_with_no_llm_says_what_was_asked_and_how_it_came_out(language):
    session, (asked, answer, line) = new_session(2000), EXCHANGES[language]
    for number in range(41):
        session.extend(turn(asked.format(number), answer.format(number)) + turn("Continue", "Sure!"))
    summary = section(session.build("Thanks"), "summaries").splitlines()
    expected = tuple(line.format(number) for number in range(41))
    assert summary and all(text.endswith(expected) for text in summary)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (
            "Good question!\n\nAvoid these:\n\n1. **Lilies**: toxic.\n2. **Ivy**: irritant.\n3. **Aloe**: a laxative.",
            " assistant: Avoid these: Lilies; Ivy; Aloe",
        ),
        (
            "Safe:\n- Ferns\n- Palms\n- Basil\n\nNot safe:\n- Lilies\n- Ivy\n- Aloe",
            " assistant: Safe: Ferns; Palms; Basil […]",
        ),
        (
            "It's great to hear that you are thinking of your cat. Which plants suit a flat with a cat matters.",
            "",
        ),
    ],
    ids=["a list", "two lists", "no answer"],
)
def test_a_summary_outlines_a_list_and_leaves_out_a_reply_that_says_nothing(reply, outcome):
    session = new_session(2000)
    for number in range(90):
        session.extend(turn(f"Which plants suit flat {number}, with a cat?", reply))
    summary = section(session.build("Thanks"), "summaries").splitlines()
    assert summary and all(line.endswith(f"with a cat?{outcome}") for line in summary)


def test_small_talk_is_not_worth_a_summary():
    session = new_session(2000)
    session.extend(m for _ in range(200) for m in turn("No worries, Sam!", "Your support means a lot."))
    assert not section(session.build("Thanks"), "summaries")


def test_the_window_takes_the_room_that_memory_does_not_use():
    def widest(busy):
        session, sizes = new_session(4000), []
        for first in range(0, 200, 5):
            session.extend(small_talk(5, first=first, busy=busy))
            sizes.append(session.build("Thanks").sections["recent"])
        return max(sizes[28:])

    assert widest(busy=False) > 0.7 * 4000
    assert widest(busy=False) > widest(busy=True)


def test_a_question_about_the_past_gets_the_room_that_its_matches_deserve():
    session = new_session(16_000)
    for number in range(120):
        said = f"On dive {number} I logged a wreck at {number + 10} metres. {paragraph(number)}"
        session.extend(turn(said) + small_talk(6, first=6 * number))
    prompt = session.build("How many wrecks have I logged on my dives?")
    assert prompt.sections["recalled"] > 7000 and prompt.sections["recent"] > 0
    assert sum(f"On dive {number} I" in sent(prompt) for number in range(120)) == 120


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_follow_up_leaves_the_window_where_it_is(language):
    session = new_session(4000)
    session.extend(small_talk(300, language, busy=True))
    quiet = session.build("Thanks")
    for follow_up in ("Make it shorter.", "line 12 fails", "再短一点", "月亮有多远？"):
        assert session.build(follow_up).to_openai()[:-1] == quiet.to_openai()[:-1]


@pytest.mark.parametrize(
    ("language", "asked", "answer", "question"),
    [
        ("en", "Is the hob gas or induction?", "Neither: it burns wood.", "What did I ask about the hob?"),
        ("zh", "灶台是燃气还是电磁？", "都不行，只能烧木柴。", "我之前问过灶台的什么问题？"),
    ],
)
def test_a_recalled_question_brings_its_answer_and_nothing_is_quoted_twice(language, asked, answer, question):
    session = new_session(2000)
    for first in (0, 20):
        session.extend(small_talk(10, language, first=first) + turn(asked, answer) + turn("Continue", "OK."))
    session.extend(small_talk(100, language, first=40))
    recalled = section(session.build(question), "recalled")
    assert f"user: {asked}\nassistant: {answer}\n" in recalled
    assert recalled.count(asked) == 1 and "Continue" not in recalled


def test_a_passage_of_a_long_answer_is_recalled_with_marks_for_the_rest():
    paragraphs = [paragraph(number) for number in range(60)]
    paragraphs[31] += " The boiler is serviced by Halvorsen."
    session = new_session(1500)
    session.extend(small_talk(3) + turn("Write the report.", "\n\n".join(paragraphs)) + small_talk(60))
    recalled = section(session.build("Who services the boiler?"), "recalled")
    assert paragraphs[31] in recalled and "[…]" in recalled and "[shortened; handle m" in recalled


@pytest.mark.parametrize(
    ("language", "question"),
    [
        ("en", "What was the first thing I asked?"),
        ("en", "remind me how this conversation started"),
        ("zh", "我最开始问的是什么？"),
    ],
)
def test_the_first_turns_are_recalled_by_their_place(language, question):
    session = new_session(1000)
    session.extend(turn("2+2?", "Four.") + small_talk(90, language))
    assert "user: 2+2?\nassistant: Four.\n" in section(session.build(question), "recalled")


@pytest.mark.parametrize("question", ["Where did we get to last time?", "上次我们聊到哪了？"])
def test_last_time_is_the_sitting_before_this_one(question):
    def later(days, messages):
        return [{**message, "at": message["at"] + timedelta(days=days)} for message in messages]

    session = new_session(1500)
    session.extend(small_talk(20) + turn("And shelves?", "Oak shelves would suit."))
    session.extend(
        later(1, small_talk(20) + turn("And below?", "A slate floor would suit.")) + later(2, small_talk(60))
    )
    recalled = section(session.build(question, now=START + timedelta(days=2, minutes=61)), "recalled")
    assert "slate floor" in recalled


@pytest.mark.parametrize(
    ("language", "answer", "question"),
    [
        ("en", "The ferry leaves from the north pier.", "Which pier does the ferry leave from?"),
        ("zh", "去青城山的动车从犀浦站出发。", "去青城山的动车从哪个站出发？"),
    ],
)
def test_a_decisive_match_is_not_padded_and_the_window_keeps_its_room(language, answer, question):
    session = new_session(4000)
    session.extend(small_talk(20, language) + turn("Hm.", answer) + small_talk(300, language, busy=True))
    prompt = session.build(question)
    assert answer in section(prompt, "recalled") and prompt.sections["recalled"] < 200
    assert prompt.to_openai()[:-1] == session.build("Thanks").to_openai()[:-1]
