"""Each build shows in its host's own tracing, masked, with the helpers' calls."""

import json

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler

from contextmode import Policy
from llamaindex_contextmode import ContextModeMemory
from tests.langchain import hosts
from tests.langchain.fakes import ANSWER, Model, filler
from tests.llamaindex import hosts as engines
from tests.store.tools import first_line
from tests.support.provider import Provider

CARD = "4111 1111 1111 1111"
QUESTION = f"My card is {CARD}. " + "Here is some more of a very long question. " * 400


@pytest.fixture
def memory(open_memory):
    memory = open_memory(policy=Policy(max_tokens=1500), llm=first_line)
    memory.session("chat").extend([{**message, "at": "2031-05-04"} for message in filler(60)])
    memory.flush()
    return memory


def check(trace, memory):
    assert sum(trace["sections"].values()) == trace["tokens"] <= trace["max_tokens"] == 1500
    assert any(row["source"].startswith("turns 1-") for row in trace["left_out"])
    assert any(row["text"].startswith("user: My card is [CARD_") for row in trace["shortened"])
    assert CARD not in json.dumps(trace)
    summaries = [call for call in trace["helper_calls"] if call["job"] == "summary"]
    assert summaries and all(call["input_tokens"] > call["output_tokens"] > 0 for call in summaries)


def descendants(run):
    return [run, *(each for child in run.child_runs for each in descendants(child))]


@pytest.mark.parametrize("form", ["invoke", "ainvoke"])
@pytest.mark.parametrize("make", [hosts.agent, hosts.state_graph, hosts.chain_with_context])
async def test_a_build_is_a_langchain_run_inside_its_hosts(memory, make, form):
    collector = RunCollectorCallbackHandler()
    await hosts.ask(make(Model(), memory), QUESTION, form, {**hosts.CONFIG, "callbacks": [collector]})
    [root] = collector.traced_runs
    [build] = [run for run in descendants(root) if run.name == "contextmode.build"]
    check(build.outputs, memory)


async def test_a_traced_build_adds_no_text_to_a_stream(memory):
    agent, make_input = hosts.agent(Model(), memory)
    events = [event async for event in agent.astream_events(make_input("Hello."), hosts.CONFIG)]
    assert "".join(e["data"]["chunk"].text for e in events if e["event"].endswith("model_stream")) == ANSWER
    chunks = agent.stream(make_input("Again."), hosts.CONFIG, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == ANSWER


class Events(BaseEventHandler):
    seen: list = []  # noqa: RUF012 (pydantic copies it)

    def handle(self, event, **options):
        self.seen.append(event)


@pytest.mark.parametrize(("host", "form"), [("simple", "chat"), ("simple", "achat"), ("function", "run")])
async def test_a_build_is_a_llamaindex_span_with_an_event(memory, monkeypatch, host, form):
    spans, events = SimpleSpanHandler(), Events()
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [spans])
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [events])
    session = memory.session("chat")
    with Provider(engines.scripted) as provider:
        await engines.asker(host, form, provider.openai_like(), ContextModeMemory.from_session(session))(
            QUESTION
        )
    [span] = [span for span in spans.completed_spans if span.id_.startswith("contextmode.build-")]
    [event] = [event for event in events.seen if event.class_name() == "PromptBuiltEvent"]
    assert span.parent_id and event.span_id == span.id_
    check(event.trace, memory)
    assert session.last_prompt.messages[-1].role == "user"
