"""One scene's live messages and records, in order."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import accumulate
from typing import Any

from contextmode.blocks import MessageKey
from contextmode.distill.ledger import Ledger
from contextmode.recall.corpus import Corpus, CorpusSnapshot, Indexed
from contextmode.recall.index import Index
from contextmode.recall.passages import unpack_passages
from contextmode.records import Fact, Record
from contextmode.text.written_calls import is_output
from contextmode.view.entry import Entry

# A longer silence than this starts a new sitting, as it starts a new visit in web analytics.
SITTING_BREAK_SECONDS = 30 * 60
# A long history is indexed in batches, which bounds the memory that loading it takes.
_INDEXED_AT_ONCE = 10_000
# The cache holds a few prompts' worth of blocks, and is emptied when it has more.
_CACHED_ITEMS = 2000
_PERSONAL = ("preference", "constraint")


class CacheKey[T]:
    """The base of the keys of `SceneHistory.cached`, where `T` is the type of the value.

    A key is a frozen dataclass with a field for everything that its value depends on.
    """

    __slots__ = ()


class SceneHistory:
    """A scene's messages and the facts and summaries drawn from them.

    A message's position is its index in `entries`. The history only grows: when messages are retired, the view
    builds a new one.
    """

    def __init__(self, scene: str) -> None:
        self.scene = scene
        self.entries: list[Entry] = []
        self.positions: dict[MessageKey, int] = {}
        self.turn_starts: list[int] = []
        """Where each turn starts in `entries`. Whatever precedes the first user message is a turn too."""
        self.tool_results: list[int] = []
        self.flagged: list[Entry] = []
        """Messages with a priority above background."""
        self.last_signed = -1
        """The position of the latest reply with signed reasoning."""
        self.ledger = Ledger()
        self.facts_by_kind: defaultdict[tuple[str, bool], list[Fact]] = defaultdict(list)
        """Facts from messages, by kind and by whether they have a key."""
        self.facts_by_key: defaultdict[str, dict[str, list[Fact]]] = defaultdict(dict)
        """Those that have a key, by kind and then by key."""
        self.revision = 0
        """Changes whenever what is known about earlier messages may have."""
        self.given: list[Fact] = []
        """Facts from the application, which no message can bring back."""
        self.summaries: list[Record] = []
        self.searchable: list[tuple[Fact, bytes]] = []
        self.fact_positions: dict[Fact, int] = {}
        self._fact_index = Index()
        self._corpus = Corpus()
        self._snapshot = CorpusSnapshot(self._corpus, 0)
        self._new_vectors: list[int] = []
        """A heap of the positions of messages whose vectors the corpus does not have yet."""
        self._embedded = 0
        self._offsets: dict[int | None, list[int]] = {}
        self._cache: dict[CacheKey[Any], Any] = {}

    def add_entry(self, entry: Entry) -> None:
        position, message = len(self.entries), entry.message
        entry.facts = ()
        self.entries.append(entry)
        self.positions[entry.key] = position
        is_result = message.role == "tool" or (position and is_output(self.entries[-2].message, message))
        if (message.role == "user" and not is_result) or not position:
            self.turn_starts.append(position)
        if is_result:
            self.tool_results.append(position)
        if message.priority != "background":
            self.flagged.append(entry)
        if message.signed:
            self.last_signed = position

    def add_record(self, record: Record, terms: bytes) -> None:
        if record.kind == "summary":
            self.summaries.append(record)
            self.searchable.append((Fact(record), terms))
            return
        fact = self.ledger.add(record)
        self.revision = self.ledger.revision
        if fact:
            self.fact_positions[fact] = len(self.searchable)
            self.searchable.append((fact, terms))
            if record.origin == "app":
                self.given.append(fact)
            else:
                self.facts_by_kind[record.kind, record.key is not None].append(fact)
                if fact.key:
                    self.facts_by_key[fact.kind].setdefault(fact.key, []).append(fact)
            if (position := self.position_of(record)) is not None:
                self.entries[position].facts += (fact,)

    def add_vector(self, entry: Entry) -> None:
        heappush(self._new_vectors, self.positions[entry.key])

    def without_vectors(self, most: int) -> list[Entry]:
        """The earliest messages that still need embedding."""

        def needs_one(entry: Entry) -> bool:
            if entry.vectors is None:
                return bool(entry.message.text.strip() or entry.message.tool_calls)
            # A long message with one vector was embedded whole, as format 1 did it.
            return len(entry.vectors) == 1 and len(list(unpack_passages(entry.passages))) > 1

        while self._embedded < len(self.entries) and not needs_one(self.entries[self._embedded]):
            self._embedded += 1
        return list(filter(needs_one, self.entries[self._embedded : self._embedded + most]))

    def position_of(self, record: Record) -> int | None:
        """Where the last message that a record came from is."""
        return self.positions.get((record.session_id, record.sources[-1])) if record.sources else None

    def is_from(self, fact: Fact, start: int) -> bool:
        """Whether a fact came from the message at `start` or a later one."""
        position = self.position_of(fact.record)
        return position is not None and position >= start

    def outdated(self, position: int) -> list[Fact]:
        """The ended facts that a message states, or that a reply repeats from the message before it."""
        if not self.ledger.ended:
            return []
        entry = self.entries[position]
        ended = [fact for fact in entry.facts if fact.status != "current"]
        if position and entry.message.role == "assistant":
            for fact in self.entries[position - 1].facts:
                if fact.status != "current" and fact.value and fact.value in entry.message.text:
                    ended.append(fact)
        return ended

    def later_words(self, position: int) -> list[Record]:
        """Return what was said later that bears on a user's message, or on the values that a reply repeats."""
        entry = self.entries[position]
        message, facts = entry.message, entry.facts
        if message.role == "assistant" and position:
            facts = tuple(f for f in self.entries[position - 1].facts if f.value and f.value in message.text)
        statements = [fact.record for fact in facts if fact.status == "current" and fact.record.weight]
        if message.role == "user":
            # Even where nothing was kept, the next message may correct it.
            session_id, seq = entry.key
            statements.append(
                Record("fact", "", speaker=message.speaker, session_id=session_id, sources=(seq,))
            )
        found = (later for record in statements for later in self.ledger.later_words(record))
        return [later for later in {r.text: r for r in found}.values() if later.sources != (entry.seq,)]

    def turn_of(self, position: int) -> int:
        """The number of the turn that holds a message, from 1."""
        return bisect_right(self.turn_starts, position)

    def offsets(self, tool_cap: int | None = None) -> list[int]:
        """The tokens before each message and after the last, counting tool results up to `tool_cap`."""
        offsets = self._offsets.setdefault(tool_cap if self.tool_results else None, [0])
        new = self.entries[len(offsets) - 1 :]
        if tool_cap is None or not self.tool_results:
            sizes = [entry.tokens for entry in new]
        else:
            sizes = [min(e.tokens, tool_cap) if e.message.role == "tool" else e.tokens for e in new]
        offsets[-1:] = accumulate(sizes, initial=offsets[-1])
        return offsets

    def cached[T](self, key: CacheKey[T], make: Callable[[], T]) -> T:
        """Keep what is costly to make for as long as the messages it was made from are live."""
        value: T | None = self._cache.get(key)
        if value is None:
            if len(self._cache) > _CACHED_ITEMS + len(self.turn_starts) // 4:
                self._cache.clear()
            value = self._cache[key] = make()
        return value

    def snapshot(self, size: int) -> CorpusSnapshot:
        """The first messages, ready to be searched. The index is brought up to date only when it is used."""
        corpus = self._corpus
        while new := self.entries[corpus.size : min(size, corpus.size + _INDEXED_AT_ONCE)]:
            corpus.extend(self._indexed(new))
        while self._new_vectors and self._new_vectors[0] < corpus.size:
            position = heappop(self._new_vectors)
            corpus.set_vectors(position, self.entries[position].vectors)
        if self._snapshot.size != size:
            self._snapshot = CorpusSnapshot(corpus, size)
        return self._snapshot

    @property
    def fact_index(self) -> Index:
        """An index of `searchable`."""
        if new := self.searchable[self._fact_index.size :]:
            self._fact_index.extend([terms for _, terms in new])
        return self._fact_index

    def matching_facts(self, query: Mapping[int, float]) -> Iterator[tuple[float, Fact]]:
        """The facts that have any of the query's terms, with their scores, best first. Later ones win ties."""
        scores, _ = self.fact_index.search(query)
        positions = scores.nonzero()[0][::-1]
        for position in positions[(-scores[positions]).argsort(kind="stable")].tolist():
            yield scores[position], self.searchable[position][0]

    def _indexed(self, new: list[Entry]) -> Iterator[Indexed]:
        previous = self.entries[self._corpus.size - 1] if self._corpus.size else None
        for entry in new:
            message = entry.message
            # What the llm adds later is left out, or workers that indexed at different times would differ.
            stated = [fact.record for fact in entry.facts if fact.record.origin == "rule"]
            lasting = max([record.weight for record in stated]) if stated else 0
            is_personal = message.role == "user" and any(record.kind in _PERSONAL for record in stated)
            time = message.at.timestamp() if message.at else math.nan
            is_first = previous is None or starts_sitting(previous, entry)
            tokens = entry.line_tokens or entry.tokens
            yield Indexed(
                entry.passages, tokens, message.role, message.name, time, is_first, lasting, is_personal
            )
            previous = entry


def starts_sitting(previous: Entry, entry: Entry) -> bool:
    """Whether a message comes after a long silence, or from another session than the one before it."""
    before, now = previous.message.at, entry.message.at
    if previous.key[0] != entry.key[0]:
        return True
    return (
        before is not None and now is not None and abs((now - before).total_seconds()) > SITTING_BREAK_SECONDS
    )
