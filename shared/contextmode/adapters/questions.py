"""The question of a prompt whose host adds that itself, and what was found for it."""

from typing import NamedTuple

from contextmode.assemble.prompt import Prompt
from contextmode.messages import Message
from contextmode.text.quoting import LABELS, opening


class BesideQuestion(NamedTuple):
    """The frame with a question's parameters, state and recall. It is in front of the last question before it."""

    frame: str
    carrier: str
    """How the message that holds it starts, the frame included."""


def question_as_sent(prompt: Prompt) -> list[Message]:
    """Return the question as the prompt counts it: masked, shortened, or marked for imitating our frames."""
    return [message for block in prompt.blocks if block.section == "question" for message in block.messages]


def beside_question(prompt: Prompt) -> BesideQuestion | None:
    """Return what belongs in front of the question, unless there is nothing or it has a message to itself."""
    carrier = next((message for message in reversed(prompt.messages) if message.preface), None)
    if (
        carrier is None
        or not (carrier.text or carrier.parts)
        or not carrier.preface.endswith("</context>\n\n")
    ):
        return None
    start = max(carrier.preface.rfind(opening("context", labels)) for labels in LABELS.values())
    return BesideQuestion(carrier.preface[start:], carrier.preface + carrier.text * (not carrier.parts))
