"""The `contextmode` command."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from contextmode import ContextMode, Policy
from contextmode.cli import app
from contextmode.evaluate import count_tokens, read_transcript, validity_problems

DOCS = Path(__file__).parents[1] / "docs"
CARD = "4111 1111 1111 1111"
UNRULY = "[bold]a[/oops] \x1b[2J\x9b31m :smile: 你好"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def invoke(line, typed=None):
    return CliRunner().invoke(app, shlex.split(line), input=typed, catch_exceptions=False)


def run(line, typed=None):
    result = invoke(line, typed)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def error_of(line):
    result = invoke(line)
    assert result.exit_code != 0
    assert result.stdout == ""
    [message] = result.stderr.splitlines()
    return message


@pytest.fixture
def chat():
    run("demo --save chat.json")


@pytest.fixture
def store():
    with ContextMode("memory.db") as memory:
        first = memory.session("chat-1", user_id="ann")
        first.add("user", f"I'm allergic to peanuts. My card is {CARD}. Write to ann@example.com.")
        first.add("assistant", UNRULY)
        first.switch_scene("billing").add("user", "Where is invoice B-7731?")
        first.switch_scene("default")
        memory.session("chat-2", user_id="ann").add("user", "Hello again.")
        memory.session(UNRULY).add("user", "Hello from nobody.")


def stored_sessions():
    with ContextMode("memory.db") as memory:
        return set(memory.sessions())


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_demo_keeps_what_a_window_forgets(language):
    assert "plain window 0 of 4, contextmode 4 of 4" in run(f"demo --language {language}")


def test_the_demos_verdicts_follow_the_budget():
    assert "plain window 4 of 4" in run("demo --max-tokens 8000")
    assert "contextmode   forgot" in run("demo --max-tokens 100")


def test_the_agent_demo_keeps_the_to_dos_that_clearing_loses():
    clearing, ours = run("demo --agent").split("\ncontextmode:")
    assert "to-dos         0 of 5" in clearing
    assert "to-dos         5 of 5" in ours and "changed files  16 of 16" in ours


def test_it_runs_as_a_module_on_a_terminal_without_unicode(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "contextmode", "demo", "--language", "zh"]
    assert b"DL-48213" in subprocess.check_output(command)


def test_build_prints_only_messages_that_fit(chat):
    messages = json.loads(run("build chat.json --ask 'Who has our spare key?' --max-tokens 400 --json"))
    assert count_tokens(messages) <= 400
    assert validity_problems(messages) == []
    assert messages[-1]["content"].endswith("Who has our spare key?")
    assert "Mrs Okafor" in str(messages)


def test_build_without_a_question_serves_the_last_turn(chat):
    assert "the plan is nearly there" in str(json.loads(run("build chat.json --max-tokens 300 --json"))[-2])


def test_build_takes_a_policy_whose_budget_the_option_overrides(chat):
    Path("p.toml").write_bytes(b'\xef\xbb\xbfmax_tokens = 300\r\n\r\nstrategy = "Window"\r\n')
    output = run("build chat.json --policy p.toml --ask 'Who has our key?' --find Okafor")
    assert "of 300 tokens" in output
    assert re.search(r"'Okafor': outranked: .*recall is off", output)
    assert "of 350 tokens" in run("build chat.json --policy p.toml --max-tokens 350")


def test_a_users_text_stays_text():
    Path("t.json").write_text(json.dumps([{"role": "user", "content": UNRULY + "\ud83d"}]))
    shown, data = run("build t.json"), run("build t.json --json")
    assert "[bold]a[/oops] �[2J�31m :smile: 你好" in shown
    assert not set(shown + data) & set("\x1b\x9b")
    assert json.loads(data)[0]["content"].startswith(UNRULY)


def test_replay_compares_the_strategies_and_writes_a_report(chat):
    Path("probes.json").write_text('[{"question": "Who has our spare key?", "evidence": "Mrs Okafor"}]')
    result = invoke("replay chat.json --max-tokens 500 --probes probes.json --price 3")
    assert re.search(r"hybrid 500 +100% \(1/1\)", result.stdout)
    assert re.search(r"window 500 +0% \(0/1\)", result.stdout)
    assert "Replaying: 164 of 164" in result.stderr
    html = Path("contextmode-report.html").read_text("utf-8")
    for part in ("<svg", "Retention", "for 1,000 calls", "The last prompt under hybrid 500", "Mrs Okafor"):
        assert part in html


def test_replay_draws_a_bar_on_a_terminal(chat, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert re.search("Replaying.*━.*100%", invoke("replay chat.json --max-tokens 300").stderr)


def test_replay_tells_policy_files_of_one_name_apart(chat):
    for name in ("old", "new"):
        Path(name).mkdir()
        Path(name, "p.toml").write_text("max_tokens = 300")
    table = run("replay chat.json --policy old/p.toml --policy new/p.toml")
    assert re.findall(r"(old|new).p\.toml 300", table) == ["old", "new"] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build missing.json", "missing.json"),
        ("build notes.txt", "line 1"),
        ("build .", "Cannot read"),
        ("build", "Missing argument"),
        ("build chat.json --max-tokens 5", "max_tokens"),
        ("build chat.json --max-tokens lots", "--max-tokens"),
        ("build chat.json --policy typo.toml", "max_token"),
        ("build chat.json --policy missing.toml", "missing.toml"),
        ("build chat.json --tokenizer nonsense", "nonsense"),
        ("build chat.json --json --find key", "--find"),
        ("replay chat.json -o nowhere/report.html", "a folder that exists"),
        ("replay chat.json -o chat.json", "one of the inputs"),
        ("replay chat.json --probes notes.txt", "notes.txt"),
        ("demo --language fr", "'fr'"),
        ("frobnicate", "No such command"),
    ],
)
def test_an_error_is_one_line_that_names_its_cause(chat, line, cause):
    Path("notes.txt").write_text("Dear diary,\n\x1b[2J")
    Path("typo.toml").write_text("max_token = 300")
    assert cause in error_of(line)


@pytest.mark.parametrize("line", ["inspect {}", "export {} chat-1", "forget {} --user ann --yes"])
def test_no_store_is_made_or_adopted(line, folder):
    assert "no store" in error_of(line.format("typo.db"))
    assert "no store" in error_of(line.format("sqlite:///typo.db"))
    assert not list(folder.iterdir())
    Path("empty.db").touch()
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert "empty.db" in error_of(line.format("empty.db"))
    assert "other.db" in error_of(line.format("other.db"))
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize(
    "line",
    [
        "inspect postgresql:/ann:s3cret@db/app",
        "inspect nodriver://ann:s3cret@db/app",
        "inspect 'host=db password=s3cret'",
        "forget a postgresql://ann:s3cret@db/app",
    ],
)
def test_an_error_never_shows_a_password(line):
    assert "s3cret" not in error_of(line)


def test_inspect_lists_sessions(store):
    listing = run("inspect memory.db")
    assert re.search(r"chat-1 +ann", listing)
    assert "[bold]a[/oops] �[2J" in listing
    assert "[bold]" not in run("inspect memory.db --user ann")
    assert "There are none" in run("inspect memory.db --namespace other")


def test_inspect_shows_a_session_masked(store):
    shown = run("inspect memory.db chat-1")
    assert re.search(r"allergy +peanuts", shown)
    assert "billing" in shown and "[CARD_" in shown and ":smile:" in shown
    assert CARD not in shown and "B-7731" not in shown and "\x1b" not in shown
    assert "B-7731" in run("inspect memory.db chat-1 --scene billing")
    assert "no scene 'biling'" in error_of("inspect memory.db chat-1 --scene biling")
    assert "no session 'chat-9'" in error_of("inspect memory.db chat-9")


def test_inspect_traces_a_question_and_erases_nothing(store):
    Path("p.toml").write_text("retention_days = 1e-9")
    trace = run("inspect memory.db chat-1 --ask 'And my invoice?' --find B-7731 --policy p.toml")
    assert "'B-7731': another scene" in trace
    assert len(json.loads(run("export memory.db chat-1"))) == 2


def test_export_is_masked_and_can_be_read_back(store):
    run("export memory.db chat-1 -o out.json")
    first, second = read_transcript("out.json")
    assert CARD not in first["content"] and "ann@example.com" in first["content"]
    assert second["content"] == UNRULY
    assert "ann@example.com" not in run("export memory.db chat-1 --redact personal")
    assert CARD in run("export memory.db chat-1 --redact off")
    assert "one of the inputs" in error_of("export memory.db chat-1 -o memory.db")


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_forget_needs_a_yes(store, typed):
    result = invoke("forget memory.db --user ann", typed)
    assert result.exit_code == 1
    assert "'chat-1', 'chat-2'" in result.stderr
    assert len(stored_sessions()) == 3


def test_forget_erases_only_what_is_named(store):
    assert "exactly one" in error_of("forget memory.db --yes")
    assert "Nothing was erased" in error_of("forget memory.db --user anne --yes")
    assert run("forget memory.db --session chat-2", "y\n").endswith("chat-2\n")
    assert run("forget memory.db --user ann --yes") == "chat-1\n"
    assert stored_sessions() == {UNRULY}
    assert b"peanuts" not in Path("memory.db").read_bytes()


def test_forget_erases_a_guest_who_has_no_session_of_their_own(store):
    with ContextMode("memory.db") as memory:
        memory.session("chat-2", user_id="ann").add("user", "I have diabetes.", name="Bob", user_id="bob")
    assert "'bob' in group sessions" in invoke("forget memory.db --user bob", "n\n").stderr
    run("forget memory.db --user bob --yes")
    assert b"diabetes" not in Path("memory.db").read_bytes() and len(stored_sessions()) == 3


def test_memories_are_shown_added_edited_and_erased(store):
    assert "allergic to peanuts" in (listed := run("memories memory.db ann")) and CARD not in listed
    assert "Keeps bees." in run("memories memory.db ann --add 'Keeps bees.'")
    assert "cashews" in run("memories memory.db ann --edit chat-1:2 'Allergic to cashews.'")
    assert invoke("memories memory.db ann --erase chat-1:2", "n\n").exit_code == 1
    assert "cashews" not in run("memories memory.db ann --erase chat-1:2 --yes")
    assert b"peanuts" not in Path("memory.db").read_bytes()
    assert "No item" in error_of("memories memory.db ann --erase chat-1:2 --yes")
    assert "no sessions" in error_of("memories memory.db anne")


def test_the_manuals_commands_run():
    commands = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "cli.md").read_text("utf-8"), re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True)
        elif language == "bash":
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "contextmode"
                commands.append(run(shlex.join(arguments)))
    assert len(commands) >= 10


def test_the_policy_reference_agrees_with_the_code():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", (DOCS / "policy.md").read_text("utf-8"), re.MULTILINE))
    defaults = {
        name: "built in" if name.endswith("_prompt") else f"`{field.default!r}`"
        for name, field in Policy.model_fields.items()
    }
    assert rows == defaults


def test_build_counts_the_files_tools():
    tools = [{"type": "function", "function": {"name": "find", "description": "Finds an order. " * 80}}]
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": f"Tell me about museum {n}. " * 3} for n in range(80)]
    lines = [{"messages": messages[:2]}, {"messages": messages, "tools": tools}]
    Path("chat.jsonl").write_text("\n".join(map(json.dumps, lines)))
    shown = json.loads(run("build chat.jsonl --conversation 2 --ask museum --max-tokens 700 --json"))
    assert len(shown) > 1
    assert count_tokens(shown, tools=tools) <= 700
