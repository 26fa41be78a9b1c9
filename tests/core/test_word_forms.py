"""A word is found in its other spellings and forms, and is not taken for a word that only looks like it."""

import pytest

from tests.core.chats import new_session, sent, small_talk, turn


def chat(*lines, language="en"):
    """The assistant says the lines, so that only recall can bring them back."""
    session = new_session(600)
    session.extend(small_talk(5, language))
    for number, line in enumerate(lines, 1):
        session.extend(turn("Go on.", line) + small_talk(30, language, first=30 * number))
    return session


def found(session, text):
    return [hit["content"] for hit in session.search(text)]


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("護照放在藍色抽屜裡。", "护照呢？"),
        ("护照放在蓝色抽屉里。", "護照呢？"),
        ("會議改到三樓舉行。", "会议呢？"),
        ("贵宾卡的有效期限到九月。", "貴賓呢？"),
        ("衞生署在灣仔。", "湾仔的卫生署呢？"),
        ("那隻貓叫豆豆。", "那只猫呢？"),
    ],
)
def test_chinese_is_found_in_either_script_and_quoted_as_it_was_written(said, question):
    session = chat(said, "照片在仔细整理，生日署名还没写。", language="zh")
    assert found(session, question)[0] == said
    assert said in sent(session.build(question))


def test_traditional_chinese_has_words_that_are_near_in_meaning():
    assert "母親住在臺南。" in found(chat("母親住在臺南。"), "妈妈")


def test_traditional_chinese_has_words_that_are_not_searched_for():
    assert found(chat("謝謝，我們沒有這個，妳要甚麼？"), "這個沒有嗎？我們謝謝妳") == []


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("明日の會議は三階です。", "會議"),
        ("資料室", "資料室はどこですか"),
        ("感謝の手紙を書いた。", "感謝は"),
    ],
)
def test_japanese_is_found_with_or_without_kana_beside_it(said, question):
    assert found(chat(said), question)[0] == said


def test_kanji_that_are_one_character_in_simplified_chinese_are_told_apart():
    desk, machine = "机は二階に運びました。", "洗濯機は外です。"
    session = chat(desk, machine)
    assert found(session, "机はどこ？")[0] == desk


@pytest.mark.parametrize("apostrophe", ["'", "’", "‘", "ʼ", "´", "`", ""])
@pytest.mark.parametrize(
    ("negative", "other"),
    [
        ("won't", "winning"),
        ("WON'T", "wins"),
        ("needn't", "needs"),
        ("daren't", "dares"),
        ("shan't", "Shan's"),
    ],
)
def test_a_negative_is_not_taken_for_the_word_that_it_starts_with(negative, other, apostrophe):
    line = f"It {negative} rain.".replace("'", apostrophe)
    assert line not in found(chat(line), other)


@pytest.mark.parametrize("negative", ["won’t", "ain't", "shan't", "mustn't", "couldnt"])
def test_a_negative_is_not_searched_for(negative):
    assert found(chat(f"It {negative} rain."), f"{negative} they?") == []


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("Ada won.", "Who is winning?"),
        ("Don has it.", "Where is Don now?"),
        ("It is in Haven.", "Which haven?"),
    ],
)
def test_the_word_that_a_negative_starts_with_is_found(said, question):
    assert found(chat(said, "I don't, I won't and I haven't."), question)[0] == said


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "forms",
    [
        ("physio", "physiotherapist"),
        ("config", "configuration"),
        ("indemnity", "indemnify"),
        ("vaccine", "vaccination"),
        ("optometry", "optometrist"),
        ("acupuncture", "acupuncturist"),
    ],
)
def test_a_word_is_found_with_another_ending(forms, step):
    said, asked = forms[::step]
    line = f"See page nine for {said}."
    assert line in found(chat(line), f"What about the {asked}?")


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("car", "carpet"),
        ("man", "manager"),
        ("thermos", "thermometer"),
        ("tamari", "tamarind"),
        ("direct", "directory"),
    ],
)
def test_words_that_only_begin_alike_are_kept_apart(said, asked):
    assert found(chat(f"It is the {said}."), asked) == []


def test_another_ending_is_not_tried_if_the_word_itself_was_said():
    exact = "It is the physio."
    assert found(chat(exact, "It is the physiotherapist."), "Which physio?") == [exact]


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("Паспорт лежит в синем ящике.", "где папсорт"),
        ("Το διαβατήριο είναι στο συρτάρι.", "διαβταήριο"),
        ("पासपोर्ट नीली दराज़ में है।", "पासोपर्ट"),
    ],
)
def test_a_slip_is_forgiven_in_other_alphabets(said, question):
    assert said in found(chat(said), question)
