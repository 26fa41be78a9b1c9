"""`ContextModePostprocessor`: retrieval mode's rules for an engine's own nodes."""

from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import PrivateAttr

from contextmode import ContextMode, Policy
from contextmode.adapters import Passage, open_memory, room_left, select_passages
from llamaindex_contextmode.documents import as_document
from llamaindex_contextmode.options import in_our_terms


class ContextModePostprocessor(BaseNodePostprocessor):
    """Keeps the best passages, without repeats, cut to fit. Given any node, it returns at least one.

    Args:
        memory: A `ContextMode` whose policy and tokenizer to use, in place of the options that make one.
        max_tokens: The ceiling for the passages with their metadata. By default, the policy's.
        reserve: Tokens of that ceiling to leave unused.
        options: Those of `ContextMode` and `Policy`, such as `passages` and `min_score`.
    """

    max_tokens: int = 0
    reserve: int = 0

    _memory: ContextMode = PrivateAttr()
    _policy: Policy = PrivateAttr()

    def __init__(self, memory: ContextMode | None = None, *, reserve: int = 0, **options: Any) -> None:
        super().__init__()
        self._memory, self._policy = open_memory(memory, in_our_terms(options))
        room_left(self._policy.max_tokens, reserve)
        self.max_tokens, self.reserve = self._policy.max_tokens, reserve

    @classmethod
    def class_name(cls) -> str:
        return "ContextModePostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        texts = [node for node in nodes if as_document(node).text.strip()]
        # An image has no text to judge, and a multi-modal engine still needs it.
        media = [node for node in nodes if not as_document(node).text.strip()]
        return self._select(texts, query_bundle.query_str if query_bundle else "") + media

    def _select(self, nodes: list[NodeWithScore], question: str) -> list[NodeWithScore]:
        passages = select_passages(
            self._memory,
            map(as_document, nodes),
            question,
            max_tokens=room_left(self.max_tokens, self.reserve),
            policy=self._policy,
            as_shown=lambda passage: _with_text(nodes[passage.place], passage).get_content(MetadataMode.LLM),
        )
        return [_with_text(nodes[passage.place], passage) for passage in passages]


def _with_text(scored: NodeWithScore, passage: Passage) -> NodeWithScore:
    if passage.text == scored.node.get_content(MetadataMode.NONE):
        return scored
    node = scored.node.model_copy()  # An in-memory index hands out the nodes that it keeps.
    node.set_content(passage.text)
    return NodeWithScore(node=node, score=scored.score)
