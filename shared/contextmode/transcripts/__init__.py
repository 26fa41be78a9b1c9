"""Reading conversations that other programs saved, as OpenAI-style messages."""
