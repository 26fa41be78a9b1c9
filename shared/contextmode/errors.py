"""Everything contextmode raises on purpose.

ContextModeError
├── InputError      a message, file or option that cannot be used
│   └── StateError  a state update that the state model rejected
├── BudgetError     what the application insists on leaves no room
├── ScopeError      a session belongs to someone else
└── StoreError      the database is locked, full, foreign, newer or unreachable
"""


class ContextModeError(Exception):
    """The base of every error below."""


class InputError(ContextModeError, ValueError):
    """A message, file or option cannot be used. Nothing was stored."""


class StateError(InputError):
    """A state update was rejected. The state is as it was."""


class BudgetError(ContextModeError, ValueError):
    """Instructions, pins, tools and the reserve leave no room for the question."""


class ScopeError(ContextModeError):
    """A session was opened under another owner, or with none where it has one."""


class StoreError(ContextModeError):
    """The database could not be opened, read or written. A failed write stores nothing."""
