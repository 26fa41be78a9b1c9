"""Recall and retrieval through both frameworks' own hosts, with only the model faked."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode

import langchain_contextmode as langchain
import llamaindex_contextmode as llamaindex
from contextmode import ContextMode, Policy
from tests.core.chats import small_talk, tool_step, turn
from tests.core.test_documents import OTHERS, TOP
from tests.support.provider import Provider

BUDGET = 900
# With a model whose tokenizer is unknown, the first Chinese text would get a wide margin.
MODEL = "gpt-4o"
CONFIG = {"configurable": {"thread_id": "chat", "session_id": "chat"}}


class Handbook(BaseRetriever):
    def __init__(self, search):
        super().__init__()
        self.search = search

    def _retrieve(self, query_bundle):
        found = self.search(query_bundle.query_str)
        return [NodeWithScore(node=TextNode(id_=text, text=text), score=score) for text, score in found]


def as_runnable(search):
    return search and RunnableLambda(
        lambda query: [Document(text, metadata={"score": score}) for text, score in search(query)]
    )


def middleware(provider, memory, search=None):
    ours = langchain.ContextModeMiddleware(memory, documents=as_runnable(search))
    agent = create_agent(provider.chat_openai(), middleware=[ours])
    return lambda text: agent.invoke({"messages": [("user", text)]}, CONFIG)


def with_context(provider, memory, search=None):
    chain = langchain.with_context(provider.chat_openai(), memory, documents=as_runnable(search))
    return lambda text: chain.invoke(text, CONFIG)


def simple_engine(provider, memory, search=None):
    ours = llamaindex.ContextModeMemory.from_defaults(
        "chat", memory=memory, documents=search and Handbook(search)
    )
    return SimpleChatEngine.from_defaults(llm=provider.openai_like(model=MODEL), memory=ours).chat


def our_engine(provider, memory, search=None):
    ours = llamaindex.ContextModeMemory.from_defaults("chat", memory=memory)
    return llamaindex.ContextModeChatEngine(
        search and Handbook(search), provider.openai_like(model=MODEL), ours
    ).chat


HOSTS = [middleware, with_context, simple_engine, our_engine]
SEARCHES = {
    "langchain retriever": lambda s, text: langchain.ContextModeRetriever(s).invoke(text)[0].page_content,
    "langchain tool": lambda s, text: langchain.memory_tools(s)[0].invoke({"query": text}),
    "llamaindex retriever": lambda s, text: llamaindex.ContextModeRetriever(s).retrieve(text)[0].text,
    "llamaindex tool": lambda s, text: llamaindex.memory_tools(s)[0](query=text).content,
}


@pytest.fixture(scope="module")
def provider():
    with Provider(lambda _: "OK.", max_tokens=BUDGET) as provider:
        yield provider


@pytest.fixture
def memory():
    with ContextMode(policy=Policy(max_tokens=BUDGET)) as memory:
        yield memory


ROWS = [
    {"vendor": f"Firm {n}", "status": "rejected" if n == 17 else "approved", "note": "Sent by post. " * 3}
    for n in range(30)
]
CONTRACT = "".join(f"第{n}条 乙方应按约定提供服务，甲方应及时支付费用。\n" for n in range(200))
# What was said, a question about it, a word to search for, and the answer.
BURIED = {
    "row": (
        tool_step("a", json.dumps(ROWS)),
        "Which one was rejected?",
        "rejected",
        'Firm 17", "status": "rej',
    ),
    "contract": (f"{CONTRACT}有效期至八月底。", "有效期到什么时候？", "有效期", "八月底"),
    "terse": (
        "\n".join(f"pallet {n},dock {n % 4},{'quarantined' if n == 21 else 'cleared'}" for n in range(90)),
        "anything quarantined?",
        "quarantine",
        "pallet 21,",
    ),
    "slip": ("The reciept is in the glovebox.", "receipt where", "receipt", "glovebox"),
    "ru": ("Мы ночевали в гостинице у реки.", "Какая была гостиница?", "гостиница", "у реки"),
    "ar": ("نزلنا في الفندق قرب النهر.", "أي فندق كان؟", "فندق", "النهر"),
    "hi": ("चाबियाँ गमले के नीचे हैं।", "चाबी कहाँ है?", "चाबी", "गमले"),
    "th": ("กุญแจอยู่ใต้กระถางต้นไม้", "กุญแจอยู่ที่ไหน", "กุญแจรถ", "กระถาง"),
    "el": ("Το ξενοδοχείο ήταν στο ποτάμι.", "Ποιο ξενοδοχειο;", "ξενοδοχειο", "ποτάμι"),
    "tr": ("Anahtarları çekmeceye bıraktık.", "Anahtar nerede?", "anahtarım", "çekmece"),
    "fi": ("Yövyimme hotellissa nimeltä Kuutamo.", "Mikä hotelli se oli?", "hotellin", "Kuutamo"),
    "vi": ("Khách sạn tên là Hoa Sen.", "khach san ten gi?", "khach san", "Hoa Sen"),
    "he": ("הַמַּפְתֵּחַ מתחת לשטיח.", "איפה המפתח?", "המפתח", "לשטיח"),
    "bn": ("আমরা নদীর ধারের হোটেলে ছিলাম।", "হোটেলের নাম কী?", "হোটেলটা", "নদীর"),
    "ja": ("川沿いのホテルに泊まりました。", "ﾎﾃﾙはどこでしたか", "ﾎﾃﾙ", "川沿い"),
    "ko": ("강가에 있는 호텔에서 묵었어요.", "호텔이 어디였죠?", "호텔은", "강가"),
}


def bury(session, said):
    """It is not a user's message, which might be kept as a lasting statement with no search at all."""
    asked, reply = turn("Go on.", said if isinstance(said, str) else "Done.")
    steps = [] if isinstance(said, str) else said
    session.extend([*small_talk(5), asked, *steps, reply, *small_talk(50, first=5)])


@pytest.mark.parametrize("case", BURIED)
@pytest.mark.parametrize("host", HOSTS)
def test_the_only_match_reaches_the_model_when_it_is_asked_for(host, case, provider, memory):
    said, question, _, answer = BURIED[case]
    bury(memory.session("chat"), said)
    ask = host(provider, memory)

    ask("How far away is the moon?")
    ask(question)

    assert [answer in request.text for request in provider.requests[-2:]] == [False, True]


@pytest.mark.parametrize("case", BURIED)
@pytest.mark.parametrize("search", SEARCHES)
def test_retrievers_and_tools_return_the_only_match_cut_to_its_place(search, case, memory):
    said, _, word, answer = BURIED[case]
    bury(session := memory.session("chat"), said)

    found = SEARCHES[search](session, word)

    assert answer in found and session.tokenizer.count(found) < 400


@pytest.mark.parametrize("host", HOSTS)
def test_an_embedder_finds_what_a_remark_depends_on(host, provider):
    def embed(texts):
        return [[1.0, 0.0] if "warfarin" in text or "aspirin" in text else [0.0, 1.0] for text in texts]

    for embedder in (None, embed):
        with ContextMode(policy=Policy(max_tokens=BUDGET, query_timeout=30), embedder=embedder) as memory:
            bury(memory.session("chat"), "The clinic has started you on warfarin, as agreed last week.")
            memory.flush()
            host(provider, memory)("Bought a big box of aspirin.")

    assert ["warfarin" in request.text for request in provider.requests[-2:]] == [False, True]


SCALES = {"cosine": (0.92, 0.3), "negative": (-1.0, -9.0), "distance": (0.1, 0.9), "exact": (0.0, 0.9)}


def scored(scale):
    best, weak = SCALES[scale]
    return lambda query: [(TOP, best), *((text, weak) for text in OTHERS)]


@pytest.mark.parametrize(
    ("host", "scale"),
    [*((host, scale) for host in HOSTS for scale in ("cosine", "negative")), (our_engine, "distance")],
)
def test_weak_documents_go_before_the_best_is_cut_on_every_turn(host, scale, provider, memory):
    ask = host(provider, memory, scored(scale))
    for question in ("Who helps a lost visitor?", "And at night?", "Sundays?"):
        ask(question)
        assert TOP in provider.requests[-1].text


@pytest.mark.parametrize("scale", SCALES)
def test_weak_nodes_go_before_the_best_is_cut(scale, provider):
    ours = [llamaindex.ContextModePostprocessor(max_tokens=750)]
    engine = RetrieverQueryEngine.from_args(
        Handbook(scored(scale)), llm=provider.openai_like(model=MODEL), node_postprocessors=ours
    )
    compressor = langchain.ContextModeCompressor(max_tokens=750)

    engine.query("Lost visitor?")
    best, *_ = compressor.compress_documents(as_runnable(scored(scale)).invoke(""), "Lost visitor?")

    assert TOP in provider.requests[-1].text and best.page_content == TOP


@pytest.mark.parametrize(
    ("subject", "place", "questions"),
    [
        ("住宿", "新加坡", ["去东京出差的住宿标准是多少？", "新加坡呢"]),
        ("住宿", "新加坡", ["去东京出差的住宿标准是多少？", "换成新加坡"]),
        ("hotel", "Oslo", ["What is the hotel limit in Tokyo?", "Oslo?"]),
        ("hotel", "Oslo", ["What is the hotel limit in Tokyo?", "Thanks!", "And Oslo?"]),
        ("宿泊", "大阪", ["東京出張の宿泊費の上限はいくらですか？", "大阪は？"]),
        ("otel", "Singapur", ["Tokyo'da otel limiti ne kadar?", "Peki ya Singapur?"]),
    ],
    ids=["zh", "zh bare", "en bare", "en after thanks", "ja", "tr"],
)
@pytest.mark.parametrize("host", HOSTS)
def test_a_follow_up_retrieves_with_what_it_leans_on(host, subject, place, questions, provider, memory):
    ask = host(provider, memory, lambda query: [("Rate 240.", 0.9)] * (subject in query and place in query))

    for question in questions:
        ask(question)

    assert "Rate 240." in provider.requests[-1].text
