"""Turns that meet an erasure, or a question that is stored already."""

import pytest

from contextmode import Policy
from llamaindex_contextmode import ContextModeMemory
from tests.llamaindex import hosts
from tests.llamaindex.hosts import ALLERGY
from tests.store.tools import all_bytes
from tests.support.provider import Provider

ONE_FORM_EACH = [
    *((host, "achat") for host in ("simple", "context", "condense_plus_context")),
    *((host, "stream_chat") for host in ("simple", "context")),
    *((host, "run") for host in ("function", "react", "bounded_function", "bounded_code_act")),
]


@pytest.mark.parametrize(("host", "form"), ONE_FORM_EACH)
async def test_a_turn_that_began_before_forget_stores_nothing(store, open_memory, host, form):
    shared = open_memory(store, policy=Policy(max_tokens=3000))
    memory = ContextModeMemory.from_session(shared.session("chat", user_id="ann"))

    def forgets_at_first(request):
        if not erasures:
            erasures.append(open_memory(store).forget(user_id="ann"))
        return hosts.scripted(request)

    erasures = []
    with Provider(forgets_at_first) as provider:
        ask = hosts.asker(host, form, provider.openai_like(), memory)
        assert await ask(f"{ALLERGY} And the weather?") == hosts.ANSWER
        assert provider.requests[-1].text.count(ALLERGY) == 1
        assert shared.sessions() == []
        assert b"peanuts" not in all_bytes(store)
        await ask("Where should we eat?")
    assert [message.role for message in memory.get_all()] == ["user", "assistant"]
    assert provider.refusals == []


@pytest.mark.parametrize("host", ["context", "condense_plus_context", "multi_modal_context"])
@pytest.mark.parametrize("form", ["chat", "astream_chat"])
async def test_a_context_engine_sends_a_stored_question_once(provider, llm, host, form):
    memory = ContextModeMemory.from_defaults()
    memory.session.add("user", "When is the ferry?")
    await hosts.asker(host, form, llm, memory)("When is the ferry?")
    assert provider.requests[-1].text.count("When is the ferry?") == 1
    assert [message.role for message in memory.get_all()] == ["user", "assistant"]
