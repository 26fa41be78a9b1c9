"""The block, inside LlamaIndex's own Memory."""

import asyncio

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from contextmode import InputError
from llamaindex_contextmode import ContextModeMemoryBlock
from tests.llamaindex.hosts import ALLERGY, asker, assistant, small_talk, text_of, user

SECRET = "My locker code is ZX-41."
HISTORY = [user(ALLERGY), assistant("Understood."), user(SECRET), assistant("Noted."), *small_talk(14)]


def built_in(session_id, block):
    return Memory.from_defaults(
        session_id, token_limit=800, chat_history_token_ratio=0.5, token_flush_size=200, memory_blocks=[block]
    )


async def talked(session_id, block, history=HISTORY):
    memory = built_in(session_id, block)
    for place in range(0, len(history), 2):
        await memory.aput_messages([message.model_copy(deep=True) for message in history[place : place + 2]])
    return memory


def kept(block, session_id):
    return [row["content"] for row in block.session(session_id).transcript()]


def is_start_of_history(texts):
    return len(texts) > 4 and texts == [message.content for message in HISTORY[: len(texts)]]


@pytest.mark.parametrize(("host", "form"), [("simple", "achat"), ("context", "achat"), ("react", "run")])
async def test_what_was_evicted_comes_back(host, form, provider, llm):
    block = ContextModeMemoryBlock(max_tokens=400)
    memory = await talked("s", block)

    await asker(host, form, llm, memory)("What is my locker code?")

    sent = provider.requests[-1].text
    assert ALLERGY in sent
    assert "ZX-41" in sent
    assert sent.count("What is my locker code?") == 1
    assert is_start_of_history(kept(block, "s"))


async def test_the_block_keeps_within_its_own_budget():
    block = ContextModeMemoryBlock(max_tokens=400, reserve=150)
    await talked("s", block)

    content = await block.aget([user("What is my locker code?")], session_id="s")

    assert 0 < block.session("s").tokenizer.count(text_of(content)) <= 250


async def test_one_block_for_two_users_leaks_nothing():
    block = ContextModeMemoryBlock(max_tokens=400, identify=lambda session_id: {"user_id": session_id[:3]})
    await talked("ann-1", block)

    assert await built_in("bob-1", block).aget(input="What is my locker code?") == []
    assert ALLERGY in text_of(await built_in("ann-2", block).aget(input="Where should we eat?"))


async def test_a_block_has_no_user_or_session_of_its_own():
    with pytest.raises(InputError, match="identify="):
        ContextModeMemoryBlock(user_id="ann")
    with pytest.raises(InputError, match="session_id"):
        await ContextModeMemoryBlock().aget([user("Hello.")])


async def test_a_system_message_stays_first():
    block = ContextModeMemoryBlock(max_tokens=400)
    await talked("s", block)
    restarted = built_in("s", block)
    await restarted.aput(ChatMessage(role="system", content="Be brief."))

    prompt = await restarted.aget(input="Where should we eat?")

    assert [message.role for message in prompt] == ["system"]
    assert "allergic to peanuts" in prompt[0].content


@pytest.mark.parametrize("system", [[], [ChatMessage(role="system", content="Be brief.")]])
async def test_a_prompt_that_is_put_back_stores_none_of_our_text(system):
    block = ContextModeMemoryBlock(max_tokens=400)
    memory = await talked("s", block)
    await memory.aset([*system, *(await memory.aget_all())[-4:]])

    await memory.aset(await memory.aget(input="Where should we eat?"))
    await memory.aput_messages(small_talk(8, start=50))

    assert "Quoted for reference" not in str(block.session("s").dump())
    assert kept(block, "s").count(ALLERGY) == 1


async def test_messages_evicted_twice_by_concurrent_writes_are_kept_once():
    block = ContextModeMemoryBlock()
    memory = await talked("s", block, small_talk(3))

    await asyncio.gather(*(memory.aput_messages(small_talk(1, start=10 + n)) for n in range(4)))

    questions = [text for text in kept(block, "s") if text.startswith("Tell me")]
    assert questions
    assert len(questions) == len(set(questions))


async def test_clearing_the_session_completes_a_reset():
    block = ContextModeMemoryBlock()
    memory = await talked("s", block)

    await memory.areset()
    await block.session("s").aclear()

    assert await memory.aget(input="What is my locker code?") == []
