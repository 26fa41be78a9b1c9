"""A request as it was built, and the receipt that its reply is stored with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from contextmode.messages import Message
from contextmode.parts import kind_of
from contextmode.providers.counts import Contents, contents_of
from contextmode.providers.models import Model
from contextmode.providers.reasoning import Digest
from contextmode.usage import UNSEEN_REQUEST, Receipt


@dataclass(frozen=True)
class Sent:
    """What a reply needs to know of the request that it answers."""

    messages: Sequence[Message]
    frame: str
    """What the request holds besides its messages: tool schemas, and text that the host adds."""
    tokens: int
    """Our count of both."""
    correction: int
    model: Model
    tools: Sequence[Mapping[str, Any]]
    position: int
    """How many of the scene's messages come before the reply."""
    adds_question: bool
    """Whether the last of `messages` is one that the host adds, and not the prompt's."""
    is_certain: bool = True
    """False if another prompt was built for the same place, so that a reply may answer either."""

    @property
    def digest(self) -> str:
        return str(Digest(self.frame).after(self.messages))

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.messages, self.frame, self.tokens)

    def after(self, earlier: Sent) -> Sent:
        """Return this request, knowing which was built before it."""
        if earlier.position != self.position:
            return self
        is_same = earlier.is_certain and (earlier.frame, earlier.messages) == (self.frame, self.messages)
        return replace(self, is_certain=is_same)


def receipt_for(reply: Message, sent: Sent | None, *, is_imported: bool) -> Receipt | None:
    """Return the receipt to store with a reply.

    Args:
        sent: The request that this process last built for the reply's place in the conversation, if any.
        is_imported: Whether the reply arrives with the message before it, as in a history from elsewhere.
    """
    receipt = reply.receipt or Receipt()
    if reply.signed and not receipt.request and (sent or not is_imported):
        receipt = receipt._replace(request=sent.digest if sent and sent.is_certain else UNSEEN_REQUEST)
    # A provider that ran tools of its own reports the sum of several requests.
    if sent and receipt.input_tokens and all(kind_of(part) != "server" for part in reply.parts):
        contents = tuple(map(int, sent.contents))
        receipt = receipt._replace(
            model=receipt.model or sent.model.name, contents=contents, correction=sent.correction
        )
    return receipt if any(receipt) else None
