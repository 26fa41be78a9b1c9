"""`ContextModeChatEngine`: a chat over documents whose whole request fits one budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Self

from llama_index.core import Settings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ChatResponseAsyncGen, ChatResponseGen
from llama_index.core.chat_engine.types import AgentChatResponse, BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore

from contextmode import InputError, Session
from contextmode.adapters import (
    follow_up_queries,
    in_turn,
    is_unanswered,
    merge_results,
    rewriting_request,
    shown_documents,
    store_cutting,
    to_async,
)
from llamaindex_contextmode.documents import as_document, as_documents
from llamaindex_contextmode.inbound import to_message
from llamaindex_contextmode.memory import ContextModeMemory
from llamaindex_contextmode.outbound import from_prompt, to_chat_message
from llamaindex_contextmode.providers import breakpoint_options, model_of
from llamaindex_contextmode.tracing import traced_host


@dataclass(frozen=True)
class _Call:
    """One turn's model call, ready to be made."""

    session: Session
    messages: list[ChatMessage]
    options: dict[str, Any]
    nodes: list[NodeWithScore]
    """Those that the prompt holds."""

    def finish(self, response: ChatResponse | None) -> AgentChatResponse:
        reply = response.message if response else ChatMessage("", role="assistant")
        store_cutting(self.session.extend, [to_message(reply, datetime.now(UTC))])
        return AgentChatResponse(response=reply.content or "", source_nodes=self.nodes)


class ContextModeChatEngine(BaseChatEngine):
    """Retrieves for each question, and fits the system prompt, the history and the nodes into `max_tokens`.

    Args:
        retriever: Finds the nodes. With none, it is a plain chat.
        llm: The model that answers. With no `max_tokens`, the budget comes from its window.
        memory: The conversation.
        system_prompt: Your instructions. The session's task and pins follow them.
        node_postprocessors: Run on what each query finds.
        rewrite: Have `llm` turn a follow-up into a query that stands alone, which costs a call. Otherwise
            it is searched for both as it is and together with what was said before it.
    """

    def __init__(
        self,
        retriever: BaseRetriever | None,
        llm: LLM,
        memory: ContextModeMemory,
        *,
        system_prompt: str | None = None,
        node_postprocessors: Sequence[BaseNodePostprocessor] | None = None,
        rewrite: bool = False,
    ) -> None:
        if not isinstance(memory, ContextModeMemory):
            raise InputError(f"memory must be a ContextModeMemory, not {type(memory).__name__}.")
        if not isinstance(retriever, BaseRetriever | None):
            raise InputError(f"Give a retriever, as in index.as_retriever(), not {type(retriever).__name__}.")
        if retriever and memory.documents is not None:
            raise InputError(
                "Give the documents either as the engine's retriever or as the memory's, not both."
            )
        self.memory = memory
        self._retriever, self._llm, self._model = retriever, llm, model_of(llm)
        self._system_prompt, self._postprocessors = system_prompt or "", list(node_postprocessors or ())
        self._rewrite = rewrite

    @classmethod
    def from_defaults(
        cls,
        retriever: BaseRetriever | None = None,
        llm: LLM | None = None,
        memory: ContextModeMemory | None = None,
        **options: Any,
    ) -> Self:
        """Make one in one line. With no `memory`, other options go to `ContextModeMemory.from_defaults`."""
        own = {
            name: options.pop(name)
            for name in ("system_prompt", "node_postprocessors", "rewrite")
            if name in options
        }
        if memory is not None and options:
            raise InputError(f"A memory has its own options, so {sorted(options)} cannot go with it.")
        return cls(
            retriever, llm or Settings.llm, memory or ContextModeMemory.from_defaults(**options), **own
        )

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self.memory.get_all()

    def reset(self) -> None:
        self.memory.reset()

    def chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> AgentChatResponse:
        call = self._prepare(message, chat_history)
        return call.finish(self._llm.chat(call.messages, **call.options))

    async def achat(self, message: str, chat_history: list[ChatMessage] | None = None) -> AgentChatResponse:
        call = await self._aprepare(message, chat_history)
        return await to_async(call.finish)(await self._llm.achat(call.messages, **call.options))

    def stream_chat(
        self, message: str, chat_history: list[ChatMessage] | None = None
    ) -> StreamingAgentChatResponse:
        call = self._prepare(message, chat_history)

        def stream() -> ChatResponseGen:
            response = None
            for response in self._llm.stream_chat(call.messages, **call.options):
                yield response
            call.finish(response)

        return StreamingAgentChatResponse(
            chat_stream=stream(), source_nodes=call.nodes, is_writing_to_memory=False
        )

    async def astream_chat(
        self, message: str, chat_history: list[ChatMessage] | None = None
    ) -> StreamingAgentChatResponse:
        call = await self._aprepare(message, chat_history)

        async def stream() -> ChatResponseAsyncGen:
            response = None
            async for response in await self._llm.astream_chat(call.messages, **call.options):
                yield response
            await to_async(call.finish)(response)

        return StreamingAgentChatResponse(
            achat_stream=stream(), source_nodes=call.nodes, is_writing_to_memory=False
        )

    def _prepare(self, question: str, history: list[ChatMessage] | None) -> _Call:
        session, queries, request = self._begin(question, history)
        if request:
            queries = [self._llm.chat(request).message.content or queries[0]]
        found = []
        for query in queries if self._retriever else ():
            nodes = self._retriever.retrieve(query) if self._retriever else []
            for postprocessor in self._postprocessors:
                nodes = postprocessor.postprocess_nodes(nodes, query_str=query)
            found.append(nodes)
        return self._call(session, question, found, **self.memory.build_options())

    async def _aprepare(self, question: str, history: list[ChatMessage] | None) -> _Call:
        session, queries, request = await to_async(self._begin)(question, history)
        if request:
            queries = [(await self._llm.achat(request)).message.content or queries[0]]
        found = []
        for query in queries if self._retriever else ():
            nodes = await self._retriever.aretrieve(query) if self._retriever else []
            for postprocessor in self._postprocessors:
                nodes = await postprocessor.apostprocess_nodes(nodes, query_str=query)
            found.append(nodes)
        return await to_async(self._call)(session, question, found, **self.memory.build_options())

    def _begin(
        self, question: str, history: list[ChatMessage] | None
    ) -> tuple[Session, list[str], list[ChatMessage]]:
        """Store the question. Return the turn's session, the queries, and the request to rewrite them if any."""
        if not isinstance(question, str) or not question.strip():
            raise InputError("The message must be text, and not blank.")
        if history is not None:
            self.memory.set(history)
        session, _ = in_turn(self.memory.session)
        if not is_unanswered(session, question):
            store_cutting(session.extend, [to_message(ChatMessage(question), datetime.now(UTC))])
        if self._retriever is None:
            return session, [], []
        request = rewriting_request(session, question) if self._rewrite else []
        return session, follow_up_queries(session, question), list(map(to_chat_message, request))

    def _call(
        self, session: Session, question: str, found: list[list[NodeWithScore]], **options: Any
    ) -> _Call:
        nodes = list({node.node_id: node for node in chain(*found)}.values())
        options |= {"host": traced_host(self._system_prompt), "model": self._model}
        if self._retriever:
            results = map(as_documents, found)
            options["documents"] = merge_results(results, session.policy, may_be_distances=True)
        prompt = session.build(question, **options)
        messages = from_prompt(prompt)
        shown = [
            nodes[place] for place in shown_documents(prompt, [as_document(node).text for node in nodes])
        ]
        return _Call(session, messages, breakpoint_options(self._llm, messages, prompt), shown)
