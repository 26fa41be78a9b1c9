"""Counters for one `ContextMode` in this process."""

import threading
from collections import Counter, deque

import numpy as np

_TIMED_BUILDS = 2000


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._seconds: deque[float] = deque(maxlen=_TIMED_BUILDS)

    def built(self, tokens: int, seconds: float) -> None:
        with self._lock:
            self._counts["builds"] += 1
            self._counts["prompt_tokens"] += tokens
            self._seconds.append(seconds)

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def helper_called(self, tokens: int) -> None:
        self.count("helper_calls")
        self.count("helper_input_tokens", tokens)

    def helper_replied(self, tokens: int) -> None:
        self.count("helper_output_tokens", tokens)

    def helper_failed(self, reason: str) -> None:
        with self._lock:
            self._failures[reason] += 1

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def snapshot(self) -> dict[str, object]:
        with self._lock:
            counts, failures, seconds = self._counts.copy(), dict(self._failures), list(self._seconds)
        builds = counts["builds"]
        errors = counts["bad_ratings"] + counts["repeated_questions"] + counts["corrections"]
        return {
            "builds": builds,
            "mean_prompt_tokens": counts["prompt_tokens"] / builds if builds else 0.0,
            "p95_build_ms": float(np.percentile(seconds, 95)) * 1000 if seconds else 0.0,
            **{
                name: counts[name] for name in ("helper_calls", "helper_input_tokens", "helper_output_tokens")
            },
            "helper_failures": sum(failures.values()),
            "helper_failure_reasons": failures,
            **{
                name: counts[name] for name in ("ratings", "bad_ratings", "repeated_questions", "corrections")
            },
            "context_errors": errors,
            "context_error_rate": min(1.0, errors / builds) if builds else 0.0,
        }
