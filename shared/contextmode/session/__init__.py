"""The handle through which a conversation is written and read."""

from contextmode.session.build import Host
from contextmode.session.handle import Session

__all__ = ["Host", "Session"]
