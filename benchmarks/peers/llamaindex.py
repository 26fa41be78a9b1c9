"""LlamaIndex's `Memory` with a MiniLM `VectorMemoryBlock`.

It is tuned in its favour: small batches, a search on the question alone, and as many results as fit.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage as LlamaMessage
from llama_index.core.memory import Memory, VectorMemoryBlock
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic import Field
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.embeddings import MiniLM
from contextmode.evaluate import Built, count_tokens
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.text.tokens import load_tokenizer

_HISTORY_SHARE = 0.1
_BATCH_TOKENS = 20
_CANDIDATES = 100
_TEMPLATE_TOKENS = 25


@dataclass(frozen=True)
class VectorMemory:
    max_tokens: int
    embedder: MiniLM

    def start(self) -> _Conversation:
        return _Conversation(self)


class _Conversation:
    def __init__(self, system: VectorMemory) -> None:
        self._max_tokens = system.max_tokens
        self._runner = asyncio.Runner()
        self._engine = create_async_engine("sqlite+aiosqlite:///:memory:")
        self._fill = _FillBudget()
        block = _LastMessageBlock(
            vector_store=_ExactStore(),
            embed_model=_Embedding(embed=system.embedder),
            similarity_top_k=_CANDIDATES,
            node_postprocessors=[self._fill],
        )
        self._memory = Memory.from_defaults(
            token_limit=system.max_tokens,
            chat_history_token_ratio=_HISTORY_SHARE,
            token_flush_size=_BATCH_TOKENS,
            memory_blocks=[block],
            async_engine=self._engine,
        )

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        for message in messages:
            # Its messages have no field for a name, and most questions name a speaker.
            speaker = f"{message['name']}: " if message.get("name") else ""
            self._runner.run(
                self._memory.aput(LlamaMessage(role=message["role"], content=speaker + message["content"]))
            )

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        asked = [{"role": "user", "content": question}] if question else []
        self._fill.room = 0
        without_recall = count_tokens(self._get(question) + asked, tools=tools)
        self._fill.room = self._max_tokens - without_recall - _TEMPLATE_TOKENS
        return Built(self._get(question) + asked)

    def close(self) -> None:
        self._runner.run(self._engine.dispose())
        self._runner.close()

    def _get(self, question: str | None) -> list[ChatMessage]:
        messages = self._runner.run(self._memory.aget(input=question))
        return [{"role": message.role.value, "content": message.content} for message in messages]


class _LastMessageBlock(VectorMemoryBlock):
    """Searches on the question alone. The stock block takes a window of 1 to mean every recent message."""

    async def _aget(self, messages: list[LlamaMessage] | None = None, **options: Any) -> str:
        return await super()._aget((messages or [])[-1:], **options)


class _FillBudget(BaseNodePostprocessor):
    room: int = 0

    def _postprocess_nodes(self, nodes: list[NodeWithScore], query_bundle: Any = None) -> list[NodeWithScore]:
        count = load_tokenizer().count
        kept, room = [], self.room
        for node in nodes if room > 0 else ():
            if (tokens := count(node.get_content() + "\n\n")) <= room:
                kept.append(node)
                room -= tokens
        return kept


class _Embedding(BaseEmbedding):
    embed: Any = Field(exclude=True)

    def _get_text_embedding(self, text: str) -> list[float]:
        return self.embed([text])[0].tolist()

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


class _ExactStore(BasePydanticVectorStore):
    """The block needs a store that keeps text, and llama-index-core ships none."""

    stores_text: bool = True
    nodes: list[BaseNode] = Field(default_factory=list)

    @property
    def client(self) -> None:
        return None

    def add(self, nodes: Sequence[BaseNode], **options: Any) -> list[str]:
        self.nodes.extend(nodes)
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **options: Any) -> None:
        self.nodes = [node for node in self.nodes if node.ref_doc_id != ref_doc_id]

    def query(self, query: VectorStoreQuery, **options: Any) -> VectorStoreQueryResult:
        if not self.nodes:
            return VectorStoreQueryResult()
        scores = np.array([node.embedding for node in self.nodes]) @ np.array(query.query_embedding)
        best = np.argsort(-scores)[: query.similarity_top_k]
        return VectorStoreQueryResult([self.nodes[index] for index in best], scores[best].tolist())
