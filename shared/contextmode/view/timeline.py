"""Messages and records replayed from events: one session's, or all of a user's."""

import json
import math
import threading
from collections.abc import Sequence
from itertools import accumulate, pairwise
from sys import getsizeof

import numpy as np
from numpy.typing import NDArray

from contextmode.blocks import MessageKey
from contextmode.distill.ledger import Ledger
from contextmode.distill.rules import load_rules
from contextmode.records import Record
from contextmode.store.log import NEVER_WRITTEN, Event
from contextmode.store.payloads import PAYLOADS, MessageData, Payload, RecordData, Restore, Retire, Vectors
from contextmode.text.terms import TERMS_VERSION
from contextmode.text.tokens import Tokenizer
from contextmode.view.codec import (
    analysis_name,
    decode_message,
    decode_record,
    is_outdated,
    measure,
    record_terms,
)
from contextmode.view.earlier_records import needs_its_message
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory

_OBJECT_BYTES = 700
"""What the objects made from one event take, apart from their text."""
_SAME_MODEL = 0.05
"""Two embeddings of the probe sentence that are closer than this came from one model."""
_DECODED_AT_ONCE = 2000
"""Events parsed as one JSON array, which is much quicker than a call for each."""


class Timeline:
    """The messages and records that a log's events add up to, scene by scene. Hold `lock` while using it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.lock = threading.RLock()
        self.failed_at = 0.0
        """When the database last failed a holder of `lock`, by `time.monotonic`."""
        self._tokenizer = tokenizer
        self._analysis = analysis_name(tokenizer)
        self.reset()

    def reset(self) -> None:
        """Drop all that was replayed, so that it is read from the store again."""
        self.clock = NEVER_WRITTEN
        self.size = 0
        """Roughly the bytes it holds."""
        self.oldest = math.inf
        """When the retention period of its oldest event started."""
        self.items: dict[MessageKey, Entry | Record] = {}
        """Every message and record, retired ones too. A restored message moves to the end."""
        self.retired: set[MessageKey] = set()
        self.outdated: set[str] = set()
        """The sessions with messages that had to be analysed again, because an earlier version stored them."""
        self.source_texts: dict[MessageKey, str] = {}
        """While records are applied without their messages, the texts that those of format 1 need."""
        self.rewritten: dict[int, list[Entry]] = {}
        """The messages that words were erased from, by the checksums of what they were."""
        self._record_terms: dict[MessageKey, bytes] = {}
        self._vector_batches: list[tuple[str, Vectors, bytes]] = []
        self._rebuild()

    def history(self, scene: str) -> SceneHistory:
        if scene not in self.histories:
            self.histories[scene] = SceneHistory(scene)
        return self.histories[scene]

    def entry(self, key: MessageKey) -> Entry | None:
        item = self.items.get(key)
        return item if isinstance(item, Entry) else None

    def apply(self, session_ids: Sequence[str], new: Sequence[Event]) -> None:
        """Replay events, each of the session named beside it."""
        self._reordered = False
        for start in range(0, len(new), _DECODED_AT_ONCE):
            batch = new[start : start + _DECODED_AT_ONCE]
            text = f"[{','.join([event.data for event in batch])}]"
            # Twice, for the copies that plugins make of a text and that the index makes of terms and vectors.
            self.size += 2 * sum([getsizeof(event.data) + len(event.blob or b"") for event in batch])
            self.size += _OBJECT_BYTES * len(batch)
            ids = session_ids[start : start + _DECODED_AT_ONCE]
            for session_id, event, data in zip(ids, batch, json.loads(text), strict=True):
                if event.time is not None and event.time < self.oldest:
                    self.oldest = event.time
                if event.kind == MessageData.event_kind:
                    self._apply_message(session_id, event, MessageData.from_data(data))
                else:
                    self._apply(session_id, event, PAYLOADS[event.kind].from_data(data))
        if self._reordered:
            self._rebuild()

    def adopt_vectors(self, probe: NDArray[np.float32]) -> None:
        """Use the stored vectors of the model that embeds the probe sentence as `probe`."""
        for session_id, batch, blob in self._vector_batches:
            edges = list(accumulate(batch.counts or [1] * len(batch.seqs), initial=1))
            vectors = np.frombuffer(blob, "<f4").reshape(edges[-1], -1)
            if vectors.shape[1] != len(probe) or np.linalg.norm(vectors[0] - probe) > _SAME_MODEL:
                continue
            for seq, (start, stop) in zip(batch.seqs, pairwise(edges), strict=True):
                if entry := self.entry(key := (session_id, seq)):
                    entry.vectors = vectors[start:stop]
                    if key not in self.retired:
                        self.history(entry.scene).add_vector(entry)
        self._vector_batches.clear()

    def _apply(self, session_id: str, event: Event, data: Payload) -> None:
        match data:
            case RecordData():
                key = (session_id, event.seq)
                record = decode_record(data, session_id, event.scene, event.seq)
                record = self.items[key] = self._reframed(record) if needs_its_message(data) else record
                stored = event.blob if data.terms_version == TERMS_VERSION else None
                self._record_terms[key] = record_terms(record) if stored is None else stored
                self._place_record(record)
            case Retire():
                self.retired.update((session_id, seq) for seq in data.seqs)
                self._reordered = True
            case Restore():
                self._restore(session_id, data.seqs)
            case Vectors() if event.blob:
                self._vector_batches.append((session_id, data, event.blob))

    def _reframed(self, record: Record) -> Record:
        entry = self.entry(source := (record.session_id, record.sources[0]))
        text = entry.message.text if entry else self.source_texts.get(source, "")
        return load_rules().reframe(record, text)

    def _apply_message(self, session_id: str, event: Event, data: MessageData) -> None:
        key, message = (session_id, event.seq), decode_message(data, event.native)
        if event.blob is not None and data.analysis == self._analysis:
            (tokens, line_tokens), passages = data.tokens, event.blob
        else:
            (tokens, line_tokens), passages = measure(message, self._tokenizer)
            if is_outdated(data, self._tokenizer):
                self.outdated.add(session_id)
        # The history's copy of the name, or each message would keep its own row's.
        scene = self.history(str(event.scene)).scene
        entry = Entry(key, message, scene, tokens, line_tokens, passages, data.resent, event.time)
        entry.learn, entry.follows = data.learn, data.follows
        if event.native:
            self.size += len(event.native)
        if data.amends is not None:
            self._amend(self.entry((session_id, data.amends)), entry)
            return
        self.items[key] = entry
        self._place_entry(entry)
        for checksum in data.was:
            self.rewritten.setdefault(checksum, []).append(entry)

    def _amend(self, entry: Entry | None, newer: Entry) -> None:
        if entry is None:
            return
        # Blocks that are already built share the message, and need only its payload changed.
        entry.message.native, entry.message.translated, entry.cache = newer.message.native, None, None
        if entry.message != newer.message:
            entry.message, entry.tokens, entry.line_tokens = newer.message, newer.tokens, newer.line_tokens
            entry.passages, self._reordered = newer.passages, True

    def _restore(self, session_id: str, seqs: list[int]) -> None:
        self._reordered = True
        derived: dict[int, list[int]] = {seq: [] for seq in seqs}
        for item in self.items.values():
            if isinstance(item, Record) and item.session_id == session_id:
                # A record follows the last of its messages to come back.
                sources = [seq for seq in item.sources if seq in derived]
                if sources:
                    derived[sources[-1]].append(item.seq)
        for seq, records in derived.items():
            self.retired.discard((session_id, seq))
            for key in ((session_id, moved) for moved in (seq, *records)):
                if key in self.items:
                    self.items[key] = self.items.pop(key)

    def _rebuild(self) -> None:
        self.histories: dict[str, SceneHistory] = {}
        self.live: list[Entry] = []
        """The messages of every scene that are not retired."""
        self.promoted = Ledger()
        for key, item in self.items.items():
            if isinstance(item, Record):
                self._place_record(item)
            elif key not in self.retired:
                self._place_entry(item)

    def _place_entry(self, entry: Entry) -> None:
        self.live.append(entry)
        history = self.history(entry.scene)
        history.add_entry(entry)
        if entry.vectors is not None:
            history.add_vector(entry)

    def _place_record(self, record: Record) -> None:
        if self.retired and any((record.session_id, seq) in self.retired for seq in record.sources):
            return
        if record.scene is None:
            self.promoted.add(record)
            return
        self.history(record.scene).add_record(record, self._record_terms[record.session_id, record.seq])
        if self.promoted.facts and record.kind != "summary":
            self.promoted.revise(record)
