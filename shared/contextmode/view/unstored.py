"""What one process remembers about a session without storing it. An erasure discards all of it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from contextmode.assemble.prompt import Prompt
    from contextmode.modes.request import Document


class Question(NamedTuple):
    scene: str
    text: str


class Fetched(NamedTuple):
    """What a `documents` function returned, and when, by `time.monotonic`."""

    at: float
    documents: list[Document]


class Embedded(NamedTuple):
    question: str
    vector: NDArray[np.float32]


class Retry(NamedTuple):
    """How often in a row the `llm` has failed at a job, and after how many turns and calls to try again."""

    failures: int = 0
    turn: int = 0


class HelperCall(NamedTuple):
    """One call of the `llm`, and what it cost."""

    job: str
    input_tokens: int
    output_tokens: int
    seconds: float
    failure: str | None = None


class LastList(NamedTuple):
    """The list that a graph last sent, and the session's live messages and their number once it was stored."""

    fields: list[dict[str, Any]]
    live: object
    length: int


@dataclass(slots=True)
class Unstored:
    last_prompts: dict[str, Prompt] = field(default_factory=dict)
    """The prompt last built for each scene."""
    documents: dict[Question, Fetched] = field(default_factory=dict)
    """Recent results of `documents` functions, so that a tool loop retrieves once."""
    embedded: Embedded | None = None
    """The last question that was embedded."""
    masked_texts: dict[int, str] = field(default_factory=dict)
    """The masked form of each resent message, by the hash of its text."""
    retries: dict[str, Retry] = field(default_factory=dict)
    """For each scene whose last `llm` job failed."""
    last_list: LastList | None = None
    helper_calls: list[HelperCall] = field(default_factory=list)
    """Those that no prompt has reported yet."""
