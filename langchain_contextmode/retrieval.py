"""Retrieval in both directions: trimming a host's documents, and searching a conversation."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
    Callbacks,
)
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict, NonNegativeInt, PositiveInt

from contextmode import BudgetError, ContextMode, Session
from contextmode.adapters import select_passages
from langchain_contextmode.documents import to_core_document
from langchain_contextmode.options import bind, open_memory


class ContextModeCompressor(BaseDocumentCompressor):
    """Keeps the best documents, without repeats, cut to fit the budget. Given any, it keeps at least one.

    Args:
        memory: A `ContextMode`, or None to make one from `max_tokens=`, `passages=`, `min_score=` and so on.
        reserve: Tokens of the budget to leave for the rest of the prompt.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    memory: ContextMode
    reserve: NonNegativeInt = 0

    def __init__(self, memory: ContextMode | None = None, *, reserve: int = 0, **options: Any) -> None:
        fields: dict[str, Any] = {"memory": open_memory(memory, options), "reserve": reserve}
        super().__init__(**fields)
        _room(self.memory.policy.max_tokens, self.reserve)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        room = _room(self.memory.policy.max_tokens, self.reserve)
        passages = select_passages(self.memory, map(to_core_document, documents), query, max_tokens=room)
        return [documents[place].model_copy(update={"page_content": text}) for place, text in passages]


class ContextModeRetriever(BaseRetriever):
    """Searches a conversation. Each document is a message, with its role, name, time and handle as metadata.

    Args:
        session: A `Session`, or a session id to go with `memory=` or with `store=`, `user_id=` and so on.
        k: The most documents to return. `invoke` takes it too.
        reserve: Tokens of the session's budget that the documents must leave free.
    """

    session: Session
    memory: ContextMode | None = None
    k: PositiveInt = 4
    reserve: NonNegativeInt = 0

    def __init__(self, session: Session | object = None, **options: Any) -> None:
        own = options.keys() & (type(self).model_fields.keys() - {"memory"})
        fields = {name: options.pop(name) for name in own}
        fields["session"], fields["memory"] = bind(session, options)
        super().__init__(**fields)
        _room(self.session.policy.max_tokens, self.reserve)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return self._search(query, k)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return await asyncio.to_thread(self._search, query, k)

    def _search(self, query: str, k: int | None) -> list[Document]:
        room = _room(self.session.policy.max_tokens, self.reserve)
        documents = []
        for hit in self.session.search(query, limit=self.k if k is None else k):
            text = hit.pop("content")
            if (tokens := self.session.tokenizer.count(text)) <= room:
                room -= tokens
                documents.append(Document(text, metadata={**hit, "at": hit["at"] and hit["at"].isoformat()}))
        return documents


def _room(max_tokens: int, reserve: int) -> int:
    if reserve >= max_tokens:
        raise BudgetError(f"reserve={reserve} leaves nothing of max_tokens={max_tokens}. Lower it.")
    return max_tokens - reserve
