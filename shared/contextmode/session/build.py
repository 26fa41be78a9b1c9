"""Gathering what a build reads, and what happens once it is done."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypedDict

from contextmode.assemble.prompt import Prompt
from contextmode.assemble.render import Layout
from contextmode.assemble.turns import unstored_entries
from contextmode.board import Board
from contextmode.distill.rules import load_rules
from contextmode.errors import InputError
from contextmode.messages import Message, as_time
from contextmode.modes.compose import compose
from contextmode.modes.quotations import today
from contextmode.modes.request import BuildRequest, Document
from contextmode.modes.task import count_system
from contextmode.providers.models import Model
from contextmode.runtime import Scope
from contextmode.session.consulting import Consultation
from contextmode.session.documents import gather_documents
from contextmode.session.host import Host
from contextmode.session.lookup import locate
from contextmode.session.reporting import report
from contextmode.session.sending import Sending
from contextmode.store.address import as_name
from contextmode.text.quoting import LABELS, Labels
from contextmode.text.terms import has_unspaced_script
from contextmode.text.written_calls import is_output
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory
from contextmode.view.session_view import SessionView
from contextmode.write.overlap import is_same


class ReplyOptions(TypedDict, total=False):
    documents: Iterable[Any] | Callable[[str], Any] | None
    """Passages for this turn only, or a function from the question to them."""
    params: Mapping[str, Any] | None
    """Values that change on each call. They sit beside the question."""
    tools: Sequence[Mapping[str, Any]] | None
    """The tool schemas that go with the request, which count against the budget."""
    modes: Mapping[str, bool] | None
    """Modes to turn on or off for this call."""
    include_scenes: Iterable[str] | None
    """Other scenes of this session to draw on."""
    reserve: int
    """Tokens to leave free for text that is added later."""
    now: datetime | None
    host: Host


class BuildOptions(ReplyOptions, total=False):
    model: str | Model | None
    """The name of the model that the prompt is for. It gets that provider's cache marks, and its order of turns."""


_PLAIN_HOST = Host()


def build(
    scope: Scope,
    boards: Sequence[Board],
    question: Message | None,
    options: BuildOptions,
    store_first: Callable[[], object] | None = None,
) -> Prompt:
    """Build a prompt. `store_first` writes the caller's turn, with no other turn between that and the build."""
    started = time.perf_counter()
    _check(options)
    model = Model.of(options.get("model"))
    if model.window:
        scope = replace(scope, policy=model.with_default_budget(scope.policy))
    scope.runtime.registry.check(switches := options.get("modes") or {})
    documents = gather_documents(scope, question, options.get("documents"), switches.get("retrieval"))
    consultation = Consultation(scope)
    attempt = partial(
        _assemble, scope, boards, question, options, model, documents, consultation, store_first
    )
    host = options.get("host", _PLAIN_HOST)
    if not host.is_sent:
        return consultation.run(attempt)
    prompt = host.tracer(partial(consultation.run, attempt))
    scope.runtime.meter.built(prompt.tokens, time.perf_counter() - started)
    report(scope, prompt)
    scope.wake_helpers()
    return prompt


def _assemble(
    scope: Scope,
    boards: Sequence[Board],
    question: Message | None,
    options: BuildOptions,
    model: Model,
    documents: Sequence[Document],
    consultation: Consultation,
    store_first: Callable[[], object] | None,
) -> Prompt:
    """The part of a build that reads the session, and so holds its lock."""
    runtime, policy, address = scope.runtime, scope.policy, scope.address
    host, reserve = options.get("host", _PLAIN_HOST), options.get("reserve", 0)
    with scope.read() as view:
        if store_first:
            store_first()
        switches = {**view.modes, **(options.get("modes") or {})}
        inherits = policy.inherit and switches.get("inherit", True)
        turn_start, turn = _current_turn(scope, view.history(scope.scene), question, host)
        clock = view.clock
        text = turn[0].message.text if turn and turn[0].message.role == "user" else ""
        all_turns = policy.recall_scope == "user"
        needs_user = address.user_id is not None and (inherits or all_turns)
        with (
            runtime.views.read_user(address, view, messages=all_turns)
            if needs_user
            else nullcontext() as user
        ):
            history = view.history(scope.scene)
            if user and view.clock != clock:  # Reading it brought the session's own view on.
                turn_start, turn = _current_turn(scope, history, question, host)
            notes = _notes(scope, view) + consultation.notes
            request = BuildRequest(
                question=text,
                session_id=address.session_id,
                user_id=address.user_id,
                scene=scope.scene,
                now=as_time(options.get("now")) or datetime.now(UTC),
                policy=policy,
                tokenizer=runtime.tokenizer,
                rules=load_rules(policy.rule_files),
                labels=_labels(history, text),
                view=view,
                history=history,
                turn_start=turn_start,
                turn=turn,
                params=scope.admit_data({k: str(v) for k, v in (options.get("params") or {}).items()}),
                host_system=host.system,
                documents=documents,
                posts=[post for board in boards for post in board.entries()],
                other_scenes=_other_scenes(scope, view, options.get("include_scenes"), switches),
                user=user,
                mask=scope.redactor.mask,
                inherits=inherits,
                embed=partial(consultation.vector, view, user) if runtime.semantics.embedder else None,
                rerank=consultation.scores if runtime.semantics.reranker else None,
                notes=notes,
            )
            sending = Sending(request, host, model, options.get("tools"))
            composer = partial(compose, runtime.registry, switches, _layout(request, host))
            rendered, packing, sent = sending.compose(composer, reserve)
        prompt = Prompt(
            messages=rendered.messages,
            tokens=rendered.tokens + sending.tool_tokens,
            max_tokens=policy.max_tokens,
            blocks=rendered.blocks,
            reserved=reserve + sending.host_tokens,
            tool_tokens=sending.tool_tokens,
            notes=notes,
            _conversation_length=turn_start + len(turn),
            sent=sent,
            _packing=packing,
            _locate=partial(locate, scope, text),
            _mask=scope.redactor.mask,
        )
        if host.is_sent:
            view.unstored.last_prompts[scope.scene] = prompt
            prompt.helper_calls, view.unstored.helper_calls = view.unstored.helper_calls, []
    return prompt


def is_unanswered(history: SceneHistory, question: Message) -> bool:
    """Whether the log's last turn asks this question and has no final reply yet."""
    if not history.entries or history.entries[-1].message.is_final_reply:
        return False
    # In a run whose results are user messages, the latest result is asked as a question is.
    return any(is_same(question, history.entries[at].message) for at in {history.turn_starts[-1], -1})


def _check(options: BuildOptions) -> None:
    if unknown := options.keys() - BuildOptions.__annotations__.keys():
        raise TypeError(f"build() got an unexpected keyword argument {unknown.pop()!r}")
    for name in ("params", "modes"):
        if (given := options.get(name)) and not isinstance(given, Mapping):
            raise InputError(f"{name} must be a dict, not {type(given).__name__}.")
    reserve = options.get("reserve", 0)
    if not isinstance(reserve, int) or reserve < 0:
        raise InputError(f"reserve must be a whole number of tokens, 0 or more, not {reserve!r}.")


def _current_turn(
    scope: Scope, history: SceneHistory, question: Message | None, host: Host
) -> tuple[int, list[Entry]]:
    """How many messages come before the current turn, and that turn."""
    turn_start = len(history.entries)
    last = history.entries[-1].message if turn_start else None
    if question and last and host.adds_question and is_same(question, last):
        return turn_start - 1, history.entries[-1:]
    if question is None:
        is_stored = bool(turn_start) and not host.adds_question
    else:
        is_stored = not host.adds_question and is_unanswered(history, question)
    new = [*([question] if question and not is_stored else []), *map(scope.admit, host.pending)]
    if is_stored or (question and last and not host.adds_question and is_output(last, question)):
        turn_start = history.turn_starts[-1]
    added = unstored_entries(history, new, scope.runtime.tokenizer)
    return turn_start, history.entries[turn_start:] + added


def _other_scenes(
    scope: Scope, view: SessionView, named: Iterable[str] | None, switches: Mapping[str, bool]
) -> list[str]:
    if not switches.get("isolate", True):
        named = [scene for scene, history in view.histories.items() if history.entries or history.given]
    scenes = (as_name(scene, "A scene") for scene in ([named] if isinstance(named, str) else named or ()))
    return [scene for scene in dict.fromkeys(scenes) if scene != scope.scene]


def _labels(history: SceneHistory, question: str) -> Labels:
    """Headings follow the language in which the scene began, so they never change under the cache."""
    first = next(
        (entry.message.text for entry in history.entries[:3] if entry.message.role == "user"), question
    )
    return LABELS["zh" if has_unspaced_script(first[:200]) else "en"]


def _layout(request: BuildRequest, host: Host) -> Layout:
    labels, headings = request.labels, request.labels["sections"]
    if day := today(request):
        headings = {**headings, "recalled": labels["today"].format(day=day)}
    return Layout(
        request.tokenizer,
        labels,
        headings,
        front=request.policy.layout == "front",
        system_role=not host.owns_system,
        sends_question=not host.adds_question,
        count_system=partial(count_system, request),
    )


def _notes(scope: Scope, view: SessionView) -> list[str]:
    notes = [scope.runtime.tokenizer.note] if scope.runtime.tokenizer.note else []
    for job, reason in view.helper_failures.get(scope.scene, {}).items():
        instead = "Extracts stand in for it." if job == "summary" else "The rules' facts stand."
        notes.append(f"The llm's latest {job} failed: {reason}. {instead}")
    return notes
