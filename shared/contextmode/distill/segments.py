"""Where one stretch of a conversation ends and the next begins."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

# A change of topic closes a segment of this many turns, if the new turn has enough terms to tell by.
_TOPIC_TURNS = 3
_TOPIC_TERMS = 4


class Turn(NamedTuple):
    """A turn, or one step of a tool loop."""

    end: int
    tokens: int
    terms: frozenset[int]
    after_pause: bool
    is_step: bool


def segment_ends(turns: Iterable[Turn], max_turns: int, max_tokens: int) -> Iterator[int]:
    """The end of each closed segment: at the size limits, at a pause, or where the topic changes."""
    count = tokens = end = 0
    terms: set[int] = set()
    for turn in turns:
        new_topic = count >= _TOPIC_TURNS and len(turn.terms) >= _TOPIC_TERMS and terms.isdisjoint(turn.terms)
        is_full = tokens >= max_tokens or (count >= max_turns and not turn.is_step)
        if tokens and (is_full or turn.after_pause or (new_topic and not turn.is_step)):
            yield end
            count = tokens = 0
            terms = set()
        count += not turn.is_step
        tokens += turn.tokens
        terms |= turn.terms
        end = turn.end
    if tokens >= max_tokens or count >= max_turns:
        yield end
