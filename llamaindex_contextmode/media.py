"""LlamaIndex's media blocks as OpenAI-style content parts, and back. Nothing is ever downloaded."""

from io import IOBase
from pathlib import Path
from typing import Any

from llama_index.core.base.llms.types import AudioBlock, DocumentBlock, ImageBlock, TextBlock, VideoBlock

from contextmode import InputError

Media = ImageBlock | AudioBlock | VideoBlock | DocumentBlock

_DATA_FIELDS = {"image": "image", "audio": "audio", "video": "video", "document": "data"}
_UNKNOWN_TYPE = "application/octet-stream"


def inlined(block: Media) -> Media:
    """A block that holds its own bytes. By the next turn a file may be gone, or be someone else's upload."""
    field = _DATA_FIELDS[block.block_type]
    data = getattr(block, field)
    if not block.path and not isinstance(data, IOBase):
        return block
    try:
        if isinstance(data, IOBase):
            data.seek(0)
            data = data.read()
        elif not data and block.path:
            data = Path(block.path).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"The attached {block.block_type} cannot be read: {error}") from None
    return type(block)(**{**dict(block), field: data, "path": None})


def to_part(block: Media) -> dict[str, Any]:
    """`block` must be `inlined`."""
    data = getattr(block, _DATA_FIELDS[block.block_type])
    encoded = data.decode() if data else None

    def url(mimetype: str | None) -> str:
        return f"data:{mimetype or _UNKNOWN_TYPE};base64,{encoded}" if encoded else str(block.url)

    if isinstance(block, ImageBlock):
        detail = {"detail": block.detail} if block.detail else {}
        return {"type": "image_url", "image_url": {"url": url(block.image_mimetype), **detail}}
    if isinstance(block, VideoBlock):
        return {"type": "video_url", "video_url": {"url": url(block.video_mimetype)}}
    if isinstance(block, AudioBlock):
        if not encoded:
            return {"type": "audio_url", "audio_url": {"url": str(block.url)}}
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": block.format}}
    source = "file_data" if encoded else "file_url"
    return {"type": "file", "file": {"filename": block.title, source: url(block.document_mimetype)}}


def from_part(part: dict[str, Any]) -> Media | TextBlock:
    """The block for a part that is not text, or a note in its place if LlamaIndex has none."""
    kind = str(part.get("type"))
    body = part.get(kind, part.get("source", part))
    body = body if isinstance(body, dict) else {"url": body}
    url = next(filter(None, map(body.get, ("url", "image_url", "file_data", "file_url"))), None)
    data, mimetype = body.get("data", body.get("base64")), body.get("mime_type", body.get("media_type"))
    if isinstance(url, str) and url.startswith("data:") and ";base64," in url:
        mimetype, _, data = url.removeprefix("data:").partition(";base64,")
        url = None
    try:
        if url or data:
            if "image" in kind:
                return ImageBlock(image=data, url=url, image_mimetype=mimetype, detail=body.get("detail"))
            if "audio" in kind:
                return AudioBlock(audio=data, url=url, format=body.get("format"))
            if "video" in kind:
                return VideoBlock(video=data, url=url, video_mimetype=mimetype)
            if kind in ("file", "input_file", "document"):
                return DocumentBlock(
                    data=data, url=url, document_mimetype=mimetype, title=body.get("filename")
                )
    except ValueError:
        # One malformed attachment in the log must not fail every later turn.
        return TextBlock(text=f"[unreadable {kind} omitted]")
    return TextBlock(text=f"[{kind} omitted]")
