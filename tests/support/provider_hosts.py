"""Agents and chats of both frameworks and of the core, each with a real client of the loopback provider.

Each function returns `ask(question)`. It takes a function that gives a `ContextMode` for each call, so that a
test can move a conversation between workers.
"""

import asyncio
from functools import cache
from importlib.resources import files

import anthropic
import openai
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from langchain_contextmode import ContextModeMiddleware, prepare, with_context
from llamaindex_contextmode import BoundedFunctionAgent, ContextModeChatEngine, ContextModeMemory
from tests.support.provider import Call, Reply

SYSTEM = "You are a careful assistant."
MOST_STEPS = 1000
CONFIG = {"configurable": {"thread_id": "chat"}, "recursion_limit": 3 * MOST_STEPS}
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}


def read(page: int) -> str:
    """Read a page."""
    return " ".join(
        f"Line {line} of page {page} lists {page * 7919 + line * 104729}."
        for line in range(12 + page % 3 * 4)
    )


def reads(steps):
    """A model that thinks before every reply, and reads `steps` pages before each answer."""
    replies = iter(range(1, 100 * MOST_STEPS))

    def reply(request):
        number = next(replies)
        thinking = f"This is my thought number {number}."
        if number % (steps + 1) == 0:
            return Reply(
                f"Answer {number}: " + "the pages list many things. " * 12,
                thinking=thinking,
                hidden_tokens=40,
            )
        return Reply(
            "\n" if number % 3 == 0 else "", [Call("read", {"page": number})], thinking, hidden_tokens=40
        )

    return reply


@cache
def mistral_tokenizer():
    """A real tokenizer that is not ours: it spends a token on each digit, and more on Chinese."""
    tekken = Tekkenizer.from_file(files("mistral_common") / "data" / "tekken_240911.json")
    return lambda text: len(tekken.encode(text, bos=False, eos=False))


def middleware_agent(model, worker, *others, tools=(read,)):
    saver, agents = InMemorySaver(), {}

    def ask(question, **options):
        if (memory := worker()) not in agents:
            middleware = [ContextModeMiddleware(memory), *others]
            agents[memory] = create_agent(
                model, tools, system_prompt=SYSTEM, middleware=middleware, checkpointer=saver
            )
        config = {**CONFIG, "configurable": {"thread_id": "chat", "contextmode": options}}
        return agents[memory].invoke({"messages": [("user", question)]}, config)

    return ask


def prepared_graph(model, worker):
    """It never calls `record`, so each reply is stored by whichever worker prepares the next call."""
    bound = model.bind_tools([read])

    def answer(state, config):
        return {
            "messages": [
                bound.invoke(prepare(worker(), [("system", SYSTEM), *state["messages"]], config, model=bound))
            ]
        }

    graph = StateGraph(MessagesState).add_node(answer).add_node("tools", ToolNode([read]))
    graph.add_edge(START, "answer").add_conditional_edges("answer", tools_condition).add_edge(
        "tools", "answer"
    )
    compiled = graph.compile(InMemorySaver())
    return lambda question, **options: compiled.invoke(
        {"messages": [("user", question)]},
        {**CONFIG, "configurable": {"thread_id": "chat", "contextmode": options}},
    )


def template_chain(model, worker):
    template = ChatPromptTemplate(
        [("system", SYSTEM), ("placeholder", "{history}"), ("human", "Question: {input}")]
    )
    return lambda question, **options: with_context(template | model, worker(), **options).invoke(
        {"input": question}, CONFIG
    )


def bounded_agent(llm, worker):
    agent = BoundedFunctionAgent(llm=llm, tools=[read], system_prompt=SYSTEM, timeout=None)
    loop = asyncio.new_event_loop()  # The client's connections belong to one loop.

    async def run(question, options):
        memory = ContextModeMemory.from_session(worker().session("chat"), **options)
        return await agent.run(question, memory=memory, max_iterations=MOST_STEPS)

    return lambda question, **options: loop.run_until_complete(run(question, options))


def chat_engine(llm, worker):
    def ask(question, **options):
        memory = ContextModeMemory.from_session(worker().session("chat"), **options)
        return ContextModeChatEngine(None, llm, memory, system_prompt=SYSTEM).chat(question)

    return ask


def core_loop(provider, model, worker):
    """The providers' own clients, with the core alone."""
    is_claude = "claude" in model
    client = (anthropic.Anthropic if is_claude else openai.OpenAI)(
        base_url=provider.url + ("" if is_claude else "/v1"), api_key="unused", max_retries=0
    )
    function = {"name": "read", "description": read.__doc__}
    tools = [
        {**function, "input_schema": SCHEMA}
        if is_claude
        else {"type": "function", "function": {**function, "parameters": SCHEMA}}
    ]

    def ask(question, **options):
        worker().session("chat").add("user", question)
        while True:
            session = worker().session("chat")
            prompt = session.build(model=model, tools=tools, **options)
            if is_claude:
                response = client.messages.create(
                    model=model, max_tokens=2048, tools=tools, **prompt.to_anthropic()
                )
                session.extend([response.model_dump(exclude_none=True)])
            else:
                response = client.chat.completions.create(
                    model=model, tools=tools, messages=prompt.to_openai()
                )
                session.extend([{**response.choices[0].message.model_dump(), "usage": response.usage}])
            if not (calls := session.messages()[-1].tool_calls):
                return prompt
            session.extend(
                {"role": "tool", "tool_call_id": call.id, "content": read(**call.parsed())} for call in calls
            )

    return ask


NEW_CLAUDE, OLD_CLAUDE = "claude-opus-5-5", "claude-sonnet-4-5"
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
AGENTS = {
    "langchain claude 5.5": lambda p, w: middleware_agent(p.chat_anthropic(model=NEW_CLAUDE), w),
    "langchain claude 4.5": lambda p, w: middleware_agent(p.chat_anthropic(model=OLD_CLAUDE, **THINKING), w),
    "langchain claude 5.5, standard blocks": lambda p, w: middleware_agent(
        p.chat_anthropic(model=NEW_CLAUDE, output_version="v1", streaming=True), w
    ),
    "langchain responses": lambda p, w: middleware_agent(p.chat_responses(), w),
    "langchain gemini": lambda p, w: middleware_agent(p.chat_gemini(), w),
    "langchain mistral": lambda p, w: middleware_agent(p.chat_openai(model="mistral-large"), w),
    "langgraph claude 5.5": lambda p, w: prepared_graph(p.chat_anthropic(model=NEW_CLAUDE), w),
    "llamaindex claude 5.5": lambda p, w: bounded_agent(p.llama_anthropic(model=NEW_CLAUDE), w),
    "llamaindex claude 4.7": lambda p, w: bounded_agent(p.llama_anthropic(model="claude-opus-4-7"), w),
    "llamaindex responses": lambda p, w: bounded_agent(p.llama_responses(), w),
    "llamaindex gpt-5.6": lambda p, w: bounded_agent(p.openai_like(model="gpt-5.6"), w),
    "core claude 5.5": lambda p, w: core_loop(p, NEW_CLAUDE, w),
    "core deepseek": lambda p, w: core_loop(p, "deepseek-reasoner", w),
    "core gemini": lambda p, w: core_loop(p, "gemini-3-pro", w),
}
"""Each takes a provider, and a function that gives a worker's memory."""
