"""How the budget is divided: the one table of allowances.

`Policy.shares` divides the stable part of a prompt between recent turns, summaries and facts, and
`Policy.constraint_share` bounds the constraints. Everything else is here. docs/concepts.md shows them together.
"""

from dataclasses import dataclass

from contextmode.modes.request import BuildRequest


@dataclass(frozen=True, slots=True)
class Allowances:
    """Each is a share of the free budget: `max_tokens`, less what the application insists on."""

    latest_turn: float = 0.75
    """The latest turn is whole if it and the question fit in this. Most messages are about the last answer."""
    cut_latest_turn: float = 0.15
    """What a longer one keeps, however much recall wants. It has all the room that recall does not want."""
    last_turns: float = 0.25
    """`Policy.verbatim_turns` turns come before recall if together they fit in this."""
    set_aside: float = 0.1
    """Kept out of the stable part for what changes with each question, so that it need not move the window."""
    recall: float = 0.9
    """The most that recall takes, for a question about the past whose evidence is spread thin."""
    best_match: float = 0.05
    """The best matches come before the rest of memory, cut to this."""
    step: float = 0.3
    """What the window drops at once. A larger step breaks the provider's cache less often, and loses more."""
    memory_beside_long_turns: float = 0.5
    """The part of their shares that facts and summaries keep where the window holds only a few long turns."""
    opening: float = 0.05
    """The opening request of a chat. A longer one is cut to this."""
    task: float = 0.5
    """The opening request of a run whose later user messages are a program's output: it is the whole task."""
    given: float = 0.1
    """The application's facts, and its task state, unless `Policy.fact_tokens` is set."""
    only_facts: float = 0.5
    """Facts under the `entity` strategy, which has no window."""
    old_tool_result: float = 0.05
    """Each tool result in the window, once its turn is not among the last."""


ALLOWANCES = Allowances()

# Under a small budget a share is too few tokens to say anything. These are about one line, and a few lines.
LEAST_LINE = 60
LEAST_LINES = 150
# What an application sets is worth a page under any budget that has room for one.
_LEAST_GIVEN = 300


def given_tokens(request: BuildRequest) -> int:
    """The cap on the application's facts, and on its task state."""
    cap = request.policy.fact_tokens
    return max(_LEAST_GIVEN, int(ALLOWANCES.given * request.free)) if cap is None else cap
