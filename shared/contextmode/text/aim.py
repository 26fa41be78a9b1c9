"""What a user's message is aimed at. `distill/aim.py` judges that, and recall and retrieval go by it."""

from typing import NamedTuple

# A wrong yes to either keeps something that is needed out of the prompt, so each takes more than even odds.
_SURELY_THE_REPLY, _SURELY_GOES_ON = 0.7, 0.6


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


STANDS_ALONE = Aim(0, 0, 0, 1)
