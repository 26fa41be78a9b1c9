"""Which signed thinking goes back to the model.

Claude's thinking is valid only after the very tools, system text and messages that it was made after. So a
reply is stored with a digest of its request, and its thinking is sent only while the prompt up to it has
that digest. Leaving thinking out is always allowed between turns.
"""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from contextmode.messages import Message, to_json
from contextmode.parts import kind_of
from contextmode.usage import UNSEEN_REQUEST

_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Digest:
    """The digest of a request so far. `frame` is what the request holds besides its messages."""

    def __init__(self, frame: str) -> None:
        self._hash = hashlib.blake2b(frame.encode(errors="replace"), digest_size=10)

    def after(self, messages: Iterable[Message]) -> Digest:
        """Return the digest of the request with these messages added."""
        longer = copy.copy(self)
        longer._hash = self._hash.copy()
        for message in messages:
            said = (message.role, message.name, message.preface, message.text, message.parts)
            rest = (message.tool_calls, message.tool_call_id, bool(message.reasoning))
            longer._hash.update(to_json((said, rest)).encode())
        return longer

    def __str__(self) -> str:
        return self._hash.hexdigest().translate(_LETTERS)  # No detector takes letters for a number to mask.


def with_valid_thinking(
    messages: Sequence[Message], frame: str, *, is_verbatim: bool, restart: Sequence[Message]
) -> list[Message]:
    """Return the messages without the signed thinking that the provider would refuse.

    Args:
        frame: What the request holds besides its messages.
        is_verbatim: Whether the prompt is the whole conversation, with nothing put into it. Only then can
            thinking with no digest be where it was made.
        restart: Messages that end a turn and open another. Older models refuse a running tool loop that
            lacks its thinking, so these follow the last step that lost it. Empty if none are needed.
    """
    loop_start = len(messages)
    if messages and messages[-1].role == "tool":
        loop_start = 1 + max(place for place, message in enumerate(messages) if message.role == "user")
    result: list[Message] = []
    digest = Digest(frame)
    is_whole = loop_is_whole = is_verbatim
    needs_restart = False
    for place, message in enumerate(messages):
        in_loop = place >= loop_start
        # The step that opened the loop, with its thinking, may have been compacted away, and any step may be cut.
        is_cut = in_loop and message.shortened and message.role == "assistant"
        needs_restart = needs_restart or is_cut or (place == loop_start and not message.signed)
        if message.signed:
            made_after = message.receipt.request if message.receipt else ""
            if needs_restart and restart and made_after == str(digest.after(restart)):
                digest = digest.after(restart)
                result += restart
            is_trusted = (
                is_whole if not made_after else made_after == UNSEEN_REQUEST and in_loop and loop_is_whole
            )
            if is_trusted or made_after == str(digest):
                needs_restart = False
            else:
                message = with_reasoning_left_out(message)
                is_whole, loop_is_whole, needs_restart = False, loop_is_whole and not in_loop, in_loop
        result.append(message)
        digest = digest.after([message])
    return [*result, *restart] if needs_restart else result


def with_reasoning_left_out(message: Message) -> Message:
    """Return a copy whose reasoning is not to be sent. A plugin takes it out of the native payload too."""
    parts = tuple(part for part in message.parts if kind_of(part) != "reasoning")
    return replace(message, reasoning="", signed=False, parts=parts)
