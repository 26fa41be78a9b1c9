"""Reading conversations that other programs saved, as OpenAI-style messages."""

from contextmode.transcripts.reading import Chat, Source, needs_reading, read_chats, read_transcript

__all__ = ["Chat", "Source", "needs_reading", "read_chats", "read_transcript"]
