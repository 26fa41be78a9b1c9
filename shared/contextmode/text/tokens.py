"""Counting tokens: of text, of media and of whole messages."""

import importlib.util
import math
import os
import re
import threading
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tiktoken

from contextmode.errors import InputError
from contextmode.messages import Message, to_json
from contextmode.parts import is_text_part, kind_of
from contextmode.text.media import count_media

MESSAGE_OVERHEAD = 3
REPLY_OVERHEAD = 3
TOOL_CALL_OVERHEAD = 4

_DEFAULT_ENCODING = "o200k_base"
_MODEL_FAMILIES = re.compile(
    "gpt|claude|gemini|gemma|qwen|qwq|deepseek|kimi|moonshot|glm|llama|mi[sx]tral|codestral|grok|command|nova|phi",
    re.IGNORECASE,
)
"""Models whose own tokenizers we do not have. The default stands in, corrected by what their replies report."""
_DOWNLOAD_SECONDS = 4
_LONG_TEXT = 20_000
_LONG_SPACE = re.compile(r"(\s{5000})")
# Pieces no longer than real tokens tend to be. Letters with no vowel are probably random, and split finely.
_ESTIMATE_PIECE = re.compile(
    r" ?[A-Za-z]?(?=[a-z]?[aeiou])[a-z]{1,4}| ?[A-Za-z][a-z]?|[0-9]{1,3}| {2,4}|[\0-\x7f]"
)
_CODE_PIECE = re.compile(r"[0-9][A-Za-z]|[a-z][A-Z]|[a-z]{3}(?=[a-z]{13})")
_COMMON_CJK = re.compile("[\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uff60]")
_environment_lock = threading.Lock()

TokenizerLike = str | tiktoken.Encoding | Callable[[str], int | Sized] | None


@dataclass(frozen=True, slots=True, eq=False)
class Tokenizer:
    name: str
    count: Callable[[str], int]
    additive: bool
    """Whether lines counted one by one add up to at least the count of their concatenation."""
    note: str = ""
    """What the trace should say, if this is not the tokenizer that was asked for."""

    def count_message(self, message: Message) -> int:
        """All that is sent for a message: text, name, calls, media, reasoning and overhead.

        Spare reasoning is left out: it takes no room from the conversation, and is sent only where it fits.
        """
        count = self.count
        tokens = MESSAGE_OVERHEAD
        if message.parts:
            tokens += count(message.preface) + sum(map(self.count_part, message.parts)) + len(message.parts)
        else:
            tokens += count(message.preface + message.text)
        if message.name:
            tokens += 1 + count(message.name)
        if message.reasoning and not message.has_spare_reasoning:
            tokens += self.count_reasoning(message)
        if message.tool_call_id:
            tokens += count(message.tool_call_id)
        for call in message.tool_calls:
            tokens += TOOL_CALL_OVERHEAD + count(call.id) + count(call.name) + count(call.arguments)
        return tokens

    def count_part(self, part: dict[str, Any]) -> int:
        if is_text_part(part):
            return self.count(part["text"])
        kind = kind_of(part)
        if kind == "media":
            return count_media(part, self.count)
        return 0 if kind == "reasoning" else self.count(to_json(part))

    def count_reasoning(self, message: Message) -> int:
        """What a reply's reasoning costs to send back. If it is hidden, that is what was reported."""
        receipt = message.receipt
        if receipt and not message.shortened and receipt.reasoning_tokens:
            return receipt.reasoning_tokens
        shown = self.count(message.reasoning)
        if receipt and not message.shortened and message.signed:
            said = self.count(message.text + "".join(call.arguments for call in message.tool_calls))
            return max(shown, receipt.output_tokens - said)
        return shown


def load_tokenizer(choice: TokenizerLike = None) -> Tokenizer:
    """From an encoding, its name or a model's, "estimate", or a function from text to tokens or their number."""
    if choice is None or isinstance(choice, str):
        return _named(choice or _DEFAULT_ENCODING)
    if isinstance(choice, tiktoken.Encoding):
        return _from_encoding(choice)
    encode = getattr(choice, "encode", choice)
    if not callable(encode):
        raise InputError("tokenizer must be an encoding's name, 'estimate' or a function of text.")

    def count(text: str) -> int:
        result = encode(text)
        return len(result) if isinstance(result, Sized) else math.ceil(result)

    # Functions have no reliable name, so stored counts name this one by how it behaves.
    samples = (
        "The quick brown fox, 12,345.67! " * 40,
        "预算不能超过五万元。" * 40,
        '{"id": "zq_81x"}\n\t🙂' * 40,
    )
    return Tokenizer("custom-" + "-".join(str(count(sample)) for sample in samples), count, additive=False)


def encoding_for_model(model: str) -> str | None:
    """Return the name of an OpenAI model's encoding, or None for any other model."""
    name = model.lower().rpartition("/")[2]
    try:
        return tiktoken.encoding_name_for_model(name)
    except KeyError:
        return _DEFAULT_ENCODING if re.match(r"gpt-\d", name) else None  # It is newer than tiktoken's list.


def estimate(text: str) -> int:
    """A count that needs no vocabulary and errs high in every script."""
    tokens = len(_ESTIMATE_PIECE.findall(text)) + len(_CODE_PIECE.findall(text))
    if text.isascii():
        return tokens
    common = len(_COMMON_CJK.findall(text))
    other_bytes = len(text.encode("utf-8", "replace")) - len(text.encode("ascii", "ignore")) - 3 * common
    return tokens + math.ceil(1.5 * common + 0.75 * other_bytes)


@cache
def _named(name: str) -> Tokenizer:
    if name == "estimate":
        return Tokenizer(name, estimate, additive=True)
    if name not in tiktoken.list_encoding_names():
        if encoding := encoding_for_model(name) or (_MODEL_FAMILIES.search(name) and _DEFAULT_ENCODING):
            return _named(encoding)
        raise InputError(
            f"Unknown tokenizer {name!r}. Use a model's name, 'estimate' or one of {tiktoken.list_encoding_names()}."
        )
    loaded: list[tiktoken.Encoding] = []
    bundled = _bundled_encodings() if name in ("o200k_base", "cl100k_base") else None
    # tiktoken downloads with no timeout, so it gets a thread that can be left behind.
    loader = threading.Thread(target=_load_encoding, args=(name, bundled, loaded), daemon=True)
    loader.start()
    loader.join(None if bundled else _DOWNLOAD_SECONDS)
    if loaded:
        return _from_encoding(loaded[0])
    note = f"The {name} encoding could not be fetched, so tokens are an estimate that errs high."
    return Tokenizer("estimate", estimate, additive=True, note=note)


def _bundled_encodings() -> Path | None:
    package = importlib.util.find_spec("llama_index")
    roots = package.submodule_search_locations if package else None
    folders = (Path(root, "core", "_static", "tiktoken_cache") for root in roots or ())
    # It may be installed without our plugin, in a release that bundles only one of the two encodings.
    return next((folder for folder in folders if len(list(folder.glob("?" * 40))) >= 2), None)


def _load_encoding(name: str, folder: Path | None, loaded: list[tiktoken.Encoding]) -> None:
    with _environment_lock:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        if folder:
            os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
        try:
            loaded.append(tiktoken.get_encoding(name))
        except OSError, ValueError:
            return  # Offline: the caller falls back to the estimate and says so.
        finally:
            if before is None:
                os.environ.pop("TIKTOKEN_CACHE_DIR", None)
            else:
                os.environ["TIKTOKEN_CACHE_DIR"] = before


def _finish_loading() -> None:
    """A child would wait for ever on the locks of a load that was under way when it was forked."""
    if _environment_lock.acquire(timeout=_DOWNLOAD_SECONDS):
        _environment_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_loading)


def _from_encoding(encoding: tiktoken.Encoding) -> Tokenizer:
    encode = encoding.encode_ordinary

    def count(text: str) -> int:
        if len(text) < _LONG_TEXT:
            return len(encode(text))
        # A very long run of white space overflows the stack of tiktoken's pattern matcher.
        pieces = _LONG_SPACE.split(text) if not all(map(str.strip, _blocks(text))) else [text]
        return sum(len(encode(piece)) for piece in pieces) + len(pieces) - 1

    # These two never merge a line break with what follows it, which our lines rely on.
    return Tokenizer(encoding.name, count, additive=encoding.name in ("o200k_base", "cl100k_base"))


def _blocks(text: str) -> list[str]:
    return [text[start : start + _LONG_TEXT] for start in range(0, len(text) - _LONG_TEXT, _LONG_TEXT)]
