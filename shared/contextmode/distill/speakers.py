"""Whose words a record holds, in a session where several people may speak."""

import re
from collections.abc import Collection

from contextmode.records import Record

_NAME_PART = re.compile(r"[^\W_]+")


def is_owners(record: Record, owner: str, speakers: Collection[str]) -> bool:
    """Whether a record is about the user who owns its session, rather than about a guest.

    `speakers` are the names of the users who spoke there. A message with a `user_id` settles it. Failing that, a
    named speaker is the owner if the name is in the owner's id, or if nobody else spoke and the id is no name.
    """
    if record.origin == "app" or record.kind == "promise":
        return True
    if record.kind == "summary":
        return len(speakers) <= 1
    if record.user_id is not None:
        return record.user_id == owner
    if record.speaker in ("user", "assistant"):
        return True
    name, in_id = (set(_NAME_PART.findall(text.casefold())) for text in (record.speaker, owner))
    return name <= in_id or in_id <= name or (len(speakers) <= 1 and not owner.isalpha())
