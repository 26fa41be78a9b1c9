"""Retrieval in both directions: trimming a host's documents, and searching a conversation."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
    Callbacks,
)
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict, PositiveInt

from contextmode import ContextMode, Policy, Session
from contextmode.adapters import (
    open_memory,
    open_session,
    room_left,
    search_within_budget,
    select_passages,
    to_async,
)
from langchain_contextmode.documents import to_core_document


class ContextModeCompressor(BaseDocumentCompressor):
    """Keeps the best documents, without repeats, cut to fit the budget. Given any, it keeps at least one.

    Args:
        memory: A `ContextMode`, or None to make one from `max_tokens=`, `passages=`, `min_score=` and so on.
        reserve: Tokens of the budget to leave for the rest of the prompt.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    memory: ContextMode
    policy: Policy
    reserve: int = 0

    def __init__(self, memory: ContextMode | None = None, *, reserve: int = 0, **options: Any) -> None:
        memory, policy = open_memory(memory, options)
        room_left(policy.max_tokens, reserve)
        fields: dict[str, Any] = {"memory": memory, "policy": policy, "reserve": reserve}
        super().__init__(**fields)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        room = room_left(self.policy.max_tokens, self.reserve)
        passages = select_passages(
            self.memory, map(to_core_document, documents), query, max_tokens=room, policy=self.policy
        )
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
    reserve: int = 0

    def __init__(self, session: Session | object = None, **options: Any) -> None:
        own = options.keys() & (type(self).model_fields.keys() - {"memory"})
        fields = {name: options.pop(name) for name in own}
        fields["session"], fields["memory"] = open_session(session, options)
        room_left(fields["session"].policy.max_tokens, fields.get("reserve", 0))
        super().__init__(**fields)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return self._search(query, k)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return await to_async(self._search)(query, k)

    def _search(self, query: str, k: int | None) -> list[Document]:
        return search_within_budget(
            self.session,
            query,
            limit=self.k if k is None else k,
            reserve=self.reserve,
            convert=_as_document,
            as_shown=lambda document: document.page_content,
        )


def _as_document(hit: dict[str, Any]) -> Document:
    return Document(hit.pop("content"), metadata={**hit, "at": hit["at"] and hit["at"].isoformat()})
