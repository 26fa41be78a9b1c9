"""How much personal data is masked, how much else is touched, and how fast.

Run `python -m benchmarks.redaction DATA_DIR`. The folder holds `presidio.json.gz`: `synth_dataset_v2.json`
from github.com/microsoft/presidio-research, gzipped. The rules were written against the even records, so the
odd ones are the fairer test.
"""

import argparse
import re
import timeit
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.suites import read
from contextmode.text.redact import Redactor

TARGETS = {
    "CREDIT_CARD": 0.98,
    "EMAIL_ADDRESS": 0.98,
    "IBAN_CODE": 0.98,
    "US_SSN": 0.98,
    "IP_ADDRESS": 0.98,
    "PHONE_NUMBER": 0.85,
}
MOST_CHANGED = 0.01
CHANGED = "other texts changed"
SENTENCES = {
    "English": "We are thinking of going to Lisbon in the spring, if the flights are not too expensive.",
    "Chinese": "我们打算春天去杭州玩几天，想找一家离西湖不远、价格也不太贵的酒店。",
}


def hidden_positions(text: str, masked: str) -> set[int]:
    """The positions in `text` that placeholders replaced, so that a half-masked value counts as missed."""
    kept = re.split(r"\[[A-Z_]+_[0-9a-f]{6}\]", masked)
    match = re.fullmatch("(.+?)".join(map(re.escape, kept)), text, re.DOTALL)
    if match is None:
        raise ValueError(f"Masking changed more than the values in {text!r}.")
    return {position for group in range(1, len(kept)) for position in range(*match.span(group))}


def score(records: list[dict[str, Any]], redactor: Redactor) -> dict[str, tuple[int, int]]:
    """For each kind, the spans masked whole and all spans; under `CHANGED`, the same for texts with none."""
    hits: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for record in records:
        text = record["full_text"]
        hidden = hidden_positions(text, redactor.mask(text))
        spans = [span for span in record["spans"] if span["entity_type"] in TARGETS]
        for span in spans:
            totals[span["entity_type"]] += 1
            hits[span["entity_type"]] += hidden.issuperset(
                range(span["start_position"], span["end_position"])
            )
        if not spans:
            totals[CHANGED] += 1
            hits[CHANGED] += bool(hidden)
    return {kind: (hits[kind], totals[kind]) for kind in (*TARGETS, CHANGED)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    records = read(parser.parse_args().data_dir, "presidio")
    redactor = Redactor("personal", b"benchmark")
    even, odd, whole = (score(part, redactor) for part in (records[::2], records[1::2], records))

    print(f"{'':20}{'even':>10}{'odd':>10}{'all':>9}  target")
    for kind, (hits, total) in whole.items():
        share = hits / total
        met = share <= MOST_CHANGED if kind == CHANGED else share >= TARGETS[kind]
        halves = "".join("{}/{}".format(*half[kind]).rjust(10) for half in (even, odd))
        target = TARGETS.get(kind, MOST_CHANGED)
        print(f"{kind:20}{halves}{share:9.1%}  {target:.0%} {'met' if met else 'MISSED'}")
    for language, sentence in SENTENCES.items():
        seconds = min(timeit.repeat(partial(redactor.mask, sentence), number=1000, repeat=5)) / 1000
        print(f"{language} sentence with nothing to mask: {seconds * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
