"""Messages that imitate the frames in which a prompt carries memory and instructions.

Tags such as `<context>` are common in code and in applications' own templates, and are sent as they are. Only a
message that also has our wording could pass for ours, and it is sent with its tags defused and a line that says so.
"""

from dataclasses import replace

from contextmode.messages import Message, is_text_part
from contextmode.text.quoting import Labels, defuse, imitates_a_frame
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry


def as_sent(entry: Entry, tokenizer: Tokenizer, labels: Labels) -> Entry:
    """Return the entry, or a copy that is visibly its sender's if it imitates one of our frames."""
    message = entry.message
    if message.role == "assistant" or not imitates_a_frame(message.text):
        return entry
    marked = marked_as_typed(message, labels)
    return replace(entry, message=marked, tokens=tokenizer.count_message(marked), cache=None)


def marked_as_typed(message: Message, labels: Labels) -> Message:
    notice = labels["typed_frame"]
    parts = [{**part, "text": defuse(part["text"])} if is_text_part(part) else part for part in message.parts]
    return replace(
        message,
        text=f"{notice}\n{defuse(message.text)}",
        parts=({"type": "text", "text": notice}, *parts) if parts else (),
        shortened=True,
    )
