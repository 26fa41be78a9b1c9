"""The one loop that feeds a transcript to a system, asks it for prompts and judges them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from contextmode.errors import BudgetError, InputError
from contextmode.evaluate.checks import ChatMessage, Count, Tools, count_tokens, text_of, validity_problems
from contextmode.evaluate.cost import Cache, Caching
from contextmode.evaluate.measures import Scorer, is_agent_run
from contextmode.evaluate.outcomes import Miss, ProbeOutcome, Turn
from contextmode.evaluate.probes import Probe, comparable, missing_sentences
from contextmode.evaluate.systems import Built, Conversation, System
from contextmode.messages import as_time
from contextmode.text.tokens import load_tokenizer

_PAUSE = timedelta(minutes=1)
"""A prompt is built this long after the latest dated message, so that "yesterday" means what it did then."""

Step = tuple[Turn | ProbeOutcome, Sequence[ChatMessage]]
"""A verdict, and the prompt that it is about."""


def run(
    system: System,
    transcript: Sequence[ChatMessage],
    probes: Sequence[Probe] = (),
    *,
    turns: bool | Iterable[int] = False,
    agent: bool | None = None,
    tools: Tools = (),
    count: Count | None = None,
    caching: Caching = "prefix",
) -> Iterator[Step]:
    """Load a transcript into a new conversation, and yield each verdict with its prompt, in order.

    Args:
        system: What is measured.
        transcript: Well-formed OpenAI-style dicts, which may carry `at`.
        probes: Each is asked at its place in the transcript, and leaves no trace there.
        turns: Also build the prompt for each of the transcript's own model calls, or for those
            that follow these numbers of messages.
        agent: Whether to score the turns as an agent run's. By default, if tools speak more than the user.
        tools: The tool schemas sent with every request.
        count: From text to its number of tokens; `o200k_base` by default.
        caching: The provider's rule for caching, as in `Pricing`.
    """
    if isinstance(turns, bool):
        turns = model_calls(transcript) if turns else ()
    stops: list[tuple[int, Probe | None]] = [(after, None) for after in turns]
    for probe in probes:
        if (probe.after or 0) > len(transcript):
            raise InputError(
                f"A probe comes after message {probe.after}, but there are only {len(transcript)}."
            )
        stops.append((probe.after or len(transcript), probe))
    # Successive prompts repeat most of their messages.
    count = cache(count or load_tokenizer().count)
    scorer = Scorer(
        transcript, system.max_tokens, is_agent_run(transcript) if agent is None else agent, count
    )
    with closing(system.start()) as conversation:
        judge = _Judge(conversation, system.max_tokens, tools, count, scorer, Cache(caching, tools, count))
        for after, asked in sorted(stops, key=lambda stop: stop[0]):
            if after > judge.loaded:
                judge.load(transcript[judge.loaded : after])
            yield judge.ask(asked) if asked else judge.take_turn()


def model_calls(transcript: Sequence[ChatMessage]) -> list[int]:
    """For each time that a model was, or is about to be, called: how many messages came before."""
    roles = [message["role"] for message in transcript]
    first_user = roles.index("user") if "user" in roles else len(roles)
    return [
        after
        for after, (role, following) in enumerate(zip(roles, [*roles[1:], "assistant"], strict=False), 1)
        if after > first_user and role != "assistant" and following == "assistant"
    ]


@dataclass
class _Judge:
    """Holds what a conversation has been given so far, and checks the prompts that it builds."""

    conversation: Conversation
    max_tokens: int
    tools: Tools
    count: Count
    scorer: Scorer
    cache: Cache
    loaded: int = 0
    loaded_tokens: int = 0
    now: datetime | None = None

    def load(self, messages: Sequence[ChatMessage]) -> None:
        self.conversation.extend(messages)
        self.loaded += len(messages)
        self.loaded_tokens += count_tokens(messages, count=self.count)
        if latest := next((as_time(m["at"]) for m in reversed(messages) if m.get("at")), None):
            self.now = latest + _PAUSE

    def take_turn(self) -> Step:
        built, tokens, problems = self._build(None)
        repeated, marked = self.cache.use(built.messages)
        history = self.loaded_tokens + count_tokens([], tools=self.tools, count=self.count)
        scores = self.scorer.score(self.loaded, built.messages) if history > self.max_tokens else None
        return Turn(
            self.loaded, tokens, repeated, history, problems, scores, marked_tokens=marked
        ), built.messages

    def ask(self, probe: Probe) -> Step:
        built, tokens, problems = self._build(probe.question)
        why = built.why_missing or (lambda _: "The system gives no reason.")
        lacking = missing_sentences(probe.evidence, built.messages) if built.messages else []
        misses = tuple(Miss(text, why(text)) for text in lacking)
        return ProbeOutcome(probe, tokens, misses, problems), built.messages

    def _build(self, question: str | None) -> tuple[Built, int, tuple[str, ...]]:
        try:
            built = self.conversation.build(question, tools=self.tools, now=self.now)
        except BudgetError as error:
            return Built(()), 0, (f"no prompt was built: {error}",)
        tokens = count_tokens(built.messages, tools=self.tools, count=self.count)
        problems = validity_problems(built.messages)
        if tokens > self.max_tokens:
            problems.append(f"{tokens} tokens are over the budget of {self.max_tokens}")
        if question:
            asked = "\n".join(text_of(message) for message in built.messages if message["role"] == "user")
            if comparable(question) not in comparable(asked):
                problems.append("the question is not in the prompt")
        return built, tokens, tuple(problems)
