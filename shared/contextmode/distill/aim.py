"""What a user's message is aimed at, judged from its wording by a model like the sentence classifier.

Matching words cannot tell: "Can you give an example?" has a match in any long history, and means none of them.
"""

from typing import NamedTuple

from contextmode.distill.classifier import chances
from contextmode.distill.wording import LANGUAGES_FOLDER

WEIGHTS_FILE = LANGUAGES_FOLDER / "aim.npz"

# The model learnt from messages of a sentence or two. A longer one brings its own material. In bytes, since a
# Chinese character says about as much as three letters.
_LONGEST = 300


class Aim(NamedTuple):
    """The chance that a message is of each sort. They add up to one."""

    reply: float
    """It is about the latest reply, and has no subject of its own: "Make it shorter"."""
    leans: float
    """It asks something new about the subject at hand, without naming that: "Is parking included?"."""
    recalls: float
    """It asks for something that was said earlier."""
    stands: float
    """It names its own subject, and could open a chat."""


def aim_of(message: str) -> Aim:
    """Judge one message, in any language."""
    if len(message[: _LONGEST + 1].encode(errors="replace")) > _LONGEST:
        return Aim(0, 0, 0, 1)
    return Aim._make(chances(WEIGHTS_FILE, message))
