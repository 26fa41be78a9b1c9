"""Ranking passages: what comes first, what the probabilities mean, and what an embedder adds."""

import json
import math
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, Policy
from contextmode.distill.rules import load_rules
from contextmode.messages import Message
from contextmode.modes.request import read_question
from contextmode.recall.corpus import Corpus, CorpusSnapshot, Indexed
from contextmode.recall.passages import pack_passages
from contextmode.recall.query import make_query
from contextmode.recall.rank import rank
from contextmode.store.payloads import Vectors
from tests.core.chats import START, sent, small_talk, tool_step, turn
from tests.core.test_recall import BICYCLE, BY_MEANING, Embedder

KEY = "The spare key hangs behind the boathouse door."
LONG = "The committee met again and read the minutes aloud. " * 80 + f"\n\n{BICYCLE} " + "It rained. " * 30


def corpus_of(*batches):
    corpus = Corpus()
    for batch in batches:
        corpus.extend(
            Indexed(
                passages=pack_passages(Message(message["role"], message["content"])),
                tokens=3 + len(message["content"]) // 4,
                role=message["role"],
                name=None,
                time=message["at"].timestamp(),
                starts_sitting=False,
                lasting=0,
                is_personal=False,
            )
            for message in batch
        )
    return corpus


def ranked(corpus, question, hidden=(), room=200, size=None, vector=None):
    size = corpus.size if size is None else size
    query = read_question(question, load_rules(()), START + timedelta(10))
    query.vector = vector
    return rank(CorpusSnapshot(corpus, size), query, hidden, room, range(max(0, size - 2), size))


def recalled(messages, question, **options):
    ranking = ranked(corpus_of(messages), question, **options)
    return [messages[match.position]["content"][match.start : match.end] for match in ranking.matches]


def amid(*messages, after=60):
    return [*small_talk(10), *messages, *small_talk(after)]


TEXTS = st.lists(
    st.sampled_from(["key ", "door? ", "钥匙", "ключ ", "I ", "\n\n", "tide " * 90]), max_size=5
).map("".join)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=6), TEXTS, st.integers(0, 12))
def test_probabilities_add_up_and_depend_only_on_the_messages_searched(turns, question, size):
    messages = [message for said in turns for message in turn(*said)]
    size = min(size, len(messages))
    hidden = range(min(1, size))
    ranking = ranked(corpus_of(messages[:size]), question, hidden)
    within_more = ranked(corpus_of(*([message] for message in messages)), question, hidden, size=size)
    for one, other in zip(ranking, within_more, strict=True):
        assert np.array_equal(one, other)
    assert 0 <= ranking.need <= 1 and sum(match.probability for match in ranking.matches) <= 1 + 1e-9
    assert all(match.probability > 0 and 0 < match.position < size for match in ranking.matches)


@pytest.mark.parametrize("after", [60, 1500], ids=["all weighed", "likeliest weighed"])
@pytest.mark.parametrize("question", ["Where is the spare key?", "Where did I put my spare key?"])
def test_the_one_match_is_likeliest_whoever_said_it(question, after):
    messages = amid(*turn("Hm.", KEY), after=after)
    best = max(ranked(corpus_of(messages), question).matches, key=lambda match: match.probability)
    assert messages[best.position]["content"] == KEY and best.is_hit and best.probability > 0.15


@pytest.mark.parametrize(
    ("said", "question", "wanted"),
    [
        (turn("What is the gate code?", "It is 4471."), "What was the gate code?", "It is 4471."),
        (turn("Hm.", "The puppy chewed a slipper."), "Which pets are there?", "The puppy chewed a slipper."),
        (turn("嗯。", "我母亲住在苏州。"), "妈妈在哪？", "我母亲住在苏州。"),
        (turn("Hm.", "Lentil stew.", START + timedelta(9)), "What was cooked yesterday?", "Lentil stew."),
        (
            [*turn("Hm.", "The landlord is Okonkwo."), *small_talk(20), *turn("Hm.", "Okonkwo: 555 0114.")],
            "Who is the landlord?",
            "Okonkwo: 555 0114.",
        ),
    ],
    ids=["answer", "related word", "related Chinese word", "period", "second hop"],
)
@pytest.mark.parametrize("after", [60, 1100], ids=["all weighed", "likeliest weighed"])
def test_a_passage_without_the_questions_words_is_found(said, question, wanted, after):
    assert wanted in recalled(amid(*said, after=after), question)


def test_a_bare_follow_up_finds_what_is_like_the_turn_before_it():
    messages = amid(*turn("Hm.", KEY)) + turn("Is the boathouse locked?", "The boathouse door is locked.")
    assert KEY in recalled(messages, "Elaborate.")


def test_a_question_about_nothing_that_was_said_needs_next_to_nothing():
    assert (
        sum(match.probability for match in ranked(corpus_of(amid()), "Where is my xylophone?").matches) < 0.1
    )


def test_new_evidence_comes_before_a_repeat():
    boats = [f"We rowed the boat {name}." for name in ("Osprey", "Osprey", "Osprey", "Kestrel")]
    messages = [message for boat in boats for message in (*turn("Hm.", boat), *small_talk(5))]
    found = [text for text in recalled(amid(*messages), "Which boats were rowed?") if text in boats]
    assert set(found[:2]) == set(boats)


@pytest.mark.parametrize(
    ("question", "is_about_the_past"),
    [
        ("Where did you say the spare key was?", True),
        ("where is the spare key", True),
        ("之前说的备用钥匙在哪里", True),
        ("Make the part about comets shorter.", False),
        ("Now write a poem. Keep it light, and end on a rhyme.", False),
    ],
)
def test_need_tells_a_question_about_the_past_from_a_follow_up(question, is_about_the_past):
    corpus = corpus_of(amid(*turn("Hm.", KEY), after=20))
    assert (ranked(corpus, question).need > 0.5) == is_about_the_past


@pytest.mark.parametrize("question", ["Where is the spare key?", "I am locked out again."])
def test_with_an_embedder_the_best_by_words_and_the_best_by_meaning_are_both_kept(question):
    messages = amid(
        *turn("Hm.", KEY), *small_talk(10), *turn("Hm.", BICYCLE), *small_talk(10), *turn("Hm.", "Locked.")
    )
    corpus, random = corpus_of(messages), np.random.default_rng(0)
    vectors = random.normal(size=(len(messages), 64)).astype(np.float32) / math.sqrt(64)
    for position, vector in enumerate(vectors):
        corpus.set_vectors(position, vector[None])
    nearest = vectors[[message["content"] for message in messages].index(BICYCLE)]
    found = [
        messages[match.position]["content"] for match in ranked(corpus, question, vector=nearest).matches
    ]
    assert BICYCLE in found and (KEY if "key" in question else "Locked.") in found


def with_embedder(path, embedder):
    return ContextMode(path, policy=Policy(max_tokens=1000, query_timeout=60), embedder=embedder)


def test_the_end_of_a_long_message_is_embedded_and_calls_are_masked_first(tmp_path):
    with with_embedder(tmp_path / "memory.db", embedder := Embedder()) as memory:
        session = memory.session("chat")
        step = tool_step("c1", "Done.", json.dumps({"host": "depot", "password": "plum tree gate"}))
        session.extend(amid(*turn("Hm.", LONG), {"role": "user", "content": "Go."}, *step, *turn("Hm.")))
        memory.flush()
        assert BICYCLE in sent(session.build(BY_MEANING))
    assert "depot" in str(embedder.texts) and "plum" not in str(embedder.texts)


def test_vectors_of_whole_messages_stay_in_use_and_only_long_ones_are_embedded_again(tmp_path):
    messages = amid(*turn("Hm.", BICYCLE), *turn("Hm.", LONG.replace(BICYCLE, "")))
    with ContextMode(tmp_path / "memory.db") as memory:
        session = memory.session("chat")
        session.extend(messages)
        scope = session._scope
        with scope.read() as view:
            seqs = [entry.seq for entry in view.live]
        blob = np.array(Embedder()(["probe", *(message["content"] for message in messages)]), "<f4").tobytes()
        scope.runtime.views.write(
            scope.address, scope.scene, lambda batch: batch.add(Vectors(seqs), seqs, blob)
        )
    with with_embedder(tmp_path / "memory.db", embedder := Embedder()) as memory:
        assert BICYCLE in sent(memory.session("chat").build(BY_MEANING))
        memory.flush()
    assert BICYCLE not in embedder.texts and any("committee" in text for text in embedder.texts)


def test_a_cross_encoder_can_raise_a_passage_from_far_down():
    class CrossEncoder:
        def predict(self, pairs):
            return [float("crate 2 " in text) for _, text in pairs]

    messages = [
        message
        for n in range(40)
        for message in turn("Hm.", f"The lantern in crate {n} " + "is packed " * 20)
    ]
    found = []
    for reranker in (None, CrossEncoder()):
        session = ContextMode(policy=Policy(max_tokens=600, query_timeout=60), reranker=reranker).session(
            "chat"
        )
        session.extend(amid(*turn("Hm.", "A lantern. " * 3), *messages))
        found.append("crate 2 " in sent(session.build("Which lantern was it?")))
    assert found == [False, True]


def test_what_a_question_borrows_from_the_latest_turn_does_not_make_it_a_follow_up():
    corpus = corpus_of(amid(*turn("Hm.", KEY)) + turn("I like the Hotel Miramar."))
    query = make_query("Who has the spare key to it?", lambda text: False, START, lambda: ["Hotel Miramar"])
    assert rank(CorpusSnapshot(corpus, corpus.size), query, [], 200).need > 0.5


def test_a_question_is_embedded_without_its_speakers_name_and_with_its_secrets_masked():
    asked = []

    def embed(texts):
        asked.extend(texts)
        return [[1.0, len(text)] for text in texts]

    with ContextMode(policy=Policy(max_tokens=600, query_timeout=60), embedder=embed) as memory:
        session = memory.session("chat")
        session.extend([{"role": "user", "name": "Rosa", "content": KEY}, *small_talk(60)])
        session.build("Where is Rosa's key? The password is Rosa!4417x")
    [question] = [text for text in asked if text.startswith("Where is")]
    assert question.startswith("Where is key?") and "4417" not in question
