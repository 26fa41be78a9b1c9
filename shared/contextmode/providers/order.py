"""Mending the order of a prompt's messages, and the pairs among their blocks, after parts were left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from contextmode.messages import Message
from contextmode.parts import answers, is_text_part, kind_of, readable, unwrapped

_ASKING = {"user", "tool"}
"""The roles whose messages wait for a reply."""


def with_whole_units(messages: Sequence[Message]) -> list[Message]:
    """Return the messages, each with all of its provider's blocks or with none.

    Such blocks refer to each other by id. A reply that was cut, or a message whose blocks have lost their
    other half, is sent as plain words and calls, which every provider takes.
    """
    result = [message for message in messages if not _is_blank_reply(message)]
    last_reply = max((place for place, m in enumerate(result) if m.role == "assistant"), default=-1)
    changed = True
    while changed:
        changed = False
        held = [(place, m) for place, m in enumerate(result) if m.parts and m.role != "tool"]
        blocks = [unwrapped(part) for _, message in held for part in message.parts]
        opened = {str(b.get(key)) for b in blocks if not answers(b) for key in ("id", "call_id")}
        answered = set(map(answers, blocks))
        for place, message in held:
            if any(
                (answers(part) is not None and answers(part) not in opened)
                # A turn that the provider paused ends with a call that it has yet to run.
                or (_awaits_result(part) and str(part.get("id")) not in answered and place < last_reply)
                or (message.shortened and message.role == "assistant" and kind_of(part) == "server")
                for part in message.parts
                if kind_of(part) not in ("text", "media")
            ):
                result[place], changed = _plain(message), True
    return result


def with_replies_between(
    messages: Sequence[Message],
    no_reply: str,
    may_stand: Callable[[Message], bool],
    *,
    question_follows: bool,
) -> list[Message]:
    """Return the messages with a short reply wherever a user would speak after a tool, or after a user.

    Args:
        no_reply: What that reply says.
        may_stand: Whether a user's message may be followed by another as it is.
        question_follows: Whether the host adds a user's message at the end.
    """
    roles = [message.role for message in messages] + ["user"] * question_follows
    gaps = [place for place in range(1, len(roles)) if roles[place] == "user" and roles[place - 1] in _ASKING]
    result = list(messages)
    for place in reversed(gaps):
        if roles[place - 1] == "tool" or not may_stand(messages[place - 1]):
            result.insert(place, Message("assistant", no_reply))
    return result


def with_unique_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with no call id used twice, as Anthropic requires.

    Some models number their calls afresh in each reply, and a conversation can change models.
    """
    seen: set[str] = set()
    waiting: dict[str, list[str]] = {}
    result = []
    for message in messages:
        if message.tool_calls:
            waiting, calls = {}, []
            for call in message.tool_calls:
                variants = (f"{call.id}_{number}" if number > 1 else call.id for number in count(1))
                seen.add(new_id := next(id for id in variants if id not in seen))
                waiting.setdefault(call.id, []).append(new_id)
                calls.append(call._replace(id=new_id))
            if tuple(calls) != message.tool_calls:
                message = replace(_plain(message), tool_calls=tuple(calls))
        elif (ids := waiting.get(message.tool_call_id or "")) and (
            new_id := ids.pop(0)
        ) != message.tool_call_id:
            message = replace(message, tool_call_id=new_id)
        result.append(message)
    return result


def with_system_updates(
    messages: Sequence[Message], updates: Sequence[tuple[str | None, Message]]
) -> list[Message]:
    """Return the messages with each update after the message whose id it has.

    If that one is gone, the update still holds, and follows the first user turn.
    """
    places = {message.id: place for place, message in enumerate(messages) if message.id}
    first = next((place for place, message in enumerate(messages) if message.role == "user"), -1)
    result = list(messages)
    placed = sorted(
        ((places.get(id or "", first), update) for id, update in updates), key=lambda pair: pair[0]
    )
    for place, update in reversed(placed):
        result.insert(place + 1, update)
    return result


def _is_blank_reply(message: Message) -> bool:
    is_wordless = message.is_final_reply and not message.text.strip()
    return is_wordless and all(kind_of(part) in ("text", "reasoning") for part in message.parts)


def _awaits_result(part: dict[str, object]) -> bool:
    return str(part.get("type")).endswith("_tool_use")


def _plain(message: Message) -> Message:
    kept = [part for part in message.parts if kind_of(part) in ("text", "media")]
    text = message.text
    if not (text.strip() or kept or message.tool_calls):
        text = "\n".join(map(readable, message.parts[-1:]))
    media = [part for part in kept if not is_text_part(part)]
    parts = (*([{"type": "text", "text": text}] if text else []), *media) if media else ()
    return replace(message, text=text, parts=parts, reasoning="", signed=False, shortened=True)
