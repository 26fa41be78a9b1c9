"""Turns that left the window come back when they bear on the question."""

import threading

import pytest

from contextmode import ContextMode, Policy
from contextmode.evaluate import count_tokens
from contextmode.tools import search_history
from tests.core.chats import CARD, START, new_session, section, sent, small_talk, turn

BICYCLE = "We keep the tandem behind the shed."
BY_MEANING = "Whereabouts is that two-seater?"


@pytest.mark.parametrize(
    ("language", "said", "question"),
    [
        ("en", "The spare keys hang behind the boathouse door.", "Where is the spare key?"),
        ("zh", "备用钥匙挂在船屋的门后面。", "备用钥匙在哪里？"),
    ],
)
def test_a_turn_comes_back_with_its_speaker_and_date(language, said, question):
    session = new_session()
    session.extend(small_talk(20, language))
    session.add("assistant", said, name="Marta", at=START)
    session.extend(small_talk(100, language))
    prompt = session.build(question)
    assert f"Marta: {said}" in section(prompt, "recalled")
    assert "2026-03-02" in prompt.to_openai()[-1]["content"]
    assert f"[2026-03-02] Marta: {said}" in search_history(session, question)


@pytest.mark.parametrize(
    ("language", "thanks"), [("en", "Thanks!"), ("en", "ok, thank you"), ("zh", "好的，谢谢！")]
)
def test_thanks_recalls_nothing(language, thanks):
    session = new_session()
    session.extend(turn(thanks) + small_talk(100, language))
    assert session.build(thanks).to_openai()[-1]["content"] == thanks


@pytest.mark.parametrize(
    ("language", "priced", "latest", "question", "ask"),
    [
        (
            "en",
            "A night at the Hotel Miramar came to ninety.",
            "I loved the Hotel Miramar.",
            "And how much was it?",
            "ask",
        ),
        ("zh", "玉渊潭公园的门票是三十。", "我觉得玉渊潭公园很不错。", "它多少钱？", "询问"),
    ],
)
def test_a_follow_up_searches_with_recent_mentions_and_lists_them(language, priced, latest, question, ask):
    session = new_session()
    session.extend(small_talk(20, language) + turn("?", priced) + small_talk(100, language) + turn(latest))
    prompt = session.build(question)
    assert priced in sent(prompt)
    assert section(prompt, "mentions").strip("- \n").split(";")[0] in latest
    assert ask in prompt.to_openai()[-1]["content"]


def test_chinese_is_searched_without_spaces():
    session = new_session()
    session.extend(turn("请记住预算不能超过五万元") + small_talk(30, "zh"))
    assert session.search("预算")[0]["content"] == "请记住预算不能超过五万元"


@pytest.mark.parametrize(
    "text",
    [
        "今天的天气很好，我们去公园散步吧。",
        "今日は天気がいいので散歩しましょう。",
        "오늘은 날씨가 좋아서 산책을 갑니다.",
    ],
)
def test_the_estimate_errs_high_in_every_script(text):
    session = ContextMode(policy=Policy(max_tokens=500), tokenizer="estimate").session("chat")
    session.extend(turn(text * 6, text * 6) * 20)
    prompt = session.build(text)
    assert count_tokens(prompt.to_openai()) <= prompt.tokens <= 500


class Embedder:
    """Knows that a tandem is a two-seater, and nothing else."""

    def __init__(self, axis=0):
        self.axis, self.texts = axis, []

    def __call__(self, texts):
        self.texts += texts
        places = [self.axis if "tandem" in text or "two-seater" in text else self.axis + 1 for text in texts]
        return [[float(place == axis) for axis in range(4)] for place in places]


def with_bicycle(memory):
    session = memory.session("chat")
    session.extend(small_talk(10) + turn("Hm.", BICYCLE) + small_talk(60))
    return session


def open_memory(store=None, **options):
    return ContextMode(
        store, policy=Policy(max_tokens=1000, query_timeout=options.pop("timeout", 60)), **options
    )


def test_an_embedder_adds_meaning_and_its_vectors_are_stored(tmp_path):
    assert BICYCLE not in sent(with_bicycle(open_memory()).build(BY_MEANING))
    with open_memory(tmp_path / "memory.db", embedder=Embedder()) as memory:
        session = with_bicycle(memory)
        memory.flush()
        assert BICYCLE in sent(session.build(BY_MEANING))
    with open_memory(tmp_path / "memory.db", embedder=(embedder := Embedder())) as memory:
        assert BICYCLE in sent(memory.session("chat").build(BY_MEANING))
        memory.flush()
    assert BICYCLE not in embedder.texts


def test_another_models_vectors_are_not_used(tmp_path):
    with open_memory(tmp_path / "memory.db", embedder=Embedder()) as memory:
        with_bicycle(memory)
        memory.flush()
    with open_memory(tmp_path / "memory.db", embedder=(other := Embedder(axis=2))) as memory:
        memory.session("chat").build(BY_MEANING)
        memory.flush()
        assert other.texts.count(BICYCLE) == 1
        assert BICYCLE in sent(memory.session("chat").build(BY_MEANING))


def test_messages_are_embedded_off_the_turns_path():
    release, finished, embed = threading.Event(), threading.Event(), Embedder()

    def slow(texts):
        if len(texts) > 1:
            release.wait(60)
            finished.set()
        return embed(texts)

    memory = open_memory(embedder=slow)
    assert BICYCLE in sent(with_bicycle(memory).build("Where is the tandem?"))
    assert not finished.is_set()
    release.set()
    assert memory.flush(60) and BICYCLE in embed.texts


FAULTS = {
    "raises": lambda *_: 1 / 0,
    "nothing": lambda *_: None,
    "too few": lambda *_: [],
    "not numbers": lambda *given: [[float("nan")]] * len(given[-1]),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("model", ["embedder", "reranker"])
def test_a_broken_embedder_or_reranker_is_reported_and_harmless(model, fault):
    memory = open_memory(**{model: FAULTS[fault]})
    prompt = with_bicycle(memory).build("Where is the tandem?")
    assert BICYCLE in sent(prompt)
    assert model in prompt.explain()
    assert memory.metrics()["helper_failures"] > 0


@pytest.mark.parametrize("model", ["embedder", "reranker"])
def test_a_build_goes_on_without_a_model_that_hangs(model):
    release = threading.Event()
    session = with_bicycle(open_memory(timeout=0.01, **{model: lambda *_: release.wait(60)}))
    prompts = [session.build("Where is the tandem?") for _ in range(2)]
    release.set()
    assert all(BICYCLE in sent(prompt) and "timed out" in prompt.explain() for prompt in prompts)


@pytest.mark.parametrize("wanted", ["crate 3 ", "crate 17 "])
def test_a_reranker_decides_which_matches_get_the_room(wanted):
    asked = []

    def reranker(question, texts):
        asked.append(question)
        return [float(wanted in text) for text in texts]

    session = open_memory(reranker=reranker).session("chat")
    for n in range(25):
        session.extend(
            turn("Hm.", f"The lantern in crate {n} is packed. " + "It lies under straw and felt. " * 8)
        )
    session.extend(small_talk(60))
    assert wanted in section(session.build(f"Which lantern did I buy with {CARD}?"), "recalled")
    assert asked and CARD not in asked[0]
