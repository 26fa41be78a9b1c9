"""What a user's message is aimed at. `distill/aim.py` judges that, and recall and retrieval go by it."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

REPLY_TERMS_FILE = Path(__file__).parent / "languages" / "reply_terms.json"

# A wrong yes to either keeps something that is needed out of the prompt, so each takes more than even odds.
_SURELY_THE_REPLY, _SURELY_GOES_ON = 0.7, 0.6
# The most that it can be about the latest reply, if it names something that is not there.
_IN_DOUBT = 0.3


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

    @property
    def is_the_reply(self) -> bool:
        """Whether its words likely say what to do with the latest reply, and not what about."""
        return self.reply > _SURELY_THE_REPLY

    @property
    def goes_on(self) -> bool:
        """Whether it likely cannot be understood without the turns before it."""
        return self.reply + self.leans > _SURELY_GOES_ON

    @property
    def may_be_the_reply(self) -> bool:
        return self.reply > _IN_DOUBT

    def in_doubt(self) -> Self:
        """The same, less most of its chance of being about the latest reply."""
        reply = min(self.reply, _IN_DOUBT)
        return self._replace(reply=reply, stands=self.stands + self.reply - reply)


STANDS_ALONE = Aim(0, 0, 0, 1)


@cache
def reply_terms() -> frozenset[str]:
    """The terms that people use to speak of a reply, such as those of "example" and "shorter"."""
    return frozenset(json.loads(REPLY_TERMS_FILE.read_text("utf-8")))
