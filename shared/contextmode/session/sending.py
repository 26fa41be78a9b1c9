"""From a composed prompt to one that its provider accepts, counts within the budget and can cache."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any

from contextmode.assemble.pack import Packing
from contextmode.assemble.render import Rendered, growth
from contextmode.errors import BudgetError, InputError
from contextmode.messages import Message, check_nesting, to_json
from contextmode.modes.request import BuildRequest
from contextmode.modes.task import task_texts
from contextmode.providers import order
from contextmode.providers.counts import Correction
from contextmode.providers.models import Model, resumes_without_thinking, takes_two_user_turns
from contextmode.providers.reasoning import with_reasoning_left_out, with_valid_thinking
from contextmode.providers.receipts import Sent
from contextmode.session.host import Host
from contextmode.text.tokens import MESSAGE_OVERHEAD, Tokenizer
from contextmode.write.align import last_question

Finish = Callable[[Rendered, int], Rendered]
Compose = Callable[[BuildRequest, int, Finish], tuple[Rendered, Packing]]
"""From a request, the tokens that it holds besides messages and a finishing step, to a prompt."""

_RECENT_MESSAGES = 400
"""How far back to look for what a prompt's own messages may hold: found tools, and unanswered questions."""
_MESSAGE, _PARTS, _REASONING = map(attrgetter, ("message", "parts", "reasoning"))


class Sending:
    """One build's dealings with the provider and with the host that will send the prompt."""

    def __init__(
        self, request: BuildRequest, host: Host, model: Model, tools: Sequence[Mapping[str, Any]] | None
    ) -> None:
        self._request, self._host, self._model = request, host, model
        tokenizer = request.tokenizer
        self._tools = tools or ()
        # A tool loop may be thousands of messages long. Its stored ones are read only if one of them is signed.
        history, start = request.history, request.turn_start
        skipped = len(history.entries) - start if history.last_signed < start else 0
        self._thought = [entry.message for entry in request.turn[skipped:] if entry.message.signed]
        schemas = _schemas(self._tools, lambda: self._recent) if self._tools else ""
        self.tool_tokens = _count(tokenizer, schemas) if schemas else 0
        self.host_tokens = sum(tokenizer.count(text) + MESSAGE_OVERHEAD for text in host.added if text)
        self._frame = schemas + "\n".join(host.added)
        if host.owns_system or host.adds_question:
            # What the host writes may change with each question, so thinking holds for one turn only.
            self._frame += f"turn {request.turn_start}"

    def compose(self, compose: Compose, reserve: int) -> tuple[Rendered, Packing, Sent]:
        """Compose the prompt, and again with less room for as long as the provider may find it too long."""
        request, fixed = self._request, self.tool_tokens + self.host_tokens
        latest_first = map(_MESSAGE, reversed(request.history.entries))
        correction = Correction(latest_first, request.policy.max_tokens)

        def attempt(unused: int) -> tuple[Rendered, Packing, Sent]:
            # Room that the caller reserved for unseen text is the same room that the correction finds.
            rendered, packing = compose(request, fixed + max(reserve, unused), self._finish)
            messages = [*rendered.messages, *(_question_of(rendered) if self._host.adds_question else ())]
            sent = Sent(
                messages,
                self._frame,
                rendered.tokens + fixed,
                unused,
                self._model,
                self._tools,
                position=request.turn_start + len(request.turn),
                adds_question=self._host.adds_question,
            )
            return rendered, packing, sent

        try:
            result = attempt(correction.tokens)
        except BudgetError:
            if not correction.tokens:
                raise
            result = attempt(0)  # An estimate is no reason to fail a turn.
        while correction.is_needed and correction.raise_for(result[2].contents):
            try:
                result = attempt(correction.tokens)
            except BudgetError:
                break
        rendered, packing, sent = result
        if sent.correction > reserve:
            request.notes.append(
                f"{sent.correction} tokens are left unused, as the provider counts more than we do."
            )
        request.notes[:] = dict.fromkeys(request.notes)
        earlier = request.view.unstored.last_prompts.get(request.scene)
        return rendered, packing, sent.after(earlier.sent) if earlier else sent

    def _finish(self, rendered: Rendered, ceiling: int) -> Rendered:
        request, labels = self._request, self._request.labels
        messages = rendered.messages
        if any(map(_PARTS, messages)):
            messages = order.with_whole_units(messages)
        if self._model.cache == "anthropic":
            messages = order.with_unique_call_ids(messages)
        question_follows = self._host.adds_question and bool(request.turn)
        messages = order.with_replies_between(
            messages, labels["no_reply"], self._may_stand, question_follows=question_follows
        )
        if self._host.system_updates:
            messages = order.with_system_updates(messages, self._host.system_updates)
        if not (self._thought or any(map(_REASONING, messages))):
            return self._recounted(rendered, messages)
        # Spare reasoning goes all at once and for good, so that the prefix changes only once for it.
        if self._is_whole(rendered):
            finished = self._recounted(rendered, self._with_valid_thinking(messages, rendered, True))
            spare = (message for message in finished.messages if message.has_spare_reasoning)
            tokens = finished.tokens + sum(map(request.tokenizer.count_reasoning, spare))
            if tokens <= ceiling:
                return finished._replace(tokens=tokens)
        messages = [with_reasoning_left_out(m) if m.has_spare_reasoning else m for m in messages]
        return self._recounted(rendered, self._with_valid_thinking(messages, rendered, False))

    def _with_valid_thinking(
        self, messages: list[Message], rendered: Rendered, is_whole: bool
    ) -> list[Message]:
        request, labels = self._request, self._request.labels
        thought = self._thought
        if not thought and not any(message.signed for message in messages):
            return messages
        if self._host.adds_question and not request.turn and messages[-1].role == "tool":
            # The host goes on with a loop of its own, so no new turn can be opened. Older models bind nothing.
            start = last_question(messages) + 1
            if not resumes_without_thinking(self._model.name or _model_of(messages[start])):
                return [*self._with_valid_thinking(messages[:start], rendered, is_whole), *messages[start:]]
        restart = []
        if thought and not resumes_without_thinking(self._model.name or _model_of(thought[-1])):
            restart = [Message("assistant", labels["paused"]), Message("user", labels["resume"])]
        is_verbatim = (
            is_whole
            and not task_texts(request.view, request.scene)
            and not any(message.preface for message in messages)
        )
        is_verbatim = is_verbatim and all(block.section != "pins" for block in rendered.blocks)
        return with_valid_thinking(messages, self._frame, is_verbatim=is_verbatim, restart=restart)

    def _is_whole(self, rendered: Rendered) -> bool:
        shown = sum(len(block.covers) for block in rendered.blocks if block.outcome == "kept")
        return shown >= self._request.turn_start + len(self._request.turn)

    def _recounted(self, rendered: Rendered, messages: list[Message]) -> Rendered:
        """The prompt with these messages, counting only those that differ."""
        added = growth(rendered.messages, messages, self._request.tokenizer)
        return Rendered(messages, rendered.blocks, rendered.tokens + added)

    def _may_stand(self, message: Message) -> bool:
        """Two user turns in a row stay as they are only if the conversation has them so, and the model can."""
        is_own = message.shortened or message.text in self._unanswered
        return is_own and takes_two_user_turns(self._model.name)

    @cached_property
    def _recent(self) -> list[Message]:
        request = self._request
        earlier = request.history.entries[max(0, request.turn_start - _RECENT_MESSAGES) : request.turn_start]
        return [entry.message for entry in (*earlier, *request.turn)]

    @cached_property
    def _unanswered(self) -> set[str]:
        return {first.text for first, second in pairwise(self._recent) if first.role == second.role == "user"}


def _question_of(rendered: Rendered) -> Iterable[Message]:
    return (message for block in rendered.blocks if block.section == "question" for message in block.messages)


def _model_of(reply: Message) -> str:
    return reply.receipt.model if reply.receipt else ""


def _schemas(tools: Sequence[Mapping[str, Any]], recent: Callable[[], list[Message]]) -> str:
    """The tools that the model reads, as JSON. A deferred one is among them once a search has found it."""
    check_nesting(tools)
    if any(isinstance(tool, Mapping) and tool.get("defer_loading") for tool in tools):
        found = "".join(
            to_json((m.parts, [call.name for call in m.tool_calls])) for m in recent() if m.role != "user"
        )
        tools = [
            tool
            for tool in tools
            if not tool.get("defer_loading") or to_json(tool.get("function", tool).get("name")) in found
        ]
    try:
        return json.dumps(tools) if tools else ""
    except TypeError as error:
        raise InputError(f"tools must be JSON schemas: {error}") from None


@lru_cache(maxsize=32)
def _count(tokenizer: Tokenizer, schemas: str) -> int:
    return tokenizer.count(schemas)
