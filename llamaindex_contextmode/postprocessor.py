"""`ContextModePostprocessor`: retrieval mode's rules for an engine's own nodes."""

from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import PrivateAttr

from contextmode import ContextMode, InputError
from contextmode.adapters import resolve, select_passages
from contextmode.modes.retrieval import Passage
from llamaindex_contextmode.documents import as_document
from llamaindex_contextmode.options import check_reserve

_JOINT_TOKENS = 2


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

    def __init__(
        self,
        memory: ContextMode | None = None,
        *,
        max_tokens: int | None = None,
        reserve: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        self._memory = resolve(memory, **options)
        self.max_tokens = self._memory.policy.max_tokens if max_tokens is None else max_tokens
        if not isinstance(self.max_tokens, int) or self.max_tokens < 1:
            raise InputError(f"max_tokens must be a whole number above 0, not {max_tokens!r}.")
        self.reserve = check_reserve(reserve, self.max_tokens)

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
        documents = [as_document(node) for node in nodes]
        room = ceiling = self.max_tokens - self.reserve
        kept: list[NodeWithScore] = []
        # What the metadata costs is known only once the passages are chosen.
        while nodes and room > 0:
            passages = select_passages(self._memory, documents, question, max_tokens=room)
            if kept and not all(passage.text for passage in passages):
                break
            kept = [_with_text(nodes[passage.place], passage) for passage in passages]
            sizes = [self._memory.tokenizer.count(node.get_content(MetadataMode.LLM)) for node in kept]
            excess = sum(sizes) + _JOINT_TOKENS * (len(kept) - 1) - ceiling
            if excess <= 0:
                break
            room -= min(excess, room // 2 + 1)
        return kept


def _with_text(scored: NodeWithScore, passage: Passage) -> NodeWithScore:
    if passage.text == scored.node.get_content(MetadataMode.NONE):
        return scored
    node = scored.node.model_copy()  # An in-memory index hands out the nodes that it keeps.
    node.set_content(passage.text)
    return NodeWithScore(node=node, score=scored.score)
