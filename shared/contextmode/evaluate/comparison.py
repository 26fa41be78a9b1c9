"""`replay`: a transcript, or a whole export, under several policies."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from contextmode.errors import InputError
from contextmode.evaluate.baselines import Clearing, Window
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.measures import is_agent_run
from contextmode.evaluate.outcomes import Miss, ProbeOutcome, Turn
from contextmode.evaluate.probes import Probe, derive_probes, missing_sentences, read_probes
from contextmode.evaluate.report import Report, Result
from contextmode.evaluate.runner import model_calls, run
from contextmode.evaluate.systems import PolicySystem, System
from contextmode.policy import Policy
from contextmode.text.tokens import TokenizerLike, load_tokenizer
from contextmode.transcripts import Source, read_chats

Policies = Policy | Iterable[Policy] | Mapping[str, Policy | System]


def replay(
    transcript: Source,
    policies: Policies | None = None,
    probes: str | PathLike[str] | Iterable[Probe] | None = None,
    *,
    baseline: bool = False,
    conversation: int | str | None = None,
    day_first: bool | None = None,
    agent: bool | None = None,
    pricing: Pricing | None = None,
    tools: Tools = (),
    tokenizer: TokenizerLike = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Report:
    """Play a conversation under each policy, and report what its prompts keep and what they cost.

    Every figure says what is in the prompts, not whether a model would answer well.

    Args:
        transcript: A file for `read_transcript`, OpenAI-style dicts, or a session's `transcript()`.
            The conversations of an export are played one by one, and their turns are pooled.
        policies: One policy, several, or a mapping from names to policies or to other systems. By default,
            the default policy with its baseline.
        probes: What must stay answerable, or a file for `read_probes`. By default, `derive_probes`.
        baseline: Add a plain window at each budget, or clearing for an agent run.
        conversation: Play only this one, as for `read_transcript`.
        day_first: As for `read_transcript`.
        agent: Whether this is an agent run. By default, if tools speak more often than the user.
        pricing: The provider's terms and the traffic, for the cost.
        tools: The tool schemas sent with every request. By default, those in the file.
        tokenizer: As for `ContextMode`. Prompts are measured with it too.
        progress: Called after each prompt with the number done and the number in all.
        **options: Passed to `ContextMode`, such as `llm`, `embedder` and `reranker`.
    """
    if "store" in options or "policy" in options:
        raise InputError("replay runs in memory under `policies`, so it takes no `store` or `policy`.")
    chats = read_chats(transcript, conversation, day_first, only_one=bool(probes))
    agent = is_agent_run(*(chat.messages for chat in chats)) if agent is None else agent
    count = load_tokenizer(tokenizer).count
    systems = {
        name: PolicySystem(each, {"tokenizer": tokenizer, **options}) if isinstance(each, Policy) else each
        for name, each in _named(Policy() if policies is None else policies).items()
    }
    if baseline or policies is None:
        for budget in dict.fromkeys([system.max_tokens for system in systems.values()]):
            name = f"{'clearing' if agent else 'window'} {budget}"
            systems[f"plain {name}" if name in systems else name] = (Clearing if agent else Window)(
                budget, count
            )
    asked = [_probes(probes, chat.messages) for chat in chats]
    messages = [message for chat in chats for message in chat.messages]
    prompts = sum(len(model_calls(chat.messages)) for chat in chats) + sum(map(len, asked))
    pricing = pricing or Pricing()
    play = partial(run, turns=True, agent=agent, count=count, caching=pricing.caching)
    done, results = 0, []
    for name, system in systems.items():
        outcomes, turns = [], []
        for chat, its_probes in zip(chats, asked, strict=True):
            label = chat.name if len(chats) > 1 else ""
            for verdict, _ in play(system, chat.messages, its_probes, tools=tools or chat.tools):
                if isinstance(verdict, Turn):
                    turns.append(replace(verdict, conversation=label))
                else:
                    outcomes.append(replace(_blame_the_probe(verdict, chat.messages), conversation=label))
                done += 1
                if progress:
                    progress(done, len(systems) * prompts)
        results.append(Result(name, system.max_tokens, tuple(outcomes), tuple(turns), pricing, messages))
    return Report(tuple(results))


def _probes(
    probes: str | PathLike[str] | Iterable[Probe] | None, messages: Sequence[ChatMessage]
) -> list[Probe]:
    if probes is None:
        return derive_probes(messages)
    if isinstance(probes, str | PathLike):
        return read_probes(probes)
    asked = list(probes) if isinstance(probes, Iterable) else [probes]
    for probe in asked:
        if not isinstance(probe, Probe):
            raise InputError(f"Each probe must be a Probe(question, evidence), not {probe!r}.")
    return asked


def _named(policies: Policies) -> Mapping[str, Policy | System]:
    if isinstance(policies, Mapping):
        named = dict(policies)
    else:
        named = {}
        seen: Counter[str] = Counter()
        for policy in [policies] if isinstance(policies, Policy) else policies:
            if not isinstance(policy, Policy):
                raise InputError(f"Expected a Policy, not {policy!r}. Give other systems by name, in a dict.")
            name = f"{policy.strategy} {policy.max_tokens}"
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} ({seen[name]})"] = policy
    if not named:
        raise InputError("There is no policy to replay. Give at least one.")
    return named


def _blame_the_probe(outcome: ProbeOutcome, messages: Sequence[ChatMessage]) -> ProbeOutcome:
    """Tell a mistake in the probe from forgetting."""
    if not outcome.misses:
        return outcome
    unsaid = missing_sentences((miss.text for miss in outcome.misses), messages[: outcome.probe.after])
    reason = "Nobody has said this by then. Evidence must use the transcript's own words."
    misses = tuple(Miss(miss.text, reason) if miss.text in unsaid else miss for miss in outcome.misses)
    return replace(outcome, misses=misses)
