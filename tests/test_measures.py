"""The measures of ordinary turns, and the baselines that stand beside a policy."""

import json
import re
from itertools import product

import pytest
from typer.testing import CliRunner

from contextmode import Policy
from contextmode.cli import app
from contextmode.evaluate import Clearing, Scores, Window, count_tokens, replay, run
from contextmode.evaluate.measures import Scorer, mean_scores

WORDS = ["".join(letters) for letters in product("abcdefghij", repeat=3)]


def prose(start, length):
    """Words that occur nowhere else."""
    return " ".join(WORDS[start : start + length])


def talk(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def step(id, result, **arguments):
    call = {"id": id, "function": {"name": "file", "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


def score(transcript, after, prompt, *, agent=False, budget=1000):
    return Scorer(transcript, budget, agent, lambda text: len(text.split())).score(after, prompt)


@pytest.mark.parametrize("words", [WORDS[:27], [chr(0x4E00 + n) for n in range(27)]], ids=["en", "zh"])
def test_reuse_is_the_share_of_the_replys_borrowed_runs_that_the_prompt_holds(words):
    joint = " " if words[0].isascii() else ""
    chat = talk("Write.", joint.join(words), "Again.", joint.join(words).upper() + " 123")
    assert score(chat, 3, talk(joint.join(words[:12]))).reuse == 5 / 20
    assert score(chat, 3, chat[:3]).reuse == 1


def test_reuse_leaves_out_a_stock_phrase_and_an_echo_of_the_question():
    assert score(talk("Write.", prose(0, 16), "Again.", prose(0, 16)), 3, []).reuse is None
    assert score(talk("Write.", prose(0, 40), prose(0, 40), prose(0, 40)), 3, []).reuse is None


def test_last_needs_three_whole_messages_where_they_could_fit():
    chat = talk("Write.", prose(0, 60), "Shorter.", "Done.")
    cut = talk("Write.", prose(0, 59), "Shorter.")
    assert [score(chat, 3, prompt).last for prompt in (chat[:3], cut, chat[1:3])] == [1, 0, 0]
    assert score(chat, 3, cut, budget=90).last is None


AGENT = [
    {"role": "user", "content": "Mend the adder."},
    *step("1", "     1\tdef add(a, b):\r\n     2\t    return a - b\n" + prose(0, 200), path="src/add.py"),
    *step("2", "Created.", path="check.py", file_text="print(1)"),
    *step("3", prose(200, 200), path="README"),
    *step("4", "Edited.", path="src/add.py", old_str="def add(a, b):\n    return a - b", new_str="pass"),
]


def test_an_agents_prompt_needs_its_task_its_written_files_and_the_text_that_it_edits():
    assert score(AGENT, 7, AGENT[:7], agent=True) == Scores(None, 1, 1, 1, 1)
    assert score(AGENT, 7, AGENT[5:7], agent=True) == Scores(None, 0, 0, 0, 0)
    assert score(AGENT, 7, AGENT[3:7], agent=True).files == 1
    assert score(AGENT, 3, AGENT[:3], agent=True)[3:] == (None, None)


def test_each_written_file_counts_once_a_turn():
    one_of_one, one_of_two = score(AGENT, 5, AGENT[:5], agent=True), score(AGENT, 9, AGENT[7:], agent=True)
    assert (one_of_one.files, one_of_two.files) == (1, 0.5)
    assert mean_scores([one_of_one, one_of_two]).files == pytest.approx(2 / 3)


def last_prompt(system, transcript):
    steps = list(run(system, transcript, turns=True))
    assert not any(turn.problems for turn, _ in steps)
    return steps[-1][1]


def test_a_window_keeps_the_system_message_and_the_latest_messages_that_fit():
    chat = [{"role": "system", "content": "Be kind."}, *talk(*(prose(20 * n, 20) for n in range(9)))]
    assert last_prompt(Window(count_tokens([chat[0], *chat[-3:]])), chat) == [chat[0], *chat[-3:]]
    assert last_prompt(Window(count_tokens([chat[0], *chat[-4:]]) + 9), chat)[2:] == chat[-4:]


def test_clearing_takes_the_oldest_results_first_and_steps_only_then():
    prompt = last_prompt(Clearing(count_tokens(AGENT) - 1), AGENT)
    assert [new == old for new, old in zip(prompt, AGENT, strict=True)] == [n != 2 for n in range(9)]
    prompt = last_prompt(Clearing(60), AGENT)
    assert prompt[:2] == [AGENT[0], AGENT[7]]


def test_clearing_drops_steps_before_it_clears_a_result_that_the_model_has_not_seen():
    shown = [AGENT[0], *AGENT[5:7]]
    assert last_prompt(Clearing(count_tokens(shown)), AGENT[:7]) == shown


def test_an_interrupted_call_is_no_fault_of_a_baseline():
    interrupted = [*AGENT[:2], {"role": "user", "content": "Stop."}]
    assert [m["role"] for m in last_prompt(Window(500), interrupted)] == ["user", "assistant", "tool", "user"]


def test_only_turns_over_the_budget_are_scored():
    [result] = replay(talk(*(prose(40 * n, 40) for n in range(12))), Policy(max_tokens=500)).values()
    assert {(turn.history_tokens > 500, bool(turn.scores)) for turn in result.turns} == {
        (False,) * 2,
        (True,) * 2,
    }


def test_replay_sets_an_agent_run_beside_clearing_in_the_terminal_and_the_page(tmp_path):
    assert list(replay(AGENT)) == ["hybrid 4000", "clearing 4000"]
    assert "always fits the budget" in str(replay(AGENT))
    (tmp_path / "run.json").write_text(json.dumps(AGENT))
    line = ["replay", str(tmp_path / "run.json"), "--max-tokens", "600", "-o", str(tmp_path / "run.html")]
    table = CliRunner().invoke(app, line).stdout
    assert re.search(r"Reuse +Last +Task +Files +Edits +Bill", table)
    assert re.search(r"clearing 600 .* 0% \(1\) +\d+\n", table)
    assert "the first request is whole" in (tmp_path / "run.html").read_text("utf-8")
    assert "window 600" in CliRunner().invoke(app, [*line, "--chat"]).stdout
