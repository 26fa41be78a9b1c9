"""Reading conversations that other programs saved, as OpenAI-style messages."""

from contextmode.transcripts.json_files import numbered
from contextmode.transcripts.reading import Chat, Source, needs_reading, read_chats, read_transcript
from contextmode.transcripts.tool_blocks import as_chat_messages, has_tool_blocks

__all__ = [
    "Chat",
    "Source",
    "as_chat_messages",
    "has_tool_blocks",
    "needs_reading",
    "numbered",
    "read_chats",
    "read_transcript",
]
