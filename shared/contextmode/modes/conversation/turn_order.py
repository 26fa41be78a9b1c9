"""Turns that a question names by their place, "the first thing I asked" or "last time", and not by their words."""

from contextmode.modes.request import BuildRequest
from contextmode.recall.query import weigh_terms
from contextmode.text.signposts import ASKS_FIRST, ASKS_LAST_TIME
from contextmode.view.history import SITTING_BREAK_SECONDS, SceneHistory, starts_sitting

# The very first turn may be a greeting, and the very last a goodbye.
_TURNS = 3


def turns_asked_for(request: BuildRequest, history: SceneHistory, stop: int) -> list[int]:
    """Where the turns start, among the first `stop` messages, that the question names by their place."""
    first, last = 0, stop
    asks_last_time = ASKS_LAST_TIME.search(request.query.text)
    if not stop or not (asks_last_time or ASKS_FIRST.search(request.query.text)):
        return []
    if asks_last_time:
        last = stop if _opens_sitting(request, history, stop) else _sitting_start(history, stop)
        first = _sitting_start(history, last)
    starts = [at for at in history.turn_starts if first <= at < last]
    # A sitting is known by what it set out to do, and by where it ended.
    return list(dict.fromkeys([*starts[:1], *starts[-_TURNS:]])) if asks_last_time else starts[:_TURNS]


def names_a_subject(question: str) -> bool:
    """Whether it asks about more than a place in the chat, as "What did I first plant in the garden?" does."""
    rest = ASKS_LAST_TIME.sub(" ", ASKS_FIRST.sub(" ", question))
    return max(weigh_terms(rest).values(), default=0) == 1


def _opens_sitting(request: BuildRequest, history: SceneHistory, stop: int) -> bool:
    """Whether the question is the first message after a long silence, or the first of its session."""
    before = history.entries[stop - 1]
    said, asked = before.message.at, (request.turn[0].message.at if request.turn else None) or request.now
    is_late = said is not None and (asked - said).total_seconds() > SITTING_BREAK_SECONDS
    return is_late or before.key[0] != request.session_id


def _sitting_start(history: SceneHistory, stop: int) -> int:
    """The position of the first message of the sitting that ends at `stop`."""
    entries = history.entries
    return next((at for at in range(stop - 1, 0, -1) if starts_sitting(entries[at - 1], entries[at])), 0)
