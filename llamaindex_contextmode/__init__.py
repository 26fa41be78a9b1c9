"""contextmode for LlamaIndex."""

from llamaindex_contextmode.memory import ContextModeMemory, aimport_history, import_history

__all__ = ["ContextModeMemory", "aimport_history", "import_history"]
