"""The `llm` writes summaries and finds facts in the background, and can do no harm."""

import json
import re
import threading
from collections import Counter

import pytest

from contextmode import ContextMode, Policy
from contextmode.distill.checks import Rejected, check_summary
from tests.core.chats import new_session, section, sent, small_talk, tool_step, turn

SIGNATURE = "In brief"


class Scribe:
    """Summarises by repeating the start of its input, and reports the facts that it was told to."""

    def __init__(self, facts=()):
        self.facts, self.summarised, self.searched = list(facts), [], []

    def __call__(self, messages):
        text = messages[-1]["content"].removeprefix("<conversation>\n").removesuffix("\n</conversation>")
        if "JSON" in messages[0]["content"]:
            self.searched.append(text)
            return json.dumps([fact for fact in self.facts if fact["quote"] in text or "invented" in fact])
        self.summarised.append(text)
        return f"{SIGNATURE} " + " ".join(text.replace(SIGNATURE, "").split()[1:26])


def helped(llm, store=None, **settings):
    memory = ContextMode(store, policy=Policy(**{"max_tokens": 1000, **settings}), llm=llm)
    return memory, memory.session("chat", user_id="ann")


def play(memory, session, messages):
    for start in range(0, len(messages), 2):
        session.extend(messages[start : start + 2])
        assert memory.flush(60)


def numbered(turns, reply_repeats=1):
    talk = small_talk(turns, reply_repeats=reply_repeats)
    return [{**message, "content": f"{message['content']} #{n}#"} for n, message in enumerate(talk)]


def times_read(scribe):
    originals = [text for text in scribe.summarised if not text.startswith(SIGNATURE)]
    return Counter(map(int, re.findall(r"#(\d+)#", "".join(originals))))


@pytest.mark.parametrize("reply_repeats", [1, 25], ids=["short", "long"])
def test_each_evicted_message_reaches_the_summariser_once_and_calls_are_few(reply_repeats):
    memory, session = helped(scribe := Scribe(), max_tokens=4000)
    play(memory, session, numbered(200, reply_repeats))
    prompt = session.build("Hello")
    evicted = 400 - (len(prompt.messages) - 1)
    read = times_read(scribe)
    assert set(read.values()) == {1}
    # The segment that is still open has extracts until it closes.
    assert set(range(min(evicted, 390))) <= set(read)
    metrics = memory.metrics()
    assert metrics["helper_calls"] == len(scribe.summarised) + len(scribe.searched) < 100
    assert metrics["helper_input_tokens"] > metrics["helper_output_tokens"] > 0
    assert metrics["helper_failures"] == 0
    assert SIGNATURE in section(prompt, "summaries")


def test_old_summaries_are_merged_and_the_first_words_get_through():
    memory, session = helped(scribe := Scribe(), max_tokens=2000, strategy="summary")
    play(memory, session, turn("The locker opens with ZX-41.") + small_talk(100))
    assert any(text.count(SIGNATURE) > 1 and "ZX-41" in text for text in scribe.summarised)
    first = section(session.build("Hello"), "summaries").splitlines()[0]
    assert "ZX-41" in first and int(re.match(r"\[Turns 1-(\d+)", first)[1]) >= 20


def test_a_long_tool_loop_reaches_the_summariser_in_chunks_and_keeps_its_task():
    memory, session = helped(scribe := Scribe(), max_tokens=4000)
    steps = [m for n in range(24) for m in tool_step(f"c{n}", f"#{n}# " + "The shelf was counted. " * 120)]
    session.extend([*turn("Audit every depot.")[:1], *steps])
    assert "Audit every depot." in sent(session.build())
    session.extend([*turn("", "The audit is done.")[1:], *small_talk(6)])
    memory.flush()
    assert times_read(scribe) == Counter(range(24))
    assert max(map(memory.tokenizer.count, scribe.summarised)) < 9000


def test_summaries_are_prepared_from_70_percent_and_shown_once_their_turns_have_left():
    memory, session = helped(scribe := Scribe(), max_tokens=2000)
    for n in range(100):
        play(memory, session, small_talk(1, first=n))
        if scribe.summarised:
            break
    prompt = session.build("Hello")
    assert 1400 <= prompt.tokens < 1500
    assert prompt.verbatim


def test_a_blocked_helper_does_not_hold_up_a_turn():
    entered, release, returned = threading.Event(), threading.Event(), threading.Event()

    def blocked(messages):
        entered.set()
        release.wait(60)
        returned.set()
        return Scribe()(messages)

    memory, session = helped(blocked)
    session.extend(small_talk(40))
    assert entered.wait(60)
    for n in range(10):
        assert session.reply(f"Question {n}?", lambda _: "An answer.") == "An answer."
    assert not returned.is_set()
    release.set()
    assert memory.flush(60)


@pytest.fixture
def hang():
    release = threading.Event()
    yield lambda _: release.wait(60)
    release.set()


FAULTS = {
    "raised": lambda _: 1 / 0,
    "empty": lambda _: "",
    "not text": lambda _: None,
    "too long": lambda _: "People have studied tides for centuries. " * 500,
    "number": lambda _: "People have studied tides for 7341 centuries, and details surprise.",
    "not about": lambda _: "Sorry, as a language model I am unable to comply with requests today.",
    "malformed": lambda _: '{"summary": "People have studied tides for centuries',
    "language": lambda _: "人们研究潮汐已经有几百年了。",
}


@pytest.mark.parametrize("reason", [*FAULTS, "timed out"])
def test_a_failing_helper_loses_nothing_and_is_reported(reason, hang):
    timeout = 0.01 if reason == "timed out" else 60
    memory, session = helped(FAULTS.get(reason, hang), max_tokens=2000, helper_timeout=timeout)
    talk = turn("The locker opens with ZX-41.") + small_talk(70)
    play(memory, session, talk)
    prompt = session.build("What opens the locker?")
    text = sent(prompt)
    assert "ZX-41" in text and "part" in section(prompt, "summaries")
    assert not re.search('7341|Sorry|"summary"|人们', text)
    assert len(session.transcript()) == len(talk)
    assert reason in prompt.explain()
    assert any(reason in failure for failure in memory.metrics()["helper_failure_reasons"])


def test_work_is_tried_again_after_an_outage():
    scribe, is_down = Scribe(), True
    memory, session = helped(lambda messages: 1 / 0 if is_down else scribe(messages), strategy="summary")
    talk = numbered(20)
    play(memory, session, talk[:12])
    assert memory.metrics()["helper_failures"] == 1
    is_down = False
    play(memory, session, talk[12:])
    assert times_read(scribe) == Counter(range(40))
    assert "failed" not in session.build("Hello").explain()


def test_work_resumes_after_a_restart_and_is_not_done_twice(tmp_path):
    scribe, talk = Scribe(), numbered(60)
    for llm, messages in [(scribe, talk[:60]), (None, talk[60:]), (scribe, [])]:
        memory, session = helped(llm, tmp_path / "memory.db", strategy="summary")
        with memory:
            session.extend(messages)
            session.build("Hello")
            memory.flush()
    assert times_read(scribe) == Counter(range(120))


def test_an_undated_import_costs_no_calls_until_the_session_is_used():
    memory, session = helped(Scribe())
    session.extend({**message, "at": None} for message in turn("I'm allergic to wool.") + small_talk(60))
    memory.flush()
    assert memory.metrics()["helper_calls"] == 0
    assert "date unknown" in sent(session.build("Hello"))
    memory.flush()
    assert memory.metrics()["helper_calls"] > 0


def test_the_prompts_are_configurable():
    instructions = set()
    memory, session = helped(
        lambda messages: instructions.add(messages[0]["content"]),
        summary_prompt="Sum up in {words} words.",
        extraction_prompt="List the facts.",
    )
    play(memory, session, small_talk(30))
    assert {re.sub(r"\d+", "N", text) for text in instructions} == {"Sum up in N words.", "List the facts."}


def test_a_written_summary_gives_way_once_its_facts_have_changed():
    memory, session = helped(Scribe(), max_tokens=2000, strategy="summary")
    play(memory, session, turn("I live in Paris.") + small_talk(12))
    assert "Paris" in section(session.build("Hello"), "summaries")
    assert "Paris" in sent(memory.session("later", user_id="ann").build("More on tides and Paris"))
    play(memory, session, turn("I moved to Berlin."))
    assert "Paris" not in sent(session.build("Hello"))
    assert "in Paris" not in sent(memory.session("later", user_id="ann").build("More on tides and Paris"))


def test_a_changed_fact_costs_only_the_summary_of_its_own_segment():
    memory, session = helped(Scribe(), max_tokens=4000, strategy="summary")
    play(memory, session, turn("I live in Paris.") + small_talk(24) + turn("I moved to Berlin."))
    summaries = section(session.build("Hello"), "summaries")
    assert "Paris" not in summaries and summaries.count(SIGNATURE) >= 3


def test_a_summary_that_arrives_between_steps_waits_for_the_next():
    release, scribe = threading.Event(), Scribe()
    memory, session = helped(lambda messages: release.wait(60) and scribe(messages), max_tokens=4000)
    session.extend(small_talk(130))
    before = session.build("Hello").to_openai()
    release.set()
    memory.flush()
    assert scribe.summarised and session.build("Hello").to_openai() == before
    session.extend(small_talk(40, first=130))
    assert SIGNATURE in sent(session.build("Hello"))


@pytest.mark.parametrize(
    ("source", "faithful", "reversed_"),
    [
        (
            "Ann: Book a table for dinner, no spice.",
            "Ann wants a dinner table and avoids spice.",
            "Ann wants a dinner table with spice.",
        ),
        ("小李：订晚餐的桌子，我不吃辣。", "小李订晚餐的桌子，不吃辣。", "小李订晚餐的桌子，要吃辣。"),
    ],
)
def test_a_summary_that_drops_a_negation_is_rejected(source, faithful, reversed_):
    check_summary(faithful, source, 10, 100)
    with pytest.raises(Rejected, match="negation"):
        check_summary(reversed_, source, 10, 100)


@pytest.mark.parametrize(
    ("summary", "reason"),
    [
        ("Marta adopted a greyhound. Jon runs a pottery class.", "another's mouth"),
        ("Jon adopted a greyhound. Marta runs a pottery class. Marta runs a pottery class.", "repeated"),
    ],
)
def test_a_summary_that_swaps_speakers_or_loops_is_rejected(summary, reason):
    source = "Jon: I adopted a greyhound.\nMarta: You adopted a greyhound! I run a pottery class now.\n"
    faithful = "Jon adopted a greyhound. Marta admired the greyhound. Marta runs a class."
    for accepted in (faithful, source.strip()):
        check_summary(accepted, source, 20, 100, ["Jon", "Marta"])
    with pytest.raises(Rejected, match=reason):
        check_summary(summary, source, 20, 100, ["Jon", "Marta"])


def facts_found(said, claim):
    memory, session = helped(Scribe([claim]))
    play(memory, session, turn(said) + small_talk(8))
    return memory, session, [fact for fact in session.facts.current() if fact.record.origin == "llm"]


@pytest.mark.parametrize(
    ("said", "quote"),
    [("Stairs are beyond me these days.", "Stairs are beyond me"), ("楼梯这东西我爬不动了。", "我爬不动")],
)
def test_the_llm_fills_a_gap_in_the_users_own_words(said, quote):
    plain = new_session()
    plain.extend(turn(said))
    assert "constraint" not in [fact.kind for fact in plain.facts.current()]
    _, session, [fact] = facts_found(
        said, {"kind": "constraint", "key": "access", "value": "x", "quote": quote}
    )
    assert fact.text == said
    session.extend(small_talk(80))
    assert said in section(session.build("Hello"), "constraints")


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        ("Stairs are beyond me.", {"quote": "I own a yacht", "invented": True}),
        ("Stairs are beyond me.", {"quote": "Stairs are beyond me", "key": "floor", "value": "12"}),
        ("Are stairs beyond me?", {"quote": "stairs beyond me"}),
        ("Suppose stairs were beyond me.", {"quote": "stairs were beyond me"}),
        ("If I move, stairs are out.", {"quote": "stairs are out"}),
        ("Here is the contract:\nPets are banned from the flat.", {"quote": "Pets are banned"}),
        ("合同内容如下：\n屋内禁止养宠物。", {"quote": "禁止养宠物"}),
    ],
)
def test_a_fact_that_the_user_did_not_assert_is_refused(said, claim):
    memory, _, found = facts_found(said, {"kind": "constraint", **claim})
    assert found == []
    assert memory.metrics()["helper_failures"] > 0


def test_facts_are_sought_every_three_turns_or_on_a_conclusion():
    memory, session = helped(scribe := Scribe(), max_tokens=16_000)
    play(memory, session, small_talk(13))
    assert [text.count("user:") for text in scribe.searched] == [3] * 4
    play(memory, session, turn("Let's go with the blue one."))
    assert "blue one" in scribe.searched[-1]
