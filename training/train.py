"""Train the classifiers on `training/statements` and `training/aims`, and write them and their lists of words.

Run `python -m training.train`. The same sentences always give the same weights. With `--check` it writes
nothing, and prints how it does on sentences that were left out of training, a fifth at a time.
"""

import argparse
import json
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from contextmode.distill import aim
from contextmode.distill.classifier import WEIGHTS_FILE, Reading, features
from contextmode.distill.statements import LEAST_WEIGHT
from contextmode.distill.topics import COMMON_WORDS_FILE, topic_of
from contextmode.text.aim import REPLY_TERMS_FILE, Aim
from contextmode.text.terms import terms
from training.regression import Example, cross_validate, fit, read_examples, save

LABELS = Reading._fields
LASTING = [LABELS.index(label) for label in ("health", "rule", "about")]
NONE = LABELS.index("none")
AIMS = Aim._fields
RECALLS, STANDS = AIMS.index("recalls"), AIMS.index("stands")
STRAY_SHARE = 0.05
"""Of the sentences, this share also gives a word or two that mean nothing alone."""
JOINED_SHARE = (0.1, 0.6)
"""Of the lasting sentences and of the others, this share is also joined to a passing one."""
JUMBLED_SHARE = 0.3
"""This share also gives a run of random words, so that unknown text is not taken for a statement."""
UNMARKED_SHARE = 0.3
"""Of the messages that end in a question mark or the like, this share is also given without it."""
KEYWORD_SHARE, BACKGROUND_SHARE = 0.2, 0.3
"""Of the messages that name their subject, these shares also give a few words of it, and follow another."""
IN_REPLIES = 0.35
"""A term speaks of a reply if more than this share of the messages that have it are about one."""
LEAST_COMMON = 3
"""A word is common if it is in so many of a language's everyday sentences."""


def with_variations(examples: list[Example], random: np.random.RandomState) -> list[Example]:
    """Add what real chats have and written examples lack: stray words, and long sentences that run on."""
    varied = list(examples)
    passing, vocabulary = defaultdict(list), defaultdict(list)
    for example in examples:
        vocabulary[example.language] += example.text.split()
        if example.label == NONE:
            passing[example.language].append(example.text)
    for language, label, text, _ in examples:
        words, other = text.split(), passing[language][random.randint(len(passing[language]))]
        start = random.randint(len(words))
        if len(words) > 5 and random.random_sample() < STRAY_SHARE:
            stray = " ".join(words[start : start + random.randint(1, 3)])
            varied.append(Example(language, NONE, stray, features(stray)))
        if label in (NONE, *LASTING) and random.random_sample() < JOINED_SHARE[label == NONE]:
            joined = f"{text.rstrip('.。')}, {other}"
            varied.append(Example(language, label, joined, features(joined)))
        if len(words) > 3 and random.random_sample() < JUMBLED_SHARE:
            picks = random.randint(len(vocabulary[language]), size=random.randint(3, 18))
            jumble = " ".join(vocabulary[language][pick] for pick in picks)
            varied.append(Example(language, NONE, jumble, features(jumble)))
    return varied


def as_typed(examples: list[Example], random: np.random.RandomState) -> list[Example]:
    """Add messages without their marks, with some background first, and as bare keywords.

    Without those, any very long or very short text would pass for one about the reply.
    """
    varied, backgrounds = list(examples), defaultdict(list)
    for example in examples:
        backgrounds[example.language] += [example.text] * (example.label == STANDS)
    for language, label, text, _ in examples:
        bare, made = text.rstrip("?？؟;!！"), []
        if bare and bare != text and random.random_sample() < UNMARKED_SHARE:
            made.append((label, bare))
        if label in (RECALLS, STANDS) and random.random_sample() < KEYWORD_SHARE:
            made.append((STANDS, keywords(bare, random) + "?" * random.randint(2)))
        if label in (RECALLS, STANDS) and random.random_sample() < BACKGROUND_SHARE:
            background = backgrounds[language][random.randint(len(backgrounds[language]))]
            made.append((label, f"{background.rstrip('.。?？')}, {text}"))
        varied += [Example(language, own, words, features(words)) for own, words in made]
    return varied


def keywords(text: str, random: np.random.RandomState) -> str:
    """One to three of a text's longest words, or a few characters from its middle if it has no spaces."""
    words, count = text.split(), random.randint(1, 4)
    if len(words) > 2:
        return " ".join(sorted(words, key=len)[-count:])
    start = random.randint(len(text) // 3, max(len(text) - 2, len(text) // 3 + 1))
    return text[start : start + 1 + count]


def reply_terms(messages: list[Example]) -> list[str]:
    labels = defaultdict(list)
    for message in messages:
        for term in set(terms(message.text)):
            labels[term].append(AIMS[message.label])
    return sorted(term for term, own in labels.items() if own.count("reply") > IN_REPLIES * len(own))


def common_words(examples: list[Example]) -> dict[str, int]:
    """Count the common words in every 10,000 sentences, in the language where each is commonest.

    Rules, health and corrections are left out: their subjects recur in these files far more than in a chat.
    """
    topics = defaultdict(list)
    for example in examples:
        if LABELS[example.label] in ("none", "about", "intro", "promise"):
            topics[example.language].append(topic_of(example.text))
    found: Counter[str] = Counter()
    for sentences in topics.values():
        counts = Counter(word for topic in sentences for word in topic)
        found |= {word: 10_000 * n // len(sentences) for word, n in counts.items() if n >= LEAST_COMMON}
    return dict(sorted(found.items()))


def report(examples: list[Example], found: NDArray[np.float64], least: float) -> None:
    labels = np.array([example.label for example in examples])
    languages = np.array([example.language for example in examples])
    is_kept, is_lasting = found[:, LASTING].sum(axis=1) >= least, np.isin(labels, LASTING)
    print(f"Mean log loss {-np.log(found[np.arange(len(labels)), labels]).mean():.3f}")
    for language, count in Counter(languages.tolist()).most_common():
        here = languages == language
        print(
            f"{language}: of {count} sentences, keeps {is_kept[here & is_lasting].mean():.0%} of the lasting "
            f"and {is_kept[here & (labels == NONE)].mean():.0%} of those labelled none"
        )


def report_aims(examples: list[Example], found: NDArray[np.float64]) -> None:
    is_right = found.argmax(axis=1) == [example.label for example in examples]
    languages = np.array([example.language for example in examples])
    for language, count in Counter(languages.tolist()).most_common():
        print(
            f"{language}: of {count} messages, tells the aim of {is_right[languages == language].mean():.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="cross-validate, and write nothing")
    examples, messages = read_examples("statements", LABELS), read_examples("aims", AIMS)
    if parser.parse_args().check:
        report(examples, cross_validate(examples, with_variations), LEAST_WEIGHT)
        report_aims(messages, cross_validate(messages, as_typed))
        return
    save(fit(examples, with_variations), WEIGHTS_FILE)
    save(fit(messages, as_typed), aim.WEIGHTS_FILE)
    for path, words in (
        (COMMON_WORDS_FILE, common_words(examples)),
        (REPLY_TERMS_FILE, reply_terms(messages)),
    ):
        path.write_text(json.dumps(words, ensure_ascii=False, indent=0) + "\n", "utf-8")
    print(f"{len(examples):,} sentences and {len(messages):,} messages")


if __name__ == "__main__":
    main()
