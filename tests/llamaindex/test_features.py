"""The core's features, reached through the plugin."""

import pytest
from llama_index.core.embeddings import BaseEmbedding, MockEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.schema import NodeWithScore, TextNode

from contextmode import ContextMode, InputError, Policy
from llamaindex_contextmode import ContextModeMemory
from tests.llamaindex.hosts import (
    ALLERGY,
    ANSWER,
    ENGINES,
    GUIDE,
    Fixed,
    asker,
    assistant,
    small_talk,
    text_of,
    user,
)
from tests.support.provider import Provider

SUMMARY = "They discussed districts and museums."


class PetEmbedding(BaseEmbedding):
    """Knows that a beagle is a dog, and nothing else."""

    def _get_text_embedding(self, text):
        is_pet = "beagle" in text or "dog" in text
        return [float(is_pet), 0.3]

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


def test_scenes_are_apart_and_going_back_restores(provider, llm):
    memory = ContextModeMemory.from_defaults()
    engine = ENGINES["simple"](llm, memory)
    engine.chat("My order is A-1029.")

    memory.switch_scene("travel")
    engine.chat("What is my order?")
    memory.include_scenes = ["default"]
    engine.chat("What is my order number?")
    memory.include_scenes = None
    memory.switch_scene("default")
    engine.chat("And now?")

    assert ["A-1029" in request.text for request in provider.requests] == [True, False, True, True]


def test_a_users_next_session_inherits_and_another_users_does_not(provider, llm, tmp_path):
    for session_id, user_id, text in [("1", "ann", ALLERGY), ("2", "ann", "Lunch?"), ("3", "bob", "Lunch?")]:
        memory = ContextModeMemory.from_defaults(session_id, user_id=user_id, store=tmp_path / "memory.db")
        ENGINES["context"](llm, memory).chat(text)

    assert [ALLERGY in request.text for request in provider.requests] == [True, True, False]


@pytest.mark.parametrize(
    ("host", "form"), [("context", "chat"), ("react", "run"), ("bounded_function", "run")]
)
async def test_task_state_board_params_and_documents_reach_the_model_and_not_the_log(
    host, form, provider, llm
):
    shared = ContextMode()
    shared.board("trip").post("The hotel is booked.")
    memory = ContextModeMemory.from_defaults(memory=shared, boards=["trip"], params={"page": "checkout"})
    memory.session.set_task("Answer in {language}.", params={"language": "Norwegian"})
    memory.session.state["seats"] = "window"
    memory.documents = [
        NodeWithScore(node=TextNode(text="Trams run late.", metadata={"file_name": "trams.md"}))
    ]

    await asker(host, form, llm, memory)("Hello.")

    for text in (
        "hotel is booked",
        "checkout",
        "Answer in Norwegian.",
        "window",
        "[trams.md] Trams run late.",
    ):
        assert text in provider.requests[-1].text
        assert text not in text_of(memory.get_all())


async def test_documents_can_come_from_a_retriever_or_an_async_function():
    for documents in (Fixed(GUIDE), Fixed(GUIDE).aretrieve):
        memory = ContextModeMemory.from_defaults(documents=documents)

        assert GUIDE in text_of(await memory.aget(input="When is the ferry?"))


def test_with_no_passages_the_model_still_answers(llm):
    memory = ContextModeMemory.from_defaults(documents=Fixed())

    assert ENGINES["simple"](llm, memory).chat("When is the ferry?").response == ANSWER


@pytest.mark.parametrize(("host", "form"), [("simple", "stream_chat"), ("function", "stream_events")])
async def test_a_llamaindex_model_summarises_without_reaching_the_stream(host, form, provider, llm):
    with (
        Provider(lambda request: SUMMARY if "Summarise" in request.text else "[]") as helper,
        ContextMode(llm=helper.openai_like(), policy=Policy(max_tokens=900, strategy="summary")) as shared,
    ):
        memory = ContextModeMemory.from_defaults(memory=shared, chat_history=small_talk(12))
        ask = asker(host, form, llm, memory)

        streamed = [await ask("Go on.")]
        await shared.aflush()
        streamed += [await ask("And then?")]

    assert streamed == [ANSWER, ANSWER]
    assert SUMMARY in provider.requests[-1].text


def test_llamaindex_embeddings_recall_by_meaning():
    history = [*small_talk(5), user("Hm."), assistant("Rex the beagle stays with Olga."), *small_talk(30)]
    found = []
    for embedder in (None, PetEmbedding()):
        with ContextMode(embedder=embedder, policy=Policy(max_tokens=700, shares={"summary": 0})) as shared:
            memory = ContextModeMemory.from_defaults(memory=shared, chat_history=history)
            shared.flush()
            found.append("Olga" in text_of(memory.get(input="Who is minding my dog?")))

    assert found == [False, True]


@pytest.mark.parametrize("options", [{"llm": MockEmbedding(embed_dim=2)}, {"embedder": MockLLM()}])
def test_the_wrong_kind_of_model_is_refused(options):
    with pytest.raises(InputError, match="must be a LlamaIndex"):
        ContextModeMemory.from_defaults(**options)
