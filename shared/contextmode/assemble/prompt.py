"""The result of a build, and its trace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from contextmode.assemble.pack import ALREADY_SHOWN, Decision, Packing
from contextmode.assemble.trace import Trace, TraceRow
from contextmode.blocks import Block, MessageKey
from contextmode.display.plain import MASKED_CHARS
from contextmode.messages import Message
from contextmode.providers.caching import cache_points
from contextmode.providers.formats import to_anthropic, with_marks
from contextmode.providers.models import CacheRule
from contextmode.providers.receipts import Sent
from contextmode.text.literal import holding
from contextmode.view.unstored import HelperCall
lazy from contextmode.assemble.drawing import draw_trace
lazy from contextmode.display.html import fragment

Verdict = Literal["here", "outranked", "masked", "retired", "another scene", "never stored"]

# How many dropped background blocks a trace lists: enough to see what came next, and still one screen.
_SHOWN_DROPS = 12


class Finding(NamedTuple):
    """Where a text is, or why it is not in the prompt. True if it is there."""

    verdict: Verdict
    reason: str

    def __bool__(self) -> bool:
        return self.verdict == "here"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"


@dataclass(eq=False, repr=False)
class Prompt:
    """What the model should see, and how that was decided."""

    messages: list[Message]
    """For plugins, which turn them into their framework's own."""
    tokens: int
    """The whole request: messages, overhead and tool schemas. The reserve is not included."""
    max_tokens: int
    blocks: list[Block]
    """What went in, in the prompt's order."""
    reserved: int
    tool_tokens: int
    notes: list[str]
    """What else bore on the result, such as a helper that failed."""
    helper_calls: list[HelperCall] = field(default_factory=list)
    """The `llm`'s calls for this session that have ended in this process since its last prompt."""
    _conversation_length: int = field(kw_only=True)
    sent: Sent = field(kw_only=True)
    """For plugins: the request as its provider will see it."""
    _packing: Packing = field(kw_only=True)
    _locate: Callable[[str], tuple[Finding, MessageKey | None]] = field(kw_only=True)
    _mask: Callable[[str], str] = field(kw_only=True)

    def to_openai(self) -> list[dict[str, Any]]:
        """The messages as dicts, ready to send, with cache marks if `build` named a model that needs them."""
        messages, rule = [message.to_openai() for message in self.messages], self.sent.model.cache
        return with_marks(messages, self.cache_points, rule, self.sent.tools) if rule else messages

    def to_anthropic(self) -> dict[str, Any]:
        """The `system` and `messages` arguments of Anthropic's client, with cache marks."""
        return to_anthropic(self.messages, self._cache_points("anthropic"), self.sent.tools)

    @cached_property
    def cache_points(self) -> list[int]:
        """The indexes of the messages to mark for the model's cache, the most valuable first."""
        return self._cache_points(rule) if (rule := self.sent.model.cache) else []

    def _cache_points(self, rule: CacheRule) -> list[int]:
        head = self.tool_tokens + sum(
            block.tokens for block in self.blocks if block.section in ("task", "pins")
        )
        return cache_points(self.messages, rule, question_follows=self.sent.adds_question, head_tokens=head)

    @property
    def verbatim(self) -> bool:
        """Whether the conversation went through whole, with nothing put into it."""
        if any(message.preface for message in self.messages):
            return False
        shown = sum(len(block.covers) for block in self.blocks if block.outcome == "kept")
        return shown >= self._conversation_length

    @cached_property
    def decisions(self) -> list[Decision]:
        """For each block that was offered: kept, shortened, summarised or dropped, and why."""
        return list(self._packing.decisions())

    @property
    def sections(self) -> dict[str, int]:
        """Tokens by section. They add up to `tokens`."""
        sections = {"tool schemas": self.tool_tokens} if self.tool_tokens else {}
        for block in self.blocks:
            sections[block.section] = sections.get(block.section, 0) + block.tokens
        overhead = self.tokens - sum(sections.values())
        # Reasoning is left out after the blocks have been counted.
        return sections | {"labels and overhead" if overhead >= 0 else "less reasoning left out": overhead}

    def find(self, text: str) -> Finding:
        """Answer "why did it forget this?". Case and line breaks are ignored."""
        holds = holding(text)
        for block in self.blocks:
            if holds(block.content):
                return Finding("here", f"in {block.section}, from {block.source}")
        finding, key = self._locate(text)
        if finding.verdict in ("outranked", "never stored"):
            for block, outcome, reason in self.decisions:
                if (
                    outcome == "dropped"
                    and reason != ALREADY_SHOWN
                    and holds(block.cut_from or block.content)
                ):
                    return Finding("outranked", f"{block.source} was offered as {block.section}; {reason}")
            for block in self.blocks:
                has_it = (key and key in (block.quotes, *block.covers)) or holds(block.cut_from)
                if block.outcome == "shortened" and has_it:
                    return Finding("outranked", f"{block.source} is here, but was shortened to fit")
        return finding

    def trace(self, *, with_whole_blocks: bool = True) -> Trace:
        """What `explain` prints and a notebook draws, with secrets masked. Masking is most of its cost."""
        by_block = {decision.block: decision for decision in self.decisions}
        dropped = [d for d in self.decisions if d.outcome == "dropped" and d.reason != ALREADY_SHOWN]
        # Every constraint that was left out is listed; a long tail of weak matches is only counted.
        listed = [d for d in dropped if d.block.priority != "background"]
        listed += [d for d in dropped if d.block.priority == "background"][:_SHOWN_DROPS]
        return Trace(
            self.tokens,
            self.max_tokens,
            self.reserved,
            self.sections,
            notes=list(map(self._mask, self.notes)),
            kept=[
                self._row(by_block[block])
                for block in self.blocks
                if with_whole_blocks or block.outcome != "kept"
            ],
            left_out=list(map(self._row, listed)),
            unlisted=len(dropped) - len(listed),
        )

    def explain(self) -> str:
        """The trace as text: tokens by section, then what was kept and what was left out."""
        return str(self.trace())

    def _row(self, decision: Decision) -> TraceRow:
        block, outcome, reason = decision
        text = "\n".join(map(self._spoken, block.messages)) or self._masked(block.content)
        return TraceRow(block.section, self._masked(block.source), outcome, reason, block.tokens, text)

    def _spoken(self, message: Message) -> str:
        calls = [call.written(self._masked) for call in message.tool_calls]
        return " ".join(filter(None, [f"{message.role}:", self._masked(message.text), *calls]))

    def _masked(self, text: str) -> str:
        return self._mask(text[:MASKED_CHARS])

    def __repr__(self) -> str:
        return f"<Prompt: {len(self.messages)} messages, {self.tokens} of {self.max_tokens} tokens>"

    def _repr_html_(self) -> str:
        return fragment(draw_trace(self.trace()))
