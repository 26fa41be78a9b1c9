"""Taking our own additions out of a list that holds one of our prompts. No I/O.

A caller may keep a prompt as its history, and resend it. A user may also type anything that a prompt holds, and
that must be stored whole. So text counts as ours only where the log, or the last prompt, shows that it is.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from contextmode.assemble.prompt import Prompt
from contextmode.assemble.shrink import SHORTENED, shortened_note
from contextmode.assemble.typed_frames import marked_as_typed
from contextmode.messages import Message, is_text_part
from contextmode.text.quoting import LABELS, imitates_a_frame, strip_injected
from contextmode.view.session_view import SessionView
from contextmode.write.left_out import with_steps_restored
from contextmode.write.overlap import is_same

_STARTS, _NO_RESULTS, _NOTED = (
    {labels[name] for labels in LABELS.values()} for name in ("start", "no_result", "noted")
)
_NO_REPLIES, _PAUSES, _RESUMES = (
    {labels[name] for labels in LABELS.values()} for name in ("no_reply", "paused", "resume")
)
_DIGESTS = [labels["sections"]["earlier steps"] for labels in LABELS.values()]
_HANDLE = re.compile(rf"{re.escape(SHORTENED)}; handle (\w+)\]\Z")
_NOTE_WITHIN_CHARS = 50
"""A shortened message says so at its end."""


def own_words(sent: Sequence[Message], view: SessionView, scene: str) -> Sequence[Message]:
    """The list with each message as it was before a prompt framed or shortened it, and without our fillers."""
    prompt = view.unstored.last_prompts.get(scene)
    is_cut = prompt is not None and _opens_with_cut_turns(sent, prompt)
    if not is_cut and not any(
        m.text.startswith(("<", "(", "（")) or SHORTENED in m.text[-_NOTE_WITHIN_CHARS:] for m in sent
    ):
        return sent
    stored = {entry.message.text for entry in view.live}
    shown = {"".join((m.preface + m.text).split()) for m in prompt.messages if m.preface} if prompt else set()
    kept: list[Message] = []
    digested: set[int] = set()
    is_our_prompt = is_carrier = False
    for number, message in enumerate(sent, 1):
        text, was_carrier, is_carrier = message.text, is_carrier, False
        if text in stored:
            kept.append(message)
            continue
        if (
            message.role == "user"
            and (own := strip_injected(text).lstrip("\n" * bool(message.parts))) != text
        ):
            is_shown = "".join(text.split()) in shown
            if number == len(sent):
                # What is being asked now was most likely typed, so it takes more to count as ours.
                is_ours = (is_our_prompt and is_shown) or _is_being_answered(own, view, scene)
            else:
                is_ours = is_our_prompt = (
                    is_our_prompt
                    or is_shown
                    or own in stored
                    or (number == 1 and not own)
                    or _shortened_from(own, message, view) is not None
                )
            if is_ours and any(heading in text[: len(text) - len(own)] for heading in _DIGESTS):
                digested.add(len(kept))
            message = _without_preface(message, own) if is_ours else message
            is_carrier = is_ours and not (message.text or message.parts)
        is_filler = (
            (message.role == "tool" and message.text in _NO_RESULTS)
            or (number == 1 < len(sent) and message.text in _STARTS)
            or (message.role == "assistant" and (message.text in _NO_REPLIES or message.text in _PAUSES))
            or (number > 1 and message.text in _RESUMES and sent[number - 2].text in _PAUSES)
            or (was_carrier and message.text in _NOTED)
        )
        if not (is_carrier or is_filler):
            is_typed = number == len(sent) and message.role == "user" and not is_our_prompt
            is_typed = is_typed and not _is_being_answered(message.text, view, scene)
            kept.append(message if is_typed else _as_stored(message, view))
        is_cut = is_cut or is_carrier or is_filler or kept[-1].text != text
    return with_steps_restored(kept, digested, view.history(scene)) if is_cut else kept


def _opens_with_cut_turns(sent: Sequence[Message], prompt: Prompt) -> bool:
    """Whether the list starts with a prompt that left messages out. A very small one has no room to say so."""
    shown = [message for message in prompt.messages if message.role != "system"]
    is_partial = len(shown) < prompt._conversation_length
    return is_partial and len(sent) >= len(shown) and all(map(is_same, sent, shown, strict=False))


def _is_being_answered(text: str, view: SessionView, scene: str) -> bool:
    """Whether a text is a question that the log has no answer to yet, whole or shortened."""
    history = view.history(scene)
    is_open = history.entries and not history.entries[-1].message.is_final_reply
    latest = [*view.live[-1:], *([history.entries[history.turn_starts[-1]]] if is_open else [])]
    asked = (entry for entry in latest if entry.message.role == "user")
    return any(text == entry.message.text or text.endswith(shortened_note(entry)) for entry in asked)


def _without_preface(message: Message, text: str) -> Message:
    parts = message.parts
    if parts and is_text_part(parts[0]):
        first = strip_injected(parts[0]["text"])
        parts = ({**parts[0], "text": first}, *parts[1:]) if first else parts[1:]
        text = "\n".join(part["text"] for part in parts if is_text_part(part))
    # The native payload holds the injected text too.
    return replace(message, text=text, parts=parts, native=None)


def _as_stored(message: Message, view: SessionView) -> Message:
    """The stored message that this one is a shortened or defused copy of, if it is one."""
    for labels in LABELS.values():
        if message.text.startswith(labels["typed_frame"]):
            typed = (entry.message for entry in view.live if imitates_a_frame(entry.message.text))
            if same := [each for each in typed if marked_as_typed(each, labels).text == message.text]:
                return replace(same[0], id=message.id, native=None)
    original = _shortened_from(message.text, message, view)
    return replace(original, id=message.id, native=None) if original else message


def _shortened_from(text: str, message: Message, view: SessionView) -> Message | None:
    """The stored message whose handle ends `text`, if `message` could be a copy of it."""
    handle = _HANDLE.search(text, max(0, len(text) - _NOTE_WITHIN_CHARS))
    for entry in (entry for entry in view.live if entry.handle == handle[1]) if handle else ():
        if (entry.message.role, entry.message.tool_call_id) == (message.role, message.tool_call_id):
            return entry.message
    return None
