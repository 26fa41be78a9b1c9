"""Fitting a run of steps into a number of tokens, by a fixed order of loss.

Results go first, and those that a later call repeated before the rest. Then the oldest steps leave the messages,
and a digest stands for them. An assistant's message is whole or gone, since providers sign parts of it; only the
latest is ever cut.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

from contextmode.assemble.digest import digest, newest_states
from contextmode.assemble.shrink import Keep, Sized, least_tokens, remembered, shorten, whole
from contextmode.assemble.step_notes import Counted, StepNote, note_of, problem_in
from contextmode.assemble.turns import Step, shorten_together, tools_of
from contextmode.policy import Policy
from contextmode.text.outlines import opens_as_json
from contextmode.text.quoting import Labels
from contextmode.text.tokens import Tokenizer

# The last two steps are whole if they leave this much for those before them.
_EARLIER_BESIDE_WHOLE = 0.12
# A latest step that has to be cut leaves this much.
_EARLIER_BESIDE_CUT = 0.4
# The digest may take this much before steps stay as messages, and results that must be whole this much.
_DIGEST_SHARE, _KEPT_WHOLE_SHARE = 0.6, 0.5
# Once steps have to go, this much is still kept for whole results. An agent needs to see what it is working on.
_RESULT_SHARE = 0.2
# While every step is still a message, summaries may take this much to say what the cleared results held.
_SUMMARY_SHARE = 0.2
# What a cleared result keeps: JSON its own fields and identifiers, and an error or a short message its point.
_DATA_TOKENS, _MESSAGE_TOKENS = 150, 60
# Another agent's answer is findings, which outlast results.
_REPORT_TOKENS = 400
# A result is worth showing in part if there is this much room for it.
_PART_TOKENS = 200
# A result whose first line is this long is prose.
_PARAGRAPH_CHARS = 1000
# A digest that says anything takes this many times its frame.
_LEAST_DIGEST_FRAMES = 3
# One that only counts the calls of a few tools takes about this much beside its frame.
_COUNTED_TOKENS = 40


class Compacted(NamedTuple):
    """What is left of a run of steps."""

    kept: dict[int, list[Sized]]
    """The steps that stay as messages, by their index."""
    digest: Counted
    """What stands for the others."""


@dataclass(frozen=True, slots=True)
class Compactor:
    """Compacts runs of steps under one policy."""

    tokenizer: Tokenizer
    labels: Labels
    policy: Policy
    about: str
    """What the steps are for. A result that is cut keeps the parts that have its words."""
    frame: int
    """What the tags and heading around a digest cost."""

    def compact(self, steps: Sequence[Step], limit: int, summaries: Sequence[str] = ()) -> Compacted:
        """The steps within `limit` tokens. `summaries` are lines about them that the `llm` wrote."""
        kept = self._last_steps(steps, limit)
        stop, notes = min(kept, default=len(steps)), [note_of(step, self.tokenizer) for step in steps]
        if not kept:
            # The latest step is too wide to send. It must still be seen to have run, or it would run again.
            return Compacted(kept, self._digest(notes, kept, limit, summaries))
        self._keep_protected(steps[:stop], kept, min(limit - _tokens(kept), int(_KEPT_WHOLE_SHARE * limit)))
        for_digest = self._keep_cleared(steps, notes, stop, kept, limit, summaries)
        written = self._digest(notes, kept, for_digest, summaries)
        room = limit - _tokens(kept) - (written.tokens + self.frame if written.text else 0)
        self._restore_results(steps, stop, kept, room)
        return Compacted(kept, written)

    def _last_steps(self, steps: Sequence[Step], limit: int) -> dict[int, list[Sized]]:
        """The latest step, cut if it must be, and the one before it if that can be whole."""
        last, earlier = len(steps) - 1, 0
        for step in reversed(steps[:last]):
            if (earlier := earlier + _size(self._cleared(step))) > limit:
                break
        size = sum(entry.tokens for entry in steps[last])
        # Earlier steps must be seen to have run, unless saying so would take half of the room.
        counted = self.frame + _COUNTED_TOKENS
        beside = max(int(_EARLIER_BESIDE_WHOLE * limit), counted if 2 * counted <= limit else 0)
        if size <= limit - min(earlier, beside):
            kept = {last: list(map(whole, steps[last]))}
            if last:
                before = list(map(whole, steps[last - 1]))
                earlier -= _size(self._cleared(steps[last - 1]))
                if size + _size(before) <= limit - min(earlier, beside):
                    kept[last - 1] = before
            return kept
        for room in (limit - min(earlier, max(beside, int(_EARLIER_BESIDE_CUT * limit))), limit):
            sized = shorten_together(steps[last:], room, self.tokenizer, self.policy, self.about)
            if sized and not self._says_less_than_digest(steps[last], sized):
                return {last: sized}
        return {}

    def _says_less_than_digest(self, step: Step, sized: Sequence[Sized]) -> bool:
        """Whether so many calls share the room that they have lost their arguments, or all of their results."""
        calls = step[0].message.tool_calls
        if len(calls) < 2 or _size(sized) < _LEAST_DIGEST_FRAMES * self.frame:
            return False
        emptied = [
            cut.arguments == "{}" != call.arguments
            for cut, call in zip(sized[0].message.tool_calls, calls, strict=True)
        ]
        return any(emptied) or all(
            cut.message.shortened and cut.tokens <= least_tokens(entry, self.tokenizer)
            for cut, entry in zip(sized[1:], step[1:], strict=True)
        )

    def _keep_protected(self, steps: Sequence[Step], kept: dict[int, list[Sized]], room: int) -> None:
        """Keep the steps of tools whose results are never shortened, however old. A repeated call counts once."""
        seen: set[tuple[str, ...]] = set()
        for index in range(len(steps) - 1, -1, -1) if self.policy.keep_whole else ():
            calls = {
                call[1:] for call in steps[index][0].message.tool_calls if call.name in self.policy.keep_whole
            }
            if calls - seen and _size(sized := self._cleared(steps[index])) <= room:
                kept[index], room = sized, room - _size(sized)
            seen |= calls

    def _keep_cleared(
        self,
        steps: Sequence[Step],
        notes: Sequence[StepNote],
        stop: int,
        kept: dict[int, list[Sized]],
        limit: int,
        summaries: Sequence[str],
    ) -> int:
        """Keep the latest steps before `stop` without their results. Returns the room left for the digest."""
        room = limit - _tokens(kept)
        cleared: dict[int, list[Sized]] = {}
        costs = {stop: 0}
        for index in range(stop - 1, -1, -1):
            if index not in kept:
                cleared[index] = self._cleared(steps[index])
            costs[index] = costs[index + 1] + _size(cleared.get(index, ()))
            if costs[index] > room:
                break
        else:
            kept.update(cleared)
            return min(room - costs[0], int(_SUMMARY_SHARE * limit))
        extras = [*newest_states(notes, (), self.labels), *summaries]
        fixed = self.frame + sum(map(self.tokenizer.count, extras))
        lines = list(accumulate((note.tokens for note in notes[:stop]), initial=fixed))
        most = max(int(_DIGEST_SHARE * limit), _LEAST_DIGEST_FRAMES * self.frame)
        unmerged = notes[: min(stop, bisect_right(lines, most))]
        contents = list(accumulate((sum(c.content.tokens for c in n.calls) for n in unmerged), initial=0))
        for_results = max(0, min(int(_RESULT_SHARE * limit) - _tokens(kept), room - min(lines[stop], most)))

        def wanted(first: int) -> int:
            """A step costs less in the digest, so it stays a message only if the digest loses nothing by that."""
            return lines[first] + contents[first] if lines[first] <= most else most

        # The steps that fit `for_results` whole stay in any case, and earlier ones if the digest can spare the room.
        sizes = accumulate(sum(entry.tokens for entry in step) for step in reversed(steps[:stop]))
        whole_from = stop - sum(1 for _ in takewhile(lambda size: size <= for_results, sizes))
        first = min((i for i, cost in costs.items() if cost + wanted(i) + for_results <= room), default=stop)
        if first < whole_from:
            room -= costs[first] + for_results
        else:
            first = whole_from
            room -= sum(entry.tokens for step in steps[first:stop] for entry in step)
        kept.update({index: sized for index, sized in cleared.items() if index >= first})
        return room

    def _restore_results(
        self, steps: Sequence[Step], stop: int, kept: dict[int, list[Sized]], room: int
    ) -> None:
        """Give cleared results back, the newest first and the superseded last, and then part of one more."""
        seen: set[int] = set()
        places = []
        for index in sorted(kept, reverse=True):
            asked = {call.result: call.request for call in note_of(steps[index], self.tokenizer).calls}
            for place, entry in enumerate(steps[index][1:], 1):
                if index < stop and kept[index][place].message.shortened:
                    places.append((asked[entry.key] in seen, index, place))
            seen.update(asked.values())
        too_long: list[tuple[int, int]] = []
        for is_superseded, index, place in sorted(places, key=lambda each: each[0]):
            entry, now = steps[index][place], kept[index][place].tokens
            if not is_superseded or not too_long:
                if entry.tokens - now <= room:
                    kept[index][place], room = whole(entry), room - entry.tokens + now
                elif not is_superseded:
                    too_long.append((index, place))
        if too_long and room >= _PART_TOKENS:
            index, place = too_long[0]
            entry = steps[index][place]
            keep = Keep(self.about, fields=self.policy.keep_fields.get(tools_of([steps[index]])[entry], ()))
            kept[index][place] = shorten(entry, room + kept[index][place].tokens, self.tokenizer, keep)

    def _cleared(self, step: Step) -> list[Sized]:
        """A step with its results at their smallest. This form never changes, so providers can cache it."""
        key = self.policy.keep_whole, self.policy.keep_fields
        return [whole(step[0]), *remembered(step[-1], key, lambda: self._cleared_results(step))]

    def _cleared_results(self, step: Step) -> list[Sized]:
        sized, tools = [], tools_of([step])
        notable = {call.result for call in note_of(step, self.tokenizer).calls if call.is_notable}
        for entry in step[1:]:
            text, tool = entry.message.text, tools[entry]
            is_report = entry.key in notable and not problem_in(entry)
            least = least_tokens(entry, self.tokenizer)
            if tool in self.policy.keep_whole or entry.tokens <= least + _MESSAGE_TOKENS:
                size = entry.tokens
            elif is_report:
                size = least + _REPORT_TOKENS
            elif opens_as_json(text) or entry.message.priority != "background":
                size = least + _DATA_TOKENS
            elif problem_in(entry) or "\n" not in text[:_PARAGRAPH_CHARS].strip():
                size = least + _MESSAGE_TOKENS
            else:
                size = least  # A few lines of a file or a listing say nothing.
            sized.append(
                shorten(entry, size, self.tokenizer, Keep(fields=self.policy.keep_fields.get(tool, ())))
            )
        return sized

    def _digest(
        self, notes: Sequence[StepNote], kept: dict[int, list[Sized]], room: int, summaries: Sequence[str]
    ) -> Counted:
        gone = [index for index in range(len(notes)) if index not in kept]
        if not gone:
            return digest((), (), summaries, room - self.frame, self.tokenizer, self.labels)
        left_out = [notes[index] for index in gone]
        states = newest_states(left_out, notes[gone[-1] + 1 :], self.labels)
        return digest(left_out, states, summaries, room - self.frame, self.tokenizer, self.labels)


def _size(sized: Sequence[Sized]) -> int:
    return sum(each.tokens for each in sized)


def _tokens(kept: dict[int, list[Sized]]) -> int:
    return sum(map(_size, kept.values()))
