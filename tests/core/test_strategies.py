"""The four strategies, summaries that need no model, and a prefix that caches can keep."""

import re
from datetime import timedelta
from itertools import cycle, pairwise

import pytest

from contextmode import BudgetError, Policy, Shares
from contextmode.distill.segments import Turn, segment_ends
from contextmode.text.sentences import split_sentences
from tests.core.chats import START, new_session, say, section, sent, small_talk, tool_step, turn

KEY = "The spare key hangs behind the boathouse door."


def user_turns(prompt):
    return [message.text for message in prompt.messages if message.role == "user"]


def sections(prompt):
    return {block.section for block in prompt.blocks}


def test_window_keeps_the_last_eight_turns():
    session, talk = new_session(4000, strategy="window"), small_talk(30)
    session.extend(talk)
    expected = [{"role": m["role"], "content": m["content"]} for m in talk[-16:]]
    assert session.build("Tides?").to_openai() == [*expected, {"role": "user", "content": "Tides?"}]


def test_window_can_count_tokens_instead():
    session = new_session(4000, strategy="window", window_turns=None, window_tokens=800)
    session.extend(small_talk(100))
    assert 300 < session.build("Tides?").sections["recent"] <= 800


def test_summary_keeps_three_turns_and_summarises_the_rest():
    session = new_session(4000, strategy="summary")
    session.extend(small_talk(30, busy=True))
    prompt = session.build("Tides?")
    assert len(user_turns(prompt)) == 3 + 1
    assert sections(prompt) == {"summaries", "recent", "question"}


def test_entity_keeps_facts_and_the_current_turn():
    session = new_session(4000, strategy="entity")
    session.extend(turn("My order number is A-1029.") + small_talk(30))
    prompt = session.build("Tides?")
    assert user_turns(prompt) == ["Tides?"]
    assert "A-1029" in sent(prompt) and "centuries" not in sent(prompt)


def test_hybrid_has_every_layer_and_never_loses_the_latest_turns():
    session, talk = new_session(2000), small_talk(100)
    session.extend(turn("My order number is A-1029.") + small_talk(10) + turn("Hm.", KEY) + talk)
    prompt = session.build("Where is the spare key?")
    assert {"facts", "summaries", "recent", "recalled"} <= sections(prompt)
    assert [message.text for message in prompt.messages[-7:-1]] == [m["content"] for m in talk[-6:]]


@pytest.mark.parametrize("strategy", ["window", "summary", "entity"])
@pytest.mark.parametrize("recall", [None, "scene"])
def test_the_other_strategies_recall_only_if_asked(strategy, recall):
    session = new_session(strategy=strategy, recall=recall)
    session.extend(small_talk(10) + turn("Hm.", KEY) + small_talk(100))
    assert (KEY in section(session.build("Where is the spare key?"), "recalled")) == bool(recall)


def test_shares_move_room_between_the_layers():
    def tokens(policy):
        session = new_session(4000, shares=policy.shares)
        session.extend(small_talk(150, busy=True))
        sizes = []
        for n in range(150, 220, 5):
            session.extend(small_talk(5, first=n, busy=True))
            sizes.append(session.build("Hello").sections)
        return [sum(size.get(name, 0) for size in sizes) for name in ("recent", "summaries")]

    assert Policy.balanced().shares == Shares(recent=0.5, summary=0.3, facts=0.2)
    recent, summaries = tokens(Policy.balanced())
    more_recent, fewer_summaries = tokens(Policy(shares=Shares(recent=0.9, summary=0.05, facts=0.05)))
    assert more_recent > recent and fewer_summaries < summaries


@pytest.mark.parametrize("language", ["en", "zh"])
def test_summaries_are_labelled_layered_and_add_nothing(language):
    session, talk = new_session(4000, strategy="summary"), small_talk(300, language, busy=True)
    session.extend(talk)
    said = "\n".join(message["content"] for message in talk)
    ranges = []
    for line in section(session.build("?"), "summaries").replace("\n  ", " ").splitlines():
        label, _, summary = line.partition("] ")
        numbers = list(map(int, re.findall(r"\d+", label)))
        ranges.append((numbers[0], numbers[-1]))
        assert ("轮" if language == "zh" else "Turn") in label
        assert re.search(r"\d", summary)
        for sentence in split_sentences(re.sub("(user|assistant): ", "", summary)):
            assert sentence.strip() in said
    assert ranges[0][0] == 1 and ranges[-1][1] == 297
    assert all(first == last + 1 for (_, last), (first, _) in pairwise(ranges))
    assert ranges[0][1] - ranges[0][0] > 20 > ranges[-1][1] - ranges[-1][0]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_small_budget_still_has_a_summary(language):
    session = new_session(1000)
    session.extend(small_talk(120, language))
    assert section(session.build("Hello"), "summaries")


def test_a_summary_names_what_a_pronoun_meant():
    session = new_session(4000, strategy="summary")
    say(session, "Marta rang. She moves to Lisbon on 4 May with 3 crates of books.", "Hm.", "Hm.", "Hm.")
    assert "Marta rang. She moves to Lisbon" in section(session.build("?"), "summaries")


def test_a_summary_repeats_neither_the_facts_nor_what_was_taken_back():
    session = new_session(4000, window_tokens=100)
    say(session, "My order number is A-1029.")
    session.extend(turn("Check order C-3300.", "Order C-3300 left the Leeds depot."))
    session.extend(turn("Not that order.") + small_talk(6))
    text = sent(session.build("Hello"))
    assert text.count("A-1029") == 1
    assert "C-3300" not in text and "Not that order" not in text


def test_a_summary_ends_at_a_break_in_time():
    session = new_session(4000, strategy="summary")
    next_day = [{**message, "at": START + timedelta(days=1)} for message in small_talk(6, first=2)]
    session.extend(small_talk(2) + next_day)
    assert re.findall(r"\[Turns (\S+)\]", section(session.build("?"), "summaries")) == ["1-2", "3-5"]


@pytest.mark.parametrize(
    ("tokens", "topics", "ends"),
    [(10, "aaaaaaaaaaa", [5, 10]), (400, "aaaaa", [2, 4]), (10, "aaabbbbb", [3, 8])],
    ids=["turns", "tokens", "topic"],
)
def test_where_a_segment_closes(tokens, topics, ends):
    terms = {"a": frozenset(range(5)), "b": frozenset(range(5, 10))}
    turns = [Turn(end, tokens, terms[topic], False, False) for end, topic in enumerate(topics, 1)]
    assert list(segment_ends(turns, Policy().segment_turns, Policy().segment_tokens)) == ends


def count_prefix_changes(prompts):
    return sum(later[: len(earlier) - 1] != earlier[:-1] for earlier, later in pairwise(prompts))


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("busy", [False, True], ids=["plain", "busy"])
def test_the_front_of_the_prompt_changes_only_when_the_window_steps(language, busy):
    session, prompts = new_session(4000), []
    session.set_task("Be brief.")
    session.extend(turn("Hm.", KEY))
    questions = cycle(["Where is the spare key?", "Thanks!", "月亮有多远？"])
    talk = small_talk(150, language, busy=busy, reply_repeats=4)
    for asked, answer in zip(talk[::2], talk[1::2], strict=True):
        prompts.append(session.build(next(questions)).to_openai())
        session.extend([asked, answer])
    assert 0 < count_prefix_changes(prompts) < len(prompts) / 5


def test_the_front_of_the_prompt_mostly_holds_in_a_tool_loop():
    session, prompts = new_session(4000), []
    session.extend([*small_talk(10), {"role": "user", "content": "Audit every depot."}])
    for n in range(60):
        session.extend(tool_step(f"c{n}", f"Depot DP-{n:03} is in order. " + "Shelves were counted. " * 30))
        prompt = session.build()
        assert "Audit every depot." in sent(prompt) and f"DP-{n:03}" in prompt.messages[-1].text
        prompts.append(prompt.to_openai())
    assert 0 < count_prefix_changes(prompts) < len(prompts) / 4


def test_the_front_layout_puts_all_memory_before_the_turns():
    session = new_session(2000, layout="front")
    session.set_task("Be brief.")
    session.state["stage"] = "paying"
    session.extend(turn("My order number is A-1029.") + small_talk(100))
    prompt = session.build("More about tides?")
    order = [name for name in dict.fromkeys(block.section for block in prompt.blocks) if name != "recalled"]
    assert order == ["task", "state", "facts", "summaries", "recent", "question"]
    assert prompt.to_openai()[-1]["content"] == "More about tides?"


def test_a_budget_can_come_from_a_models_window_or_a_latency_target():
    assert Policy.for_model(10_000, reply_tokens=500).max_tokens == 6500
    assert Policy.for_latency(2, tokens_per_second=1000, overhead_seconds=0.5).max_tokens == 1500
    with pytest.raises(BudgetError, match="reply_tokens"):
        Policy.for_model(1000, reply_tokens=800)
