"""What each kind of event in the log holds. This is the stored format, and the format of dumps.

A field at its default is not stored, so adding one with a default leaves older events readable. Pydantic checks
data from outside against these classes. The store's own rows were written from them, and are not checked again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, TypeAdapter

from contextmode.messages import Priority
from contextmode.records import Action, Kind
from contextmode.usage import Receipt

PAYLOADS: dict[str, type[Payload]] = {}
"""The class for each kind of event."""


def _with_zone(text: str) -> str:
    if datetime.fromisoformat(text).tzinfo is None:
        raise ValueError("the time has no zone")
    return text


IsoTime = Annotated[str, AfterValidator(_with_zone)]


@dataclass
class Payload:
    """The JSON data of one event."""

    event_kind: ClassVar[str]
    in_scene: ClassVar[bool]
    """Whether it is erased with its scene, and expires. Otherwise it lasts as long as the session."""

    def __init_subclass__(cls, *, kind: str = "", in_scene: bool = False) -> None:
        if kind:
            cls.event_kind, cls.in_scene, PAYLOADS[kind] = kind, in_scene, cls

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """The payload whose stored fields are `data`, which it keeps. The class's defaults serve for the rest."""
        payload = cls.__new__(
            cls
        )  # Matching keywords that came from JSON would be much of a session's loading.
        payload.__dict__ = data
        return payload

    @classmethod
    def validate(cls, data: dict[str, Any]) -> Self:
        """Like `from_data`, but raises `ValidationError` if the data has another shape."""
        payload: Self = _adapter(cls.event_kind).validate_python(data)
        return payload

    def to_data(self) -> dict[str, Any]:
        defaults = _defaults(self.event_kind)
        return {name: value for name, default in defaults if (value := getattr(self, name)) != default}


@cache
def _defaults(kind: str) -> list[tuple[str, object]]:
    return [(each.name, each.default) for each in fields(PAYLOADS[kind])]


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(PAYLOADS[kind])


@dataclass
class MessageData(Payload, kind="message", in_scene=True):
    """A `Message`. Its native payload and its search terms have columns of their own."""

    role: Literal["user", "assistant", "tool"]
    text: str
    name: str | None = None
    id: str | None = None
    at: IsoTime | None = None
    priority: Priority = "background"
    tool_calls: Sequence[tuple[str, str, str]] = ()
    tool_call_id: str | None = None
    parts: Sequence[dict[str, Any]] = ()
    reasoning: str = ""
    signed: bool = False
    receipt: Receipt | None = None
    extras: dict[str, Any] | None = None
    framework: str | None = None
    """Whose native payload the event has."""
    resent: bool = False
    """Whether it came in a history that the caller keeps."""
    follows: int | None = None
    """The message before it in that history, or 0 if it was the first."""
    learn: bool = True
    """False if no person wrote it, so that no fact may be drawn from it."""
    amends: int | None = None
    """The earlier message whose content this replaces. That one keeps its place."""
    user_id: str | None = None
    was: Sequence[int] = ()
    """Checksums of the message before words were erased from it, by which it is known if it is resent."""
    tokens: Sequence[int] = ()
    """The counts that `codec.measure` gave. Dumps leave them out."""
    analysis: str | None = None
    """What made the counts and the search terms. Dumps leave it out."""


@dataclass
class RecordData(Payload, kind="record", in_scene=True):
    """A `Record`, which describes the fields."""

    kind: Kind
    text: str
    key: str | None = None
    value: str | None = None
    action: Action = "state"
    standing: bool = False
    safety: bool = False
    origin: Literal["rule", "llm", "app"] = "rule"
    speaker: str = "user"
    at: IsoTime | None = None
    sources: Sequence[int] = ()
    terms_version: int = 0
    """What made the search terms in the event's blob."""
    lead: str = ""
    weight: float = 0.5
    follows: Sequence[int] | None = None
    user_id: str | None = None
    trusted: bool = False
    promoted: bool = False
    """Whether every scene may see it. It is still erased with the scene that it came from."""


@dataclass
class Retire(Payload, kind="retire"):
    """Takes messages out of every prompt, with what was learnt from them."""

    seqs: list[int]


@dataclass
class Restore(Payload, kind="restore"):
    """Brings retired messages back, at the end of their scene."""

    seqs: list[int]


@dataclass
class Link(Payload, kind="link"):
    """Pairs of a message and the one that it now follows in a history that the caller keeps."""

    follows: list[tuple[int, int]]


@dataclass
class Refused(Payload, kind="refused"):
    """Messages that someone was refused for sending to this session. A checkpointer may resend them."""

    messages: list[str]
    """Their ids."""
    sender: str
    """A digest of the user id that they came with."""


@dataclass
class SetTask(Payload, kind="task"):
    text: str
    params: dict[str, str]
    scene: str | None = None
    """The scene whose own instructions these are. They outlast its clearing, as the session's do."""


@dataclass
class SetSystem(Payload, kind="system"):
    """The system messages that the caller added or resent."""

    texts: list[str]


@dataclass
class Pin(Payload, kind="pin"):
    text: str


@dataclass
class Unpin(Payload, kind="unpin"):
    """Releases a pin by its text, or messages that were added as constraints."""

    text: str | None = None
    seqs: Sequence[int] = ()


@dataclass
class _Mapping(Payload):
    """A payload whose keys are the application's, so that its JSON is the mapping itself."""

    values: dict[str, Any]

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data)

    @classmethod
    def validate(cls, data: dict[str, Any]) -> Self:
        return cls(data)

    def to_data(self) -> dict[str, Any]:
        return self.values


class SetModes(_Mapping, kind="modes"):
    """Turns the modes that it names on or off."""


class SetState(_Mapping, kind="state", in_scene=True):
    """All of a scene's slots."""


@dataclass
class Helped(Payload, kind="helped", in_scene=True):
    """The `llm` has worked on a job. What it produced is in the records that follow."""

    job: str
    calls: int
    through: int | None = None
    """The last message that it has searched for facts."""
    failure: str | None = None


@dataclass
class Vectors(Payload, kind="vectors", in_scene=True):
    """The messages whose embeddings are in the event's blob. Dumps leave these events out."""

    seqs: list[int]
    counts: list[int] | None = None
    """How many vectors each message has, one to a passage. Without it, each has one for its whole text."""


@dataclass
class Erased(Payload, kind="erased"):
    """Stands where events were erased, so that no sequence number is used twice."""

    expired: list[int] | None = None
    """After an expiry, the tombstones of the last messages that went."""
