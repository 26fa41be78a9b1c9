"""contextmode decides what a model sees: it keeps the whole conversation, and builds the best prompt that fits."""

from contextmode.assemble.prompt import Finding, Prompt
from contextmode.blocks import Block
from contextmode.board import Board, Post
from contextmode.errors import BudgetError, ContextModeError, InputError, ScopeError, StateError, StoreError
from contextmode.memory import ContextMode
from contextmode.messages import Message
from contextmode.modes.registry import Mode
from contextmode.modes.request import Document, Request
from contextmode.policy import Policy, Shares
from contextmode.records import Fact
from contextmode.session import Host, Session
from contextmode.session.memories import Memories, Remembered

__version__ = "0.2.0"

__all__ = [
    "Block",
    "Board",
    "BudgetError",
    "ContextMode",
    "ContextModeError",
    "Document",
    "Fact",
    "Finding",
    "Host",
    "InputError",
    "Memories",
    "Message",
    "Mode",
    "Policy",
    "Post",
    "Prompt",
    "Remembered",
    "Request",
    "ScopeError",
    "Session",
    "Shares",
    "StateError",
    "StoreError",
]
