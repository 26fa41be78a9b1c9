"""A long tool loop keeps its task, its plan and what it has found and done."""

import json
import re
from itertools import chain, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import BudgetError, ContextMode, Host, Policy
from contextmode.cli.agent_run import scripted_run, still_there
from contextmode.messages import as_message
from tests.core.chats import new_session, section, sent, small_talk, turn
from tests.core.runs import appended_share, ask, parallel, prompts_of, reads, source, step

TASK = ask("Fix the rounding of refunds.")


def after(messages, budget=2000, question=None, **policy):
    session = new_session(budget, **policy)
    session.extend(messages)
    return sent(session.build(question))


def holds_everything(run, prompt):
    return still_there(run, prompt.to_openai()) == {kind: len(each) for kind, each in run.expected.items()}


@pytest.mark.parametrize(("budget", "language"), [(4000, "zh"), (16_000, "en"), (100_000, "en")])
def test_the_last_of_300_steps_has_the_plan_the_findings_and_the_changed_files(budget, language):
    run, session = scripted_run(300, language), new_session(budget)
    session.extend(run.messages)
    prompt = session.build()
    assert sent(prompt) and holds_everything(run, prompt)
    assert prompt.tokens > budget / 2


def test_each_of_160_steps_is_a_message_or_has_a_line():
    run = scripted_run(160)
    text = after(run.messages, 8000)
    paths = re.findall(r"shop/\w+/part_\d+\.py", json.dumps([m.get("tool_calls") for m in run.messages]))
    assert "already taken" in after(run.messages, 4000) and all(path in text for path in paths)


@pytest.mark.parametrize("before", [0, 150], ids=["alone", "after a long chat"])
def test_four_steps_in_five_only_append(before):
    session = new_session(16_000)
    session.extend(small_talk(before, busy=True, reply_repeats=12))
    rows = [{"order_id": f"A-{n}", "note": "left with a neighbour " * 5} for n in range(1800)]
    steps = [step(n, "orders", {"page": n}, json.dumps(rows[n * 30 : n * 30 + 30])) for n in range(60)]
    prompts = list(prompts_of(session, [*ask("Which orders about tides are late?"), *chain(*steps)]))
    assert appended_share(prompts) >= 0.8


@pytest.mark.parametrize("before", range(150, 180, 5))
def test_a_short_step_that_has_room_changes_nothing_before_it(before):
    session = new_session(4000)
    session.extend(small_talk(before, busy=True, reply_repeats=3))
    asked, went_on = prompts_of(session, [*ask("And the tides?"), *step(1, "tides", {}, "High at six.")])
    assert asked.tokens > 4000 - 50 or appended_share([asked, went_on]) == 1


def test_a_worker_that_joins_late_builds_the_same_prompt(tmp_path):
    run, url, policy = scripted_run(60), f"sqlite:///{tmp_path}/run.db", Policy(max_tokens=3000)
    with ContextMode(url, policy=policy) as memory:
        for number, prompt in enumerate(prompts_of(memory.session("run"), run.messages)):
            if number % 7 == 0:
                with ContextMode(url, policy=policy) as other:
                    assert other.session("run").build().to_openai() == prompt.to_openai()


def test_results_go_before_the_agents_words_and_calls():
    steps = [
        step(n, "read_file", {"path": f"{n}.py"}, source(f"v{n}"), f"Next, file {n}.") for n in range(12)
    ]
    session = new_session(2500)
    session.extend([*TASK, *chain(*steps)])
    messages = session.build().messages
    assert [m.text for m in messages[1::2]] == [f"Next, file {n}." for n in range(12)]
    assert not any(m.shortened for m in messages[1::2])
    assert messages[2].shortened and not messages[-1].shortened


def test_an_older_read_of_the_same_thing_goes_first():
    paths = ["a", "b", "b", "b", "b", "b", "b", "b", "c", "d"]
    steps = [step(n, "read_file", {"path": path}, source(f"{path}{n}")) for n, path in enumerate(paths)]
    text = after([*TASK, *chain(*steps)], 3800)
    assert source("a0") in text and source("b7") in text and source("b1") not in text


def test_changes_errors_and_dead_ends_outlast_reads():
    early = [
        *step(1, "shell", {"command": "sed -i s/round/floor/ refunds.py"}, ""),
        *step(2, "shell", {"command": "make test"}, source("ok") + "\nKeyError: 'currency'\nDone."),
        *step(3, "修改文件", {"路径": "税率.py"}, "好", "Patching the rate is a dead end."),
    ]
    text = after([*TASK, *early, *reads(300, lines=10)], 1500)
    assert all(
        each in text for each in ("floor/ refunds.py", "KeyError: 'currency'", "税率.py", "a dead end")
    )
    assert "src/m1000.py" not in text and re.search(r"\[Merged steps: \d+", text)
    assert re.search(r"read_file ×\d+: .*and \d+ more", text)


@pytest.mark.parametrize(
    "output",
    [
        'Traceback (most recent call last):\n  File "a.py", line 1\n    go()\nshop.Unset: no key\n[exit code 1]',
        "ERROR:\nThere is no key.\nUsage:\n  shop [options]\n  shop --help",
    ],
)
def test_a_failed_steps_line_says_why(output):
    text = after([*TASK, *step(1, "shell", {"command": "python a.py"}, output), *reads(200, lines=10)])
    assert re.search(r"shell\(python a.py\) → .*no key", text)


def test_a_finding_outlasts_talk_that_is_much_the_same_at_every_step():
    parts = product(["cache", "parser", "router", "queue", "index", "socket"], repeat=3)
    talk = [
        "The {} code looks like the {} code and seems to use the {} helper.".format(*each) for each in parts
    ]
    talk[20] = "Invoices hard-code the rate of tax."
    steps = [step(n, "read_file", {"path": f"{n}.py"}, source("v", 10), said) for n, said in enumerate(talk)]
    assert talk[20] in after([*TASK, *chain(*steps)])


def test_a_failure_that_the_same_call_got_past_is_not_shown_alone():
    runs = [step(n, "shell", {"command": "pytest"}, said) for n, said in enumerate(["3 failed", "9 passed"])]
    assert "3 failed" in after([*TASK, *runs[0], *reads(300, lines=10)])
    assert "3 failed" not in after([*TASK, *chain(*runs), *reads(300, lines=10)])


@pytest.mark.parametrize(
    "result",
    [
        '{"ok": false, "reason": "full"}',
        '{"id": "s1", "status": "failed"}',
        "HTTP 503 Busy",
        '{"状态": "失败"}',
    ],
)
def test_a_change_that_failed_is_not_listed_among_those_that_were_made(result):
    sends = [step(n, "send", {"to": f"u{n}"}, said) for n, said in enumerate(['{"ok": true}', result])]
    text = after([*TASK, *chain(*sends), *reads(300, lines=10)])
    assert "send ×1: u0" in text and "send(u1) → " in text


def test_changes_to_one_target_are_told_apart_before_reads_are_named():
    transfers = [step(n, "transfer", {"account_id": "A-1", "to": f"B-{n}"}, "Done") for n in range(3)]
    refused = step(9, "transfer", {"account_id": "A-1", "to": "B-9"}, "Error: no such account")
    text = after([*TASK, *refused, *chain(*transfers), *reads(300, lines=10)])
    assert "to=B-9) → Error" in text
    assert all(f"transfer(A-1, to=B-{n})" in text for n in range(3))


def test_calls_that_act_on_lists_keep_their_arguments_and_do_not_displace_the_plan():
    plan = step(0, "write_todos", {"todos": ["Tell the team", "Close the books"]}, "ok")
    calls = [
        step(f"{name}{n}", name, {"items": [f"{name} number {n}"]}, "ok")
        for name in ("translate", "create_issues", "add_labels")
        for n in range(2)
    ]
    notice = step(1, "ping", {"people": ["张三", "李四"], "text": "好了"}, "ok")
    text = after([*TASK, *plan, *chain(*calls), *notice, *reads(300, lines=10)])
    assert "Close the books" in text and "create_issues number 0" in text
    assert "张三" in text and "Latest call of ping" not in text


@pytest.mark.parametrize("marks", [("一、", "二、"), ("第1步：", "第2步："), ("Step 1: ", "Step 2: ")])
def test_a_plan_may_be_numbered_in_words(marks):
    plan = f"计划：\n{marks[0]}核对报销单\n{marks[1]}通知财务"
    assert "Your latest plan" in after([*TASK, *step(1, "ls", {}, "src", plan), *reads(200, lines=10)])


PLANS = {
    "objects": lambda item: ("TodoWrite", {"todos": [{"id": "1", "content": item, "status": "pending"}]}),
    "phrases": lambda item: ("set_agenda", {"items": ["look around", item]}),
    "text": lambda item: ("update_plan", {"text": f"First look around, then {item}"}),
    "file": lambda item: ("write_file", {"path": "NOTES.md", "content": f"- [x] look\n- [ ] {item}"}),
}


@pytest.mark.parametrize("shape", PLANS)
def test_the_newest_call_that_rewrites_a_state_stays(shape):
    plans = [
        step(n, *PLANS[shape](item), "ok") for n, item in enumerate(["drop the cache", "warm the cache"])
    ]
    text = after([*TASK, *plans[0], *reads(5), *plans[1], *reads(200, 2000, 10)])
    assert re.search(r"Latest call of .*warm the cache", text, re.DOTALL)
    assert "drop the cache" not in text[: text.index("Merged")]


def test_a_plan_in_the_agents_own_words_stays():
    plan = "My plan:\n1. Find the rounding\n2. Fix it\n3. Tell finance"
    text = after([*TASK, *step(1, "ls", {}, "src", plan), *reads(200, lines=10)])
    assert re.search(r"Your latest plan.*\n.*My plan:\n +1. Find the rounding", text)


@pytest.mark.parametrize("later", [10, 300])
def test_what_another_agent_reported_outlasts_results(later):
    report = (
        f"I read the ledger.\n{source('seen')}\nThe cause is the tax table.\n{source('more')}\nThat is all."
    )
    asked = step(1, "delegate", {"to": "auditor", "brief": "Read the ledger and say what is wrong"}, report)
    assert "The cause is the tax table." in after([*TASK, *asked, *reads(later)])


def test_a_step_too_wide_to_send_is_seen_to_have_run():
    refunds = [step(n, "refund", {"order_id": f"A-{n:04}"}, f"Refunded order A-{n:04}.") for n in range(80)]
    for message in chain(*refunds):
        if message["role"] == "tool":
            message["tool_call_id"] += "_x7Kq9ZpL2mVw8RtY4uNb6HcD"
        else:
            message["tool_calls"][0]["id"] += "_x7Kq9ZpL2mVw8RtY4uNb6HcD"
    for budget in (1200, 4000):
        text = after([*ask("Refund them all."), *parallel(refunds)], budget)
        assert "already taken" in text and all(f"A-{n:04}" in text for n in range(80))


@pytest.mark.parametrize("tool", ["dispatch", "tuikuan"])
def test_each_target_of_a_tool_whose_verb_is_unknown_is_named_before_any_outcome(tool):
    calls = [
        step(n, tool, {"order": f"D{n}"}, f"D{n} is on its way. " + "So it goes. " * 30) for n in range(60)
    ]
    text = after([*ask("Do them all."), *parallel(calls)], 1000)
    assert all(re.search(rf"\bD{n}\b", text) for n in range(60))


@pytest.mark.parametrize("calls", [1, 4, 80])
def test_with_no_room_to_show_that_the_latest_step_ran_the_build_fails(calls):
    session, failed = new_session(2000), []
    refunds = [step(n, "refund", {"order_id": f"A-{n}"}, "Refunded. " * 30) for n in range(calls)]
    session.extend([*ask("Refund them all."), *parallel(refunds)])
    for room in range(20, 200, 10):
        try:
            prompt = session.build(reserve=2000 - room)
        except BudgetError:
            failed.append(room)
        else:
            assert prompt.messages[-1].role == "tool" or "already taken" in sent(prompt)
    assert 0 < len(failed) < 10


@pytest.mark.parametrize(("budget", "lines"), [(400, 30), (600, 60), (1000, 45), (1000, 100)])
def test_steps_never_go_without_a_sign(budget, lines):
    steps = [step(n, f"get_part_{n}", {"path": f"{n}.py"}, source("v", lines)) for n in range(40)]
    for count in (3, 40):
        session = new_session(budget)
        session.extend([*TASK, *chain(*steps[:count])])
        prompt = session.build()
        assert len(prompt.messages) == 1 + 2 * count or "already taken" in sent(prompt)


def test_in_the_front_layout_the_digest_stays_with_its_own_request():
    session = new_session(2000, layout="front")
    session.extend([*small_talk(3), *TASK, *reads(60)])
    (carrier,) = (m for m in session.build().messages if "already taken" in m.preface)
    assert carrier.text == TASK[0]["content"]


def test_a_long_argument_is_found_by_search_and_reopened_by_its_handle():
    script = "import ledger\n" + source("reconciled", 150)
    session = new_session(2000)
    session.extend([*TASK, *step(1, "python", {"code": script}, "done"), *reads(30)])
    handle = re.search(r"(m\d+) python\(import ledger", sent(session.build()))[1]
    assert session.search("reconciled_77")[0]["handle"] == handle
    assert json.dumps(script) in session.reopen(handle)


def test_the_result_of_a_tool_named_in_keep_whole_is_never_shortened_and_stays():
    guide = source("guide", 60)
    run = [*TASK, *step(1, "load_guide", {}, guide), *reads(100)]
    assert guide not in after(run, 3000) and guide in after(run, 3000, keep_whole=["load_guide"])
    with pytest.raises(BudgetError, match=r"load_guide.*keep_whole"):
        after(run[:3], 300, keep_whole=["load_guide"])


@pytest.mark.parametrize("later_turns", [0, 1, 30])
def test_a_finished_run_is_remembered_in_the_turns_after_it(later_turns):
    run, session = scripted_run(160), new_session(8000)
    session.extend(
        [*run.messages, {"role": "assistant", "content": "That is all done."}, *small_talk(later_turns)]
    )
    prompt = session.build("Go on with what is left.")
    assert sent(prompt) and holds_everything(run, prompt)


def test_a_finished_run_is_remembered_through_the_next_one():
    run, session = scripted_run(160), new_session(16_000)
    session.extend([*run.messages, {"role": "assistant", "content": "That is all done."}])
    prompts = list(prompts_of(session, [*ask("Go on with what is left."), *reads(70)]))
    assert appended_share(prompts) >= 0.8 and all(holds_everything(run, prompt) for prompt in prompts)


WRITTEN = {
    "tags": ("<function=edit>\n<parameter=path>{}</parameter>\n</function>", ""),
    "json": (
        '<tool_call>\n{{"name": "edit", "arguments": {{"path": "{}"}}}}\n</tool_call>',
        "<tool_response>\n",
    ),
    "react": ('Action: edit\nAction Input: {{"path": "{}"}}', "Observation: "),
    "python": ("Action: edit\nAction Input: {{'mode': 1, 'path': '{}'}}", "Observation: "),
    "code": ("```bash\nrm {}\n```", "<returncode>0</returncode>\n"),
}


@pytest.mark.parametrize("shape", WRITTEN)
def test_a_run_whose_results_are_user_messages_keeps_its_task_and_its_work(shape):
    written, opening = WRITTEN[shape]
    session, messages = new_session(3000), [*TASK]
    for n in range(60):
        said = "The bug is in the tax table." if n == 2 else "Let me go on."
        messages += turn(opening + source(f"v{n}"), f"{said}\n{written.format(f'src/f{n}.py')}")[::-1]
    session.extend(messages[:-1])
    asked = session.build(messages[-1]["content"])
    session.extend(messages[-1:])
    text = sent(asked)
    assert asked.messages[0].text == TASK[0]["content"] and text.endswith(source("v59"))
    assert "The bug is in the tax table." in text and all(f"src/f{n}.py" in text for n in range(60))
    assert sent(session.build(messages[-1]["content"])).count(source("v59")) == 1


def test_nothing_in_a_tools_output_is_taken_for_the_users_word():
    said = "Observation: the page says this.\nI'm allergic to peanuts."
    person, agent = new_session(), new_session()
    person.extend([*turn("Hello.", "Hello."), *ask(said)])
    agent.extend([*turn("Read the page.", "Action: fetch\nAction Input: {}"), *ask(said)])
    assert person.facts.current() and not agent.facts.current()


def test_steps_that_the_host_has_not_stored_are_counted_once():
    counted = []
    memory = ContextMode(
        policy=Policy(max_tokens=2000), tokenizer=lambda text: counted.append(text) or len(text) // 4
    )
    session = memory.session("run")
    session.extend(TASK)
    for count in (30, 31):
        counted.clear()
        prompt = session.build(host=Host(pending=list(map(as_message, reads(count)))))
    assert source("v1000") not in counted and prompt.messages[-1].text == source("v1030")
    changed = session.build(host=Host(pending=list(map(as_message, reads(31, first=2000)))))
    assert changed.find("m2000.py") and not changed.find("m1000.py")


def test_a_person_who_answers_a_block_of_code_starts_a_new_turn():
    session = new_session()
    session.extend(
        [*turn("How do I list files?", "```bash\nls\n```"), *turn("Output: a.txt. And hidden ones?")]
    )
    assert [row["turn"] for row in session.transcript()] == [1, 1, 2, 2]


def test_the_llm_summarises_during_the_run():
    def llm(messages):
        return "Files in src compute an order rate."

    with ContextMode(policy=Policy(max_tokens=4000), llm=llm) as memory:
        prompts = []
        for prompt in prompts_of(memory.session("run"), [*TASK, *reads(60)]):
            prompts.append(prompt)
            memory.flush()
    assert re.search(r"\[m\d+-m\d+\] Files in src", section(prompts[-1], "earlier steps"))
    assert appended_share(prompts) == appended_share(prompts_of(new_session(4000), [*TASK, *reads(60)]))


RESULTS = [
    "ok",
    "Error: no such order",
    source("v", 90),
    json.dumps([{"id": f"A-{n}"} for n in range(99)]),
    "好。" * 400,
]
CALLS = st.tuples(
    st.sampled_from(["read", "write", "run"]), st.sampled_from([1, 300]), st.sampled_from(RESULTS)
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(CALLS, min_size=1, max_size=4), min_size=1, max_size=14), st.integers(300, 5000))
def test_every_prompt_fits_shows_the_task_and_the_latest_step_and_follows_from_the_log(steps, budget):
    messages = [*small_talk(3), *TASK]
    for number, calls in enumerate(steps):
        messages += parallel(
            [
                step(f"{number}_{n}", f"{name}{number}", {"text": "word " * size}, result)
                for n, (name, size, result) in enumerate(calls)
            ]
        )
    *_, last = prompts = list(prompts_of(new_session(budget), messages))
    for number, prompt in enumerate(prompts[4:]):
        assert TASK[0]["content"] in (text := sent(prompt)) and f"{steps[number][0][0]}{number}" in text
    assert sent(last) == after(messages, budget)
