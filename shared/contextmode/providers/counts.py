"""Correcting our token counts by those that replies report.

A provider's tokenizer differs from ours by the kind of text: many spend a token on each digit, and some far
more on Chinese. One ratio would fail as soon as a chat in prose met a table of numbers. So the difference
is fitted as a sum over the kinds of content, starting from cautious guesses, and a prompt is held to the
high end of what the fit expects.
"""

import math
import string
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from contextmode.messages import Message
from contextmode.parts import is_media
from contextmode.text.tokens import encoding_for_model
from contextmode.usage import Receipt


class Contents(NamedTuple):
    """How much of each kind of content a request holds."""

    requests: float
    tokens: float
    messages: float
    calls: float
    attachments: float
    digits: float
    punctuation: float
    line_breaks: float
    other_scripts: float
    """In bytes of UTF-8."""


# For each kind: the tokens that a provider is first guessed to add for one of them, and the doubt in that.
_GUESS = np.array(Contents(0, 0.05, 0, 0, 0, 0.5, 0.1, 0.2, 0.05))
_DOUBT = np.array(Contents(200, 0.1, 2, 15, 400, 0.25, 0.2, 0.5, 0.12))
_PRIOR_PRECISION, _PRIOR_PULL = np.diag(_DOUBT**-2), _GUESS / _DOUBT**2
_NOISE_SHARE, _NOISE_TOKENS = 0.012, 4
"""How far a request's count strays from any such sum: a share of its size, and a few tokens."""
_CAUTION = 2.5
"""How many standard deviations above the expected count a prompt is assumed to cost."""
_RECEIPTS, _MESSAGES_SEARCHED = 40, 200
"""The latest replies that are learnt from, and how far back they are looked for."""
_PLAUSIBLE_RATIO, _PLAUSIBLE_ADDITION = 3, 20_000
"""A report that is further than this from our count is about something else, such as a whole run."""
_STEP_SHARE = 0.03
"""The correction moves in steps of this share of the budget, since each move costs a cache miss."""
_SPARE_STEPS = 3
"""The correction is lowered once all the receipts show that it was this many steps too high."""
_LARGEST_SHARE = 0.75

_BYTE_CLASSES = [list(each.encode()) for each in (string.digits, string.punctuation, "\n\t")]


def contents_of(messages: Sequence[Message], frame: str, tokens: int) -> Contents:
    """Return the contents of a request of `tokens` by our count, with `frame` beside its messages."""
    calls = [call for message in messages for call in message.tool_calls]
    texts = [frame, *[m.preface + m.text for m in messages], *(call.arguments for call in calls)]
    data = np.frombuffer("".join(texts).encode(errors="replace"), np.uint8)
    seen = np.bincount(data, minlength=256)
    digits, punctuation, line_breaks = (int(seen[members].sum()) for members in _BYTE_CLASSES)
    attachments = sum([is_media(part) for m in messages if m.parts for part in m.parts])
    return Contents(
        1,
        tokens,
        len(messages),
        len(calls),
        attachments,
        digits,
        punctuation,
        line_breaks,
        int(seen[128:].sum()),
    )


class Correction:
    """The tokens to leave unused so that the provider's count, too, stays within `max_tokens`."""

    def __init__(self, latest_first: Iterable[Message], max_tokens: int) -> None:
        self._max_tokens, self._step = max_tokens, math.ceil(_STEP_SHARE * max_tokens)
        self._receipts = _receipts(latest_first)
        self.tokens = 0
        if not self._receipts:
            return
        contents = np.array([receipt.contents for receipt in self._receipts], float)
        excess = np.array([receipt.input_tokens for receipt in self._receipts]) - contents[:, 1]
        weighted = contents.T / (_NOISE_SHARE * contents[:, 1] + _NOISE_TOKENS) ** 2
        self._covariance = np.linalg.inv(weighted @ contents + _PRIOR_PRECISION)
        self._rates = self._covariance @ (weighted @ excess + _PRIOR_PULL)
        # Text that a host adds unseen can vary far more than a tokenizer does.
        self._stray = float(np.mean((excess - contents @ self._rates) ** 2))
        # It starts where it was, so that the window does not move for a change in the mix of content.
        self.tokens = min(self._receipts[0].correction, int(_LARGEST_SHARE * max_tokens))
        at_full_size = max_tokens * float(np.max(excess / (excess + contents[:, 1])))
        if len(self._receipts) == _RECEIPTS and at_full_size < self.tokens - _SPARE_STEPS * self._step:
            self.tokens = self._in_steps(max(0, at_full_size) + self._step)

    @property
    def is_needed(self) -> bool:
        return bool(self._receipts)

    def raise_for(self, contents: Contents) -> bool:
        """Raise the correction if a request with these contents may be too long. Return whether it did."""
        sizes = np.array(contents, float)
        variance = sizes @ self._covariance @ sizes + max(
            self._stray, (_NOISE_SHARE * contents.tokens + _NOISE_TOKENS) ** 2
        )
        at_most = contents.tokens + sizes @ self._rates + _CAUTION * math.sqrt(variance)
        if at_most <= self._max_tokens:
            return False
        wanted = self._in_steps(self._max_tokens * (1 - contents.tokens / at_most))
        before, self.tokens = (
            self.tokens,
            min(max(wanted, self.tokens + self._step), int(_LARGEST_SHARE * self._max_tokens)),
        )
        return self.tokens > before

    def _in_steps(self, tokens: float) -> int:
        return math.ceil(tokens / self._step) * self._step


def _receipts(latest_first: Iterable[Message]) -> list[Receipt]:
    """The latest receipts of the latest model, or none if it counts as we do."""
    found = filter(None, map(attrgetter("receipt"), islice(latest_first, _MESSAGES_SEARCHED)))
    receipts = list(islice(filter(_is_plausible, found), _RECEIPTS))
    if not receipts:
        return []
    model = receipts[0].model
    receipts = list(takewhile(lambda receipt: receipt.model == model, receipts))
    is_ours = encoding_for_model(model) and all(r.input_tokens <= r.contents[1] for r in receipts)
    return [] if is_ours else receipts


def _is_plausible(receipt: Receipt) -> bool:
    if len(receipt.contents) != len(Contents._fields):
        return False
    counted = receipt.contents[1]
    return (
        0
        < counted / _PLAUSIBLE_RATIO
        <= receipt.input_tokens
        <= counted * _PLAUSIBLE_RATIO + _PLAUSIBLE_ADDITION
    )
