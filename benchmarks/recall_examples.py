"""The examples that recall's weights are fitted on: a query, a history, and the passages that were needed."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks.embeddings import MiniLM
from benchmarks.suites import SUITES, XQUAD_LANGUAGES, Messages, beam_chat, filler, read
from contextmode import ContextMode
from contextmode.distill.rules import load_rules
from contextmode.evaluate.measures import word_runs
from contextmode.modes.request import latest_terms, read_question
from contextmode.recall.corpus import CorpusSnapshot
from contextmode.recall.passages import searchable_text, texts_for_models, unpack_passages
from contextmode.recall.query import Query, weigh_terms, without_names
from contextmode.text.terms import term_ids, words
from contextmode.view.history import SceneHistory

QUESTION_SETS = {
    "locomo": ["locomo"],
    "longmemeval": ["longmemeval"],
    "prefeval": ["prefeval"],
    "crosswoz": ["crosswoz"],
    "beam": ["beam"],
    "locomo-plus": ["locomo-plus"],
    "xquad": [f"xquad-{language}" for language in XQUAD_LANGUAGES],
}
"""Each data set's retention suites."""
EMBEDDED_CASES = {
    "longmemeval": 30,
    "crosswoz": 3,
    "xquad-de": 0,
    "xquad-ar": 0,
    "xquad-hi": 0,
    "xquad-th": 0,
}
"""Where not all histories are embedded, how many are. MiniLM reads only English, but two other scripts stay
in so that the weights allow for an embedder that is of no use."""
TURN_SETS = ("beam", "prefeval_filler", "crosswoz", "tau_airline")

# An ordinary turn is an example once this many messages precede it, and one in so many is taken.
_LEAST_HISTORY, _EVERY = 8, 2
_SHORT_MESSAGES = Path(__file__).with_name("short_messages.toml")
# A short message is sent at so many points of each set, and questions become keywords in so many histories.
_POINTS, _KEYWORD_CASES = 2, 10


class Example(NamedTuple):
    corpus: CorpusSnapshot
    query: Query
    previous: range
    """The positions of the latest turn."""
    needed: dict[int, float]
    """The passages that were needed, each with its part in the need."""


def questions(folder: Path, suite: str, embedder: MiniLM | None = None) -> Iterator[Example]:
    """A retention suite's probes. A passage is needed if it overlaps the evidence."""
    cases = list(SUITES[suite].load(folder, "all"))
    for case in cases[: EMBEDDED_CASES.get(suite) if embedder else None]:
        history = _loaded(case.messages)
        if embedder:
            _embed(history, embedder)
        for probe in case.probes:
            corpus, query, previous = _asked(history, len(history.entries), probe.question)
            names = [speaker.name for speaker in corpus.named_in(query.weights)]
            query.vector = embedder([without_names(query.text, names)])[0] if embedder else None
            needed = _holding(history, corpus, probe.evidence)
            if needed and query.weights:
                yield Example(corpus, query, previous, dict.fromkeys(needed, 1.0))


def ordinary_turns(folder: Path, name: str) -> Iterator[Example]:
    """Real turns. A passage from before the latest turn is needed as far as the reply repeated its words."""
    for chat in _chats(folder, name):
        history, holders, numbered = _loaded(chat), defaultdict(list), 0
        for position, entry in enumerate(history.entries[:-1]):
            text = searchable_text(entry.message)
            if (
                position >= _LEAST_HISTORY
                and entry.message.role == "user"
                and not history.turn_of(position) % _EVERY
            ):
                corpus, query, previous = _asked(history, position, text)
                latest, needed = corpus.passages_of(previous).start, Counter[int]()
                for run in word_runs(searchable_text(history.entries[position + 1].message)) - word_runs(
                    text
                ):
                    if holders[run] and holders[run][-1] < latest:
                        needed.update(dict.fromkeys(holders[run], 1 / len(holders[run])))
                if query.weights:
                    yield Example(corpus, query, previous, needed)
            for passage in unpack_passages(entry.passages):
                for run in word_runs(text[passage.start : passage.end]):
                    holders[run].append(numbered)
                numbered += 1


def short_messages(folder: Path, kind: str) -> Iterator[Example]:
    """Each message of one kind in short_messages.toml, at a few points of real chats."""
    random, written = Random(0), tomllib.loads(_SHORT_MESSAGES.read_text("utf-8"))[kind]
    for name, language in (("prefeval_filler", "en"), ("beam", "en"), ("crosswoz", "zh")):
        histories = [_loaded(chat) for chat in _chats(folder, name)[:3]]
        for text in re.split(r" \| |\n", written[language].strip()) * _POINTS:
            history = random.choice(histories)
            size = random.choice([at for at in history.turn_starts if at >= _LEAST_HISTORY])
            corpus, query, previous = _asked(history, size, text)
            if query.weights:
                yield Example(corpus, query, previous, {})


def keywords(folder: Path, suite: str) -> Iterator[Example]:
    """A suite's questions as people type them into a search box: only their rarest two or three words."""
    for case in list(SUITES[suite].load(folder, "all"))[:_KEYWORD_CASES]:
        history = _loaded(case.messages)
        size = len(history.entries)
        for number, probe in enumerate(case.probes):
            weights = history.snapshot(size).index.search(weigh_terms(probe.question))[1]
            own = {word: weights.get(ids[0], 0) for word in words(probe.question) if (ids := term_ids(word))}
            kept = sorted(own, key=own.__getitem__)[-2 - number % 2 :]
            if kept:
                yield Example(*_asked(history, size, " ".join(word for word in own if word in kept)), {})


def _chats(folder: Path, name: str) -> list[Messages]:
    if name == "beam":
        return list(map(beam_chat, read(folder, name)))
    if name == "crosswoz":
        return [case.messages for case in SUITES[name].load(folder, "all")][:3]
    return [filler(folder)] if name == "prefeval_filler" else [run["traj"] for run in read(folder, name)]


def _loaded(messages: Messages) -> SceneHistory:
    with ContextMode() as memory:
        session = memory.session("chat")
        session.extend(messages)
        with session._scope.read() as view:
            return view.history(session._scope.scene)


def _embed(history: SceneHistory, embedder: MiniLM) -> None:
    texts = [list(texts_for_models(entry.message, str).values()) for entry in history.entries]
    vectors = embedder([text for own in texts for text in own])
    by_message = np.split(vectors, np.cumsum([len(own) for own in texts])[:-1])
    for entry, own in zip(history.entries, by_message, strict=True):
        entry.vectors = own
        history.add_vector(entry)


def _asked(history: SceneHistory, size: int, question: str) -> tuple[CorpusSnapshot, Query, range]:
    now = (history.entries[size - 1].message.at or datetime.now(UTC)) + timedelta(minutes=1)
    previous = range(history.turn_starts[history.turn_of(size - 1) - 1], size)
    query = read_question(question, load_rules(()), now, latest=partial(latest_terms, history, size))
    return history.snapshot(size), query, previous


def _holding(history: SceneHistory, corpus: CorpusSnapshot, evidence: Sequence[str]) -> list[int]:
    """The passages that overlap the evidence. A piece that stands in several places is taken near the rarest."""
    texts = [entry.message.text for entry in history.entries]
    places = {
        piece: [n for n, text in enumerate(texts) if piece in text] for piece in map(str.strip, evidence)
    }
    if not places or not all(places.values()):
        return []
    anchor, found = min(places.values(), key=len)[-1], []
    for piece, positions in places.items():
        position = min(positions, key=lambda position: abs(position - anchor))
        own, start = np.array(corpus.passages_of(range(position, position + 1))), texts[position].find(piece)
        spans = corpus.passages[own]
        found += own[(spans["start"] < start + len(piece)) & (spans["end"] > start)].tolist()
    return found
