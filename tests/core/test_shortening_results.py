"""A tool result is shortened by its structure."""

import json
import re
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import Policy
from contextmode.text import outlines
from tests.core.chats import new_session, section, sent, small_talk
from tests.core.runs import ask, claims, parallel, reads, step


def order(n):
    events = [
        {"event_id": f"EV-{n}{k:03}", "place": "sorting centre", "note": "scanned " * 20} for k in range(40)
    ]
    return {
        "order_id": f"A-{n}00",
        "events": events,
        "item": f"lamp{'s' * n}",
        "price": 70 + n,
        "status": "late",
    }


def built(budget, *messages, **policy):
    session = new_session(budget, **policy)
    session.extend([*ask("Look into it."), *messages])
    return session.build()


ORDERS = [step(n, "get_order", {"n": n}, json.dumps(order(n))) for n in range(6)]
SHAPES = {
    "one by one": list(chain(*ORDERS)),
    "in parallel": parallel(ORDERS),
    "as Python prints them": [m for n in range(6) for m in step(n, "get_order", {"n": n}, str(order(n)))],
    "in one result": step(1, "get_orders", {}, json.dumps({"orders": list(map(order, range(6)))})),
}


@pytest.mark.parametrize("budget", [2500, 8000])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_record_keeps_its_own_fields_before_its_long_lists(shape, budget):
    text = sent(prompt := built(budget, *SHAPES[shape]))
    assert all(re.search(rf"lamp{'s' * n}\W.{{0,12}}{70 + n}\W.{{0,12}}late", text) for n in range(6))
    assert prompt.tokens > 0.6 * budget


@pytest.mark.parametrize("later", [0, 1, 5])
def test_the_one_unusual_row_of_a_table_stays(later):
    handoffs = [m for n in range(later) for m in step(n + 2, "transfer_to_finance", {}, "Transferred.")]
    text = sent(built(4000, *step(1, "list_claims", {}, json.dumps(claims(177))), *handoffs))
    assert "BX-20260177|277|Li Lei|rejected" in text and re.search(r"\+\d+ \(.*status=paid", text)


def test_a_row_that_the_question_names_stays():
    session = new_session(600)
    session.extend([*ask("What is claim BX-20260212 for?"), *step(1, "claims", {}, json.dumps(claims(None)))])
    assert "BX-20260212|312" in sent(session.build())


@pytest.mark.parametrize(
    "wrap", [str, lambda log: json.dumps({"code": 1, "stdout": log})], ids=["text", "JSON"]
)
def test_a_log_keeps_its_errors_and_its_end(wrap):
    lines = [f"12:{n % 60:02} INFO job-{n} done" if n % 9 else f"ERROR retry {n}" for n in range(900)]
    lines[500], lines[-1] = "FATAL the disk is read-only", "stopped after 900 jobs"
    text = sent(built(500, *step(1, "run", {}, wrap("\n".join(lines)))))
    assert all(
        each in text for each in ("FATAL the disk is read-only", "ERROR retry", "stopped after 900 jobs")
    )


def test_mentions_have_the_identifier_that_was_just_named_whole():
    session = new_session(1500)
    session.extend([*ask("查一下我的报销单"), *step(1, "list_claims", {}, json.dumps(claims(177)))])
    session.add(
        "assistant",
        "".join(f"BX-2026{n:04}已支付，" for n in range(170)) + "只有BX-20260177被驳回，缺发票。",
    )
    mentions = re.findall(r"BX-\d*", section(session.build("那张单子要怎么补"), "mentions"))
    assert mentions[0] == "BX-20260177" and all(len(each) == 11 for each in mentions)


def test_the_fields_that_the_application_names_stay():
    record = {f"field_{letter}": "some words " * 5 for letter in "abcdefghijklmnopqrstuvwxyz"}
    record["field_m"] = {"owed": "plenty"}
    run = [*step(1, "account", {}, json.dumps(record)), *reads(12)]
    assert "owed" not in sent(built(2000, *run))
    assert "owed=plenty" in sent(built(2000, *run, keep_fields={"account": ["owed"]}))
    assert hash(Policy(keep_fields={"a": ["b"]})) == hash(Policy().replace(keep_fields={"a": ("b",)}))


def test_a_huge_old_result_is_never_read_whole(monkeypatch):
    session, sizes, parse = new_session(4000), [], outlines.parse
    session.extend([*ask("List them."), *step(1, "claims", {}, json.dumps(claims(3) * 50)), *small_talk(200)])
    monkeypatch.setattr(outlines, "parse", lambda text: sizes.append(len(text)) or parse(text))
    assert "BX-20260001" in sent(session.build("And glaciers?")) and 0 < max(sizes) < 100_000


TEXTS = st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs"]) | st.sampled_from("'\"\\"))
VALUES = st.recursive(st.none() | st.booleans() | st.integers() | TEXTS | st.just("None"), st.lists)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.dictionaries(TEXTS, VALUES), st.integers(10, 60))
def test_data_as_python_prints_it_reads_as_its_json_does(fields, chars):
    data = {"id": 1, **fields}
    assert outlines.parse(str(data)) == outlines.parse(json.dumps(data)) is not None
    assert "id" in outlines.parse_start(str(data), chars)
