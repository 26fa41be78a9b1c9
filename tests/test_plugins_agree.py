"""The same option or tool behaves the same in both plugins."""

import re
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

import langchain_contextmode as langchain
import llamaindex_contextmode as llamaindex
from contextmode import ContextMode, Policy

LONG = "\n\n".join(f"Hall {number} shows maps, coins and old tools." for number in range(300))
QUESTION = "Which hall shows coins?"

LANGCHAIN = SimpleNamespace(
    history=lambda **options: [
        message.text
        for message in langchain.ContextModeChatMessageHistory("chat", question=QUESTION, **options).messages
    ],
    tool=lambda place, arguments, memory, **options: langchain.memory_tools(memory, **options)[place].invoke(
        arguments, {"configurable": {"thread_id": "chat"}}
    ),
    search=lambda **options: [
        hit.page_content for hit in langchain.ContextModeRetriever("chat", k=5, **options).invoke("coins")
    ],
    passages=lambda **options: [
        kept.page_content
        for kept in langchain.ContextModeCompressor(**options).compress_documents([Document(LONG)], QUESTION)
    ],
)
LLAMAINDEX = SimpleNamespace(
    history=lambda **options: [
        message.content
        for message in llamaindex.ContextModeMemory.from_defaults("chat", **options).get(QUESTION)
    ],
    tool=lambda place, arguments, memory, **options: (
        llamaindex.memory_tools(memory, session_id="chat", **options)[place](**arguments).content
    ),
    search=lambda memory, **options: [
        hit.text
        for hit in llamaindex.ContextModeRetriever(memory, session_id="chat", **options).retrieve("coins")
    ],
    passages=lambda **options: [
        kept.text
        for kept in llamaindex.ContextModePostprocessor(**options).postprocess_nodes(
            [NodeWithScore(node=TextNode(text=LONG))], query_str=QUESTION
        )
    ],
)
USES = {
    "history": lambda plugin, **options: plugin.history(**options),
    "search_history": lambda plugin, **options: plugin.tool(0, {"query": "coins"}, **options),
    "reopen_result": lambda plugin, **options: plugin.tool(1, {"handle": "m1", "offset": 9}, **options),
    "retriever": lambda plugin, **options: plugin.search(**options),
    "passages": lambda plugin, **options: plugin.passages(**options),
}
ANYWHERE = [
    ({}, None),
    ({"max_tokens": 300}, None),
    ({"policy": Policy(max_tokens=400), "reserve": 100}, None),
    ({"reserve": 1000}, "BudgetError: reserve=1000 leaves nothing of max_tokens=1000"),
    ({"reserve": -1}, "InputError: reserve must be a whole number"),
    ({"reserve": "5"}, "InputError: reserve must be a whole number"),
    ({"max_token": 300}, "InputError: .*Did you mean max_tokens"),
    ({"max_tokens": -5}, "ValidationError: .*max_tokens"),
    ({"policy": "small"}, "InputError: policy must be a Policy"),
    ({"namespace": "other"}, "InputError: Give either a ContextMode"),
]
FOR_PROMPTS = [
    ({"params": {"page": "checkout"}}, None),
    ({"documents": "Coins are in hall 7."}, None),
    ({"documents": lambda question: [f"You asked: {question}"]}, None),
    ({"now": datetime(2031, 5, 1, tzinfo=UTC)}, None),
    ({"modes": {"nonesuch": True}}, "InputError: .*nonesuch"),
]
CASES = [(use, *case) for use in USES for case in ANYWHERE] + [("history", *case) for case in FOR_PROMPTS]


@pytest.fixture(scope="module")
def memory():
    with ContextMode(policy=Policy(max_tokens=1000)) as memory:
        said = [LONG, "Noted.", "I collect coins.", "Then you will like it."]
        memory.session("chat").extend(
            {"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)
        )
        yield memory


@pytest.mark.parametrize(("use", "options", "error"), CASES)
def test_the_same_option_or_tool_behaves_the_same(use, options, error, memory):
    def outcome(plugin):
        try:
            return USES[use](plugin, memory=memory, **options)
        except ValueError as raised:
            return f"{type(raised).__name__}: {raised}"

    result = outcome(LANGCHAIN)

    assert outcome(LLAMAINDEX) == result
    if error:
        assert re.match(error, result, re.DOTALL)
    else:
        assert "coins" in str(result)
        room = 300 if options.keys() & {"max_tokens", "policy"} else 1000
        assert memory.tokenizer.count("".join(result)) <= room
