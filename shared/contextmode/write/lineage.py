"""Which stored message came after which, in the lists that callers keep. No I/O.

Several callers can write to one session, and one caller can fork its history, so the order of the log does not
say who had what. Each message follows the one before it in its caller's list, which makes the log a set of trees.
A list is a path down one tree, and what lies below the point where it turns off is what its caller gave up.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from contextmode.view.entry import Entry

HEAD = 0
"""What `Entry.follows` is for the first message of a list."""


class Lineage:
    """The trees of a session's live messages.

    Args:
        live: The messages, in the order of the log.
        chain_added: Whether turns that were added one after another, in no list, count as one caller's.
    """

    def __init__(self, live: Sequence[Entry], *, chain_added: bool = True) -> None:
        self.parents: dict[Entry, Entry | None] = {}
        self.children: defaultdict[Entry | None, list[Entry]] = defaultdict(list)
        """The roots are under None."""
        by_seq = {entry.seq: entry for entry in live}
        latest: dict[str, Entry] = {}
        listed: set[Entry] = set()
        last_listed: Entry | None = None
        for entry in live:
            previous, parent = latest.get(entry.scene), None
            if entry.follows is not None:
                parent = by_seq.get(entry.follows)
            elif entry.resent:
                parent = last_listed  # Format 1 recorded no lineage.
            elif previous and not _opens_a_turn(entry, previous):
                parent = previous
                listed.update([entry] if previous in listed else ())
            elif previous and chain_added and previous not in listed:
                parent = previous if framework_of(entry) == framework_of(previous) else None
            if entry.resent or entry.follows is not None or entry in listed:
                listed.add(last_listed := entry)
            latest[entry.scene], self.parents[entry] = entry, parent
            self.children[parent].append(entry)

    def ancestor(self, entry: Entry, steps: int) -> Entry:
        """The message so many steps up from `entry`, or its root if that comes first."""
        while steps and (parent := self.parents[entry]):
            entry, steps = parent, steps - 1
        return entry

    def subtrees(self, tops: Iterable[Entry]) -> set[Entry]:
        """These messages, and all that descend from them."""
        found, waiting = set(), list(tops)
        while waiting:
            if (entry := waiting.pop()) not in found:
                found.add(entry)
                waiting += self.children.get(entry, ())
        return found


def framework_of(entry: Entry) -> str | None:
    return entry.message.native.framework if entry.message.native else None


def _opens_a_turn(entry: Entry, previous: Entry) -> bool:
    """Whether a message answers nothing: a question, or a remark between turns."""
    return entry.message.role == "user" or previous.message.is_final_reply
