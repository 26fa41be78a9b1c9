"""Turns that overlap, fail, are cancelled or edited, on two workers, with erasures between.

Each model call waits until the test lets it go on, so that a run is the same every time.
"""

import asyncio
import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM

from contextmode import Policy
from langchain_contextmode import ContextModeMiddleware
from llamaindex_contextmode import ContextModeMemory
from tests.langchain.fakes import Model, stored, uses_tools, weather
from tests.llamaindex.hosts import Fixed

HOSTS = ("checkpointed agent", "agent", "simple engine", "context engine")
WORKERS, CHOICES = st.integers(0, 1), st.integers(0, 99)


class Outage(Exception):
    pass


class WaitingModel(Model):
    wait: Callable

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        await self.wait(messages[-1].text, str(messages))
        return self._generate(messages)


class WaitingLLM(MockLLM):
    wait: Callable | None = None

    async def achat(self, messages, **options):
        await self.wait(messages[-1].content, str(messages))
        return ChatResponse(message=ChatMessage("Here you are.", role="assistant"))

    async def apredict(self, prompt, **values):
        return (await self.achat(prompt.format_messages(llm=self, **values))).message.content


@dataclass
class Call:
    host: str
    question: str
    task: asyncio.Task = None
    go_on: asyncio.Future = None
    waiting: asyncio.Future = None


class Chat(RuleBasedStateMachine):
    def __init__(self, workers):
        super().__init__()
        self.workers, self.user, self.saver = workers, uuid.uuid4().hex, InMemorySaver()
        self.config = {"configurable": {"thread_id": self.user, "user_id": self.user}}
        self.loop, self.numbers = asyncio.new_event_loop(), itertools.count()
        self.running, self.failed = [], []
        self.asked, self.acknowledged, self.gone = set(), set(), set()

    def teardown(self):
        while self.running:
            self.cancel(0)
        self.loop.close()

    def session(self, worker):
        return self.workers[worker].session(self.user, user_id=self.user)

    def agent(self, worker, wait=None, checkpointed=True):
        model = WaitingModel(reply=uses_tools, wait=wait) if wait else Model()
        middleware = [ContextModeMiddleware(self.workers[worker])]
        return create_agent(model, [weather], middleware=middleware, checkpointer=checkpointed and self.saver)

    def new_question(self, ending="Thanks."):
        self.asked.add(question := f"This is question {next(self.numbers)} of mine. {ending}")
        return question

    def begin(self, host, worker, question):
        call = Call(host, question)

        async def wait(last, whole):
            if question not in self.gone:
                assert question in last or "sunny" in last, "the model was asked another turn's question"
                assert not [text for text in self.gone if text in whole], "a prompt holds what was erased"
            call.go_on = self.loop.create_future()
            call.waiting.set_result(None)
            await call.go_on

        if "agent" in host:
            run = self.agent(worker, wait, host != "agent").ainvoke({"messages": question}, self.config)
        else:
            llm, memory = WaitingLLM(), ContextModeMemory.from_session(self.session(worker))
            llm.wait = wait
            engine = SimpleChatEngine if host == "simple engine" else ContextChatEngine
            run = engine.from_defaults(retriever=Fixed("A guide."), llm=llm, memory=memory).achat(question)
        call.task = self.loop.create_task(run)
        self.running.append(call)
        self.settle(call)
        return call

    def settle(self, call):
        """Run until the call is waiting for its model again, or is over."""
        call.waiting = self.loop.create_future()
        self.loop.run_until_complete(asyncio.wait([call.task, call.waiting], return_when="FIRST_COMPLETED"))
        if call.task.done():
            self.running.remove(call)
            if call.task.cancelled() or isinstance(call.task.exception(), Outage):
                self.failed.append(call)
            elif call.task.result() is not None and call.question not in self.gone:
                self.acknowledged.add(call.question)

    @rule(host=st.sampled_from(HOSTS), worker=WORKERS, ending=st.sampled_from(["Thanks.", "The weather?"]))
    def ask(self, host, worker, ending):
        self.begin(host, worker, self.new_question(ending))

    @rule(host=st.sampled_from(HOSTS), worker=WORKERS)
    def ask_and_finish(self, host, worker):
        self.begin(host, worker, self.new_question())
        self.answer(-1)

    @precondition(lambda self: self.running)
    @rule(choice=CHOICES)
    def answer(self, choice):
        call = self.running[choice % len(self.running)]
        call.go_on.set_result(None)
        self.settle(call)

    @precondition(lambda self: self.running)
    @rule(choice=CHOICES)
    def fail(self, choice):
        call = self.running[choice % len(self.running)]
        call.go_on.set_exception(Outage())
        self.settle(call)

    @precondition(lambda self: self.running)
    @rule(choice=CHOICES)
    def cancel(self, choice):
        call = self.running[choice % len(self.running)]
        call.task.cancel()
        self.settle(call)

    @precondition(lambda self: self.failed)
    @rule(worker=WORKERS)
    def retry(self, worker):
        if (call := self.failed.pop()).question not in self.gone:
            self.begin(call.host, worker, call.question)

    @precondition(lambda self: all(call.host != HOSTS[0] for call in self.running))
    @rule(worker=WORKERS, choice=CHOICES, removes=st.booleans())
    def edit_the_checkpoint(self, worker, choice, removes):
        messages = self.agent(worker).get_state(self.config).values.get("messages", [])
        texts = [message.text for message in messages]
        # The first question stays, since a list without it has only been trimmed.
        questions = [m for m in messages if m.text in self.acknowledged and texts.count(m.text) == 1][1:]
        if questions:
            old = questions[choice % len(questions)]
            new = RemoveMessage(old.id) if removes else HumanMessage(self.new_question(), id=old.id)
            self.agent(worker).invoke({"messages": [new, HumanMessage(self.new_question())]}, self.config)
            self.acknowledged = (self.acknowledged - {old.text}) | (set() if removes else {new.text})
            assert old.text not in stored(self.session(worker))

    @precondition(lambda self: not self.running)
    @rule(worker=WORKERS)
    def edit_the_engines_history(self, worker):
        memory = ContextModeMemory.from_session(self.session(worker))
        messages, own = memory.get_all(), memory.session.messages()[-2:]
        if [(m.role, m.native.framework) for m in own] == [
            ("user", "llamaindex"),
            ("assistant", "llamaindex"),
        ]:
            memory.set([*messages[:-2], ChatMessage(new := self.new_question()), messages[-1]])
            self.acknowledged = (self.acknowledged - {own[0].text}) | {new}
            assert stored(memory.session)[-2] == new

    @rule(worker=WORKERS)
    def forget(self, worker):
        self.workers[worker].forget(user_id=self.user)
        self.saver.delete_thread(self.user)
        self.gone |= self.asked
        self.acknowledged.clear()

    @invariant()
    def nothing_is_lost_and_nothing_returns(self):
        for worker in range(2):
            assert self.acknowledged <= set(stored(self.session(worker), "user"))
            dump = str(self.session(worker).dump())
            assert not [text for text in self.gone if text in dump]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_acknowledged_message_is_lost_and_no_erased_one_returns(store, open_memory):
    workers = [open_memory(store, policy=Policy(max_tokens=1500)) for _ in range(2)]
    options = settings(
        max_examples=25,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Chat(workers), settings=options)
