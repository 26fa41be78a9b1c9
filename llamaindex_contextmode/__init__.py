"""contextmode for LlamaIndex."""

from llamaindex_contextmode.agents import BoundedCodeActAgent, BoundedFunctionAgent, BoundedReActAgent
from llamaindex_contextmode.block import ContextModeMemoryBlock
from llamaindex_contextmode.engine import ContextModeChatEngine
from llamaindex_contextmode.memory import ContextModeMemory, aimport_history, import_history
from llamaindex_contextmode.postprocessor import ContextModePostprocessor
from llamaindex_contextmode.retriever import ContextModeRetriever
from llamaindex_contextmode.tools import memory_tools

__all__ = [
    "BoundedCodeActAgent",
    "BoundedFunctionAgent",
    "BoundedReActAgent",
    "ContextModeChatEngine",
    "ContextModeMemory",
    "ContextModeMemoryBlock",
    "ContextModePostprocessor",
    "ContextModeRetriever",
    "aimport_history",
    "import_history",
    "memory_tools",
]
