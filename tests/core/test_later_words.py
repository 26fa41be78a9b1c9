"""Later words go with what they may correct, with nothing else, and in full only once."""

import pytest

from contextmode.evaluate import count_tokens
from contextmode.text.tokens import REPLY_OVERHEAD
from tests.core.chats import lines_with, section, sent
from tests.core.test_what_users_said import Later

NOTES = ("(later", "之后说")
POINTERS = {"en": "[quoted in full elsewhere]", "zh": "［全文另有引用］"}


def notes(later, question):
    return [line for text in later.prompts(question) for note in NOTES for line in lines_with(text, note)]


@pytest.mark.parametrize(
    ("statement", "reply", "remark"),
    [
        ("I'm allergic to sesame.", "Noted. Here are 3 dishes without it.", "That works for me."),
        ("我对芝麻过敏。", "好的，这3道菜都不含芝麻。", "那也行吧。"),
    ],
)
def test_a_number_in_the_reply_does_not_make_a_remark_a_correction(statement, reply, remark):
    later = Later((statement, reply), remark)
    assert statement in later.here() and not notes(later, statement)


@pytest.mark.parametrize(
    ("statement", "reply", "correction"),
    [
        ("My budget is 600.", "That pays for 4 nights.", "actually make it 800"),
        ("我的预算是600元。", "够住4晚。", "改成800元吧"),
    ],
)
def test_a_new_value_after_a_number_in_the_reply_is_still_quoted(statement, reply, correction):
    assert correction in lines_with(Later((statement, reply), correction).here(), statement)[0]


ASIDES = {
    "en": "My training has been going badly, so these days I swim at 6 am instead of 7 am, "
    "and I wonder what to eat before such an early start.",
    "zh": "最近训练效果一直不太好，所以我每天早上六点而不是七点去游泳，想知道这么早出门之前吃点什么比较合适。",
}


@pytest.mark.parametrize("gap", [0, 8])
@pytest.mark.parametrize(
    ("language", "rule"),
    [("en", "Always show my training distances in kilometres."), ("zh", "训练距离一律用公里表示。")],
)
def test_taking_back_a_value_does_not_bear_on_a_statement_without_it(language, rule, gap):
    later = Later(rule, ASIDES[language], gap=gap)
    assert rule in later.here() and not notes(later, rule)


@pytest.mark.parametrize(
    ("language", "statement"),
    [
        ("en", "I swim at 7 am every day."),
        ("en", "I swim at 7:00 every day."),
        ("en", "I swim at seven every day."),
        ("zh", "我每天早上七点去游泳。"),
        ("zh", "我每天早上7点去游泳。"),
    ],
)
def test_taking_back_a_value_bears_on_it_in_any_spelling(language, statement):
    later = Later(statement, ASIDES[language], gap=8)
    assert ASIDES[language] in lines_with(later.here(statement), statement)[0]


@pytest.mark.parametrize(
    ("said", "reply", "answer"),
    [
        ("It started dripping on 3 May.", "Please try the garden tap.", "The garden tap is fine."),
        ("卧室从5月3日起就总跳闸。", "厨房的灯能亮吗？", "厨房的灯是可以的"),
    ],
)
def test_an_answer_to_the_assistant_corrects_nothing(said, reply, answer):
    later = Later((said, reply), answer)
    assert said in later.here(said) and not notes(later, said)


def test_an_answer_may_soften_what_was_meant_to_last():
    later = Later(
        ("Never water anything outside.", "Not even from the garden tap?"), "The garden tap is fine."
    )
    assert "garden tap is fine" in lines_with(later.here(), "Never water")[0]


TWO_RULES = [
    (
        "Never book me on a ferry.",
        "Never put me on an overnight coach.",
        "Actually the ferry and the overnight coach are both fine now, since the new tablets have stopped my sickness.",
    ),
    (
        "以后不要给我订轮渡。",
        "永远不要给我安排夜间大巴。",
        "其实轮渡和夜间大巴现在都可以坐了，因为医生新开的药很管用，我路上已经完全不晕了。",
    ),
]


@pytest.mark.parametrize(("first", "second", "lifting"), TWO_RULES)
def test_long_later_words_are_quoted_in_full_once(first, second, lifting):
    later = Later(first, second, lifting, gap=8)
    prompt = later.session.build("?")
    text = sent(prompt)
    assert text.count(lifting) == 1
    assert all(lifting[:10] in lines_with(text, rule)[0] for rule in (first, second))
    assert POINTERS[later.language] in lines_with(text, second)[0]
    assert prompt.tokens == count_tokens(prompt.to_openai()) + REPLY_OVERHEAD


@pytest.mark.parametrize(("first", "second", "lifting"), TWO_RULES)
def test_memory_does_not_point_at_what_one_question_recalls(first, second, lifting):
    later = Later(first, second, lifting, gap=8)
    plain, recalling = (section(later.session.build(q), "constraints") for q in ("?", lifting[3:]))
    assert plain == recalling and lifting in plain
