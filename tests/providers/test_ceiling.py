"""`max_tokens` holds by the provider's count, with attachments, deferred tools and what hosts add."""

import base64
import io
import json
from itertools import cycle

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import StructuredTool
from llama_index.core.chat_engine import ContextChatEngine
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from contextmode import ContextMode, InputError, Policy
from langchain_contextmode import ContextModeMiddleware, with_context
from llamaindex_contextmode import ContextModeMemory
from tests.llamaindex.hosts import Fixed
from tests.providers.test_caches import stock_engine
from tests.providers.test_reasoning import one_worker
from tests.support import provider_hosts as hosts
from tests.support.provider import Provider
from tests.support.provider_hosts import AGENTS, CONFIG, NEW_CLAUDE, mistral_tokenizer

PROSE = "We walked along the harbour and talked about where to have dinner that evening. " * 14
NUMBERS = json.dumps([{"id": 104729 * row, "price": 7919.25 * row} for row in range(1, 18)])
CHINESE = "我们沿着港口散步，商量晚上去哪里吃饭，后来又去看了灯塔。" * 10


@pytest.mark.parametrize(
    "make",
    [
        AGENTS["langchain mistral"],
        AGENTS["langchain gemini"],
        AGENTS["llamaindex claude 5.5"],
        AGENTS["core claude 5.5"],
        AGENTS["core deepseek"],
        lambda p, w: hosts.template_chain(p.chat_anthropic() | StrOutputParser(), w),
        lambda p, w: stock_engine(p.openai_like(), w),
    ],
)
def test_a_provider_with_another_tokenizer_is_kept_within_the_budget_as_the_content_changes(make, tmp_path):
    workers = [ContextMode(tmp_path / "memory.db", policy=Policy(max_tokens=1500)) for _ in range(2)]
    texts = [*[PROSE] * 7, *[NUMBERS] * 7, *[CHINESE] * 4]
    replies, turns = iter(texts), []
    with Provider(lambda _: next(replies), count=mistral_tokenizer()) as provider:
        ask = make(provider, lambda: turns[-1])
        for number, worker in zip(range(len(texts)), cycle(workers), strict=False):
            turns.append(worker)
            ask(f"Question {number}?")
    assert 1100 < max(provider.input_tokens) <= 1500


def test_the_other_tokenizer_does_count_more():
    assert mistral_tokenizer()(NUMBERS) > 1.3 * ContextMode().tokenizer.count(NUMBERS)


@pytest.mark.parametrize(
    ("usage", "is_corrected"),
    [
        (lambda tokens: {"prompt_tokens": tokens * 3 // 2}, True),
        (lambda tokens: {"input_tokens": 5, "cache_read_input_tokens": tokens * 3 // 2}, True),
        (lambda tokens: {"prompt_tokens": tokens - 5}, False),
        (lambda tokens: {"prompt_tokens": 1}, False),
        (lambda tokens: {"prompt_tokens": 900_000}, False),
    ],
)
def test_the_core_takes_a_replys_usage_and_ignores_what_cannot_be_its_request(usage, is_corrected):
    session = ContextMode(policy=Policy(max_tokens=1000)).session("chat")
    for number in range(8):
        session.add("user", f"Question {number}?")
        prompt = session.build(model="gpt-4o")
        session.add("assistant", f"{number} {PROSE}", usage=usage(prompt.tokens))
    assert ("the provider counts more" in prompt.explain()) == is_corrected
    assert not is_corrected or prompt.tokens * 3 // 2 <= 1000


def pdf(pages, padding=0):
    writer, name = PdfWriter(), NameObject
    font = DictionaryObject({name("/Subtype"): name("/Type1"), name("/BaseFont"): name("/Helvetica")})
    for number in range(pages):
        page, content = writer.add_blank_page(612, 792), ContentStream(None, None)
        page[name("/Resources")] = DictionaryObject({name("/Font"): DictionaryObject({name("/F1"): font})})
        content.set_data(f"BT /F1 9 Tf 9 700 Td (Page {number}. {PROSE}) Tj ET".encode())
        page.replace_contents(content)
    writer.add_attachment("scan", b"x" * padding)
    writer.write(file := io.BytesIO())
    encoded = base64.b64encode(file.getvalue()).decode()
    return {
        "type": "file",
        "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{encoded}"},
    }


def picture(width, height, kind):
    Image.new("RGB", (width, height)).save(file := io.BytesIO(), kind)
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"},
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda: pdf(50),
        lambda: pdf(1, 800_000),
        lambda: picture(1170, 2532, "png"),
        lambda: picture(200, 100, "jpeg"),
    ],
    ids=["50 pages", "one heavy page", "phone screenshot", "thumbnail"],
)
@pytest.mark.parametrize("model", ["gpt-4o", NEW_CLAUDE])
def test_attachments_cost_about_what_the_provider_charges(make, model):
    with Provider() as provider:
        prompt = hosts.core_loop(provider, model, one_worker(100_000))(["Read this.", make()])
    (counted,) = provider.input_tokens
    assert counted <= prompt.tokens <= 1.6 * counted


def test_a_heavy_page_is_sent_and_a_damaged_file_is_priced_by_its_size():
    damaged = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0xLjcKAAAA"}}
    parts = [pdf(1, 800_000), damaged]
    assert ContextMode().session("chat").build(["Read these.", *parts]).to_openai()[0]["content"][1:] == parts


def test_deferred_tools_count_only_once_they_are_found():
    tools = [
        StructuredTool.from_function(
            hosts.read, name=f"tool_{number}", description=PROSE, extras={"defer_loading": True}
        )
        for number in range(40)
    ]
    found = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "tool_reference", "tool_name": "tool_7"}],
    }
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "name": "search", "args": {}}]}
    middleware = ContextModeMiddleware(max_tokens=1000)
    with Provider(max_tokens=1000) as provider:
        agent = create_agent(provider.chat_anthropic(), tools, middleware=[middleware])
        sizes = []
        for said in (
            ["Hi"],
            ["Find a tool.", call, {"role": "tool", "tool_call_id": "a", "content": [found]}],
        ):
            agent.invoke({"messages": said}, CONFIG)
            sizes.append(middleware.memory.session("chat").last_prompt.tool_tokens)
    assert sizes[0] == 0 and 200 < sizes[1] < 400


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("gpt-4o", "o200k_base"),
        ("gpt-4", "cl100k_base"),
        ("openai/gpt-6.1-sol", "o200k_base"),
        ("Qwen/Qwen3-32B", "o200k_base"),
        (NEW_CLAUDE, "o200k_base"),
    ],
)
def test_a_models_name_chooses_the_tokenizer(name, encoding):
    assert ContextMode(tokenizer=name).tokenizer.name == encoding


def test_a_misspelt_encoding_is_still_refused():
    with pytest.raises(InputError, match="o200k_bsae"):
        ContextMode(tokenizer="o200k_bsae")


@pytest.mark.parametrize(
    ("make", "given", "budget"),
    [
        (lambda p, w: hosts.middleware_agent(p.chat_openai(), w), {}, 32_000),
        (lambda p, w: hosts.middleware_agent(p.chat_openai(), w), {"max_tokens": 4000}, 4000),
        (lambda p, w: hosts.middleware_agent(p.chat_openai(model="unheard-of"), w), {}, 4000),
        (lambda p, w: hosts.prepared_graph(p.chat_openai(profile={"max_input_tokens": 8192}), w), {}, 4710),
        (
            lambda p, w: hosts.template_chain(p.chat_anthropic(model=NEW_CLAUDE), w),
            {"strategy": "window"},
            32_000,
        ),
        (lambda p, w: hosts.bounded_agent(p.openai_like(), w), {}, 32_000),
        (lambda p, w: hosts.chat_engine(p.openai_like(context_window=8192), w), {}, 4710),
        (lambda p, w: hosts.chat_engine(p.openai_like(context_window=3900), w), {}, 4000),
    ],
)
def test_with_no_budget_it_comes_from_the_models_window(make, given, budget):
    memory = ContextMode(policy=Policy(**given))
    with Provider() as provider:
        make(provider, lambda: memory)("Hello.")
    assert memory.session("chat").last_prompt.max_tokens == budget


@pytest.mark.parametrize("rules", [PROSE, CHINESE], ids=["en", "zh"])
def test_with_context_counts_its_chains_template_and_the_values_in_it(rules):
    messages = [
        ("system", rules + "{notes}"),
        ("placeholder", "{history}"),
        ("human", "Be kind. " * 20 + "{input}"),
    ]
    with Provider(lambda _: "Fine. " * 20, max_tokens=1000) as provider:
        chain = with_context(ChatPromptTemplate(messages) | provider.chat_openai(), max_tokens=1000)
        chain.memory.session("chat").extend(
            {"role": ("user", "assistant")[n % 2], "content": f"{n} " + "Fine. " * 20} for n in range(60)
        )
        chain.invoke({"input": "Hello.", "notes": rules}, CONFIG)
    assert provider.requests[0].tokens > 650


@pytest.mark.parametrize("form", ["chat", "achat"])
async def test_what_a_stock_context_engine_adds_is_learnt_from_its_replies(form):
    with Provider(lambda _: f"{len(provider.requests)} {PROSE}") as provider:
        memory = ContextModeMemory.from_defaults(max_tokens=1500)
        engine = ContextChatEngine.from_defaults(Fixed(PROSE * 2), llm=provider.openai_like(), memory=memory)
        for number in range(9):
            response = getattr(engine, form)(f"Question {number}?")
            await response if form == "achat" else None
    assert 1100 < max(provider.input_tokens) <= 1500


def test_usage_that_is_no_replys_is_refused_and_nothing_is_stored():
    session = ContextMode().session("chat")
    for role, usage in (("assistant", 120), ("user", {"prompt_tokens": 120})):
        with pytest.raises(InputError, match="goes with a reply"):
            session.add(role, "Hello.", usage=usage)
    assert session.transcript() == []
