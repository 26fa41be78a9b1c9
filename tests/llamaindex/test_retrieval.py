"""The postprocessor, the retriever and the tools."""

import math
import re

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore, TextNode

from contextmode import ContextMode, InputError
from llamaindex_contextmode import (
    ContextModeMemory,
    ContextModePostprocessor,
    ContextModeRetriever,
    memory_tools,
)
from tests.llamaindex.hosts import ANSWER, GUIDE, Fixed, assistant, small_talk, user
from tests.support.provider import Call, Reply

LONG = "\n\n".join([*(f"Hall {n} shows maps, coins and old tools." for n in range(200)), GUIDE])
LOCKER = [user("My locker code is ZX-41."), assistant("Noted."), *small_talk(10)]


def scored(*scores):
    return [NodeWithScore(node=TextNode(text=f"Scored {score}."), score=score) for score in scores]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"min_score": 0.5}, {"None", "0.8", "7.2", "nan"}),
        ({"min_score": 0.5, "missing_score": "drop"}, {"0.8", "7.2"}),
        ({"min_score": 100, "missing_score": "drop"}, {"None"}),
        ({}, {"None", "0.03", "0.8", "7.2", "nan"}),
    ],
)
def test_missing_scores_follow_a_stated_rule_and_something_is_always_kept(options, kept):
    nodes = ContextModePostprocessor(**options).postprocess_nodes(scored(None, 0.03, 0.8, 7.2, math.nan))

    assert {str(node.score) for node in nodes} == kept


def test_passages_fit_with_their_metadata_and_the_originals_are_untouched():
    metadata = {"file_name": "guide.pdf", "abstract": "A guide to the town. " * 10}
    nodes = [NodeWithScore(node=TextNode(text=f"Part {n}.\n\n{LONG}", metadata=metadata)) for n in range(4)]

    kept = ContextModePostprocessor(max_tokens=500, reserve=200).postprocess_nodes(
        nodes, query_str="Which ferry?"
    )

    assert ContextMode().tokenizer.count("\n\n".join(n.get_content(MetadataMode.LLM) for n in kept)) <= 300
    assert GUIDE in kept[0].text
    assert (kept[0].node_id, kept[0].metadata) == (nodes[0].node_id, metadata)
    assert nodes[0].text.endswith(LONG)


def test_images_pass_through_and_nothing_gives_nothing():
    nodes = [*scored(1.0), NodeWithScore(node=ImageNode(image_url="https://example.com/map.png"))]

    assert ContextModePostprocessor().postprocess_nodes(nodes) == nodes
    assert ContextModePostprocessor().postprocess_nodes([]) == []


@pytest.mark.parametrize("form", ["query", "aquery", "chat", "achat"])
async def test_the_postprocessor_bounds_an_engines_passages(form, provider, llm):
    provider.max_tokens = 900
    options = {"llm": llm, "node_postprocessors": [ContextModePostprocessor(max_tokens=300)]}
    if "query" in form:
        engine = RetrieverQueryEngine.from_args(Fixed(LONG, LONG), **options)
    else:
        memory = ContextModeMemory.from_defaults(max_tokens=900, reserve=350, chat_history=small_talk(20))
        engine = ContextChatEngine.from_defaults(Fixed(LONG, LONG), memory=memory, **options)

    response = getattr(engine, form)("When does the ferry leave?")

    assert str(await response if form.startswith("a") else response) == ANSWER
    assert [request.text.count(GUIDE) for request in provider.requests] == [1]


async def test_the_retriever_finds_its_own_sessions_messages_only(tmp_path):
    store = tmp_path / "memory.db"
    ContextModeMemory.from_defaults("ann", store=store, chat_history=LOCKER)
    retriever = ContextModeRetriever(session_id="ann", store=store, similarity_top_k=1)

    for nodes in (retriever.retrieve("locker code"), await retriever.aretrieve("locker code")):
        assert [(node.text, node.metadata["role"]) for node in nodes] == [
            ("My locker code is ZX-41.", "user")
        ]
    assert ContextModeRetriever(session_id="bob", store=store).retrieve("locker code") == []


def test_the_retriever_leaves_its_reserve():
    memory = ContextModeMemory.from_defaults(max_tokens=1000, chat_history=LOCKER)

    sizes = [len(ContextModeRetriever(memory, reserve=n).retrieve("market by the river")) for n in (0, 850)]

    assert sizes == [5, 1]


def test_the_retriever_and_tools_follow_a_switch_of_scene():
    memory = ContextModeMemory.from_defaults(chat_history=LOCKER)
    retriever, (search, *_) = ContextModeRetriever(memory), memory_tools(memory)

    memory.switch_scene("billing")

    assert retriever.retrieve("locker code") == []
    assert "ZX-41" not in search(query="locker code").content


@pytest.mark.parametrize("make", [ContextModeRetriever, memory_tools])
def test_the_retriever_and_tools_need_a_conversation(make):
    with pytest.raises(InputError, match="session_id"):
        make(session_id="s")
    with pytest.raises(InputError, match="Session"):
        make("chat-17")


async def test_an_agent_searches_and_remembers(provider, llm):
    calls = [
        Call("search_history", {"query": "locker"}),
        Call("remember", {"conclusion": "We take the ferry."}),
    ]
    provider.reply = lambda request: "Done." if request.follows_tool else Reply(calls=calls)
    memory = ContextModeMemory.from_defaults(strategy="window", window_turns=1, chat_history=LOCKER)

    await FunctionAgent(tools=memory_tools(memory), llm=llm).run("Go on.", memory=memory)

    assert ["ZX-41" in request.text for request in provider.requests] == [False, True]
    assert "We take the ferry." in [fact.text for fact in memory.session.facts.current()]
    schemas = [tool["function"]["parameters"]["properties"] for tool in provider.requests[0].body["tools"]]
    assert list(map(list, schemas)) == [["query"], ["handle", "offset"], ["conclusion"]]


def test_a_result_is_reopened_in_pages_that_leave_the_reserve():
    memory = ContextModeMemory.from_defaults(max_tokens=1000, chat_history=[user(LONG)])
    _, reopen, _ = memory_tools(memory, reserve=700)

    text, offset = "", 0
    while offset is not None:
        page = reopen(handle="m1", offset=offset).content
        assert memory.session.tokenizer.count(page) <= 300
        more = re.search(r"\n\[.*offset=(\d+)\]$", page)
        text, offset = text + (page[: more.start()] if more else page), more and int(more[1])

    assert text == LONG
