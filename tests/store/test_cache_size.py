"""Whatever a process keeps about its sessions is inside the cache's cap."""

import gc
import json
import tracemalloc

import pytest

from contextmode import Policy
from contextmode.cache import views
from tests.store.tools import chat

CAP = 600_000


def passages(name):
    """One wide character makes Python keep four bytes for each of the others."""
    return [f"{name} {number}. The ferry 🚢 leaves at six. " + "-" * 8000 for number in range(3)]


def fetched_documents(memory, number):
    memory.session(number).build("When is the ferry?", documents=lambda _: passages(number))


def given_documents(memory, number):
    memory.session(number).build("When is the ferry?", documents=passages(number))


def one_sessions_documents(memory, number):
    memory.session("s").build(f"When is ferry {number}?", documents=lambda _: passages(number))


def many_scenes(memory, number):
    memory.session("s", scene=f"scene {number}").build("When is the ferry?", documents=passages(number))


def shortened_results(memory, number):
    call = {"id": "c", "type": "function", "function": {"name": "orders", "arguments": "{}"}}
    orders = json.dumps([{"id": f"A-{row}", "status": "open"} for row in range(120)])
    memory.session(number).extend(
        [
            {"role": "user", "content": "Which orders are open?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": orders, "tool_call_id": "c"},
        ]
    )
    memory.session(number).build()


def recalled_turns(memory, number):
    session = memory.session(number, user_id=number)
    session.extend(chat(50))
    session.build("What was part 7 of the garden like?")


def summarised_turns(memory, number):
    said = "这段路沿着河走，经过老磨坊，再穿过山毛榉林到山脊。"
    session = memory.session(number)
    session.extend(
        [
            {"role": role, "content": f"第{n}段。{said * 3}"}
            for n in range(24)
            for role in ("user", "assistant")
        ]
    )
    session.build("然后呢？")


@pytest.mark.parametrize(
    "serve",
    [
        fetched_documents,
        given_documents,
        one_sessions_documents,
        many_scenes,
        shortened_results,
        recalled_turns,
        summarised_turns,
    ],
)
def test_what_is_kept_stays_inside_the_cap(store, open_memory, monkeypatch, serve):
    monkeypatch.setattr(views, "CACHED_BYTES", CAP)
    memory = open_memory(store, policy=Policy(max_tokens=4000), tokenizer=len)
    serve(memory, "warm")
    tracemalloc.start()
    try:
        for number in range(12):
            serve(memory, number)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1.1 * CAP
