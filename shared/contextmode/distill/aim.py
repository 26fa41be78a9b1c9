"""What a user's message is aimed at, judged from its wording by a model like the sentence classifier.

Matching words cannot tell: "Can you give an example?" has a match in any long history, and means none of them.
"""

from contextmode.distill.classifier import chances
from contextmode.distill.wording import LANGUAGES_FOLDER
from contextmode.text.aim import STANDS_ALONE, Aim

WEIGHTS_FILE = LANGUAGES_FOLDER / "aim.npz"

# The model learnt from messages of a sentence or two. A longer one brings its own material. In bytes, since a
# Chinese character says about as much as three letters.
_LONGEST = 300


def aim_of(message: str) -> Aim:
    """Judge one message, in any language."""
    if len(message[: _LONGEST + 1].encode(errors="replace")) > _LONGEST:
        return STANDS_ALONE
    return Aim._make(chances(WEIGHTS_FILE, message))
