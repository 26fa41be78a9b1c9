"""The events of one transaction, and the analysis of the messages among them."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from contextmode.distill.rules import Rules
from contextmode.errors import InputError
from contextmode.messages import MAX_STORED_CHARS, MAX_TEXT_CHARS, Message, check_nesting, to_json
from contextmode.providers.receipts import receipt_for
from contextmode.records import Record
from contextmode.store.log import Event
from contextmode.store.payloads import MessageData, Payload, Retire
from contextmode.text.tokens import Tokenizer
from contextmode.text.written_calls import is_output
from contextmode.view.codec import analysis_name, encode_message, encode_record, measure, record_terms
from contextmode.view.entry import Entry
from contextmode.view.session_view import SessionView
from contextmode.write.context import in_context

_TOOL_ERROR = re.compile(
    r'\W{0,4}(?:\w*error\b(?!"\s*:\s*(?:null|false|""))|\w*exception\b|traceback|错误)', re.IGNORECASE
)
_ERROR_WITHIN_CHARS = 100
"""A failed tool says so at the start of its result."""


class Analysed(NamedTuple):
    """A message, counted and searched for facts before any lock is taken."""

    message: Message
    data: MessageData
    native: str | None
    terms: bytes
    records: list[Record]


def check_size(message: Message) -> Message:
    """The message, or `InputError` if its text is over the limit."""
    size = (
        len(message.text) + len(message.reasoning) + sum([len(call.arguments) for call in message.tool_calls])
    )
    if size > MAX_TEXT_CHARS:
        raise InputError(f"A message has {size:,} characters of text, and the limit is {MAX_TEXT_CHARS:,}.")
    return message


def analyse(message: Message, tokenizer: Tokenizer, rules: Rules | None, *, resent: bool = False) -> Analysed:
    """Count a message and find its facts. With no `rules`, nothing is learnt from the message."""
    if (
        message.role == "tool"
        and message.priority == "background"
        and _TOOL_ERROR.match(message.text, 0, _ERROR_WITHIN_CHARS)
    ):
        message = replace(message, priority="critical")
    native = None
    if message.native:
        check_nesting(payload := message.native.data())
        native = to_json(payload)
    if (native or message.parts) and len(native or "") + len(to_json(message.parts)) > MAX_STORED_CHARS:
        raise InputError(
            f"A message with its attachments is over the limit of {MAX_STORED_CHARS:,} characters."
        )
    counts, terms = measure(message, tokenizer)
    data = encode_message(message)
    data.tokens, data.analysis = counts, analysis_name(tokenizer)
    data.resent, data.learn = resent, rules is not None
    records = rules.read(message.text, message.role) if rules and message.role != "tool" else []
    return Analysed(message, data, native, terms, records)


class Batch:
    """Numbers events as they are added, following on from a view."""

    def __init__(self, view: SessionView, session_id: str, scene: str) -> None:
        self.view = view
        self.scene = scene
        self.events: list[Event] = []
        self._session_id = session_id
        self._now = time.time()
        self._messages: list[tuple[int, str, Message]] = []
        self._retired: set[int] = set()

    def add(self, data: Payload, sources: Iterable[int] = (), blob: bytes | None = None) -> None:
        """Add an event. One that belongs to the scene expires with the oldest of the messages in `sources`."""
        if isinstance(data, Retire):
            self._retired.update(data.seqs)
        if not data.in_scene:
            self._add(data, None, None)
            return
        entries = (self.view.entry((self._session_id, seq)) for seq in sources)
        since = min((entry.time for entry in entries if entry and entry.time is not None), default=self._now)
        self._add(data, self.scene, since, blob=blob)

    def add_message(self, analysed: Analysed, scene: str | None = None) -> int:
        """Add a message and its records, to the batch's scene unless another is named, and return its number."""
        message, scene = analysed.message, scene or self.scene
        since = min(message.at.timestamp(), self._now) if message.at else self._now
        _, previous = next(self._earlier(scene), (0, None)) if message.role == "user" else (0, None)
        if previous and is_output(previous, message):  # A tool wrote it, so none of it is the user's word.
            analysed = analysed._replace(data=replace(analysed.data, learn=False), records=[])
        records = in_context(analysed.records, message, self._earlier(scene))
        seq = self._add(self._with_receipt(analysed, scene), scene, since, analysed.native, analysed.terms)
        self._messages.append((seq, scene, message))
        for found in records:
            record = replace(found, speaker=message.speaker, at=message.at, scene=scene, sources=(seq,))
            self._add(encode_record(record), scene, since, blob=record_terms(record))
        return seq

    def amend_message(self, entry: Entry, analysed: Analysed) -> None:
        """Give a message a new payload. It keeps its place, and the two are erased and expire together."""
        self._add(
            replace(analysed.data, amends=entry.seq), entry.scene, entry.time, analysed.native, analysed.terms
        )

    def add_record(self, record: Record) -> None:
        self.add(encode_record(record), record.sources, record_terms(record))

    def _earlier(self, scene: str) -> Iterator[tuple[int, Message]]:
        """A scene's live messages so far, newest first, each with its log position."""
        yield from (
            (seq, message) for seq, its_scene, message in reversed(self._messages) if its_scene == scene
        )
        stored = reversed(self.view.history(scene).entries)
        yield from ((entry.seq, entry.message) for entry in stored if entry.seq not in self._retired)

    def _with_receipt(self, analysed: Analysed, scene: str) -> MessageData:
        """The message's payload, with what this process knows of the request that it answers."""
        message, earlier = analysed.message, len(self._messages)
        if not (message.signed or message.receipt):
            return analysed.data
        prompt = self.view.unstored.last_prompts.get(scene)
        is_answer = (
            prompt
            and prompt.sent.position == len(self.view.history(scene).entries) - len(self._retired) + earlier
        )
        sent = prompt.sent if prompt and is_answer else None
        return replace(analysed.data, receipt=receipt_for(message, sent, is_imported=earlier > 0))

    def _add(
        self,
        data: Payload,
        scene: str | None,
        since: float | None,
        native: str | None = None,
        blob: bytes | None = None,
    ) -> int:
        seq = self.view.head + len(self.events) + 1
        self.events.append(Event(seq, data.event_kind, scene, since, to_json(data.to_data()), native, blob))
        return seq
