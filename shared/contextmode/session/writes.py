"""The ways that messages get into the log, and out of a prompt's reach."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from contextmode.distill.rules import load_rules
from contextmode.errors import InputError
from contextmode.messages import Message, MessageLike, as_message
from contextmode.modes.task import fill
from contextmode.parts import kind_of
from contextmode.records import Fact, Record
from contextmode.runtime import Scope
from contextmode.store.payloads import Retire, SetSystem
from contextmode.transcripts import as_chat_messages, numbered
from contextmode.write import reconcile as reconciling
from contextmode.write.batch import Batch, analyse, check_size
from contextmode.write.erasing import as_erased
from contextmode.write.overlap import Intent
from contextmode.write.own_words import own_words

_RECENT_QUESTIONS = 3
_SHORTEST_QUESTION = 8


def as_messages(messages: Iterable[MessageLike]) -> list[Message]:
    if isinstance(messages, str | dict | Message) or not isinstance(messages, Iterable):
        raise InputError("Give a list of messages.")
    given: list[Any] = list(messages)
    if set(map(type, given)) == {Message}:
        return given
    checked = []
    for message, where in as_chat_messages(numbered(given, "", "Message")):
        try:
            checked.append(as_message(message))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return checked


def append(scope: Scope, messages: Sequence[Message], *, learn: bool = True) -> None:
    rules = load_rules(scope.policy.rule_files) if learn else None
    system = [text for m in messages if m.role == "system" and (text := _system_text(m))]
    analysed = [
        analyse(scope.admit(m), scope.runtime.tokenizer, rules) for m in messages if m.role != "system"
    ]
    if len(analysed) == 1:
        _watch_for_errors(scope, analysed[0].message)

    def decide(batch: Batch) -> None:
        if system and (texts := list(dict.fromkeys([*batch.view.system, *system]))) != batch.view.system:
            batch.add(SetSystem(texts))
        for item in analysed:
            batch.add_message(item)

    scope.write(decide, blind=bool(analysed))
    # An import with no dates costs no model calls until the session is used.
    scope.wake_helpers(llm=learn and any(message.at for message in messages))


def reconcile(scope: Scope, messages: Sequence[Message], intent: Intent, *, learn: bool = True) -> None:
    system = [_system_text(message) for message in messages if message.role == "system"]
    sent = [message for message in messages if message.role != "system"] if system else messages
    rules = load_rules(scope.policy.rule_files) if learn else None
    analysed = partial(analyse, tokenizer=scope.runtime.tokenizer, rules=rules, resent=True)
    new: list[Message] = []

    def decide(batch: Batch) -> None:
        view = batch.view
        if system and (intent != "import" or not view.system):
            # A caller who resends one of our prompts sends the task and pins back with it.
            ours = {*(fill(task.text, task.params) for task in view.tasks.values()), *view.pins} - {""}
            texts = list(dict.fromkeys(filter(None, (_without(text, ours) for text in system))))
            if "\n\n".join(texts) != "\n\n".join(view.system):
                batch.add(SetSystem(texts))
        masked = [_masked(scope, batch, m) for m in sent] if scope.policy.redact == "personal" else sent
        own = own_words(as_erased(masked, view), view, batch.scene)
        new[:] = reconciling.reconcile(batch, own, intent, scope.admit, analysed)

    scope.write(decide)
    if 0 < len(new) <= 2:
        _watch_for_errors(scope, new[-1], stored=True)
    # An import with no dates costs no model calls until the session is used.
    scope.wake_helpers(llm=learn and bool(new) and all(message.at for message in new))


def rewind(scope: Scope, turns: int) -> None:
    if not isinstance(turns, int) or turns < 0:
        raise InputError(f"turns must be a whole number, 0 or more, not {turns!r}.")

    def decide(batch: Batch) -> None:
        history = batch.view.history(batch.scene)
        if turns and history.entries:
            start = history.turn_starts[max(0, len(history.turn_starts) - turns)]
            batch.add(Retire([entry.seq for entry in history.entries[start:]]))

    scope.write(decide)


def promote(scope: Scope, item: str | Fact) -> None:
    if isinstance(item, Fact):
        record = item.record
        if (
            record.session_id != scope.address.session_id
            or record.scene != scope.scene
            or item.status != "current"
        ):
            raise InputError(
                "Only a current fact of this session and scene can be promoted through this handle."
            )
        record = replace(record, action="state")
    else:
        record = scope.app_record(Record("conclusion", item))
    # It leaves the scene, so its secrets do not go with it.
    mask = scope.redactor.mask
    promoted = replace(record, scene=None, text=mask(record.text), lead=mask(record.lead))
    if record.value and record.value not in promoted.text and promoted.text != record.text:
        promoted.value = None

    def decide(batch: Batch) -> None:
        if all(fact.text != promoted.text or fact.status != "current" for fact in batch.view.promoted.facts):
            batch.add_record(promoted)

    scope.write(decide)


def _system_text(message: Message) -> str:
    if unknown := [str(part.get("type")) for part in message.parts if kind_of(part) == "unknown"]:
        raise InputError(
            f"A stored system message holds only text, so its {unknown[0]} block would be lost. Add that message "
            "to the request yourself, or keep it in the list of a LangChain agent or graph."
        )
    return check_size(message).text


def _without(system: str, ours: set[str]) -> str:
    padded = f"\n\n{system}\n\n"
    for text in ours:
        padded = padded.replace(f"\n\n{text}\n\n", "\n\n", 1)
    return padded[2:-2]


def _masked(scope: Scope, batch: Batch, message: Message) -> Message:
    """Enough masking to compare a resent message with a stored one, remembered so that it is done once."""
    if message.parts or message.tool_calls:
        return replace(scope.admit(replace(message, native=None)), native=message.native)
    known = batch.view.unstored.masked_texts
    key = hash(message.text)
    if key not in known:
        known[key] = scope.admit(Message(message.role, message.text)).text
    return message if known[key] == message.text else replace(message, text=known[key])


def _watch_for_errors(scope: Scope, message: Message, *, stored: bool = False) -> None:
    """Count the signs that the model lacked context: the user corrects it, or asks the same thing again."""
    if message.role != "user":
        return
    if load_rules(scope.policy.rule_files).signals_error(message.text[:500]):
        scope.runtime.meter.count("corrections")
    elif len(message.text) >= _SHORTEST_QUESTION and (
        history := scope.runtime.views.peek(scope.address).histories.get(scope.scene)
    ):
        recent = history.turn_starts[-_RECENT_QUESTIONS - stored : -1 if stored else None]
        if message.text.casefold() in [
            history.entries[position].message.text[:1000].casefold() for position in recent
        ]:
            scope.runtime.meter.count("repeated_questions")
