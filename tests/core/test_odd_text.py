"""Text that is blank, broken across lines, inflected, or part of a name."""

import pytest

from contextmode.recall.query import without_names
from tests.core.chats import new_session, sent, small_talk, turn


@pytest.mark.parametrize("said", ["", "hi"])
def test_a_long_run_of_blank_replies_still_gives_a_prompt(said):
    session = new_session(600)
    session.extend(turn(said, "") * 800)
    assert sent(session.build("What do I do outdoors?")).endswith("What do I do outdoors?")


@pytest.mark.parametrize("text", ["in the boathouse", "the\nboathouse", "CAFE\u0301 shut"])
def test_a_text_is_found_whatever_its_line_breaks_and_encoding(text):
    session = new_session()
    reply = "The puppy slept in the\nboathouse while the café shut."
    session.extend(small_talk(5) + turn("Go on.", reply) + small_talk(60, first=5))
    assert session.build("Where was the puppy?").find(text)
    assert "shares no word" in session.build("How far is the moon?").find(text).reason


def test_a_miss_says_when_only_parts_of_words_are_shared():
    session = new_session(recall_tokens=10)
    session.extend(small_talk(5) + turn("Go on.", "Otelimizin adı Mavi Yunus.") + small_talk(60, first=5))
    assert "parts of words" in session.build("Otel hangisiydi?").find("Mavi Yunus").reason


@pytest.mark.parametrize(
    ("question", "names", "embedded"),
    [
        ("Where is ann's annex?", ["Ann"], "Where is annex?"),
        ("What did Ann Lee buy?", ["Ann", "Ann Lee"], "What did buy?"),
        ("Did Ren meet René?", ["Ren"], "Did meet René?"),
        ("Did Rose plant a rose?", ["Rose"], "Did plant a rose?"),
        ("Did agent1 call agent12?", ["agent1"], "Did call agent12?"),
        ("Что ян сказал про январь?", ["Ян"], "Что сказал про январь?"),
        ("Ali'nin kedisi nerede?", ["Ali"], "kedisi nerede?"),
        ("小王的猫叫什么？", ["小王"], "猫叫什么？"),
        ("问问Ann的iPad在哪？", ["Ann"], "问问iPad在哪？"),
        ("明说明天做什么？", ["明"], "明说明天做什么？"),
        ("Who is Ann?", ["Ann"], "Who is Ann?"),
    ],
)
def test_only_whole_names_are_kept_from_the_embedder(question, names, embedded):
    assert without_names(question, names) == embedded
