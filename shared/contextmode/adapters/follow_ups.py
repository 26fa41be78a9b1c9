"""Searching documents for a question that may lean on what was said before it."""

from contextmode.messages import Message
from contextmode.session import Session
from contextmode.text.quoting import spoken_line
from contextmode.text.speech import without_reasoning

_MESSAGES = 4
"""What "it" means is seldom further back than two turns."""
_MESSAGES_SEARCHED = 50
_QUERY_CHARS = 200
"""Of each earlier message in a widened query. More would drown the question."""
_REWRITING_SHARE = 0.15
"""Of the budget, in characters, for each message that a rewriting model reads. A character is at most about a token."""
_REWRITING_TASK = (
    "Rewrite the user's last message as one search query that can be understood without the conversation. "
    "Keep its language, and reply with the query alone."
)


def follow_up_queries(session: Session, question: str) -> list[str]:
    """Return what to search for: the question after the latest turns' openings, and the question alone.

    No list of words can tell a follow-up from a change of subject, so both are searched for.
    """
    *earlier, asked = _latest(session, question)
    context = [
        message.text[:_QUERY_CHARS] for message in earlier if message.role == "user" or message is earlier[-1]
    ]
    return [asked.text, *(["\n".join([*context, asked.text])] if context else [])]


def rewriting_request(session: Session, question: str) -> list[Message]:
    """Return the messages that ask a model for a query that stands alone, or none for a first question."""
    said, chars = _latest(session, question), int(_REWRITING_SHARE * session.policy.max_tokens)
    lines = "".join(spoken_line(message.role, message.text[:chars]) for message in said)
    return [Message("system", _REWRITING_TASK), Message("user", lines)] if len(said) > 1 else []


def _latest(session: Session, question: str) -> list[Message]:
    """What was last said in words before the question, and then the question, masked as the log is."""
    asked = session._question(question)
    with session._scope.read() as view:
        latest = [entry.message for entry in view.history(session.scene).entries[-_MESSAGES_SEARCHED:]]
    said = [
        Message(message.role, without_reasoning(message.text))
        for message in latest
        if (message.role == "user" or message.is_final_reply) and message.text != asked.text
    ]
    return [*said[-_MESSAGES:], asked]
