"""Does retention turn into answers? A small reader answers LoCoMo questions from each system's prompt.

    python -m benchmarks.answers DATA_DIR --questions 200

The reader takes 384 tokens at a time, so it slides over the whole prompt and its best span anywhere is the
answer: no system loses text to truncation. It cannot reason or do date arithmetic, so every score is low and
only the differences matter. `evidence only` gives it just the labelled turns, as a ceiling.
"""

import argparse
import random
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.embeddings import MiniLM
from benchmarks.suites import SPLITS, SUITES, Case
from benchmarks.systems import SYSTEMS, Setup
from contextmode import Policy
from contextmode.evaluate import ProbeOutcome, System, run
from contextmode.evaluate.checks import ChatMessage, text_of

READER = "distilbert/distilbert-base-cased-distilled-squad"
_WINDOW, _OVERLAP, _LONGEST_ANSWER = 384, 96, 30


class Reader:
    def __init__(self, dtype: str) -> None:
        import torch
        from transformers import AutoModelForQuestionAnswering, AutoTokenizer

        torch.set_num_threads(1)
        self._tokenizer = AutoTokenizer.from_pretrained(READER)
        self._model = AutoModelForQuestionAnswering.from_pretrained(READER, dtype=dtype).requires_grad_(False)

    def answer(self, question: str, context: str) -> str:
        windows = self._tokenizer(
            question,
            context,
            truncation="only_second",
            max_length=_WINDOW,
            stride=_OVERLAP,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            padding=True,
            return_tensors="pt",
        )
        output = self._model(input_ids=windows["input_ids"], attention_mask=windows["attention_mask"])
        candidates = [(float("-inf"), "")]
        for index, offsets in enumerate(windows["offset_mapping"].tolist()):
            inside = [token for token, part in enumerate(windows.sequence_ids(index)) if part == 1]
            starts, ends = output.start_logits[index].tolist(), output.end_logits[index].tolist()
            candidates += [
                (starts[first] + ends[last], context[offsets[first][0] : offsets[last][1]])
                for rank, first in enumerate(inside)
                for last in inside[rank : rank + _LONGEST_ANSWER]
            ]
        return max(candidates)[1]


def token_f1(answer: str, truth: str) -> float:
    """The overlap of words, without case, punctuation or articles, as SQuAD scores it."""
    given, right = Counter(_words(answer)), Counter(_words(truth))
    shared = (given & right).total()
    return 2 * shared / (given.total() + right.total()) if shared else 0.0


def _words(text: str) -> list[str]:
    plain = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(?:a|an|the)\b", " ", plain).split()


def as_context(prompt: Sequence[ChatMessage], question: str) -> str:
    """Any system's prompt as one text, less the question, which the reader is given apart."""
    lines = (f"{m['name']}: {text_of(m)}" if m.get("name") else text_of(m) for m in prompt)
    before, found, after = "\n".join(lines).rpartition(question)
    return before + after if found else after


def sample(cases: Sequence[Case], size: int, seed: int) -> list[Case]:
    everything = [(case.name, index) for case in cases for index in range(len(case.probes))]
    chosen = set(random.Random(seed).sample(everything, min(size, len(everything))))
    return [
        replace(
            case, probes=[probe for index, probe in enumerate(case.probes) if (case.name, index) in chosen]
        )
        for case in cases
    ]


def _prompts(
    system: System, cases: Sequence[Case]
) -> Iterator[tuple[Case, str, Sequence[ChatMessage], bool]]:
    for case in cases:
        for outcome, prompt in run(system, case.messages, case.probes):
            assert isinstance(outcome, ProbeOutcome)
            yield case, str(outcome.probe.question), prompt, outcome.passed


def _evidence_only(cases: Sequence[Case]) -> Iterator[tuple[Case, str, Sequence[ChatMessage], bool]]:
    for case in cases:
        for probe in case.probes:
            turns = [message for message in case.messages if message["content"] in probe.evidence]
            dated = [{"content": f"{m['at']:%d %B %Y} {m['name']}: {m['content']}"} for m in turns]
            yield case, str(probe.question), dated, True


def main() -> None:
    names = [name for name, entry in SYSTEMS.items() if "locomo" in entry.suites]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--system", nargs="+", choices=names, default=names)
    parser.add_argument("--questions", type=int, default=200, help="the size of the sample, 2 or more")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster where the processor has it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=SPLITS, default="all")
    parser.add_argument("--cache", type=Path, help="a folder that keeps embeddings between runs")
    options = parser.parse_args()
    suite = SUITES["locomo"]
    cases = sample(list(suite.load(options.data, options.split)), options.questions, options.seed)
    setup = Setup(Policy(max_tokens=suite.budget), MiniLM(options.cache))
    sources = {name: _prompts(SYSTEMS[name].make(setup), cases) for name in options.system}
    reader = Reader(options.dtype)
    print(f"{'system':<19} {'questions':>9} {'retention':>9} {'token F1':>9} {'std. error':>10}")
    for name, prompts in {**sources, "evidence only": _evidence_only(cases)}.items():
        scores, retained = [], []
        for case, question, prompt, passed in prompts:
            scores.append(
                token_f1(reader.answer(question, as_context(prompt, question)), case.answers[question])
            )
            retained.append(passed)
        error = stdev(scores) / len(scores) ** 0.5
        print(
            f"{name:<19} {len(scores):>9} {fmean(retained):>9.3f} {fmean(scores):>9.3f} {error:>10.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
