"""Giving the records of a new message what only the messages before it can tell."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from contextmode.distill.statements import introduces_next_message
from contextmode.distill.wording import is_filler
from contextmode.messages import Message
from contextmode.records import Record

_MESSAGES_READ = 40
"""How far back a speaker's earlier messages are looked for. A tool loop may lie between them."""
_FOLLOWED = 3
"""A correction that names nothing is about one of its speaker's last few messages."""
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")


def in_context(
    records: Sequence[Record], message: Message, earlier: Iterable[tuple[int, Message]]
) -> list[Record]:
    """Return the records to store for a message. `earlier` has the scene's messages by position, newest first."""
    if message.role != "user" or not (records or message.name):
        return list(records)
    recent = list(islice(earlier, _MESSAGES_READ))
    own = [(seq, other) for seq, other in recent if other.role == "user" and other.name == message.name]
    previous = own[0][1].text if own else ""
    lead = f"{previous.strip()} …" if records and introduces_next_message(previous) else ""
    placed = []
    for record in records:
        record = replace(record, lead=record.lead or lead, user_id=message.user_id)
        if record.action != "state":
            record.follows = _followed(own)
        if (
            record.action == "correct"
            and not record.key
            and recent
            and _has_new_number(recent[0][1], previous)
        ):
            # "Make it 3" may then be about what the assistant proposed.
            record = Record(
                "follow-up",
                record.text,
                action="correct",
                follows=record.follows,
                weight=1,
                user_id=message.user_id,
            )
        placed.append(record)
    if message.name and not own:
        placed.append(Record("speaker", message.name))
    return placed


def _followed(own: list[tuple[int, Message]]) -> tuple[int, ...]:
    """Return the position of the speaker's previous message, and of those before any that only say "thanks"."""
    positions = []
    for seq, message in own[:_FOLLOWED]:
        positions.append(seq)
        if not is_filler(message.text):
            break
    return tuple(positions)


def _has_new_number(reply: Message, question: str) -> bool:
    def numbers(text: str) -> set[str]:
        return {number.replace(",", "") for number in _NUMBER.findall(text)}

    return reply.role == "assistant" and not numbers(reply.text) <= numbers(question)
