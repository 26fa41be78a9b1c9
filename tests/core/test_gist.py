"""Recall by what a text is about, with no embedder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.recall.gist import Gists
from contextmode.recall.index import pack_terms
from contextmode.text.terms import term_ids
from tests.core.chats import new_session, sent, small_talk, turn

CAMPING = "We pitched the tent by the lake and walked the trail at dawn."
MONEY = "The mortgage and the loan both went up with interest rates."
PIANO = "下午练了钢琴，晚上去合唱团排练。"


def chat(language):
    session = new_session(1000)
    session.extend(small_talk(10, language))
    for number, said in enumerate((CAMPING, MONEY, PIANO), 1):
        session.extend(turn(said) + small_talk(50, language, first=50 * number))
    return session


@pytest.mark.parametrize(
    ("language", "question", "wanted"),
    [
        ("en", "What do I do outdoors?", CAMPING),
        ("en", "How are my finances?", MONEY),
        ("zh", "我在音乐方面做些什么？", PIANO),
        ("en", "Which music do I make?", PIANO),
    ],
)
def test_a_question_about_oneself_finds_a_line_on_its_subject_that_has_none_of_its_words(
    language, question, wanted
):
    assert set(term_ids(question)).isdisjoint(term_ids(wanted))
    assert wanted in sent(chat(language).build(question))


def test_a_question_about_oneself_on_another_subject_brings_back_none_of_them():
    prompt = sent(chat("en").build("Where is my passport?"))
    assert CAMPING not in prompt and MONEY not in prompt


TEXTS = st.lists(
    st.sampled_from(["tent ", "loan ", "钢琴", "ключ ", "🙂", "x9q ", "lake trail " * 50]), max_size=6
)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(TEXTS.map("".join), min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_a_gist_does_not_depend_on_which_passages_were_weighed_before_or_with_it(texts, random):
    terms = [pack_terms(term_ids(text)) for text in texts]
    together, one_by_one = Gists(terms).of(np.arange(len(terms))), Gists(terms)
    for passage in random.sample(range(len(terms)), len(terms)):
        assert (one_by_one.of(np.array([passage])) == together[passage]).all()
    assert [bool(gist.any()) for gist in together] == [
        any(word in text for word in ("tent", "loan", "钢琴", "lake")) for text in texts
    ]
