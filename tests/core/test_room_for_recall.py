"""Which earlier lines earn room: all the evidence for a question about the past, and no padding."""

import pytest

from tests.core.chats import new_session, section, sent, small_talk, turn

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


def test_a_brief_update_comes_with_the_match_that_it_changes():
    session = new_session(2000)
    session.extend(turn("Hm.", "The harbour safety webinar is on 3 June.") + small_talk(30))
    session.extend(turn("They moved that webinar to Friday, apparently?") + small_talk(200))
    recalled = section(session.build("When is the harbour safety webinar?"), "recalled")
    assert "3 June" in recalled and "moved that webinar" in recalled
