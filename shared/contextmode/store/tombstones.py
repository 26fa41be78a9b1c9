"""Traces of the last messages that expired, so that a resent history does not bring them back."""

from collections.abc import Sequence
from zlib import crc32

from contextmode.messages import Message

TOMBSTONES = 4
"""How many are kept. Four checksums in a row do not match by chance."""


def tombstone(role: str, text: str) -> int:
    """Sixteen bits: enough to find a place in one history, and too few to tell what was said."""
    return crc32(f"{role} {text}".encode("utf-8", "replace")) & 0xFFFF


def after_expired(sent: Sequence[Message], tombstones: Sequence[int]) -> Sequence[Message]:
    """What follows the expired messages in a history, whose head may have been trimmed."""
    if len(sent) == 1 and sent[0].role == "user":
        return sent  # A question on its own is being asked now.
    marks = [tombstone(message.role, message.text) for message in sent]
    for end in range(len(marks), 0, -1):
        overlap = min(end, len(tombstones))
        if overlap and marks[end - overlap : end] == list(tombstones[-overlap:]):
            return sent[end:]
    return sent
