"""A message's wording says whether it is about the latest reply, the subject at hand, the past or something new."""

import pytest

from tests.core.chats import new_session, section, sent, small_talk, turn
from tests.core.test_recall import BICYCLE, Embedder, open_memory, with_bicycle

DRAFT = turn(
    "Write a note to the landlord about the dripping tap.", "Dear Mr Okonkwo, the kitchen tap drips."
)

# Earlier turns that have every word of the messages below, and nothing to do with them.
FULL_OF_THEIR_WORDS = {
    "en": (
        "I made a mistake in my translation of example {n}, so what does the ending mean?",
        "Give example {n} more detail. Put your name at the top, remove the last sentence and use bullet points. ",
    ),
    "zh": (
        "我把第{n}个例子的结尾翻译错了，是什么意思？",
        "第{n}个例子可以写详细一点，语气正式一些，删掉最后一句，再列成要点。",
    ),
}


def chat(language):
    said, answer = FULL_OF_THEIR_WORDS[language]
    session = new_session(4000)
    for n in range(30):
        session.extend(turn(said.format(n=n), answer.format(n=n) * 3) + small_talk(6, language))
    session.extend(small_talk(60, language) + DRAFT)
    return session


@pytest.mark.parametrize(
    ("language", "message"),
    [
        ("en", "What do you mean?"),
        ("en", "Could you give me an example of that?"),
        ("en", "Can you go into more detail?"),
        ("en", "I think you made a mistake"),
        ("en", "Put that in bullet points."),
        ("zh", "你这是什么意思？"),
        ("zh", "能再写详细一点吗？"),
        ("zh", "删掉最后一句，语气正式一些。"),
    ],
)
def test_a_message_about_the_latest_reply_leaves_the_window_alone(language, message):
    session = chat(language)
    prompt = session.build(message)
    assert prompt.sections.get("recalled", 0) < 150
    assert prompt.sections["recent"] == session.build("Thanks").sections["recent"]


def test_an_instruction_with_a_word_that_may_name_a_thing_recalls_only_its_best_matches():
    session = chat("en")
    prompt = session.build("Remove the last sentence and keep the rest")
    assert prompt.sections.get("recalled", 0) < 900
    assert prompt.sections["recent"] == session.build("Thanks").sections["recent"]


@pytest.mark.parametrize(
    "message", ["What did I say the mistake in example 7 was?", "Which examples did I get wrong?"]
)
def test_the_same_words_in_a_question_about_the_past_are_searched_for(message):
    assert "translation of example 7," in section(chat("en").build(message), "recalled")


@pytest.mark.parametrize(
    ("language", "said", "message"),
    [
        ("en", "The address is 14 Harbour Lane.", "Can you repeat the address please?"),
        ("en", "Budget: venue 8150, catering 5000.", "Put the budget in a table"),
        ("en", "Here is the query: SELECT id FROM invoices", "Add comments to the query"),
        ("zh", "地址是建国路88号三层。", "地址再说一遍"),
        ("zh", "预算：场地八千，餐饮五千。", "把预算做成表格"),
    ],
)
def test_an_instruction_about_something_that_the_latest_reply_lacks_finds_it(language, said, message):
    session = new_session(2000)
    session.extend(small_talk(5, language) + turn("Go on.", said) + small_talk(200, language))
    assert said in sent(session.build(message))


@pytest.mark.parametrize("message", ["How many pets do I keep?", "Which animals do I have?"])
def test_a_question_about_oneself_in_the_present_tense_is_about_the_past(message):
    said = ["The puppy chewed my slipper again.", "Our rabbit got out of its hutch."]
    session = new_session(2000, fact_tokens=0)
    session.extend([*small_talk(5), *turn(said[0]), *small_talk(30), *turn(said[1]), *small_talk(200)])
    assert all(line in sent(session.build(message)) for line in said)


@pytest.mark.parametrize(
    "message",
    ["Rewrite the thimble sentence so that it is more vivid.", "Make the part about the thimble shorter."],
)
def test_an_instruction_still_finds_the_rare_word_that_it_points_at(message):
    session = new_session(2000)
    session.extend(turn("Go on.", "She kept the thimble in a cocoa tin.") + small_talk(200) + DRAFT)
    assert "cocoa tin" in sent(session.build(message))


@pytest.mark.parametrize(
    ("first", "message", "leans"),
    [
        ("What is the warranty on the Bosch dishwasher?", "Is registration required?", True),
        (
            "What is the warranty on the Bosch dishwasher?",
            "And if I bought it used, would that still apply?",
            True,
        ),
        ("Bosch洗碗机保修几年？", "进水损坏也保吗？", True),
        ("¿Qué garantía tiene el lavavajillas Bosch?", "¿Y eso cubre también los daños por agua?", True),
        ("Какая гарантия на посудомойку Bosch?", "А её можно продлить ещё на год?", True),
        ("What is the warranty on the Bosch dishwasher?", "What is the refund policy for gift cards?", False),
        ("Bosch洗碗机保修几年？", "礼品卡的退款政策是什么？", False),
    ],
)
def test_documents_are_retrieved_with_the_subject_that_a_question_leaves_out(first, message, leans):
    session, asked = new_session(2000), []
    session.extend(turn(first, "Two years."))
    session.build(message, documents=lambda query: asked.append(query) or ["Nothing."])
    assert any("Bosch" in query for query in asked) == leans
    assert all(query.endswith(message) for query in asked)


@pytest.mark.parametrize(
    "message", ["Is the two-seater included?", "Oil the two-seater and list what else to do."]
)
def test_the_passage_that_an_embedder_finds_is_recalled_whatever_the_aim(message):
    with open_memory(embedder=Embedder()) as memory:
        session = with_bicycle(memory)
        memory.flush()
        assert BICYCLE in sent(session.build(message))
