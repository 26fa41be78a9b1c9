"""The only thing that is faked: a model, which records what it is sent."""

import json
import re
import uuid
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from tests.support import provider_rules

ALLERGY = "I'm allergic to peanuts."
ANSWER = "Here is my answer, which runs to a fair number of words so that the conversation grows quickly."


def call(name, **arguments):
    return {"name": name, "args": arguments, "id": f"call_{uuid.uuid4().hex[:8]}"}


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}. " + "The wind is light and the sea is calm. " * 4


def uses_tools(messages):
    """Asks for two cities' weather at once when the question ends with that word."""
    if messages[-1].type == "human" and messages[-1].text.endswith("weather?"):
        return AIMessage("", tool_calls=[call("weather", city="Oslo"), call("weather", city="Rome")])
    return ANSWER


class Model(BaseChatModel):
    reply: Callable = lambda messages: ANSWER
    calls: list = Field(default_factory=list)
    tools: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "fake"

    @property
    def text(self):
        """All that the latest call held."""
        return "\n".join(message.text for message in self.calls[-1])

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def check(self, max_tokens):
        """Every call so far was one that a provider accepts, and within the budget by the provider's count."""
        for messages, tools in zip(self.calls, self.tools, strict=True):
            body = {"messages": convert_to_openai_messages(messages), "tools": tools}
            provider_rules.check_openai(body)
            assert provider_rules.count_tokens(body) <= max_tokens

    def _answer(self, messages, tools):
        self.calls.append(messages)
        self.tools.append(tools)
        reply = self.reply(messages)
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, tools))])

    def _stream(self, messages, stop=None, run_manager=None, tools=(), **options):
        reply = self._answer(messages, tools)
        calls = [{**c, "args": json.dumps(c["args"]), "index": n} for n, c in enumerate(reply.tool_calls)]
        for piece in re.findall(".{1,40}", reply.text, re.DOTALL):
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))


def config(thread="chat", **more):
    return {"configurable": {"thread_id": thread, **more}}


def filler(count, question="Tell me about museum number {} and its opening hours.", answer=ANSWER):
    return [
        message
        for number in range(count)
        for message in (
            {"role": "user", "content": question.format(number)},
            {"role": "assistant", "content": answer},
        )
    ]


def stored(session, role=None):
    return [message.text for message in session.messages() if role in (None, message.role)]
