"""The events of one transaction, and the analysis of the messages among them."""

import json
import re
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from contextmode.distill.rules import Rules
from contextmode.errors import InputError
from contextmode.messages import MAX_STORED_CHARS, MAX_TEXT_CHARS, Message, check_nesting, to_json
from contextmode.records import Record
from contextmode.store.log import Event, EventKind
from contextmode.text.tokens import Tokenizer
from contextmode.view.codec import analysis_name, encode_message, encode_record, measure, record_terms
from contextmode.view.entry import Entry
from contextmode.view.session_view import SessionView

_TOOL_ERROR = re.compile(
    r'\W{0,4}(?:\w*error\b(?!"\s*:\s*(?:null|false|""))|\w*exception\b|traceback|错误)', re.IGNORECASE
)


class Analysed(NamedTuple):
    """A message, counted and searched for facts before any lock is taken."""

    message: Message
    data: str
    native: str | None
    terms: bytes
    records: list[Record]


def check_size(message: Message) -> Message:
    size = (
        len(message.text) + len(message.reasoning) + sum([len(call.arguments) for call in message.tool_calls])
    )
    if size > MAX_TEXT_CHARS:
        raise InputError(f"A message has {size:,} characters of text, and the limit is {MAX_TEXT_CHARS:,}.")
    return message


def analyse(message: Message, tokenizer: Tokenizer, rules: Rules | None, *, resent: bool = False) -> Analysed:
    """With no `rules`, nothing is learnt from the message."""
    if (
        message.role == "tool"
        and message.priority == "background"
        and _TOOL_ERROR.match(message.text, 0, 100)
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
    data["tokens"], data["analysis"] = counts, analysis_name(tokenizer)
    if resent:
        data["resent"] = True
    if rules is None:
        data["learn"] = False
    records = rules.extract(message.text, message.role) if rules and message.role != "tool" else []
    return Analysed(message, to_json(data), native, terms, records)


class Batch:
    """Numbers events as they are added, following on from a view."""

    def __init__(self, view: SessionView, session_id: str, scene: str) -> None:
        self.view = view
        self.scene = scene
        self.events: list[Event] = []
        self._session_id = session_id
        self._now = time.time()

    def add_setting(self, kind: EventKind, data: dict[str, Any]) -> None:
        """An event that belongs to the whole session and never expires."""
        self._add(kind, None, None, to_json(data))

    def add_to_scene(
        self, kind: EventKind, data: dict[str, Any], sources: Iterable[int] = (), blob: bytes | None = None
    ) -> None:
        """An event that is erased with the scene, and expires with the oldest of its sources."""
        entries = (self.view.entry((self._session_id, seq)) for seq in sources)
        since = min((entry.time for entry in entries if entry and entry.time is not None), default=self._now)
        self._add(kind, self.scene, since, to_json(data), None, blob)

    def add_message(self, analysed: Analysed, scene: str | None = None) -> None:
        message, scene = analysed.message, scene or self.scene
        since = min(message.at.timestamp(), self._now) if message.at else self._now
        seq = self._add("message", scene, since, analysed.data, analysed.native, analysed.terms)
        for record in analysed.records:
            record.speaker, record.at, record.scene, record.sources = (
                message.speaker,
                message.at,
                scene,
                (seq,),
            )
            self._add("record", scene, since, to_json(encode_record(record)), None, record_terms(record))

    def amend_message(self, entry: Entry, analysed: Analysed) -> None:
        """Give a message a new payload. It keeps its place, and the two are erased and expire together."""
        data = to_json({**json.loads(analysed.data), "amends": entry.seq})
        self._add("message", entry.scene, entry.time, data, analysed.native, analysed.terms)

    def add_record(self, record: Record) -> None:
        self.add_to_scene("record", encode_record(record), record.sources, record_terms(record))

    def _add(
        self,
        kind: EventKind,
        scene: str | None,
        since: float | None,
        data: str,
        native: str | None = None,
        blob: bytes | None = None,
    ) -> int:
        seq = self.view.head + len(self.events) + 1
        self.events.append(Event(seq, kind, scene, since, data, native, blob))
        return seq
