"""`ContextModeChatEngine`: a chat over documents within one budget."""

import pytest
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.memory import Memory
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.schema import NodeWithScore, TextNode

from contextmode import InputError
from llamaindex_contextmode import ContextModeChatEngine, ContextModeMemory
from tests.llamaindex.hosts import ALLERGY, assistant, user
from tests.support.provider import Provider

PADDING = "\n\n".join(f"Paragraph {number} describes the view from the deck." for number in range(120))
PAGES = {
    "ferry": "The ferry costs 12 euros.",
    "museum": "The museum opens at nine.",
    "渡轮": "渡轮票价是十二欧元。",
}
SYSTEM = "Answer from the documents. " * 20


class Guide(BaseRetriever):
    """Finds each page whose subject the query names."""

    def __init__(self, padding=""):
        super().__init__()
        self.padding, self.queries = padding, []

    def _retrieve(self, query_bundle):
        self.queries.append(query := query_bundle.query_str)
        return [
            NodeWithScore(
                node=TextNode(
                    id_=subject, text=f"{text}\n\n{self.padding}", metadata={"file_name": "guide.pdf"}
                ),
                score=0.4,
            )
            for subject, text in PAGES.items()
            if subject in query
        ]


async def ask(engine, question, form):
    response = getattr(engine, form)(question)
    response = await response if form.startswith("a") else response
    if form == "stream_chat":
        return "".join(response.response_gen), response
    if form == "astream_chat":
        return "".join([piece async for piece in response.async_response_gen()]), response
    return response.response, response


@pytest.mark.parametrize("form", ["chat", "achat", "stream_chat", "astream_chat"])
async def test_the_whole_request_fits_with_the_documents_beside_their_question(form):
    answer = "That is a fine plan for the day. " * 20 + "Enjoy."
    with Provider(lambda _: answer, max_tokens=1000) as provider:
        engine = ContextModeChatEngine.from_defaults(
            Guide(PADDING), provider.openai_like(), system_prompt=SYSTEM, max_tokens=1000
        )
        await ask(engine, ALLERGY, form)
        for day in range(8):
            text, response = await ask(engine, f"Day {day}: when does the museum open?", form)
    last = provider.requests[-1]
    assert (text, [node.node_id for node in response.source_nodes]) == (answer, ["museum"])
    assert last.texts[0] == SYSTEM and ALLERGY in last.text
    assert PAGES["museum"] in last.texts[-1] and last.texts[-1].endswith("Day 7: when does the museum open?")
    assert len(engine.chat_history) == len(provider.requests) * 2 == 18
    assert PAGES["museum"] not in str(engine.chat_history)


@pytest.mark.parametrize(
    ("first", "second", "subjects"),
    [
        ("Is there a ferry?", "How much is it?", ["ferry"]),
        ("有渡轮吗？", "多少钱？", ["渡轮"]),
        ("Is there a ferry?", "When does the museum open?", ["museum", "ferry"]),
    ],
)
def test_a_follow_up_is_widened_and_a_new_subject_still_comes_first(first, second, subjects):
    with Provider() as provider:
        engine = ContextModeChatEngine.from_defaults(Guide(), provider.openai_like())
        engine.chat(first)
        response = engine.chat(second)
    assert [node.node_id for node in response.source_nodes] == subjects
    assert PAGES[subjects[0]] in provider.requests[-1].texts[-1]


@pytest.mark.parametrize("form", ["chat", "achat"])
async def test_the_model_can_rewrite_a_follow_up(form):
    with Provider(
        lambda request: "ferry price" if "search query" in request.texts[0] else "Yes."
    ) as provider:
        engine = ContextModeChatEngine.from_defaults(
            guide := Guide(), provider.openai_like(), rewrite=True, redact="personal"
        )
        await ask(engine, "I am ann@example.com. Is there a boat?", form)
        await ask(engine, "How much is it?", form)
    assert guide.queries[1:] == ["ferry price"] and len(provider.requests) == 3
    assert "Is there a boat?" in provider.requests[1].text and PAGES["ferry"] in provider.requests[2].text
    assert "example.com" not in str([guide.queries, [request.text for request in provider.requests]])


def test_it_answers_with_no_nodes_and_takes_a_history_that_the_caller_keeps():
    with Provider() as provider:
        strict = [SimilarityPostprocessor(similarity_cutoff=0.5)]
        engine = ContextModeChatEngine.from_defaults(
            Guide(), provider.openai_like(), node_postprocessors=strict
        )
        response = engine.chat("And the ferry?", chat_history=[user("Hello."), assistant("Hi.")])
    assert (response.response, response.source_nodes) == ("OK.", [])
    assert provider.requests[0].texts == ["Hello.", "Hi.", "And the ferry?"]


def test_a_question_that_is_asked_again_after_an_error_is_stored_and_sent_once():
    with Provider(max_tokens=1) as provider:
        engine = ContextModeChatEngine.from_defaults(llm=provider.openai_like())
        with pytest.raises(Exception, match="exceed"):
            engine.chat("Hello.")
        provider.max_tokens = 100
        engine.chat("Hello.")
    assert (provider.requests[-1].texts, len(engine.chat_history)) == (["Hello."], 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory": Memory.from_defaults()}, "ContextModeMemory"),
        ({"retriever": "index"}, "as_retriever"),
        ({"memory": ContextModeMemory.from_defaults(), "max_tokens": 9}, "max_tokens"),
        ({"retriever": Guide(), "documents": ["Text."]}, "not both"),
    ],
)
def test_bad_arguments_name_their_cause(options, cause, llm):
    with pytest.raises(InputError, match=cause):
        ContextModeChatEngine.from_defaults(llm=llm, **options)
