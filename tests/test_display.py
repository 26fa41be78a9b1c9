"""The trace, sessions and reports as HTML and as text."""

import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from contextmode import ContextMode, Policy
from contextmode.display.charts import Series, line_chart
from contextmode.evaluate import Pricing, Probe, probe_positions, replay
from contextmode.evaluate.drawing import report_page

MARKUP = """<script>document.title = "ran"</script><img src=x onerror="document.title = 'ran'">"""
CARD = "4111 1111 1111 1111"
PASSWORD = "tr0ub4dor99"


class Page(HTMLParser):
    """The elements of some HTML, and the text that a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(re.sub(r"<style>.*?</style>", "", html))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def attributes(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def inert(html):
    """The page, having checked that nothing in it runs, loads or gives a secret away."""
    page = Page(html)
    for tag, attributes in page.elements:
        assert tag not in ("script", "img", "link", "iframe")
        assert not [name for name in attributes if name.startswith("on") or name in ("src", "href")]
    for unwanted in ("url(", "@import", "\x1b", CARD, PASSWORD):
        assert unwanted not in html
    return page


def conversation():
    turns = [("I'm allergic to peanuts. The spare key is under the flowerpot.", "Noted.")]
    turns += [(f"My password is {PASSWORD}", "Do not share it.")]
    turns += [(f"What about day {day}?", "Walk by the river, then rest. " * 3) for day in range(30)]
    turns += [(f"{MARKUP} 我住在杭州。", f"\x1b[2J Your card is {CARD}.")]
    return [
        {"role": role, "content": text}
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]


@pytest.fixture
def session():
    with ContextMode(policy=Policy(max_tokens=700)) as memory:
        session = memory.session(MARKUP, user_id="ann")
        session.extend(conversation())
        yield session


def test_a_prompt_draws_every_block_with_its_source_and_reason(session):
    prompt = session.build("Where is the spare key?", documents=[{"text": "Keys cost 5.", "source": MARKUP}])
    page = inert(prompt._repr_html_())
    kept, left_out = page.text.split("Left out")
    assert f"{prompt.tokens} of 700 tokens" in kept
    for block, outcome, reason in prompt.decisions:
        if outcome != "dropped":
            assert block.source in kept and reason in kept
    assert MARKUP in kept and "我住在杭州" in kept and "[CARD_" in kept
    assert "before the window" in left_out


def test_the_bar_gives_each_section_its_part_of_the_budget(session):
    prompt = session.build("Where is the spare key?", reserve=70)
    widths = {
        part["title"].partition(":")[0]: float(re.match(r"width:([\d.]+)%", part["style"])[1])
        for part in Page(prompt._repr_html_()).attributes("div")
        if "title" in part
    }
    expected = {name: tokens / 7 for name, tokens in prompt.sections.items()} | {"reserved": 10}
    assert widths == pytest.approx(expected, abs=0.01)


def test_the_text_trace_is_masked_and_cannot_drive_a_terminal(session):
    session.extend([{"role": "user", "content": f"\x1b[31m\x9b2J\u202e 卡\u3000号 {CARD}"}])
    text = session.build().explain()
    assert "卡 号 [CARD_" in text
    assert not set(text) & set("\x1b\x9b\u202e")
    assert "opening: the opening request" in text


def test_tool_calls_are_named_and_their_arguments_masked(session):
    call = {"id": "1", "function": {"name": "log_in", "arguments": {"password": PASSWORD}}}
    session.extend([{"role": "user", "content": "Log in."}, {"role": "assistant", "tool_calls": [call]}])
    session.extend([{"role": "tool", "tool_call_id": "1", "content": "ok"}])
    assert "log_in(" in inert(session.build()._repr_html_()).text
    assert "log_in(" in inert(session._repr_html_()).text


def test_a_long_tail_of_dropped_blocks_is_counted(session):
    prompt = session.build("Any keys?", documents=[f"Passage {number} about keys." for number in range(40)])
    trace = prompt.trace()
    dropped = [d for d in prompt.decisions if d.outcome == "dropped" and d.reason != "already shown"]
    assert len(trace.left_out) + trace.unlisted == len(dropped) > len(trace.left_out)
    assert f"And {trace.unlisted} more" in Page(prompt._repr_html_()).text


def test_a_session_its_facts_and_its_state_are_tables(session):
    session.pin("Answer in French.")
    session.state.update({"nights": 3, "password": PASSWORD, MARKUP: ["a"]})
    session.facts["city"] = "Lyon"
    session.facts["city"] = "Nice"
    session.facts["password"] = PASSWORD
    session.switch_scene("billing").add("user", "A word in another scene.")
    whole = inert(session._repr_html_()).text
    for shown in (MARKUP, "Answer in French.", "nights3", "billing", "The latest 10 of 66."):
        assert shown in whole
    assert "A word in another scene." not in whole
    assert "city: Lyonreplaced" in inert(session.facts._repr_html_()).text
    assert "[PASSWORD_" in inert(session.state._repr_html_()).text
    assert session.scenes() == ["default", "billing"]


def test_empty_things_draw():
    with ContextMode() as memory:
        session = memory.session("new")
        assert "None yet." in Page(session._repr_html_()).text
        assert "No slots yet." in Page(session.state._repr_html_()).text
        assert "of 4,000 tokens" in Page(session.build("Hi")._repr_html_()).text
    assert "no probes" in Page(replay([{"role": "user", "content": "Hi"}])._repr_html_()).text
    assert "no probes" in Page(replay([{"role": "assistant", "content": "Hi"}])._repr_html_()).text


@pytest.fixture(scope="module")
def report():
    policies = {"hybrid": Policy(max_tokens=700), MARKUP: Policy(max_tokens=700, strategy="window")}
    probes = [Probe("Where is the spare key?", "under the flowerpot"), Probe("Hello?", PASSWORD)]
    return replay(conversation(), policies, probes, pricing=Pricing(per_million=2.5))


def test_a_report_charts_each_policy_and_says_what_was_lost(report):
    page = inert(report_page(report.results, "chat.json", {}))
    assert re.search(rf"hybrid\d+% \([12]/2\){report['hybrid'].mean_tokens:,.0f}", page.text)
    assert f"{report['hybrid'].cost:,.2f}" in page.text
    assert "under the flowerpotoutranked" in page.text
    _history, window, hybrid = (path["d"].split()[:-1] for path in page.attributes("path"))
    assert len(window) == len(hybrid) == len(report["hybrid"].turns)


def test_a_report_and_one_result_draw_themselves(report):
    assert MARKUP in inert(report._repr_html_()).text
    assert len(inert(report["hybrid"]._repr_html_()).attributes("path")) == 2


def test_a_line_ends_at_the_top_of_its_chart():
    chart = Page(
        line_chart([Series("rising", [0, 50, 150, 9000], "red"), Series("top", [100], "red")], "n", 100)
    )
    top, rising = (path["d"].split()[:-1] for path in chart.attributes("path"))
    assert len(rising) == 3
    assert rising[-1].split(",")[1] == top[0].split(",")[1]


def test_a_position_probe_draws_its_accuracies():
    positions = probe_positions(lambda messages: str(messages[:6] + messages[-6:]), [200, 2000], repeats=1)
    text = inert(positions._repr_html_()).text
    assert "2,000100%0%100%" in text
    assert "max_tokens=200" in text


def test_importing_the_library_loads_nothing_that_draws():
    code = "import sys, contextmode; print({'rich', 'typer', 'markupsafe'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_the_report_loads_in_a_browser(report, session, tmp_path):
    html = report_page(report.results, "聊天.json", {"hybrid": session.build("住在哪里？")})
    # The page's own security policy would hide a failure to escape.
    (tmp_path / "report.html").write_text(re.sub("<meta http-equiv[^>]+>", "", html), "utf-8")
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    switches += "disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        switches += " no-sandbox"
    command = [
        "chromium",
        *(f"--{switch}" for switch in switches.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    loaded = subprocess.run(
        [*command, (tmp_path / "report.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    dom = loaded.stdout.decode()
    assert "<title>Replay of 聊天.json</title>" in dom
    page = inert(dom)
    assert MARKUP in page.text and "我住在杭州" in page.text
    assert len(page.attributes("path")) == 3
