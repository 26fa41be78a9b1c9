"""Steps that are no longer sent as messages, written as text: a line for each, or merged if those do not fit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from contextmode.assemble.step_notes import CallNote, Counted, Remark, State, StepNote, remarks_line
from contextmode.text import logs
from contextmode.text.quoting import Labels, quote
from contextmode.text.tokens import Tokenizer

# The newest forms of this many states are shown. An agent has a plan, and perhaps notes.
_MOST_STATES = 3
# The states together may take this much of a digest. The rest is for what has been done.
_STATE_SHARE = 0.6
# Among merged steps, reads and routine take at most this much, which leaves lines for the latest steps.
_READ_SHARE, _LEAST_READS = 0.2, 300
# Before those, this much may go to several changes of one target, and to calls whose effect is unknown.
_POSSIBLE_CHANGE_SHARE = 0.7
# A sentence that concludes nothing is routine if most of its words come in more than this share of the steps.
_ROUTINE_SHARE = 0.2
# A conclusion ranks with a sentence whose words are this many times rarer, and one that names something with twice.
_CONCLUSION_WEIGHT = 5
# Arguments up to this many tokens are an edit rather than a whole file: what the agent most needs to see again.
_SHORT_CONTENT = 300
# What a handle and the signs around an item cost, and what a group's name and counts do.
_ITEM_TOKENS, _GROUP_TOKENS = 4, 12


class _Item(NamedTuple):
    """Something that merged steps may keep."""

    tokens: int
    part: CallNote | Remark | str
    keeps_its_line: bool = False
    """For a call. Any other is listed under its tool, by target alone."""


def newest_states(notes: Sequence[StepNote], later: Sequence[StepNote], labels: Labels) -> list[str]:
    """The newest form of each state that `notes` write, unless one of the `later` steps has rewritten it."""
    newest: dict[str, tuple[str, State]] = {}
    for note in notes:
        for state in note.states:
            if newest.pop(state.name, None) or state.is_certain:
                newest[state.name] = note.handle, state
    rewritten = {state.name for note in later for state in note.states}
    shown = sorted(newest.values(), key=lambda each: each[1].is_plan)[-_MOST_STATES:]
    return [
        f"{labels['state' if name else 'plan'].format(name=name)}{f' ({handle})' * bool(handle)}:\n  {quote(text)}\n"
        for handle, (name, text, *_) in shown
        if name not in rewritten
    ]


def digest(
    notes: Sequence[StepNote],
    states: Sequence[str],
    summaries: Sequence[str],
    limit: int,
    tokenizer: Tokenizer,
    labels: Labels,
) -> Counted:
    """The states and the steps within `limit` tokens. It is empty if not even a count of the steps fits.

    `summaries` are lines about the steps that the `llm` wrote, oldest first.
    """
    room = limit
    while room > 0:
        text = _digest(notes, states, summaries, room, tokenizer, labels)
        if (tokens := tokenizer.count(text)) <= limit:
            return Counted(text, tokens)
        room -= max(tokens - limit, room // 20)
    text = labels["merged"].format(count=len(notes)) + "\n"
    return Counted(text, tokens) if notes and (tokens := tokenizer.count(text)) <= limit else Counted("", 0)


def _share_out(wants: Sequence[int], room: int) -> list[int]:
    """Equal shares of `room`, where what one does not want goes to the others."""
    shares = [0] * len(wants)
    for served, number in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        shares[number] = min(wants[number], max(0, room) // (len(wants) - served))
        room -= shares[number]
    return shares


def _digest(
    notes: Sequence[StepNote],
    states: Sequence[str],
    summaries: Sequence[str],
    room: int,
    tokenizer: Tokenizer,
    labels: Labels,
) -> str:
    count = tokenizer.count
    sizes = list(map(count, states))
    head = "".join(
        state if size <= share else _start_of(state, share, tokenizer)
        for state, size, share in zip(states, sizes, _share_out(sizes, int(room * _STATE_SHARE)), strict=True)
    )
    room -= count(head)
    summarised = [_Item(count(line), line) for line in reversed(summaries)]
    spare = room - sum(note.tokens for note in notes)
    if spare >= 0:
        chosen = list(_within(summarised, spare))
        lines = _with_contents(notes, spare - sum(item.tokens for item in chosen))
        return "".join([head, *_summaries(chosen), *lines])
    room -= count(labels["merged"] + labels["unmerged"])
    # What merging all the steps leaves over gives the latest of them their own lines.
    spare, stop = room - _merge(notes, summarised, room)[1], len(notes)
    while stop and notes[stop - 1].tokens <= spare:
        stop -= 1
        spare -= notes[stop].tokens
    merged, latest = notes[:stop], notes[stop:]
    chosen, _ = _merge(merged, summarised, room - sum(note.tokens for note in latest))
    parts = [head, labels["merged"].format(count=len(merged)), "\n", *_written(merged, chosen, labels)]
    if latest:
        parts += [labels["unmerged"].format(count=len(latest)), "\n", *(note.lines for note in latest)]
    return "".join(parts)


def _with_contents(notes: Sequence[StepNote], room: int) -> Iterator[str]:
    """Each step's lines, with as many calls' long arguments as fit `room`: short edits first, then the newest."""
    calls = [call for note in reversed(notes) for call in note.calls if call.content.text]
    calls.sort(key=lambda call: call.content.tokens > _SHORT_CONTENT)
    kept = {id(item.part) for item in _within((_Item(call.content.tokens, call) for call in calls), room)}
    for note in notes:
        yield remarks_line(note.handle, note.remarks)
        yield from (call.line.text + call.content.text * (id(call) in kept) for call in note.calls)


def _start_of(state: str, limit: int, tokenizer: Tokenizer) -> str:
    """A state that is too long. Where most of its lines share a word, such as "completed", the others go first."""
    heading, *lines = state.splitlines(keepends=True)
    words = [set(line.replace("|", " ").split()) for line in lines]
    counts = Counter(word for own in words for word in own)
    order = sorted(
        range(len(lines)), key=lambda n: sum(counts[word] for word in words[n] if counts[word] > 1)
    )
    gap = f"  {logs.GAP}\n"
    room, kept = limit - tokenizer.count(heading + gap), {}
    for number in order:
        line = f"  {logs.clip(lines[number], max(0, room))}\n" if len(lines) == 1 else lines[number]
        if (cost := tokenizer.count(line)) <= room:
            kept[number], room = line, room - cost
    return "".join([heading, *(kept[number] for number in sorted(kept)), gap]) if room >= 0 else ""


def _merge(notes: Sequence[StepNote], summaries: Sequence[_Item], room: int) -> tuple[list[_Item], int]:
    """What merged steps keep, and about what that costs. Changes, errors and findings outlast reads."""
    calls, repeats = _distinct_calls(notes)
    uses = Counter(call.action for call in calls)
    kinds: defaultdict[str, list[CallNote]] = defaultdict(list)
    for call in calls:
        kinds["problem" if call.is_notable else call.effect].append(call)
    # A call whose effect is unknown may be a change. The tool that is called most is the likeliest to be a read.
    others = sorted(kinds["other"], key=lambda call: uses[call.action])
    findings, routine = _remarks(notes)
    left = room - min(room // 4, _GROUP_TOKENS * len(uses))
    chosen: list[_Item] = []

    def choose(most: int, *tier: Sequence[_Item]) -> None:
        nonlocal left
        wants = [sum(item.tokens for item in items) for items in tier]
        for items, share in zip(tier, _share_out(wants, min(left, most)), strict=True):
            chosen.extend(taken := list(_within(items, share)))
            left -= sum(item.tokens for item in taken)

    def named(calls: Iterable[CallNote]) -> list[_Item]:
        return [_Item(call.target.tokens + _ITEM_TOKENS, call) for call in calls]

    def in_lines(calls: Iterable[CallNote]) -> list[_Item]:
        paid = {id(item.part): item.tokens for item in chosen}
        return [_Item(call.line.tokens - paid.get(id(call), 0), call, True) for call in calls]

    choose(room, named(kinds["change"]), findings, _varied_first(in_lines(kinds["problem"])), summaries)
    choose(int(room * _POSSIBLE_CHANGE_SHARE), in_lines(repeats), named(others))
    choose(max(int(room * _READ_SHARE), _LEAST_READS), in_lines(others), named(kinds["read"]), routine)
    return chosen, room - left


def _distinct_calls(notes: Sequence[StepNote]) -> tuple[list[CallNote], list[CallNote]]:
    """Newest first: one call for each tool, target and problem; and the changes that share a target.

    Three transfers from one account are three changes, which its name alone does not tell apart.
    """
    calls: dict[tuple[str, str, str], CallNote] = {}
    went_well: dict[tuple[str, str, str], CallNote] = {}
    for call in (call for note in reversed(notes) for call in note.calls):
        asked = call.action, call.target.text, call.details
        # Shown alone, a failure that the same call has since got past would read as how things stand.
        if not call.is_notable:
            calls.setdefault((call.action, call.target.text, ""), call)
            went_well.setdefault(asked, call)
        elif asked not in went_well or call.content.text or not call.target.text:
            calls.setdefault((call.action, call.target.text, call.outcome), call)
    changes = {asked: call for asked, call in went_well.items() if call.effect == "change"}
    times = Counter(asked[:2] for asked in changes)
    return list(calls.values()), [call for asked, call in changes.items() if times[asked[:2]] > 1]


def _within(items: Iterable[_Item], room: int) -> Iterator[_Item]:
    for item in items:
        if item.tokens <= room:
            room -= item.tokens
            yield item


def _remarks(notes: Sequence[StepNote]) -> tuple[list[_Item], list[_Item]]:
    """The agent's findings, and its routine: what it says in much the same words step after step.

    Each sentence comes once. The least usual are first, and among equals the later.
    """
    remarks = [remark for note in reversed(notes) for remark in note.remarks]
    uses = Counter(term for remark in remarks for term in remark.terms)
    newest = {remark.text: remark for remark in reversed(remarks)}
    usual = {text: median_low([uses[term] for term in r.terms] or [len(notes)]) for text, r in newest.items()}
    findings: list[_Item] = []
    routine: list[_Item] = []
    for remark in sorted(
        (remark for remark in remarks if newest[remark.text] is remark),
        key=lambda r: usual[r.text] / (1 + _CONCLUSION_WEIGHT * r.concludes + r.is_specific),
    ):
        is_routine = not remark.concludes and usual[remark.text] > max(2, _ROUTINE_SHARE * len(notes))
        (routine if is_routine else findings).append(_Item(remark.tokens + _ITEM_TOKENS, remark))
    return findings, routine


def _varied_first(problems: Sequence[_Item]) -> list[_Item]:
    """One problem of each kind, before any that differs from another only in names and numbers."""
    seen: Counter[str] = Counter()

    def repeats(item: _Item) -> int:
        form = logs.form_of(item.part.outcome) if isinstance(item.part, CallNote) else ""
        seen[form] += 1
        return seen[form]

    return sorted(problems, key=repeats)


def _summaries(chosen: Sequence[_Item]) -> list[str]:
    return [item.part for item in reversed(chosen) if isinstance(item.part, str)]


def _written(notes: Sequence[StepNote], chosen: Sequence[_Item], labels: Labels) -> Iterator[str]:
    """Summaries, then remarks and problems in their order, then each tool with its count and its targets."""
    kept = {id(item.part) for item in chosen}
    with_lines = {id(item.part) for item in chosen if item.keeps_its_line}
    yield from _summaries(chosen)
    counts: Counter[str] = Counter()
    targets: defaultdict[str, list[str]] = defaultdict(list)
    named: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for note in notes:
        if note.remarks:
            yield remarks_line(note.handle, [remark for remark in note.remarks if id(remark) in kept])
        for call in note.calls:
            is_kept = id(call) in kept
            if id(call) in with_lines:
                yield call.line.text
                continue
            counts[call.action] += 1
            named[call.action][call.target.text] = named[call.action].get(call.target.text) or is_kept
            if is_kept:
                targets[call.action].append(f"{call.target.text} {call.handle}".strip())
    yield from _groups(counts, targets, named, labels)


def _groups(
    counts: Counter[str],
    targets: Mapping[str, list[str]],
    named: Mapping[str, Mapping[str, bool]],
    labels: Labels,
) -> Iterator[str]:
    for action, times in counts.items():
        unnamed = sum(not is_named for is_named in named[action].values())
        listed = [*targets[action], *([labels["more"].format(count=unnamed)] if unnamed else [])]
        yield f"{action} ×{times}: {', '.join(listed)}\n" if targets[action] else f"{action} ×{times}\n"
