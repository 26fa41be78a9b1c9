"""Every chat engine and agent of LlamaIndex, set up to talk to the loopback provider."""

import asyncio
import base64

from llama_index.core.agent.workflow import (
    AgentStream,
    AgentWorkflow,
    CodeActAgent,
    FunctionAgent,
    ReActAgent,
)
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.chat_engine.multi_modal_condense_plus_context import (
    MultiModalCondensePlusContextChatEngine,
)
from llama_index.core.chat_engine.multi_modal_context import MultiModalContextChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode

from llamaindex_contextmode import BoundedCodeActAgent, BoundedFunctionAgent, BoundedReActAgent
from tests.support.provider import Call, Reply

ALLERGY = "I'm allergic to peanuts."
SYSTEM = "You are a travel agent."
GUIDE = "The harbour ferry leaves at noon."
ANSWER = "Here is what I found. " + "The old town has narrow lanes and a busy market by the river. " * 6
ANSWER = ANSWER.strip()
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Fixed(BaseRetriever):
    def __init__(self, *texts):
        super().__init__()
        self.texts = texts

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=text), score=1.0) for text in self.texts]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is mild in {city}."


async def execute(code: str) -> str:
    """Run code."""
    return "I'm allergic to shellfish."  # Output in a user's voice, which must not become their constraint.


def scripted(request):
    """Plays whichever part the request asks for. A question about the weather takes one round of tools."""
    system, last = request.texts[0], request.texts[-1]
    tools = [tool["function"]["name"] for tool in request.body.get("tools") or ()]
    wants_tool = last.endswith("weather?")
    if "standalone question" in system.lower():
        return "What is there to see?"
    if "Action Input" in system:
        action = 'Thought: I need a tool.\nAction: weather\nAction Input: {"city": "Oslo"}'
        return action if wants_tool else f"Thought: I can answer.\nAnswer: {ANSWER}"
    if "<execute>" in system:
        return "<execute>print(1)</execute>" if wants_tool else ANSWER
    if wants_tool and "handoff" in tools:
        other = "desk" if "guide" in system else "guide"
        return Reply(calls=[Call("handoff", {"to_agent": other, "reason": "their turn"})])
    if "weather" in tools and (wants_tool or "is now handling" in last):
        return Reply(calls=[Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Bergen"})])
    return ANSWER


def _with_retriever(engine, llm_name="llm"):
    return lambda llm, memory, **options: engine.from_defaults(
        Fixed(GUIDE), memory=memory, system_prompt=SYSTEM, **{llm_name: llm}, **options
    )


def _condense_question(llm, memory):
    answering = RetrieverQueryEngine.from_args(Fixed(GUIDE), llm=llm, streaming=True)
    return CondenseQuestionChatEngine.from_defaults(answering, llm=llm, memory=memory)


def _workflow(agent):
    def make(llm, streaming):
        team = [
            agent(
                name=name, description=name, system_prompt=name, tools=[weather], llm=llm, streaming=streaming
            )
            for name in ("desk", "guide")
        ]
        return AgentWorkflow(team, root_agent="desk")

    return make


def _with_tools(agent):
    return lambda llm, streaming: agent(tools=[weather], llm=llm, system_prompt=SYSTEM, streaming=streaming)


def _with_code(agent):
    return lambda llm, streaming: agent(execute, llm=llm, system_prompt=SYSTEM, streaming=streaming)


ENGINES = {
    "simple": lambda llm, memory: SimpleChatEngine.from_defaults(
        llm=llm, memory=memory, system_prompt=SYSTEM
    ),
    "context": _with_retriever(ContextChatEngine),
    "condense_plus_context": _with_retriever(CondensePlusContextChatEngine),
    "condense_question": _condense_question,
    "multi_modal_context": _with_retriever(MultiModalContextChatEngine, "multi_modal_llm"),
    "multi_modal_condense": _with_retriever(MultiModalCondensePlusContextChatEngine, "multi_modal_llm"),
}
AGENTS = {
    "function": _with_tools(FunctionAgent),
    "react": _with_tools(ReActAgent),
    "code_act": _with_code(CodeActAgent),
    "workflow": _workflow(FunctionAgent),
    "bounded_function": _with_tools(BoundedFunctionAgent),
    "bounded_react": _with_tools(BoundedReActAgent),
    "bounded_code_act": _with_code(BoundedCodeActAgent),
    "bounded_workflow": _workflow(BoundedFunctionAgent),
}
# Agents have no sync form.
FORMS = [(host, form) for host in ENGINES for form in ("chat", "achat", "stream_chat", "astream_chat")]
FORMS += [(host, form) for host in AGENTS for form in ("run", "stream_events")]


def asker(host, form, llm, memory):
    """An async function from a question to the text that the user sees."""
    if host in ENGINES:
        engine = ENGINES[host](llm, memory)
        return lambda question: _chat(engine, form, question)
    agent = AGENTS[host](llm, form == "stream_events")
    return lambda question: _run(agent, form, question, memory)


async def _chat(engine, form, question):
    if form == "chat":
        return (await asyncio.to_thread(engine.chat, question)).response
    if form == "achat":
        return (await engine.achat(question)).response
    if form == "stream_chat":
        return await asyncio.to_thread(lambda: "".join(engine.stream_chat(question).response_gen))
    return "".join([delta async for delta in (await engine.astream_chat(question)).async_response_gen()])


async def _run(agent, form, question, memory):
    handler = agent.run(question, memory=memory)
    deltas = [event.delta async for event in handler.stream_events() if isinstance(event, AgentStream)]
    output = await handler
    return "".join(deltas) if form == "stream_events" else output.response.content


def user(text):
    return ChatMessage(role="user", content=text)


def assistant(text):
    return ChatMessage(role="assistant", content=text)


def small_talk(turns, start=0):
    return [
        message
        for number in range(start, start + turns)
        for message in (user(f"Tell me about district {number} and its museums."), assistant(ANSWER))
    ]


def text_of(messages):
    return "\n".join(message.content or "" for message in messages)
