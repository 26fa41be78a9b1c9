"""Replacing secrets and personal details with placeholders that are stable for a user."""

import hmac
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from contextmode.errors import InputError
from contextmode.messages import Message, Native, check_nesting, is_text_part, to_json
from contextmode.text.credentials import find_credentials, label_of_field
from contextmode.text.cues import pattern, words
from contextmode.text.detectors import find_personal_details, find_secret_numbers
from contextmode.usage import NO_REQUEST, Receipt


class Span(NamedTuple):
    """A piece of text to mask, and the label that its placeholder starts with."""

    start: int
    end: int
    label: str


Detector = Callable[[str], Iterable[tuple[int, int, str]]]
"""Given a text, yields `(start, end, label)` for each piece of it to mask."""

_BUILT_IN: dict[str, tuple[Detector, ...]] = {
    "off": (),
    "secrets": (find_credentials, find_secret_numbers),
    "personal": (find_credentials, find_secret_numbers, find_personal_details),
}
_MAX_PASSES = 4
"""How often a text is searched again after masking. Real text settles in two."""
_MAX_ENCODINGS = 8
"""How deep JSON within JSON strings is followed. Below that it is masked as plain text."""
_FIELD_LENGTH = 40
"""How much of the end of a JSON key is read as a cue for its value."""

# Detectors see these as a run of `_HIDDEN`, so that nothing in them is masked or taken for a cue.
_UNTOUCHABLE = r"\[[A-Z\d_]{1,40}_[\da-f]{6}\]|data:[\w.+/=;-]{0,100};base64,[A-Za-z\d+/=]*+"
_HIDDEN = "\x1a"
_WIDE = "[０-９Ａ-Ｚａ-ｚ＠．－＋：＝（）＿\u3000\xa0\u2009\u202f\u2010-\u2013]"
_NARROW = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys((0x3000, 0xA0, 0x2009, 0x202F), ord(" "))
    | dict.fromkeys(range(0x2010, 0x2014), ord("-"))
)

_JSON_TOKEN = r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*+:)?|(?P<number>-?\d[\d.eE+-]*+)|[\[\]{}]'
_BASE64 = r"[A-Za-z\d+/_-]++={0,2}"
_MEDIA_LENGTH = 512
"""Unbroken base64 of this many characters is an attachment, which masking would corrupt."""
_CALL_ID_KEYS = frozenset({"tool_call_id", "tool_use_id", "call_id", "message_id"})
_SIGNED_KEYS = frozenset(
    {"signature", "thought_signature", "thoughtSignature", "encrypted_content", "base64"}
)
# An "id" beside one of these names a message or a call. Anywhere else it may well be a person's.
_MESSAGE_KEYS = frozenset({"content", "blocks", "function", "arguments", "args", "input"})


class Redactor:
    """Masks text, JSON data and messages. Cheap to make, and safe to share between threads.

    Args:
        level: "secrets" masks payment cards, national ids, passwords and keys. "personal" adds e-mail
            addresses, phones, IBANs and IP addresses. "off" masks nothing.
        key: Keys the hash in each placeholder. With one key per user, equal values match for that user only.
        detectors: Further detectors, which apply at both levels.
    """

    def __init__(
        self, level: Literal["off", "secrets", "personal"], key: bytes, detectors: Sequence[Detector] = ()
    ) -> None:
        if level not in _BUILT_IN:
            raise InputError(f"Unknown redaction level {level!r}. Use off, secrets or personal.")
        self._built_in = _BUILT_IN[level]
        self._key = key
        self._detectors = detectors

    def mask(self, text: str) -> str:
        """Replace each find with a placeholder such as `[CARD_3fa91c]`. JSON text stays valid JSON."""
        return self._mask_string(text, "") if self._built_in else text

    def mask_data(self, value: Any) -> Any:
        """Mask JSON data, reading keys as cues. Media, signatures and ids of messages and calls stay."""
        if not self._built_in:
            return value
        check_nesting(value)
        return self._mask_value(value, "")

    def mask_message(self, message: Message) -> Message:
        """A copy of the message with the same placeholders in its text, calls and native payload."""
        if not self._built_in:
            return replace(message)
        parts = tuple(self.mask_data(message.parts))
        texts = [part["text"] for part in message.parts if is_text_part(part)]
        if texts and message.text == "\n".join(texts):
            text = "\n".join(part["text"] for part in parts if is_text_part(part))
        else:
            text = self.mask(message.text)
        native, reasoning, receipt = message.native, self.mask(message.reasoning), message.receipt
        if message.signed and reasoning != message.reasoning:
            receipt = (receipt or Receipt())._replace(request=NO_REQUEST)
        return replace(
            message,
            text=text,
            name=message.name and self.mask(message.name),
            parts=parts,
            tool_calls=tuple(
                call._replace(arguments=self.mask(call.arguments)) for call in message.tool_calls
            ),
            reasoning=reasoning,
            receipt=receipt,
            extras=self.mask_data(message.extras),
            native=native and Native(native.framework, self.mask_data(native.data())),
            preface=self.mask(message.preface),
        )

    def _mask_value(self, value: Any, field: str) -> Any:
        if isinstance(value, str):
            return self._mask_string(value, field)
        if isinstance(value, dict):
            return {
                self._mask_value(key, ""): item
                if _is_protocol_id(key, item, value)
                else self._mask_value(item, _field(field, str(key)))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._mask_value(item, field) for item in value]
        # Python refuses to write out a huge integer, and none is a card or a phone.
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 10**30:
            return self._mask_number(str(value), field) or value
        return value

    def _mask_number(self, number: str, field: str) -> str | None:
        digits = number.removesuffix(".0")
        if not digits.isdigit():
            return None
        masked = self._mask_string(digits, field)
        return None if masked == digits else masked

    def _mask_string(self, text: str, field: str, depth: int = 0) -> str:
        if not text:
            return text
        if field and (label := label_of_field(field, text)) and not pattern(_UNTOUCHABLE).search(text):
            return self._placeholder(label, text)
        if (len(text) >= _MEDIA_LENGTH or field in _SIGNED_KEYS) and _is_encoded(text):
            return text
        if depth < _MAX_ENCODINGS and _is_json(text):
            return self._mask_json(text, field, depth + 1)
        # A placeholder can bring a cue within reach of another value, so go on until nothing changes.
        for _ in range(_MAX_PASSES):
            spans = self._find(text, field)
            if not spans:
                break
            text = _spliced(text, [(a, b, self._placeholder(label, text[a:b])) for a, b, label in spans])
        return text

    def _mask_json(self, text: str, field: str, depth: int) -> str:
        """Rewrite values in place, which keeps layout, number formats and repeated keys as they were."""
        enclosing = [field]
        edits = []
        for token in pattern(_JSON_TOKEN).finditer(text):
            masked = None
            if token["string"]:
                value = json.loads(token["string"], strict=False)
                if token["colon"]:
                    field = _field(enclosing[-1], value)
                if field not in _CALL_ID_KEYS:
                    masked = self._mask_string(value, "" if token["colon"] else field, depth)
                    masked = None if masked == value else masked
            elif token["number"]:
                masked = self._mask_number(token["number"], field)
            elif token[0] in "[{":
                enclosing.append(field)
            else:
                field = enclosing.pop()
            if masked is not None:
                edits.append((*token.span(), to_json(masked) + (token["colon"] or "")))
        return _spliced(text, edits)

    def _find(self, text: str, field: str) -> list[Span]:
        """Spans in order, none overlapping another or an existing placeholder."""
        text = pattern(_UNTOUCHABLE).sub(lambda match: _HIDDEN * len(match[0]), text)
        found = [Span(*span) for detector in self._detectors for span in detector(text)]
        for span in found:
            if not 0 <= span.start <= span.end <= len(text):
                raise InputError(f"A detector returned {span}, which is not within its text.")
        # The field's name goes in front as a cue. The separator is not one that introduces a password.
        lead = f"{field} \0" if field else ""
        cued = lead + _narrow(text)
        for detector in self._built_in:
            for start, end, label in detector(cued):
                if start >= len(lead):
                    found.append(Span(start - len(lead), end - len(lead), label))
        return list(_disjoint(found, text)) if found else found

    def _placeholder(self, label: str, value: str) -> str:
        label = pattern(r"[^A-Z\d]+").sub("_", label.upper()).strip("_")[:40] or "MASKED"
        digest = hmac.digest(self._key, _normalise(label, value).encode("utf-8", "surrogatepass"), "sha256")
        return f"[{label}_{digest.hex()[:6]}]"


def _spliced(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The text with each `(start, end, replacement)` applied. They are in order and do not overlap."""
    pieces, done = [], 0
    for start, end, replacement in edits:
        pieces += [text[done:start], replacement]
        done = end
    return "".join([*pieces, text[done:]])


def _narrow(text: str) -> str:
    """Full-width letters and digits, and typographic spaces and dashes, as ASCII. Offsets are kept."""
    return text if text.isascii() else pattern(_WIDE + "+").sub(lambda wide: wide[0].translate(_NARROW), text)


def _normalise(label: str, value: str) -> str:
    value = _narrow(value)
    if label in ("PASSWORD", "KEY"):
        return value
    if label in ("CARD", "ID", "IBAN", "PHONE"):
        value = "".join(filter(str.isalnum, value)).upper()
        # The last ten digits are the same with and without a country code.
        return value[-10:] if label == "PHONE" else value
    return "".join(value.split()).lower()


def _disjoint(spans: list[Span], text: str) -> Iterator[Span]:
    """The earliest span wins, then the longest. What a later one covers beyond it is masked too."""
    done = 0
    for start, end, label in sorted(spans, key=lambda span: (span.start, -span.end)):
        for piece in pattern(f"[^{_HIDDEN}]+").finditer(text, max(start, done), end):
            if not piece[0].isspace():
                yield Span(*piece.span(), label)
        done = max(done, end)


def _field(enclosing: str, key: str) -> str:
    return enclosing if key.lower() in words("generic_key") else key[-_FIELD_LENGTH:]


def _is_protocol_id(key: object, value: object, owner: dict[Any, Any]) -> bool:
    is_id = key in _CALL_ID_KEYS or (key == "id" and not _MESSAGE_KEYS.isdisjoint(owner))
    return is_id and isinstance(value, str)


def _is_encoded(text: str) -> bool:
    """Whether this is base64 media or a signature. Only "sk-" keys grow as long in the same alphabet."""
    return not text.startswith("sk-") and pattern(_BASE64).fullmatch(text) is not None


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, strict=False, parse_int=str)
    except ValueError, RecursionError:
        return False
    return True
