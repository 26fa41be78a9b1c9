"""contextmode for LangChain: agents, graphs, LCEL and classic chains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_contextmode.classic import ContextModeMemory
    from langchain_contextmode.graph import aprepare, arecord, prepare, record
    from langchain_contextmode.history import ContextModeChatMessageHistory, aimport_history, import_history
    from langchain_contextmode.lcel import with_context
    from langchain_contextmode.middleware import ContextModeMiddleware
    from langchain_contextmode.retrieval import ContextModeCompressor, ContextModeRetriever
    from langchain_contextmode.tools import memory_tools

__all__ = [
    "ContextModeChatMessageHistory",
    "ContextModeCompressor",
    "ContextModeMemory",
    "ContextModeMiddleware",
    "ContextModeRetriever",
    "aimport_history",
    "aprepare",
    "arecord",
    "import_history",
    "memory_tools",
    "prepare",
    "record",
    "with_context",
]

# Each name loads on first use, so that a package which is missing breaks only what needs it.
_MODULES = {
    "classic": ("ContextModeMemory",),
    "graph": ("prepare", "aprepare", "record", "arecord"),
    "history": ("ContextModeChatMessageHistory", "import_history", "aimport_history"),
    "lcel": ("with_context",),
    "middleware": ("ContextModeMiddleware",),
    "retrieval": ("ContextModeCompressor", "ContextModeRetriever"),
    "tools": ("memory_tools",),
}


def __getattr__(name: str) -> Any:
    module = next((module for module, names in _MODULES.items() if name in names), None)
    if module is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0].replace("_", "-")
        if package not in ("langchain", "langchain-core", "langchain-classic", "langgraph"):
            raise
        raise ModuleNotFoundError(
            f"{name} needs {package}. Install it with: pip install {package}", name=error.name
        ) from error


def __dir__() -> list[str]:
    return __all__
