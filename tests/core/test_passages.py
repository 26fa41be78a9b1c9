"""Passages and search terms: length hides nothing, in any script."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, Policy
from contextmode.recall.passages import spans
from contextmode.text.terms import term_ids
from contextmode.tools import search_history
from tests.core.chats import CARD, new_session, sent, small_talk, tool_step, turn

PIECES = [
    "word ",
    "A sentence. ",
    "\n",
    "\n\n",
    "```\n",
    "条款",
    "。",
    "x" * 300,
    '}, {"',
    "However, ",
    "\ud800",
]
CLAIMS = json.dumps(
    [
        {
            "claim": f"CL-{n:04}",
            "status": "rejected" if n == 21 else "approved",
            "note": "Taxi to the office. " * 4,
        }
        for n in range(30)
    ]
)
CONTRACT = (
    "".join(f"第{n}条 乙方应当按照约定的方式交付第{n}批货物。\n" for n in range(120)) + "本合同有效期为三年。"
)


def amid_other_talk(messages, language="en", session=None):
    session = session or new_session(1500)
    session.extend([*small_talk(10, language), *messages, *small_talk(60, language)])
    return session


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 40)), max_size=20))
def test_passages_join_back_into_the_text_and_none_is_long(runs):
    text = "".join(piece * times for piece, times in runs)
    parts = [text[start:end] for start, end in spans(text)]
    assert "".join(parts) == text
    assert all(0 < len(part) <= 2000 for part in parts) or not text


def test_a_block_of_code_and_an_exception_are_not_cut_from_their_places():
    code = "```python\n" + "total += price\n\n" * 60 + "```\n"
    rule = "Refunds are paid within thirty days of the claim. However, sale items are final. "
    text = f"{rule * 30}\n\n{code}{rule * 30}"
    parts = [text[start:end] for start, end in spans(text)]
    assert code in parts
    assert not any(part.startswith("However") for part in parts)


@pytest.mark.parametrize(
    ("messages", "language", "word", "question", "line"),
    [
        (
            [{"role": "user", "content": "List my claims."}, *tool_step("c1", CLAIMS), *turn("Hm.")],
            "en",
            "rejected",
            "Which of my claims was rejected?",
            "CL-0021",
        ),
        (turn(CONTRACT), "zh", "有效期", "合同的有效期是多久？", "有效期为三年"),
    ],
    ids=["row", "last line"],
)
def test_the_only_literal_match_wins_and_is_cut_to_its_place(messages, language, word, question, line):
    session = amid_other_talk([*turn("That period is in effect.", "有效果，期待。"), *messages], language)
    found = session.search(word)[0]["content"]
    assert line in found and len(found) < 1000
    assert line in search_history(session, word)
    assert line in sent(session.build(question))


def test_a_calls_arguments_and_escaped_results_are_searched():
    script = "".join(f"step_{n} = {n}\n" for n in range(150)) + "purge_orphans()\n"
    call = {
        "id": "c",
        "type": "function",
        "function": {"name": "run", "arguments": json.dumps({"code": script})},
    }
    result = {"role": "tool", "tool_call_id": "c", "content": json.dumps({"状态": "已驳回"})}
    session = amid_other_talk(
        [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}, result]
    )
    [hit, *_] = session.search("purge")
    assert "purge_orphans" in hit["content"] and "step_0 " in session.reopen(hit["handle"])
    assert "已驳回" in session.search("驳回")[0]["content"]


@pytest.mark.parametrize("text", ["to be or not", "9QZ", "=>", "ORPHAN"])
def test_search_finds_a_literal_match_that_is_not_a_search_term(text):
    said = "To be or not, said ticket AB9QZ71 => dropOrphanRows."
    assert amid_other_talk(turn(said)).search(text)[0]["content"] == said


def test_search_returns_nothing_for_a_text_that_matches_nothing():
    assert amid_other_talk([]).search("xylographer") == []


def test_search_masks_another_sessions_message_before_it_cuts_it():
    memory = ContextMode(policy=Policy(recall="user"))
    memory.session("old", user_id="u").add(
        "user", "Nothing here. " * 200 + f"The kayak was paid with {CARD}."
    )
    [hit] = memory.session("new", user_id="u").search("kayak")
    assert "kayak" in hit["content"] and CARD not in hit["content"] and hit["handle"] is None


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("Мы остановились в гостинице у реки.", "гостиница"),
        ("حجزنا الفندق قرب النهر.", "فندق"),
        ("وجدنا فندق قرب النهر.", "بالفندق"),
        ("हमने नदी के पास होटलों को देखा।", "होटल"),
        ("वह किताबें मेज़ पर हैं।", "किताब"),
        ("เราพักที่โรงแรมริมแม่น้ำ", "โรงแรมอยู่ไหน"),
        ("Το ξενοδοχείο είναι δίπλα στο ποτάμι.", "ΞΕΝΟΔΟΧΕΙΟΥ"),
        ("Die Hotelreservierung ist für Montag.", "Reservierungen"),
        ("Reservé dos habitaciones en el centro.", "habitación"),
        ("Anahtarlarım çekmecede.", "anahtarı"),
        ("Khách sạn ở gần sông.", "khach san"),
        ("הזמנו חדר במלון ליד הנהר.", "המלון"),
        ("আমরা নদীর পাশে হোটেলে ছিলাম।", "হোটেলটি"),
        ("호텔에서 만나기로 했어요.", "호텔은"),
        ("الغرفة رقم ٤٠٧", "407"),
    ],
)
def test_a_word_matches_its_other_forms_in_a_chat_that_mixes_languages(said, asked):
    session = amid_other_talk(turn("Hm.", said) + small_talk(10, "zh"))
    assert session.search(asked)[0]["content"] == said
    assert said in sent(session.build(f"{asked}?"))


@pytest.mark.parametrize(
    ("one", "other"),
    [("الفندق", "فندق"), ("café", "CAFE"), ("ёлка", "елки"), ("كَتَبَ", "كتب"), ("Straße", "strasse")],
)
def test_forms_of_a_word_have_one_term(one, other):
    assert term_ids(one) == term_ids(other) != []


@pytest.mark.parametrize(
    ("question", "policy", "reason"),
    [
        ("Where is the moon?", {}, "shares no word"),
        ("Thanks!", {}, "no words to search for"),
        ("Where is the lantern?", {"recall": "off"}, "recall is off"),
        ("Where is the lantern?", {"recall_tokens": 10}, "took the room"),
    ],
)
def test_find_gives_the_reason_for_a_miss(question, policy, reason):
    said = "The lantern hangs from the third beam of the old boathouse, next to the oars and the nets."
    finding = (
        amid_other_talk(turn("Hm.", said), session=new_session(600, **policy)).build(question).find("oars")
    )
    assert finding.verdict == "outranked" and reason in finding.reason


def test_find_looks_in_the_other_sessions_that_recall_searches():
    memory = ContextMode(policy=Policy(recall="user"))
    memory.session("old", user_id="u").add("assistant", "The lantern hangs by the oars.")
    assert "session 'old'" in memory.session("new", user_id="u").build("Thanks!").find("oars").reason
