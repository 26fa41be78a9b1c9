"""Giving the records of a new message what only the messages before it can tell."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from contextmode.distill.classifier import read
from contextmode.distill.statements import as_lead, introduces_next_message, leans_back
from contextmode.distill.topics import topic_of
from contextmode.distill.values import numbers_in
from contextmode.distill.wording import is_filler, wording
from contextmode.messages import Message
from contextmode.records import Record
from contextmode.text.sentences import split_sentences

_MESSAGES_READ = 40
"""How far back a speaker's earlier messages are looked for. A tool loop may lie between them."""
_FOLLOWED = 3
"""A correction that names nothing is about one of its speaker's last few messages."""
_FEW_WORDS = 3
"""A sentence that names more things than this is taken to stand by itself, whatever else it points at."""
_LIKELY = 0.5
_IF_AN_ANSWER = 0.5
"""Multiplies the weight of an unsure follow-up that answers the assistant, which leaves it too light to stand alone."""
_ENDING_CHARS = 600
"""What a reply asks of the user is at its end."""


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
        if not record.lead and recent and _needs_last_turn(record, message):
            record.lead = _last_turn(previous, recent[0][1])
        if record.action != "state":
            record.follows = _followed(own)
        if record.kind == "follow-up":
            if own and _only_answers(record, recent[0][1], previous):
                record.weight = round(record.weight * _IF_AN_ANSWER, 2)
        elif (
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


def _only_answers(follow_up: Record, reply: Message, previous: str) -> bool:
    """Whether an unsure follow-up takes up what the reply asked for, and nothing of its speaker's previous message.

    After something that was meant to last, an answer may well soften it: "No dairy", "Nor butter?", "Butter is fine".
    """
    if follow_up.weight >= _LIKELY or reply.role != "assistant" or len(previous) > _ENDING_CHARS:
        return False
    asked = " ".join(filter(wording("asks_user").search, split_sentences(reply.text[-_ENDING_CHARS:])))
    topic = topic_of(follow_up.text)
    return (
        not topic.isdisjoint(topic_of(asked))
        and topic.isdisjoint(topic_of(previous))
        and all(read(sentence).lasting < _LIKELY for sentence in split_sentences(previous))
    )


def _has_new_number(reply: Message, question: str) -> bool:
    return reply.role == "assistant" and not numbers_in(reply.text) <= numbers_in(question)


def _needs_last_turn(record: Record, message: Message) -> bool:
    """Whether a message opens with a statement like "I'm allergic to it". The "it" of "keep it short" is nothing."""
    if record.kind == "constraint" and not record.safety:
        return False
    opens = message.text.lstrip().startswith(record.text)
    return opens and leans_back(record) and len(topic_of(record.text)) <= _FEW_WORDS


def _last_turn(previous: str, reply: Message) -> str:
    """Return the words that a statement answers: a brief reply that asks something, or else the speaker's own."""
    asked = reply.text.strip()
    if reply.role == "assistant" and asked.endswith(("?", "？")) and as_lead(asked) == asked:
        return f"[{reply.speaker}: {asked}]"
    sentences = [sentence.strip() for sentence in split_sentences(previous) if not is_filler(sentence)]
    return f"{as_lead(sentences[-1])} …" if sentences else ""
