"""A loopback server that speaks OpenAI's two APIs, Anthropic's and Gemini's, and refuses what they refuse.

def reply(request):
    return "It is sunny." if request.follows_tool else Reply(calls=[Call("weather", {"city": "Oslo"})])

with Provider(reply, max_tokens=2000) as provider:
    create_agent(provider.chat_anthropic(), [weather]).invoke(...)
assert provider.refusals == []
"""

import itertools
import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from contextmode.text.tokens import load_tokenizer
from tests.support import provider_items as items
from tests.support import provider_rules as rules
from tests.support import provider_wire as wire

_APIS = {"/v1/chat/completions": "openai", "/v1/messages": "anthropic", "/v1/responses": "responses"}
_GEMINI_PATH = re.compile(r"/v1beta/models/(.+):(generateContent|streamGenerateContent)")
_CLIENT_OPTIONS = {"api_key": "unused", "max_retries": 0, "timeout": 30}


class Call(NamedTuple):
    name: str
    arguments: dict | str
    """In the Responses API, text makes it a custom tool's call, and the name "computer" a computer call."""


class Reply(NamedTuple):
    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str = ""
    """A signed thinking block from Anthropic, and `reasoning_content` from OpenAI."""
    hidden_tokens: int = 0
    """Reasoning that is not shown, and costs this much whenever the thinking is sent back."""
    found: str = ""
    """What a web search that the provider ran before answering found."""


class Usage(NamedTuple):
    input: int
    output: int
    reasoning: int


@dataclass(frozen=True)
class Request:
    api: str
    body: dict

    @cached_property
    def messages(self):
        """The chat APIs' as they were sent, and the others' in Anthropic's blocks. System text comes first."""
        if self.api == "responses":
            return items.responses_messages(self.body)
        if self.api == "gemini":
            return items.gemini_messages(self.body)
        return rules.with_system(self.body)

    @property
    def texts(self):
        """What the model reads in each message, tool calls and results included."""
        return ["\n".join(rules.texts_of(message)) for message in self.messages]

    @property
    def text(self):
        return "\n".join(self.texts)

    @property
    def tokens(self):
        return self.counted()

    def counted(self, count=None, hidden_tokens=None):
        return rules.count_tokens(
            {"messages": self.messages, "tools": self.body.get("tools")}, count, hidden_tokens
        )

    @property
    def follows_tool(self):
        return rules.is_tool_result(self.messages[-1])


class Refusal(NamedTuple):
    rule: str
    message: str
    request: Request


class Provider:
    """Serves while its `with` block runs.

    Args:
        reply: From a `Request` to a `Reply` or plain text. Its errors are raised on leaving the block.
        max_tokens: The most that a request may hold. It can be changed while serving.
        count: The provider's own tokenizer, from text to a number. By default it is ours.
    """

    def __init__(self, reply=lambda request: "OK.", *, max_tokens=128_000, count=None):
        self.reply = reply
        self.max_tokens = max_tokens
        self.requests = []
        """Every request in order, refused or not."""
        self.input_tokens = []
        """What each of them was counted as."""
        self.refusals = []
        self._count = cache(count or load_tokenizer("o200k_base").count)
        self._hidden_tokens = {}
        self._reasoning_by_item = {}
        self._signatures = set()
        self._items_by_response = {}
        self._ids = itertools.count(1)
        self._thinking_by_call = {}
        self._failures = []

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        if self._failures:
            raise self._failures[0]

    # Each client is imported on use, so that one framework's tests run without the other installed.
    def chat_openai(self, **options):
        from langchain_openai import ChatOpenAI

        defaults = {"model": "gpt-4o", "base_url": f"{self.url}/v1", "use_responses_api": False}
        return ChatOpenAI(**_CLIENT_OPTIONS | defaults | options)

    def chat_anthropic(self, **options):
        from langchain_anthropic import ChatAnthropic

        defaults = {"model": "claude-sonnet-4-5", "base_url": self.url, "max_tokens": 2048}
        return ChatAnthropic(**_CLIENT_OPTIONS | defaults | options)

    def openai_like(self, **options):
        from llama_index.llms.openai_like import OpenAILike

        defaults = {
            "model": "loopback",
            "api_base": f"{self.url}/v1",
            "context_window": 128_000,
            "is_chat_model": True,
            "is_function_calling_model": True,
        }
        return OpenAILike(**_CLIENT_OPTIONS | defaults | options)

    def chat_responses(self, **options):
        return self.chat_openai(**{"model": "gpt-5.6", "use_responses_api": True} | options)

    def chat_gemini(self, **options):
        from langchain_google_genai import ChatGoogleGenerativeAI

        defaults = {"model": "gemini-3-pro-preview", "base_url": self.url, "vertexai": False}
        return ChatGoogleGenerativeAI(**_CLIENT_OPTIONS | defaults | options)

    def llama_anthropic(self, **options):
        from llama_index.llms.anthropic import Anthropic

        defaults = {"model": "claude-opus-5-5", "base_url": self.url, "max_tokens": 2048}
        return Anthropic(**_CLIENT_OPTIONS | defaults | options)

    def llama_responses(self, **options):
        from llama_index.llms.openai import OpenAIResponses

        defaults = {
            "model": "gpt-5.6",
            "api_base": f"{self.url}/v1",
            "context_window": 128_000,
        }
        return OpenAIResponses(**_CLIENT_OPTIONS | defaults | options)

    def llama_gemini(self, **options):
        """Its package cannot be installed beside LangChain's client for Gemini, so only the benchmark uses it."""
        from llama_index.llms.google_genai import GoogleGenAI

        defaults = {"model": "gemini-3-pro-preview", "max_tokens": 2048, "context_window": 128_000}
        return GoogleGenAI(api_key="unused", http_options={"base_url": self.url}, **defaults | options)

    def respond(self, request):
        """The status, and a JSON body or the text of an event stream."""
        if previous := request.body.get("previous_response_id"):
            whole = [*self._items_by_response[previous], *items.items_of(request.body)]
            request = Request(request.api, {**request.body, "input": whole})
        self.requests.append(request)
        try:
            return 200, self._complete(request, self._admit(request))
        except rules.Refused as refused:
            self.refusals.append(Refusal(refused.rule, str(refused), request))
            if request.api != "anthropic":
                return 400, wire.openai_error(refused.rule, str(refused))
            return 400, wire.anthropic_error(str(refused))
        except Exception as failure:
            # The code under test may swallow a failed call, which would hide a broken test.
            self._failures.append(failure)
            return 500, {"error": {"type": "api_error", "message": repr(failure)}}

    def _admit(self, request):
        tokens, limit = request.counted(self._count, self._hidden_tokens), self.max_tokens
        self.input_tokens.append(tokens)
        overflow = (
            f"Input tokens exceed the configured limit of {limit} tokens. Your messages resulted in "
            f"{tokens} tokens. Please reduce the length of the messages."
        )
        if request.api == "openai":
            rules.check_openai(request.body)
        elif request.api == "responses":
            items.check_responses(request.body, self._reasoning_by_item)
        elif request.api == "gemini":
            items.check_gemini(request.body, self._signatures)
        else:
            rules.check_anthropic(request.body, self._thinking_by_call)
            overflow = f"prompt is too long: {tokens} tokens > {limit} maximum"
        if tokens > limit:
            raise rules.Refused("overflow", overflow)
        return tokens

    def _complete(self, request, input_tokens):
        reply = self.reply(request)
        reply, body = Reply(reply) if isinstance(reply, str) else reply, request.body
        blocks = self._blocks(reply, request)
        output_tokens = sum(map(self._count, rules.texts_of({"content": blocks}))) + reply.hidden_tokens
        usage = Usage(input_tokens, output_tokens, self._count(reply.thinking) + reply.hidden_tokens)
        fields = (next(self._ids), body["model"], blocks, usage)
        if request.api == "anthropic":
            message = wire.anthropic_message(*fields, is_cached="cache_control" in json.dumps(body))
            return wire.anthropic_events(message) if body.get("stream") else message
        if request.api == "gemini":
            self._signatures.update(
                rules.sign(block["id"]) for block in blocks if block["type"] == "tool_use"
            )
            answer = items.gemini_reply(*fields)
            return f"data: {json.dumps(answer)}\n\n" if body.get("stream") else answer
        if request.api == "responses":
            response = items.responses_reply(*fields)
            ids = [item["id"] for item in response["output"]]
            self._reasoning_by_item.update(dict.fromkeys(ids[1:], ids[0]) if reply.thinking else {})
            self._items_by_response[response["id"]] = [*items.items_of(body), *response["output"]]
            return items.responses_events(response) if body.get("stream") else response
        completion = wire.openai_completion(*fields)
        include_usage = (body.get("stream_options") or {}).get("include_usage")
        return (
            wire.openai_events(completion, include_usage=include_usage) if body.get("stream") else completion
        )

    def _blocks(self, reply, request):
        """The reply in Anthropic's blocks, from which each API's own form is made."""
        is_anthropic, thinking, search = request.api == "anthropic", [], []
        if reply.thinking:
            before = rules.requests_before(request.body)[-1] if is_anthropic else ""
            signature = rules.sign(reply.thinking, before)
            self._hidden_tokens[signature] = reply.hidden_tokens
            thinking = [{"type": "thinking", "thinking": reply.thinking, "signature": signature}]
        if reply.found:
            use = {
                "type": "server_tool_use",
                "id": f"srvtoolu_{next(self._ids)}",
                "name": "web_search",
                "input": {"query": "news"},
            }
            page = {
                "type": "web_search_result",
                "url": "https://example.com",
                "title": "News",
                "encrypted_content": reply.found,
            }
            search = [use, {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": [page]}]
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        prefix = "toolu" if is_anthropic else "call"
        calls = [
            {"type": "tool_use", "id": f"{prefix}_{next(self._ids)}", "name": name, "input": arguments}
            for name, arguments in reply.calls
        ]
        if is_anthropic:
            self._thinking_by_call.update((call["id"], thinking) for call in calls)
        return thinking + search + text + calls


class _Server(ThreadingHTTPServer):
    # The default of 5 drops connections when many sessions call at once.
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        path, body = urlsplit(self.path).path, json.loads(sent)
        api = _APIS.get(path)
        if gemini := _GEMINI_PATH.fullmatch(path):
            api, body = "gemini", {**body, "model": gemini[1], "stream": gemini[2].startswith("stream")}
        if api is None:
            self.send_error(404)
            return
        status, answer = self.server.provider.respond(Request(api, body))
        is_stream = isinstance(answer, str)
        payload = (answer if is_stream else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        """Requests are recorded on the provider, so they need not fill the test output."""
