"""The compressor, the retriever and the tools, with LangChain's own suites where they apply."""

import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.documents import Document
from langchain_tests.integration_tests import RetrieversIntegrationTests, ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests

from contextmode import BudgetError, ContextMode, InputError
from langchain_contextmode import ContextModeCompressor, ContextModeRetriever, memory_tools
from tests.langchain.fakes import config, filler
from tests.langchain.hosts import Guidebook

ARGUMENTS = {
    "search_history": {"query": "museum"},
    "reopen_result": {"handle": "m1"},
    "remember": {"conclusion": "The trip is in May."},
}


def museums():
    session = ContextMode().session("chat")
    session.extend(filler(10))
    return session


class TestRetriever(RetrieversIntegrationTests):
    retriever_constructor = ContextModeRetriever
    retriever_query_example = "museum opening hours"

    @property
    def retriever_constructor_params(self):
        return {"session": museums()}


class EachTool:
    @pytest.fixture(autouse=True, params=ARGUMENTS)
    def name_the_tool(self, request):
        self.name = request.param

    @pytest.fixture
    def tool(self, name_the_tool):
        return self.tool_constructor

    @property
    def tool_constructor(self):
        return next(tool for tool in memory_tools(museums()) if tool.name == self.name)

    @property
    def tool_invoke_params_example(self):
        return ARGUMENTS[self.name]


class TestToolsUnit(EachTool, ToolsUnitTests):
    pass


class TestToolsIntegration(EachTool, ToolsIntegrationTests):
    pass


def test_tools_find_the_session_from_the_config(memory):
    memory.session("chat", user_id="ann").add("user", "The locker code is 4711.")
    search = memory_tools(memory)[0]
    assert list(search.args) == ["query"]
    assert "4711" in search.invoke({"query": "locker"}, config(user_id="ann"))
    assert "4711" in search.invoke("locker", config(user_id="ann"))
    assert "4711" not in search.invoke({"query": "locker"}, config("other", user_id="bob"))
    assert "no id" in search.invoke({"query": "locker"})
    with pytest.raises(InputError, match="needs a memory or a session"):
        memory_tools()[0].invoke({"query": "locker"}, config())


def test_the_retriever_describes_its_hits_and_keeps_to_the_budget(memory):
    memory.session("chat").extend(filler(10))
    best = ContextModeRetriever("chat", memory=memory).invoke("museum number 7")[0]
    assert "number 7" in best.page_content
    assert best.metadata["role"] == "user"
    assert memory.session("chat").reopen(best.metadata["handle"]) == best.page_content
    assert len(ContextModeRetriever("chat", memory=memory, reserve=585).invoke("museum")) == 1


async def test_the_compressor_drops_repeats_and_cuts_to_fit_without_changing_its_input():
    text = (
        "\n\n".join(f"Section {n} is about parking and nothing else." for n in range(60))
        + "\n\nRefunds take 14 days."
    )
    documents = [Document(text, id=name, metadata={"source": name}) for name in ("policy", "copy")]
    compressor = ContextModeCompressor(max_tokens=300, reserve=200)
    [kept] = await compressor.acompress_documents(documents, "How long do refunds take?")
    assert "Refunds take 14 days." in kept.page_content
    assert compressor.memory.tokenizer.count(kept.page_content) <= 100
    assert (kept.id, kept.metadata, documents[0].page_content) == ("policy", {"source": "policy"}, text)


@pytest.mark.parametrize(("scores", "kept"), [([0.1, None, 0.9], ["2", "1"]), ([0.2, 0.1], ["0"]), ([], [])])
def test_the_compressors_floor_keeps_at_least_one(scores, kept):
    documents = [Document(str(number), metadata={"score": score}) for number, score in enumerate(scores)]
    result = ContextModeCompressor(min_score=0.5).compress_documents(documents, "any")
    assert [document.page_content for document in result] == kept


def test_the_compressor_works_inside_langchains_retriever():
    retriever = ContextualCompressionRetriever(
        base_retriever=Guidebook(), base_compressor=ContextModeCompressor()
    )
    assert retriever.invoke("tour") == Guidebook().invoke("tour")
    with pytest.raises(BudgetError, match="reserve=100"):
        ContextModeCompressor(max_tokens=100, reserve=100)
