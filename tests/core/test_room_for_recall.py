"""Which earlier lines earn room: all the evidence for a question about the past, and no padding."""

from datetime import datetime, timedelta

import pytest

from tests.core.chats import START, new_session, section, sent, small_talk, tool_step, turn

_THINGS = {
    "en": [
        "kettle",
        "ladder",
        "anchor",
        "saddle",
        "lantern",
        "barrel",
        "compass",
        "mattress",
        "chisel",
        "teapot",
    ],
    "zh": ["水壶", "梯子", "船锚", "马鞍", "灯笼", "木桶", "罗盘", "床垫", "凿子", "茶壶"],
}
_STRAY = {
    "en": (
        "Describe a {thing}, take {n}.",
        "A worn {thing} can mean that someone has used it for {n} years.",
    ),
    "zh": ("描述一下{thing}，第{n}次。", "磨损的{thing}，意思就是有人用了它{n}年。"),
}


def strays(language):
    """Turns that share one everyday word with the questions below."""
    turns = [
        turn(*(text.format(thing=thing, n=n) for text in _STRAY[language])) + small_talk(25, language)
        for n, thing in enumerate(_THINGS[language] * 2)
    ]
    return [message for messages in turns for message in messages]


@pytest.mark.parametrize("budget", [4000, 16_000])
@pytest.mark.parametrize(
    ("language", "question"),
    [("en", "What does sinus tachycardia mean?"), ("zh", "窦性心动过速是什么意思？")],
)
def test_a_new_subject_is_not_padded_with_lines_that_share_an_everyday_word(language, question, budget):
    session = new_session(budget)
    session.extend(strays(language))
    prompt = session.build(question)
    assert prompt.sections.get("recalled", 0) < 200
    assert prompt.to_openai()[:-1] == session.build("Thanks").to_openai()[:-1]


def test_a_question_that_is_right_in_one_rare_word_finds_it():
    session = new_session(2000)
    session.extend(turn("Hm.", "The wifi is heron-42.") + small_talk(200))
    assert "heron-42" in sent(session.build("Guest network passphrase for the cabin wifi?"))


def test_every_passage_with_the_word_is_kept_beside_a_decisive_one():
    session = new_session(8000)
    aside = "The weekend was long and rainy, so the children baked bread, built a den, and painted a sunset with us."
    session.extend(turn("I painted. I painted and painted a horse.") + small_talk(40))
    session.extend(turn("Hm.", aside) + small_talk(400))
    assert aside in section(session.build("What was painted?"), "recalled")


def test_a_named_speakers_own_words_are_recalled_when_none_matches_the_question():
    session = new_session(4000)
    said = "I spend my Sundays cooking for the night shelter."
    session.extend([{"role": "user", "name": "Imogen", "content": "Hello."}, *small_talk(20)[1:]])
    session.extend([{"role": "user", "name": "Imogen", "content": said}, *small_talk(300)[1:]])
    assert said in section(session.build("Which adjectives fit Imogen?"), "recalled")


@pytest.mark.parametrize(
    ("language", "said", "question"),
    [
        (
            "en",
            "Still sorting out the hallway, and I prefer matt finishes, so can you explain what primer does?",
            "Can you suggest some wallpaper?",
        ),
        ("zh", "还在弄走廊，我喜欢哑光的，底漆是干什么用的？", "能推荐几款墙纸吗？"),
    ],
)
def test_a_taste_that_was_told_inside_a_question_comes_back_for_advice(language, said, question):
    session = new_session(2000)
    session.extend(
        small_talk(5, language) + turn(said, "Here is how that works. " * 20) + small_talk(200, language)
    )
    assert said in sent(session.build(question))


def test_an_answer_that_came_with_its_question_is_still_quoted_whole():
    steps = [f"Step {n} of the sourdough: " + f"fold it gently and wait, round {n}. " * 10 for n in range(4)]
    session = new_session(4000)
    session.extend(small_talk(5) + turn("How do I bake sourdough?", "\n\n".join(steps)) + small_talk(300))
    recalled = section(session.build("What did you say when I asked how to bake sourdough?"), "recalled")
    assert all(step.strip() in recalled for step in steps)


def test_a_document_with_no_source_is_labelled_in_the_prompts_language():
    assert "[文档1] 退货期限" in sent(new_session().build("多久能退货？", documents=["退货期限是七天。"]))


def test_a_brief_answer_comes_with_its_question():
    session = new_session(1000)
    for number, thing in enumerate(_THINGS["en"] * 4):
        session.extend(
            turn(f"And the {thing} shop at number {number}?", f"Its telephone is 555 01{number:02}.")
        )
    session.extend(small_talk(200))
    prompt = session.build("Which telephones did you give me?")
    lines = section(prompt, "recalled").splitlines()
    answers = [line for line in lines if "Its telephone" in line]
    unasked = [line for line in answers if f"number {int(line[-3:-1])}?" not in sent(prompt)]
    # The packer counts exactly, and its room may run out between the last answer and its question.
    assert len(answers) > 10 and len(unasked) <= 1


def test_the_best_match_gets_into_a_prompt_that_memory_would_fill():
    session = new_session(600)
    session.extend(turn("Hm.", "The spare paddle hangs behind the boathouse.") + small_talk(60, busy=True))
    for number in range(12):
        session.add("user", f"Incident {number} is still open.", priority="critical")
        session.add("assistant", "Noted.")
    session.extend(turn("Go on.", "Ferns unfurl slowly in the shade. " * 46))
    assert "behind the boathouse" in sent(session.build("Where does the spare paddle hang?"))


@pytest.mark.parametrize(
    "remark", ["Sorry you were in that spot, it won't happen again!", "Catch you later!"]
)
def test_a_remark_recalls_little_however_large_the_budget(remark):
    session = new_session(32_000)
    session.extend(turn("Sorry, I was in a spot of bother, and could not catch you until later."))
    for number in range(1500):
        thing = _THINGS["en"][number % 10]
        session.extend(
            turn(f"I was out with my {thing} on trip {number}.", "That sounds like a pleasant day out.")
        )
    assert session.build(remark).sections.get("recalled", 0) < 600


@pytest.mark.parametrize("question", ["Why is the sky blue?", "When did the Berlin Wall fall?"])
def test_one_word_of_a_question_about_the_world_brings_back_no_more_than_two_passages(question):
    session = new_session(8000)
    for number, thing in enumerate(_THINGS["en"] * 3):
        answer = (
            f"Paint {thing} {number} blue and stand it by the wall. " + f"Let {thing} {number} dry. " * 30
        )
        session.extend(turn(f"How do I finish {thing} {number}?", answer) + small_talk(12))
    session.extend(small_talk(200))
    assert section(session.build(question), "recalled").count("Paint") <= 2


@pytest.mark.parametrize(
    "message", ["go on", "try again", "next", "more detail", "How do I change a flat tyre?"]
)
def test_everyday_words_that_the_chat_is_full_of_are_not_searched_for_as_a_subject(message):
    session = new_session(4000)
    for number, thing in enumerate(_THINGS["en"] * 3):
        answer = f"Next, go on and change {thing} {number}. Try it again in more detail. " * 3
        session.extend(turn(f"I broke my {thing} on trip {number}?", answer) + small_talk(6))
    session.extend(small_talk(100))
    assert session.build(message).sections.get("recalled", 0) < 300


def test_a_brief_update_comes_with_the_match_that_it_changes():
    session = new_session(2000)
    session.extend(turn("Hm.", "The harbour safety webinar is on 3 June.") + small_talk(30))
    session.extend(turn("They moved that webinar to Friday, apparently?") + small_talk(200))
    recalled = section(session.build("When is the harbour safety webinar?"), "recalled")
    assert "3 June" in recalled and "moved that webinar" in recalled


@pytest.mark.parametrize(("budget", "question"), [(500, "Which invoice was rejected?"), (1000, "rejected")])
def test_the_best_passage_is_cut_to_its_match_if_it_does_not_fit(budget, question):
    rows = [
        f"INV-{700 + n}|Vendor {n}|{120 + 7 * n}|{'rejected' if n == 17 else 'approved'}" for n in range(30)
    ]
    session = new_session(budget)
    session.extend([turn("List my invoices.")[0], *tool_step("c", "\n".join(rows))])
    session.extend([{"role": "assistant", "content": "There are 30."}, *small_talk(60, busy=True)])
    prompt = session.build(question)
    assert rows[17] in sent(prompt)
    assert f"{rows[16]}\n  {rows[17]}" in section(prompt, "recalled")


def test_a_passage_that_is_cut_keeps_the_exception_to_its_match():
    rule = "Kayaks may be rented by anyone. However, children need an adult with them."
    filler = [f"Locker {n} has key {7 * n}, 4 pegs & a 2.{n} m shelf." for n in range(14)]
    session = new_session(300)
    session.extend(turn("Hm.", " ".join([*filler[:6], rule, *filler[6:]])) + small_talk(60))
    recalled = section(session.build("Who may rent kayaks?"), "recalled")
    assert rule in recalled and filler[0] not in recalled


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("Otelimizin adı Mavi Yunus.", "Otel hangisiydi?"),
        ("ישנו במלון ליד הנהר.", "איפה המלון?"),
        ("আমরা নদীর ধারের হোটেলে ছিলাম।", "হোটেলটা কোথায়?"),
    ],
)
def test_the_only_passage_that_has_a_part_of_a_word_is_recalled(said, question):
    session = new_session(900)
    session.extend(small_talk(5) + turn("Go on.", said) + small_talk(50, first=5))
    assert said in sent(session.build(question))


def test_a_task_that_is_cut_anyway_leaves_room_for_the_best_match():
    session = new_session(500)
    session.extend(turn("Tidy the boat shed, and then report back. " * 60))
    log = "Shelf 4: 12 tins, 9 rags, 3 brushes, all dusted. " * 10
    for said in [log] * 5 + ["The spare kayak paddle hangs behind the boathouse."] + [log] * 5:
        session.extend(turn(said))
    prompt = sent(session.build("Where does the spare kayak paddle hang?"))
    assert "behind the boathouse" in prompt and "Tidy the boat shed" in prompt


def test_a_long_answer_with_one_matching_line_does_not_push_out_the_other_matches():
    minutes = "The committee met again and read the minutes aloud. " * 55
    session = new_session(1200)
    session.extend(
        turn("Hm.", f"The ferry ticket is 9 crowns.\n\n{minutes}\n\nA ticket is paper.") + small_talk(5)
    )
    bought = [
        f"I paid for a ferry ticket to island {n}, and the crossing took {n} hours." for n in range(2, 32)
    ]
    for number, said in enumerate(bought):
        session.extend(turn(said) + small_talk(3, first=3 * number))
    session.extend(small_talk(60, first=200))
    prompt = sent(session.build("How many crowns did you say a ferry ticket is?"))
    assert "9 crowns" in prompt and minutes.strip() not in prompt
    assert sum(said in prompt for said in bought) >= 20


@pytest.mark.parametrize(
    ("language", "said", "question"),
    [
        (
            "en",
            "Bed {n} got {n}0 tulip bulbs from me.",
            "How many tulip bulbs did I originally put in each bed?",
        ),
        ("zh", "我在{n}号花坛种了{n}0颗郁金香。", "我最初在每个花坛种了多少郁金香？"),
    ],
)
def test_a_word_such_as_originally_does_not_limit_recall_to_the_first_turns(language, said, question):
    session, beds = new_session(2000), [said.format(n=n) for n in range(1, 25)]
    for number, bed in enumerate(beds):
        session.extend(small_talk(5, language, first=5 * number) + turn(bed))
    session.extend(small_talk(60, language, first=200))
    prompt = sent(session.build(question))
    assert [bed for bed in beds if bed not in prompt] == []


def test_recall_names_todays_time_zone_once_and_any_other_beside_its_date():
    session = new_session(1000)
    session.extend(small_talk(3) + turn("Hm.", "The paddle is in the shed."))
    session.extend(turn("Hm.", "The paddle needs varnish.", datetime.fromisoformat("2026-03-04T23:00+08:00")))
    session.extend(small_talk(100))
    prompt = sent(session.build("What did you say about the paddle?", now=START + timedelta(7)))
    recalled = prompt.partition("<context>")[2]
    assert "today is 2026-03-09 Mon UTC" in recalled and "[2026-03-02 Mon]" in recalled
    assert "[2026-03-04 Wed UTC+08:00]" in recalled
