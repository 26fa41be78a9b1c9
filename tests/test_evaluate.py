"""Replay, its checks and cost model, and the position probe."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest

from contextmode import ContextMode, Policy
from contextmode.errors import InputError
from contextmode.evaluate import (
    Built,
    Pricing,
    Probe,
    count_tokens,
    derive_probes,
    probe_positions,
    replay,
    validity_problems,
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids):
    function = {"name": "look", "arguments": "{}"}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "function": function} for id in ids],
    }


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "done"}


def words(text):
    return len(text.split())


def small_talk(turns):
    return [
        message
        for number in range(turns)
        for message in (user(f"Tell me about cloud {number}."), assistant("It drifts over the hills. " * 3))
    ]


SYSTEM = {"role": "system", "content": "Be brief."}
CHAT = [user("The spare key is under the blue flowerpot."), assistant("Got it."), *small_talk(60)]
KEY = Probe("Where is the spare key?", "under the blue flowerpot")
POLICIES = {"hybrid": Policy(max_tokens=500), "window": Policy(max_tokens=500, strategy="window")}


@dataclass
class Scripted:
    """A system whose prompt is a given function of the history, the question included."""

    view: object = list
    max_tokens: int = 10_000
    history: list = field(default_factory=list)
    clocks: list = field(default_factory=list)
    closed: bool = False

    def start(self):
        return self

    def extend(self, messages):
        self.history += messages

    def build(self, question, *, tools, now):
        self.clocks.append(now)
        return Built(self.view([*self.history, user(question)] if question else self.history))

    def close(self):
        self.closed = True


def only(transcript, system, probes=(), **options):
    return replay(transcript, {"it": system}, probes, **options)["it"]


def test_the_count_covers_names_calls_images_and_schemas():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}
    assert count_tokens([user("one two")], count=words) == 3 + 2
    assert count_tokens([user("one two") | {"name": "ann"}], count=words) == 3 + 2 + 2
    assert count_tokens([calls("a")], count=words) == 3 + 2
    assert count_tokens([user([{"type": "text", "text": "one"}, image])], count=words) == 3 + 1 + 85
    assert count_tokens([], tools=[{"description": "one two three"}], count=words) == 3


def test_parallel_calls_and_reused_ids_are_valid():
    messages = [SYSTEM, user("Go"), calls("a", "b"), result("b"), result("a"), calls("a"), result("a")]
    assert validity_problems(messages) == []


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([], "does not start with a user"),
        ([SYSTEM, assistant("Hi"), user("Go")], "does not start with a user"),
        ([SYSTEM, SYSTEM, user("Go")], "message 2 is a system message"),
        ([user("Go"), result("a")], "message 2 is a tool result with no call"),
        ([user("Go"), calls("a"), result("a"), result("a")], "message 4 is a tool result with no call"),
        ([user("Go"), calls("a", "b"), result("a")], "call b has no result"),
        ([user("Go"), calls("a"), user("Stop")], "call a has no result"),
        ([user("Go"), {"role": "narrator"}], "unknown role"),
    ],
)
def test_invalid_shapes_are_named(messages, problem):
    [found] = validity_problems(messages)
    assert problem in found


def test_policies_are_compared_and_a_miss_has_the_cores_reason():
    report = replay(CHAT, POLICIES, [KEY])
    assert (report["hybrid"].retention, report["window"].retention) == (1, 0)
    session = ContextMode(policy=POLICIES["window"]).session("same")
    session.extend(CHAT)
    [miss] = report["window"].failures[0].misses
    assert miss.reason == str(session.build(KEY.question).find(miss.text))
    assert re.search(r"hybrid +100%.*\nwindow +0%", str(report))


def test_every_turn_is_recorded():
    turns = replay(CHAT, POLICIES, [])["hybrid"].turns
    assert [turn.after for turn in turns] == list(range(1, len(CHAT), 2))
    assert all(0 < turn.tokens <= 500 for turn in turns)
    assert turns[-1].history_tokens == count_tokens(CHAT[:-1])


def test_the_assertion_says_what_was_lost():
    report = replay(CHAT, POLICIES, [KEY])
    report["hybrid"].assert_retention()
    with pytest.raises(AssertionError, match=r"(?s)^window: retention is 0\.00.*spare key.*blue flowerpot"):
        report.assert_retention()


def test_the_assertion_does_not_pass_with_nothing_to_check():
    with pytest.raises(AssertionError, match="no probes"):
        replay(small_talk(2)).assert_retention()


def test_a_budget_that_is_too_small_is_reported_and_fails_the_assertion():
    found = only([{"role": "system", "content": "Be brief. " * 50}, *CHAT[:4]], Policy(max_tokens=40), [KEY])
    assert len(found.faulty_turns) == 2
    with pytest.raises(AssertionError, match="no prompt was built"):
        found.assert_retention(0)


@pytest.mark.parametrize(
    ("system", "problem"),
    [
        (Scripted(max_tokens=100), "over the budget of 100"),
        (Scripted(lambda messages: [assistant("Hi"), *messages]), "does not start with a user"),
        (Scripted(lambda messages: messages[:1]), "question is not in the prompt"),
    ],
)
def test_evidence_in_a_faulty_prompt_does_not_count(system, problem):
    [outcome] = only(CHAT, system, [KEY]).failures
    assert outcome.misses == ()
    assert problem in outcome.problems[0]
    assert system.closed


def test_evidence_is_matched_by_sentence_on_letters_and_digits():
    chat = [user("Gate B-12! 我在三楼。Bring tea."), assistant("Fine.")]
    probe = Probe("Where?", "gate b12. 我在三楼。Bring tea.")
    assert only(chat, Scripted(), [probe]).retention == 1
    cut = Scripted(lambda messages: [user("我在三楼 … GATE B 12"), messages[-1]])
    assert [miss.text for miss in only(chat, cut, [probe]).outcomes[0].misses] == ["Bring tea."]


def test_a_probe_is_asked_at_its_place_and_time():
    system = Scripted(lambda messages: messages[-3:])
    chat = [CHAT[0] | {"at": "2024-03-21T14:30:00Z"}, *CHAT[1:]]
    early = Probe(KEY.question, KEY.evidence, after=2)
    assert [outcome.probe for outcome in only(chat, system, [KEY, early]).failures] == [KEY]
    assert system.clocks[0] == datetime(2024, 3, 21, 14, 31, tzinfo=UTC)


def test_evidence_that_was_never_said_is_blamed_on_the_probe():
    [outcome] = only(CHAT, Scripted(), [Probe("Where?", "under the doormat")]).failures
    assert "Nobody has said this" in outcome.misses[0].reason


def test_without_probes_the_details_that_replies_reuse_are_checked():
    chat = [
        user("订单号是AB-7731，please send it to Mira Holt."),
        assistant("AB-7731 it is."),
        *small_talk(30),
        user("Where has my order got to?"),
        assistant("Order AB-7731 reached Mira Holt at 10:45."),
    ]
    assert derive_probes(chat) == [
        Probe(None, ["AB-7731", "Mira Holt"], after=len(chat) - 1, label="derived")
    ]
    report = replay(chat, {"all": Scripted(), "last": Scripted(lambda messages: messages[-1:])})
    assert (report["all"].retention, report["last"].retention) == (1, 0)


def test_cost_discounts_a_repeated_prefix_that_is_long_enough():
    chat = [user("w " * 7), assistant("w " * 7)] * 3
    pricing = Pricing(per_million=2, calls=3_000_000, cached_rate=0.5, min_cached_tokens=20)
    found = only(chat, Scripted(), pricing=pricing, tokenizer=words)
    assert [(turn.tokens, turn.repeated_tokens) for turn in found.turns] == [(10, 0), (30, 10), (50, 30)]
    assert found.cache_share == pytest.approx(30 / 90)
    assert found.billed_tokens == pytest.approx((90 - 15) / 3)
    assert found.cost == pytest.approx(150)


def test_a_prefix_ends_before_the_first_message_that_changed():
    system = Scripted(lambda messages: [user(f"one two {len(messages)} four"), *messages[1:]])
    assert only(small_talk(2), system, tokenizer=words).turns[1].repeated_tokens == 0


def test_files_progress_and_default_names(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHAT[:4]))
    (tmp_path / "probes.json").write_text(json.dumps([{"question": "Where?", "evidence": "flowerpot"}]))
    seen = []
    policies = [Policy(), Policy(layout="front")]
    report = replay(
        tmp_path / "chat.json", policies, tmp_path / "probes.json", progress=lambda *p: seen.append(p)
    )
    assert {name: found.retention for name, found in report.items()} == {
        "hybrid 4000": 1,
        "hybrid 4000 (2)": 1,
    }
    assert seen == [(done, 6) for done in range(1, 7)]


def test_a_sessions_own_transcript_can_be_replayed():
    session = ContextMode().session("live")
    session.extend(CHAT)
    assert only(session.transcript(), POLICIES["hybrid"], [KEY]).retention == 1


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Probe("Where?", []), "evidence"),
        (lambda: Probe("Where?", "key", after=0), "after.*greater than 0"),
        (lambda: Pricing(per_million=float("nan")), "per_million"),
        (lambda: replay([]), "no messages"),
        (lambda: replay(CHAT, []), "no policy"),
        (lambda: replay(CHAT, probes=["Where?"]), "must be a Probe"),
        (lambda: replay(CHAT[:2], probes=[Probe("Where?", "key", after=3)]), "only 2"),
        (lambda: replay(CHAT, store="chat.db"), "in memory"),
        (lambda: probe_positions(str, sizes=[]), "sizes"),
    ],
)
def test_mistakes_are_named(mistake, complaint):
    with pytest.raises(InputError, match=complaint):
        mistake()


def reader(sees=lambda messages: messages, pattern=r"\d{6}"):
    """A model that repeats whatever matches `pattern` in the messages that it attends to."""
    return lambda messages: " ".join(re.findall(pattern, " ".join(m["content"] for m in sees(messages))))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_position_contexts_are_valid_and_of_the_size_asked(language):
    contexts, seen = [], []

    def model(messages):
        contexts.append(messages)
        return reader()(messages)

    report = probe_positions(
        model, [300, 900], repeats=1, language=language, progress=lambda *p: seen.append(p)
    )
    assert report.policy() == Policy(max_tokens=900, layout="cache", state_format="sentences")
    assert seen[-1] == (12, 12)
    for trial, messages in zip(report.trials, contexts, strict=True):
        assert trial.size - 30 < count_tokens(messages) <= trial.size
        assert validity_problems(messages) == []


def test_a_model_that_loses_the_middle_gets_a_smaller_budget():
    report = probe_positions(reader(lambda messages: messages[:12] + messages[-12:]), [400, 2000])
    assert [report.accuracy(2000, position) for position in ("start", "middle", "end")] == [1, 0, 1]
    assert (report.max_tokens, report.layout) == (400, "cache")
    assert "Policy(max_tokens=400" in str(report)


def test_a_model_that_reads_only_the_start_gets_the_front_layout():
    assert probe_positions(reader(lambda messages: messages[:24]), [400, 2000]).layout == "front"


def test_a_model_that_reads_only_json_gets_that_format_but_no_budget():
    report = probe_positions(reader(pattern=r'"\d{6}"'), [400])
    assert (report.state_format, report.max_tokens) == ("json", None)
    with pytest.raises(InputError, match="smaller sizes"):
        report.policy()


def test_an_overflow_is_a_wrong_answer_but_a_model_that_never_works_raises():
    def model(messages):
        if count_tokens(messages) > 500:
            raise RuntimeError("too long")
        return reader()(messages)

    report = probe_positions(model, [400, 800], filler=small_talk(3))
    assert report.max_tokens == 400
    assert {trial.answer for trial in report.trials if trial.size == 800} == {"RuntimeError: too long"}
    with pytest.raises(RuntimeError, match="too long"):
        probe_positions(model, [800])


@pytest.mark.parametrize("caching", ["anthropic", "openai"])
def test_a_provider_that_needs_marks_reads_only_what_was_marked_and_charges_for_writes(caching):
    said = [{"role": ("user", "assistant")[n % 2], "content": f"{n} " + "word " * 1100} for n in range(6)]
    pricing = Pricing(caching=caching)
    (result,) = replay(said, {"all": Policy(max_tokens=20_000)}, probes=[], pricing=pricing).values()

    # In messages: Anthropic's mark is before the question, and OpenAI adds its own after it.
    read, written = {"anthropic": (2, 4), "openai": (4, 5)}[caching]
    assert 3 * result.billed_tokens == pytest.approx(1105 * (9 - 0.9 * read + 0.25 * written), rel=0.01)
