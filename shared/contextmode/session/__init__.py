"""The handle through which a conversation is written and read."""

from contextmode.session.handle import Session
from contextmode.session.host import Host

__all__ = ["Host", "Session"]
