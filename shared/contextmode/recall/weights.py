"""How much each signal counts when messages are ranked. `benchmarks/ablation.py` shows what each is worth."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Weights:
    """Most are added to a message's log-odds of being needed."""

    direct: float = 2.1
    """It has the question's words."""
    in_context: float = 3.8
    """It and the messages around it have them between them."""
    neighbours: float = 0.8
    """The part that the messages around it play in that."""
    answers: float = 2.0
    """It follows a question that has them."""
    sitting: float = 1.6
    """Its sitting has a good match."""
    second_hop: float = 1.8
    """It shares rare words with the best matches: my boss, then her name, then her phone."""
    related_words: float = 0.4
    """What another form of a question's word, or a member of its category, counts for beside the word."""
    speaker: float = 2.2
    """The question names its speaker, or is in the first person and it is the user's."""
    preference: float = 6.0
    """It states a preference or constraint, and the question asks for advice."""
    period: float = 3.4
    """It was said at, or just after, a time that the question names."""
    substance: float = 0.9
    """It reads like news: it has facts, names or times, opens a sitting, and asks nothing."""
    brevity: float = 1.0
    """It costs few tokens."""
    meaning: float = 3.0
    """Its embedding is near the question's."""
    floor: float = 4.0
    """What a message must score to be recalled at all."""
    strong: float = 4.5
    """What it must score to displace stable text."""
    strong_when_cached: float = 6.0
    """The same, where that text is long enough for providers to cache it."""


WEIGHTS = Weights()
