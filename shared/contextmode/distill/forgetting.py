"""What a user's request to forget something is about."""

from collections.abc import Sequence

from contextmode.distill.corrections import comes_next
from contextmode.distill.topics import topic_of
from contextmode.distill.wording import is_filler, wording
from contextmode.records import Fact, Record

_SUBJECTS = ("health", "medicine", "income", "address")
"""What people ask to have forgotten in other words than they told it in: "my salary", after "I earn 50,000"."""


def named_by(request: Record) -> frozenset[str]:
    """Return the stems of the words that say what is to be forgotten."""
    return topic_of(_rest(request))


def to_forget(request: Record, facts: Sequence[Fact]) -> list[Fact]:
    """Return the facts that are about all that a request names, or with no name, those just stated."""
    facts = [
        fact
        for fact in facts
        if fact.status == "current"
        and fact.record.speaker in (request.speaker, "assistant")
        and fact.record.origin != "app"
    ]
    topic, rest = named_by(request), _rest(request)
    if not topic:
        own = [fact for fact in facts if fact.record.speaker == request.speaker]
        if wording("all_about_me").search(request.text):
            return own
        if not is_filler(rest) or request.lead:
            return []
        # "Forget it" also gives up on a request, so it cannot end what keeps someone safe.
        is_plain = wording("of_memory").search(request.text)
        return [f for f in own if comes_next(f.record, request) and (is_plain or not f.record.safety)]
    subjects = [
        subject
        for subject in _SUBJECTS
        if wording(f"names_{subject}").search(rest)
        and not topic_of(wording(f"names_{subject}").sub(" ", rest))
    ]
    named = [
        fact
        for fact in facts
        if topic <= topic_of(f"{fact.record.lead} {fact.text} {fact.key or ''}")
        or any(_tells_of(subject, fact.record) for subject in subjects)
    ]
    # An allergy in the same sentence was not asked about, so that sentence stays and the request goes with it.
    others = {
        f.text
        for f in named
        if f.record.safety
        and f.value
        and not subjects
        and topic <= topic_of(f.text)
        and topic.isdisjoint(topic_of(f"{f.value} {f.key}"))
    }
    return [fact for fact in named if fact.text not in others]


def _rest(request: Record) -> str:
    return wording("forgetting").sub(" ", request.text)


def _tells_of(subject: str, record: Record) -> bool:
    if subject == "health":
        return record.safety
    # Whoever is allergic to a medicine does not take it.
    return bool(wording(f"tells_{subject}").search(record.text)) and not wording("allergy").search(
        record.text
    )
