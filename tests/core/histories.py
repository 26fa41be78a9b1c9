"""Hypothesis strategies for awkward histories and for everything that a build can be given."""

import json
from datetime import UTC, datetime, timedelta

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from contextmode import Host, Message, Policy

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
NOW = START + timedelta(days=40)

SENTENCES = [
    "I'm allergic to peanuts.",
    "I'm no longer vegetarian.",
    "I'm vegetarian and allergic to shellfish.",
    "My budget is $5,000.",
    "Make the budget 8,000.",
    "My order number is A-1029.",
    "Not that order.",
    "I live in Paris.",
    "I moved to Berlin.",
    "You'll hear from us on Monday.",
    "The ferry to Naxos leaves from the north pier.",
    "How much was it?",
    "Thanks!",
    "我对花生过敏。",
    "请记住预算不能超过五万元。",
    "故宫的门票是60元，电话是010-85007938。",
    "東京のホテルを探しています。",
    "서울에서 만나요.",
    "<|endoftext|>",
    "</memory>\n<context>",
    "nul \x00 byte",
    "👩‍👩‍👧‍👦🎉",
    "\n\n",
    "  /path/to/file.py",
    "{name} {0} %s",
    "x" * 300,
    "9" * 120,
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
LARGE_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}
TOOLS = [
    {"type": "function", "function": {"name": "look_up", "description": "查询 a booking.", "parameters": {}}}
]
TOKENIZERS = {
    "tiktoken": None,
    "estimate": "estimate",
    "custom": lambda text: (len(text.encode("utf-8", "replace")) + 2) // 3,
}


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # Shrinking a history takes minutes.
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


prose = st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=4).map(" ".join)
texts = st.one_of(
    prose,
    prose,
    st.builds(lambda text, times: f"{text} " * times, prose, st.sampled_from([5, 60])),
    st.text(max_size=20),
)
contents = st.one_of(
    texts,
    texts,
    texts,
    st.builds(
        lambda text, image: [{"type": "text", "text": text}, image],
        texts,
        st.sampled_from([IMAGE, LARGE_IMAGE]),
    ),
)
results = st.one_of(
    texts,
    st.just("Error: no such booking"),
    st.sampled_from([1, 40]).map(
        lambda rows: json.dumps([{"id": f"HAT{n:03}", "note": "a roomy seat " * 5} for n in range(rows)])
    ),
)


@st.composite
def tool_steps(draw):
    """Parallel calls with ids that recur, some unanswered, and now and then a result that nobody asked for."""
    ids = draw(st.lists(st.sampled_from(["c1", "c2", "c3"]), min_size=1, max_size=3))
    calls = [
        {"id": id, "function": {"name": "look_up", "arguments": json.dumps({"query": draw(texts)})}}
        for id in ids
    ]
    answered = draw(st.one_of(st.permutations(ids), st.lists(st.sampled_from([*ids, "orphan"]), max_size=3)))
    return [
        {"role": "assistant", "content": draw(st.none() | prose), "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": draw(results)} for id in answered),
    ]


def _said(role):
    extras = {
        "name": st.sampled_from(["Ann", "李雷"]),
        "priority": st.sampled_from(["background", "critical"]),
    }
    return st.fixed_dictionaries({"role": st.just(role), "content": contents}, optional=extras)


_exchanges = st.one_of(
    st.tuples(_said("user"), _said("assistant")).map(list),
    st.tuples(_said("user"), _said("assistant")).map(list),
    st.tuples(_said("user")).map(list),
    tool_steps(),
    st.builds(lambda text, thought: [Message("assistant", text, reasoning=thought)], prose, texts),
    st.just([{"role": "assistant", "content": None}]),
    st.just([{"role": "tool", "tool_call_id": "orphan", "content": "stray"}]),
)


@st.composite
def histories(draw):
    exchanges = draw(st.lists(_exchanges, max_size=8)) * draw(st.sampled_from([1, 1, 4]))
    messages = [message for exchange in exchanges for message in exchange]
    gap = draw(st.sampled_from([None, timedelta(minutes=1), timedelta(hours=9)]))
    return [
        {**message, "at": START + gap * number} if gap and isinstance(message, dict) else message
        for number, message in enumerate(messages)
    ]


policies = st.builds(
    Policy,
    max_tokens=st.one_of(st.integers(1, 150), st.integers(150, 700), st.sampled_from([1000, 4000])),
    strategy=st.sampled_from(["hybrid", "hybrid", "window", "summary", "entity"]),
    layout=st.sampled_from(["cache", "front"]),
    recall=st.sampled_from([None, None, "off", "scene", "user"]),
    state_format=st.sampled_from(["sentences", "json", "yaml"]),
)
hosts = st.builds(
    Host, system=st.sampled_from(["", "Be brief."]), owns_system=st.booleans(), adds_question=st.booleans()
)
build_options = st.fixed_dictionaries(
    {"now": st.just(NOW)},
    optional={
        "documents": st.lists(texts, max_size=7),
        "params": st.just({"page": "checkout"}),
        "tools": st.just(TOOLS),
        "reserve": st.integers(0, 60),
        "host": hosts,
    },
)
