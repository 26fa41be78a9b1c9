"""What attachments cost. Counts are stored once for every provider, so each is the dearest one's price."""

import base64
import io
import math
from collections.abc import Callable, Mapping

lazy import imagesize
lazy from pypdf import PdfReader

from contextmode.messages import to_json
from contextmode.parts import Part

IMAGE_TOKENS = 765
"""For an image that we cannot see, such as one behind a URL: a photograph at OpenAI."""
LOW_DETAIL_IMAGE_TOKENS = 85

# OpenAI fits an image into a square, scales its short side down, and charges for each tile.
_OPENAI_SQUARE, _OPENAI_SHORT_SIDE, _TILE_SIDE, _TILE_TOKENS = 2048, 768, 512, 170
# Anthropic scales the long side down, and charges by area up to a limit.
_ANTHROPIC_LONG_SIDE, _PIXELS_PER_TOKEN, _ANTHROPIC_MOST_TOKENS = 1568, 750, 1600
_PAGE_PIXELS = (850, 1100)
"""A PDF's pages are sent as pictures beside their text. This is a letter page at 100 dots an inch."""
_SAMPLED_PAGES = 6
"""Reading a page's text takes milliseconds, so a few pages, evenly spaced, stand for the rest."""
_HEADER_CHARS = 400_000
"""Enough base64 to reach a picture's size behind a camera's metadata and thumbnail."""
# Sound, video and other files are priced by length, which we can only guess from their size.
_AUDIO_CHARS_PER_TOKEN, _LEAST_AUDIO_TOKENS = 600, 200
_FILE_CHARS_PER_TOKEN, _LEAST_FILE_TOKENS = 200, 1000
_PDF_START = "JVBERi"
"""The base64 of "%PDF-"."""
_REMEMBERED_PDFS = 256

_pdf_tokens: dict[int, int | None] = {}


def count_media(part: Part, count: Callable[[str], int]) -> int:
    """Return the tokens of an image, a sound, a video or a file. `count` counts text."""
    kind, data = str(part.get("type")), _base64_of(part)
    if "image" in kind:
        image = part.get("image_url")
        if (image if isinstance(image, Mapping) else part).get("detail") == "low":
            return LOW_DETAIL_IMAGE_TOKENS
        width, height = imagesize.get(io.BytesIO(_decoded(data[:_HEADER_CHARS])))
        return image_tokens(width, height) if min(width, height) > 0 else IMAGE_TOKENS
    if data.startswith(_PDF_START):
        # A prompt's parts may be counted on every build. Only a hash is kept, so an erasure leaves nothing.
        if (key := hash((data, count))) not in _pdf_tokens:
            if len(_pdf_tokens) >= _REMEMBERED_PDFS:
                _pdf_tokens.clear()
            _pdf_tokens[key] = _count_pdf(_decoded(data), count)
        if tokens := _pdf_tokens.get(key):
            return tokens
    encoded, source = to_json(part), part.get("source")
    if isinstance(source, Mapping) and source.get("type") in ("text", "content"):
        return count(encoded)
    if "audio" in kind:
        return max(_LEAST_AUDIO_TOKENS, len(encoded) // _AUDIO_CHARS_PER_TOKEN)
    return max(_LEAST_FILE_TOKENS, len(encoded) // _FILE_CHARS_PER_TOKEN)


def image_tokens(width: int, height: int) -> int:
    """Return what a picture of this many pixels costs at OpenAI or Anthropic, whichever is more."""
    short, long = sorted((width, height))
    scale = min(1, _OPENAI_SQUARE / long, _OPENAI_SHORT_SIDE / short)
    tiles = math.ceil(short * scale / _TILE_SIDE) * math.ceil(long * scale / _TILE_SIDE)
    area = short * long * min(1, _ANTHROPIC_LONG_SIDE / long) ** 2
    by_area = min(_ANTHROPIC_MOST_TOKENS, math.ceil(area / _PIXELS_PER_TOKEN))
    return max(LOW_DETAIL_IMAGE_TOKENS + _TILE_TOKENS * tiles, by_area)


def _count_pdf(data: bytes, count: Callable[[str], int]) -> int | None:
    """None if the file cannot be read."""
    try:
        pages = PdfReader(io.BytesIO(data)).pages
        sample = range(0, len(pages), math.ceil(len(pages) / _SAMPLED_PAGES))
        text_tokens = sum(count(pages[number].extract_text()) for number in sample) / len(sample)
    except Exception:  # A damaged or locked file fails in many ways, and must not fail its message.
        return None
    return math.ceil(len(pages) * (image_tokens(*_PAGE_PIXELS) + text_tokens))


def _base64_of(part: Part) -> str:
    """The attachment's own bytes, wherever its provider's format keeps them, or "" if it has none."""
    body = part.get(str(part.get("type")), part.get("source", part))
    holder = body if isinstance(body, Mapping) else {"url": body}
    for key in ("url", "image_url", "file_data", "data", "base64"):
        if isinstance(value := holder.get(key), str):
            return value.partition(";base64,")[2] if value.startswith("data:") else value
    return ""


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        return b""
