"""A text that is cut to its match keeps what the match needs to be understood, as a document and when recalled."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.text.excerpts import Excerpts
from contextmode.text.headings import headings_over
from contextmode.text.terms import term_ids, words
from tests.core.chats import new_session, section, sent, tool_step, turn
from tests.core.test_literal_matches import SHAPES, buried, lots
from tests.core.test_passages import PIECES

ITEMS = [
    f"move crate {n} from the loading bay to the yard before the {n % 5 + 6} o'clock round" for n in range(60)
]
ITEMS[41] = "hose down the forklift"
FILLING = "\n\n".join(
    f"The night shift counted bay {n} and found it in order. Nothing was moved." for n in range(40)
)
LIST = "\n".join(f"- {item}" for item in ITEMS)
ROWS = "\n".join(f"| {n} | {item} |" for n, item in enumerate(ITEMS))

# A text, and the words of it without which "hose down the forklift" would mislead.
UNDER = {
    "heading": (f"## Agreed\n\n{FILLING}\n\n## Turned down\n\n{LIST}", "## Turned down"),
    "outer heading": (f"## Turned down\n\n{FILLING}\n\n### In the yard\n\n{LIST}", "## Turned down"),
    "bold heading": (f"{FILLING}\n\n**Turned down**\n{LIST}", "Turned down"),
    "plain title": (f"{FILLING}\n\nIdeas that were turned down\n\n{LIST}", "Ideas that were turned down"),
    "lead-in": (f"{FILLING}\n\nOn no account may staff do any of these:\n{LIST}", "On no account"),
    "lead-in to letters": (
        f"{FILLING}\n\n4. Staff must never:\n" + LIST.replace("- ", "(a) "),
        "Staff must never",
    ),
    "speaker": (f"OUR SIDE:\n{FILLING}\n\nTHEIR SIDE:\n" + ".\n".join(ITEMS), "THEIR SIDE"),
    "table's title": (
        f"{FILLING}\n\nLast year's rota\n\n| No | Job |\n|---|---|\n{ROWS}",
        "Last year's rota",
    ),
    "parent key": ("forbidden:\n  yard:\n" + LIST.replace("- ", "    - "), "forbidden:"),
    "section of settings": (
        "[allowed]\nkey = 1\n\n[forbidden]\n" + "\n".join(f'job{n} = "{job}"' for n, job in enumerate(ITEMS)),
        "[forbidden]",
    ),
    "first field": (
        json.dumps(
            [{"list": "forbidden", **{f"job{n}": job for n, job in enumerate(ITEMS[20:45])}}, ITEMS[:40]]
        ),
        '"list": "forbidden"',
    ),
}


def as_a_document(text, question, budget=400):
    return section(new_session(budget).build(question, documents=[text]), "documents")


@pytest.mark.parametrize("kind", UNDER)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_line_comes_with_what_it_stands_under(kind, line_end):
    text, heading = UNDER[kind][0].replace("\n", line_end), UNDER[kind][1]
    session, question = buried(text, 900, writer="assistant"), "What about hosing down the forklift?"
    for quoted in (
        as_a_document(text, question),
        section(session.build(question), "recalled"),
        session.search("forklift")[0]["content"],
    ):
        assert "hose down the forklift" in quoted and heading in quoted and "[…]" in quoted


@pytest.mark.parametrize(
    "text",
    [
        "a,1,x\nb,2,y\nc,3,z",
        "Well, yes, I see.\nSo, then, go.",
        "lot,dock,state\n\nc,3,z",
        "Never do these:\n- smoke\n- run\n\nYou may park in bay 4.",
        "1. Bring these:\n   - boots\n2. Sign in.",
        "import os\n\nreturn_code\n\nprint(1)",
        "# a comment in code\nx = 1\ny = 2",
        '[{"id": 1, "ok": true}, {"id": 2, "ok": false}]\nDone.',
        "## Turned down\n\nOne.\n\n## Agreed",
    ],
)
def test_no_heading_is_given_to_a_line_that_has_none(text):
    assert headings_over(text, text.rfind("\n") + 1) == []


@pytest.mark.parametrize(
    ("earlier", "own"),
    [
        ("## Turned down", "# Agreed"),
        ("## Turned down", "# Agreed\nBy all."),
        ("Turned down", "Agreed:"),
        ("Turned down", "Part 2: Agreed"),
        ("Turned down", "agreed by all,"),
        ("Turned down", "What was agreed?"),
        ("ALICE:", "BOB: Here is mine."),
        ("Alice Wong", "From: Bob Stone"),
        ("一、禁止事项", "（二）允许事项"),
        ("一、禁止事项", "二、允许事项："),
    ],
)
def test_a_line_is_never_put_under_the_heading_of_an_earlier_part(earlier, own):
    text = f"{earlier}\n\nOne thing.\n\n{own}\n\nAnother thing.\n\nBuild a sauna."
    assert 0 not in [start for start, _ in headings_over(text, text.index("Build"))]


@pytest.mark.parametrize(
    "text",
    [
        "一、以下禁止：\n（1）吸烟\n二、以下允许\n（2）养鹦鹉",
        "Never:\n- smoke\n\n**You may**\n- keep a parrot",
    ],
)
def test_an_item_is_never_put_under_the_lead_in_of_an_earlier_list(text):
    assert 0 not in [start for start, _ in headings_over(text, text.rfind("\n") + 1)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("budget", [200, 500])
def test_a_field_of_a_document_keeps_its_records_name(shape, budget):
    assert "L-737" in as_a_document(SHAPES[shape](lots({37})), "Which one was impounded?", budget)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_record_that_is_named_comes_whole(shape):
    assert "impounded" in as_a_document(SHAPES[shape](lots({37})), "What became of L-737?")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_table_keeps_its_columns_with_any_line_ends(line_end):
    table = SHAPES["csv"](lots({55})).replace("\n", line_end)
    recalled = section(buried(table, 600).build("anything impounded?"), "recalled")
    for quoted in (recalled, as_a_document(table, "anything impounded?", 200)):
        assert "lot,dock,state" in quoted and "L-755" in quoted and "L-710" not in quoted


@pytest.mark.parametrize(
    ("middle", "question", "answer"),
    [
        ("Can I bring a ferret?\n\nOnly in a locked carrier.", "Are ferrets allowed?", "locked carrier"),
        (
            "def surcharge(order):\n    if order.small:\n        return 0\n    return order.total * 0.0175",
            "How is the surcharge worked out?",
            "0.0175",
        ),
        (
            'ERROR payroll failed\nTraceback (most recent call last):\n  File "a.py"\nKeyError: branch',
            "Why did payroll fail?",
            "KeyError: branch",
        ),
        ("Die Wasserschadenversicherung zahlt bis 9000 Euro.", "Was gilt bei einem Wasserschaden?", "9000"),
        (json.dumps({"备注": "仓库的门禁号码是 5582"}), "门禁号码是多少？", "5582"),
    ],
)
def test_a_document_keeps_the_answer_beside_its_match(middle, question, answer):
    assert answer in as_a_document(f"{FILLING}\n\n{middle}\n\n{FILLING}", question)


def test_a_sentence_that_is_too_long_is_cut_around_its_match():
    text = (
        "First things first. " + "and then we went on " * 12 + "the safe opens with 5582 " + "and so on " * 12
    )
    assert "opens with 5582" in Excerpts(text, len).matching(dict.fromkeys(term_ids("safe"), 1.0), 90)


@pytest.mark.parametrize("limit", range(30, 150, 10))
def test_a_clause_is_never_cut_from_its_exception(limit):
    text = (
        "Welcome aboard. Kayaks may be rented by anyone who asks. However, children need an adult with them."
    )
    excerpt = Excerpts(text, len).matching(dict.fromkeys(term_ids("kayak"), 1.0), limit)
    assert ("Kayaks" in excerpt) == ("need an adult" in excerpt)


def test_a_match_at_the_end_of_a_passage_brings_the_next_one():
    for length in range(30, 60, 3):
        lines = [f"02:{n:02} INFO job {n} finished in the usual time" for n in range(120)]
        lines[length:length] = ["ERROR payroll failed", "KeyError: branch"]
        assert "KeyError: branch" in sent(buried("\n".join(lines), 1200).build("Why did payroll fail?"))


def test_find_says_that_a_document_was_cut():
    prompt = new_session(400).build("Which one was impounded?", documents=[SHAPES["prose"](lots({5}))])
    assert prompt.find("L-755").verdict == "outranked" and "shortened" in prompt.find("L-755").reason


def test_search_finds_quotation_marks_that_json_escapes():
    session = new_session(400)
    session.extend(
        [turn("Go on.")[0], *tool_step("a", json.dumps({"motto": 'so "it" is'})), turn("", "Done.")[1]]
    )
    assert [hit["role"] for hit in session.search('"it" is')] == ["tool"]


TEXTS = st.lists(
    st.sampled_from([*PIECES, "key ", "  ", "但", "\r", "## ", ":\n", '{"a": 1, ']), max_size=40
).map("".join)
KEY = dict.fromkeys(term_ids("key"), 1.0)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TEXTS, st.integers(-10, 600))
def test_the_places_are_in_order_and_one_has_the_match(text, limit):
    places = Excerpts(text, len).places(KEY, limit)
    edges = [edge for place in places for edge in place]
    assert edges == sorted(set(edges)) and all(0 <= edge <= len(text) for edge in edges)
    if "key" in words(text):
        assert any("key" in text[slice(*place)] for place in places)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TEXTS, st.integers(0, 600))
def test_an_excerpt_fits_and_has_only_the_texts_own_words(text, limit):
    excerpt = Excerpts(text, len).matching(KEY, limit)
    assert len(excerpt) <= limit and all(part.strip() in text for part in excerpt.split("[…]"))
