"""Putting back into one of our prompts the steps that it left out of its turns. No I/O.

A caller who resends the prompt as its history did not remove those steps, so they must not be retired.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import islice

from contextmode.messages import Message
from contextmode.view.history import SceneHistory
from contextmode.write.overlap import CANDIDATES, is_same


def with_steps_restored(
    sent: Sequence[Message], digested: Container[int], history: SceneHistory
) -> list[Message]:
    """The list with each stored turn complete as far as the list follows it.

    `digested` has the places of the questions that came with a digest of their steps.
    """
    restored: list[Message] = []
    # The stored turn that the list is in, and how far it has got. The next turn's question ends it.
    rest = range(0)
    for number, message in enumerate(sent):
        position = _find(message, rest, history)
        if position is not None:
            restored += (history.entries[each].message for each in range(rest.start, position))
        elif message.role == "user":
            position = _question(message, sent[number + 1 : number + 2], history)
        restored.append(message)
        rest = range(0) if position is None else _after(position, history)
        if number in digested and _holds_none(sent[number + 1 : number + 2], rest, history):
            # The digest stands for every step. What the list goes on with takes the place of any reply.
            steps = [
                history.entries[each].message for each in rest if each < _turn_end(rest.start - 1, history)
            ]
            restored += steps[:-1] if steps and steps[-1].is_final_reply else steps
            rest = range(0)
    return restored


def _turn_end(position: int, history: SceneHistory) -> int:
    turn = history.turn_of(position)
    return history.turn_starts[turn] if turn < len(history.turn_starts) else len(history.entries)


def _after(position: int, history: SceneHistory) -> range:
    return range(position + 1, min(_turn_end(position, history) + 1, len(history.entries)))


def _find(message: Message, positions: range, history: SceneHistory) -> int | None:
    return next((each for each in positions if is_same(message, history.entries[each].message)), None)


def _holds_none(following: Sequence[Message], positions: range, history: SceneHistory) -> bool:
    return all(_find(message, positions, history) is None for message in following)


def _question(message: Message, following: Sequence[Message], history: SceneHistory) -> int | None:
    """Where a question was asked: the latest turn that goes on as the list does, or else the latest."""
    asked: Iterator[int] = (
        start for start in reversed(history.turn_starts) if is_same(message, history.entries[start].message)
    )
    starts = list(islice(asked, CANDIDATES))
    return min(
        starts, key=lambda start: _holds_none(following, _after(start, history), history), default=None
    )
