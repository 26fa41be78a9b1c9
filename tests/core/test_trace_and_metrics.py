"""Seeing why a prompt is as it is."""

import logging

import pytest

from contextmode import ContextMode, Policy
from tests.core.chats import CARD, new_session, say, sent, small_talk, turn


def test_the_trace_gives_tokens_by_section_and_a_reason_for_each_outcome():
    session = new_session(2000)
    session.extend(turn("I'm allergic to peanuts.") + small_talk(100))
    prompt = session.build("Crates?", documents=["Crates are packed with straw. " * 500])
    assert {decision.outcome for decision in prompt.decisions} == {
        "kept",
        "shortened",
        "summarised",
        "dropped",
    }
    trace = prompt.explain()
    assert f"{prompt.tokens} of 2000" in trace
    assert all(name in trace and str(tokens) in trace for name, tokens in prompt.sections.items())
    assert all(d.reason in trace for d in prompt.decisions if d.reason != "already shown")


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("PEANUTS", "here"),
        ("walrus", "outranked"),
        ("A-1029", "another scene"),
        ("ostrich", "retired"),
        ("ann@example.com", "masked"),
        ("Z-999", "never stored"),
    ],
)
def test_find_says_why_it_forgot(text, verdict):
    session = new_session(redact="personal")
    say(session.switch_scene("billing"), "My order number is A-1029.")
    say(session, "I'm allergic to peanuts.", "Write to ann@example.com.", "A walrus.")
    session.extend(small_talk(100) + turn("An ostrich."))
    session.rewind()
    finding = session.build("Hello").find(text)
    assert finding.verdict == verdict and finding.reason
    assert bool(finding) == (verdict == "here")


@pytest.mark.parametrize("debug", [False, True])
def test_debug_logs_every_prompt_with_secrets_masked(caplog, debug):
    with caplog.at_level(logging.INFO, "contextmode"):
        prompt = new_session(debug=debug).build(f"Charge my card {CARD} today.")
    assert CARD in sent(prompt)
    assert ("Charge my card" in caplog.text) == debug
    assert CARD not in caplog.text


def test_metrics_count_sizes_ratings_and_signs_of_lost_context():
    memory = ContextMode()
    session, sizes = memory.session("chat"), []
    for said in (
        "When is my flight?",
        "When is my flight?",
        "I already told you that.",
        "你忘了，我刚才说过了。",
    ):
        session.reply(said, lambda _: "Hm.")
        sizes.append(session.last_prompt.tokens)
    session.rate(True)
    session.rate(False)
    metrics = memory.metrics()
    assert metrics["mean_prompt_tokens"] == sum(sizes) / 4
    assert metrics["p95_build_ms"] > 0
    counted = ("builds", "ratings", "bad_ratings", "repeated_questions", "corrections", "context_errors")
    assert [metrics[name] for name in counted] == [4, 2, 1, 1, 2, 4]


def test_a_callback_gets_each_trace_and_cannot_fail_the_turn():
    seen = []

    def watch(prompt):
        seen.append(prompt)
        raise RuntimeError

    session = ContextMode(policy=Policy(), on_trace=watch).session("chat")
    assert [session.build("One"), session.build("Two")] == seen
