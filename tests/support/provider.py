"""A loopback server that speaks OpenAI's and Anthropic's chat APIs and refuses what they refuse.

def reply(request):
    return "It is sunny." if request.follows_tool else Reply(calls=[Call("weather", {"city": "Oslo"})])

with Provider(reply, max_tokens=2000) as provider:
    create_agent(provider.chat_anthropic(), [weather]).invoke(...)
assert provider.refusals == []
"""

import itertools
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from contextmode.text.tokens import load_tokenizer
from tests.support import provider_rules as rules
from tests.support import provider_wire as wire

_APIS = {"/v1/chat/completions": "openai", "/v1/messages": "anthropic"}
_CLIENT_OPTIONS = {"api_key": "unused", "max_retries": 0, "timeout": 30}


class Call(NamedTuple):
    name: str
    arguments: dict


class Reply(NamedTuple):
    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str = ""
    """A signed thinking block from Anthropic, and `reasoning_content` from OpenAI."""


@dataclass(frozen=True)
class Request:
    api: str
    body: dict

    @property
    def messages(self):
        """As they were sent, except that Anthropic's system text is the first message."""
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
        return rules.count_tokens(self.body)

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
    """

    def __init__(self, reply=lambda request: "OK.", *, max_tokens=128_000):
        self.reply = reply
        self.max_tokens = max_tokens
        self.requests = []
        """Every request in order, refused or not."""
        self.refusals = []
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

    def respond(self, request):
        """The status, and a JSON body or the text of an event stream."""
        self.requests.append(request)
        try:
            return 200, self._complete(request, self._admit(request))
        except rules.Refused as refused:
            self.refusals.append(Refusal(refused.rule, str(refused), request))
            if request.api == "openai":
                return 400, wire.openai_error(refused.rule, str(refused))
            return 400, wire.anthropic_error(str(refused))
        except Exception as failure:
            # The code under test may swallow a failed call, which would hide a broken test.
            self._failures.append(failure)
            return 500, {"error": {"type": "api_error", "message": repr(failure)}}

    def _admit(self, request):
        tokens, limit = request.tokens, self.max_tokens
        if request.api == "openai":
            rules.check_openai(request.body)
            overflow = (
                f"Input tokens exceed the configured limit of {limit} tokens. Your messages resulted in "
                f"{tokens} tokens. Please reduce the length of the messages."
            )
        else:
            rules.check_anthropic(request.body, self._thinking_by_call)
            overflow = f"prompt is too long: {tokens} tokens > {limit} maximum"
        if tokens > limit:
            raise rules.Refused("overflow", overflow)
        return tokens

    def _complete(self, request, input_tokens):
        reply = self.reply(request)
        blocks = self._blocks(Reply(reply) if isinstance(reply, str) else reply, request.api)
        output_tokens = sum(map(load_tokenizer("o200k_base").count, rules.texts_of({"content": blocks})))
        body = request.body
        fields = (next(self._ids), body["model"], blocks, input_tokens, output_tokens)
        if request.api == "anthropic":
            message = wire.anthropic_message(*fields)
            return wire.anthropic_events(message) if body.get("stream") else message
        completion = wire.openai_completion(*fields)
        include_usage = (body.get("stream_options") or {}).get("include_usage")
        return (
            wire.openai_events(completion, include_usage=include_usage) if body.get("stream") else completion
        )

    def _blocks(self, reply, api):
        thinking = []
        if reply.thinking:
            thinking = [
                {"type": "thinking", "thinking": reply.thinking, "signature": rules.sign(reply.thinking)}
            ]
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        prefix = "toolu" if api == "anthropic" else "call"
        calls = [
            {"type": "tool_use", "id": f"{prefix}_{next(self._ids)}", "name": name, "input": arguments}
            for name, arguments in reply.calls
        ]
        if api == "anthropic":
            self._thinking_by_call.update((call["id"], thinking) for call in calls)
        return thinking + text + calls


class _Server(ThreadingHTTPServer):
    # The default of 5 drops connections when many sessions call at once.
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        api = _APIS.get(urlsplit(self.path).path)
        if api is None:
            self.send_error(404)
            return
        status, answer = self.server.provider.respond(Request(api, json.loads(sent)))
        is_stream = isinstance(answer, str)
        payload = (answer if is_stream else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        """Requests are recorded on the provider, so they need not fill the test output."""
