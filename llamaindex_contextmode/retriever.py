"""`ContextModeRetriever`: a conversation's earlier messages as nodes."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, TextNode

from contextmode import InputError
from contextmode.adapters import room_left, search_within_budget, to_async
from llamaindex_contextmode.source import Source, session_getter


class ContextModeRetriever(BaseRetriever):
    """Searches as far as the session's recall may look. A score is 1 / rank: only the order has meaning.

    Args:
        source: A `Session` or `ContextModeMemory`; or a `ContextMode`, or nothing, with `options`.
        similarity_top_k: The most nodes to return.
        reserve: Tokens of the policy's `max_tokens` that the nodes must leave unused.
        options: `session_id`, and the rest of what `ContextModeMemory.from_defaults` opens a session with.
    """

    def __init__(
        self, source: Source = None, *, similarity_top_k: int = 5, reserve: int = 0, **options: Any
    ) -> None:
        super().__init__()
        if not isinstance(similarity_top_k, int) or similarity_top_k < 1:
            raise InputError(f"similarity_top_k must be a whole number above 0, not {similarity_top_k!r}.")
        self._session = session_getter(source, options)
        self.similarity_top_k = similarity_top_k
        room_left(self._session().policy.max_tokens, reserve)
        self.reserve = reserve

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        nodes = search_within_budget(
            self._session(),
            query_bundle.query_str,
            limit=self.similarity_top_k,
            reserve=self.reserve,
            convert=_as_node,
            as_shown=lambda node: node.get_content(MetadataMode.LLM),
        )
        return [NodeWithScore(node=node, score=1 / rank) for rank, node in enumerate(nodes, 1)]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await to_async(self._retrieve)(query_bundle)


def _as_node(hit: dict[str, Any]) -> TextNode:
    about = {"role": hit["role"], "name": hit["name"], "at": hit["at"] and hit["at"].date().isoformat()}
    metadata = {key: value for key, value in {**about, "handle": hit["handle"]}.items() if value}
    return TextNode(text=hit["content"], metadata=metadata, excluded_llm_metadata_keys=["handle"])
