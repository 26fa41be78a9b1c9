"""`replay`: one transcript under several policies."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from contextmode.errors import InputError
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.outcomes import Miss, ProbeOutcome, Turn
from contextmode.evaluate.probe_files import read_probes
from contextmode.evaluate.probes import Probe, derive_probes, missing_sentences
from contextmode.evaluate.report import Report, Result
from contextmode.evaluate.runner import model_calls, run
from contextmode.evaluate.systems import PolicySystem, System
from contextmode.policy import Policy
from contextmode.text.tokens import TokenizerLike, load_tokenizer
from contextmode.transcripts.files import as_transcript, read_transcript

Policies = Policy | Iterable[Policy] | Mapping[str, Policy | System]


def replay(
    transcript: str | PathLike[str] | Iterable[Any],
    policies: Policies | None = None,
    probes: str | PathLike[str] | Iterable[Probe] | None = None,
    *,
    pricing: Pricing | None = None,
    tools: Tools = (),
    tokenizer: TokenizerLike = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Report:
    """Play a conversation under each policy, and report what its prompts keep and what they cost.

    Retention says whether the evidence is in the prompt, not whether a model would answer well.

    Args:
        transcript: A file for `read_transcript`, OpenAI-style dicts, or a session's `transcript()`.
        policies: One policy, several, or a mapping from names to policies or to other systems. By default,
            the default policy beside a plain window of the same budget.
        probes: What must stay answerable, or a file for `read_probes`. By default, `derive_probes`.
        pricing: The provider's terms and the traffic, for the cost.
        tools: The tool schemas sent with every request.
        tokenizer: As for `ContextMode`. Prompts are measured with it too.
        progress: Called after each prompt with the number done and the number in all.
        **options: Passed to `ContextMode`, such as `llm`, `embedder` and `reranker`.
    """
    if "store" in options or "policy" in options:
        raise InputError("replay runs in memory under `policies`, so it takes no `store` or `policy`.")
    messages = (
        read_transcript(transcript) if isinstance(transcript, str | PathLike) else as_transcript(transcript)
    )
    asked = _probes(probes, messages)
    count = load_tokenizer(tokenizer).count
    systems = {
        name: PolicySystem(system, {"tokenizer": tokenizer, **options})
        if isinstance(system, Policy)
        else system
        for name, system in _named(policies).items()
    }
    done, total = 0, len(systems) * (len(model_calls(messages)) + len(asked))
    results = []
    for name, system in systems.items():
        outcomes, turns = [], []
        for verdict, _ in run(system, messages, asked, turns=True, tools=tools, count=count):
            if isinstance(verdict, Turn):
                turns.append(verdict)
            else:
                outcomes.append(_blame_the_probe(verdict, messages))
            done += 1
            if progress:
                progress(done, total)
        results.append(
            Result(name, system.max_tokens, tuple(outcomes), tuple(turns), pricing or Pricing(), messages)
        )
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


def _named(policies: Policies | None) -> Mapping[str, Policy | System]:
    if policies is None:
        policies = [Policy(), Policy(strategy="window", window_turns=None)]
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
    return ProbeOutcome(outcome.probe, outcome.tokens, misses, outcome.problems)
