"""The recent turns and the current one, offered as messages."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, filterfalse
from operator import attrgetter

from contextmode.assemble.shrink import MARK, Sized, least_tokens
from contextmode.assemble.turns import Step, aged, into_steps, squeeze, steps_worth_keeping
from contextmode.blocks import Block, Claim, Offer
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan
from contextmode.text.tokens import Tokenizer
from contextmode.view.entry import Entry

_LEAST_TURN = 80
_LEAST_TEXT = 40
_ASKING_CHARS = 200
_FRAMES = 40
_KEY = attrgetter("key")


def offer_current_turn(request: Request, plan: Plan, following: Sequence[Offer]) -> Iterator[Offer]:
    """The question and its tool loop. Each takes all it needs, short of starving the `following` offers."""
    steps, free = plan.steps, request.free
    if not steps:
        return
    question, last = _step_block(request, steps, 0, None), len(steps) - 1
    leave = for_loop = least_step = 0
    if not plan.whole:
        wanted = sum([block.tokens for offer in following for block in offer.blocks])
        leave = min(wanted and wanted + _FRAMES, free * 2 // 5) + min(request.claimed, free // 4)
        leave += min(request.thread.offsets()[request.history], _LEAST_TURN, free // 4)
    if last and not plan.whole:
        least_step = sum(least_tokens(entry, request.tokenizer) for entry in steps[-1]) + _LEAST_TEXT
        for_loop = max(least_step, min(sum(entry.tokens for step in steps[1:] for entry in step), free // 2))
    least_question = min(question.tokens, max(_LEAST_TEXT, free // 4))
    spare = max(0, free - least_question)
    yield Offer(
        Claim.QUESTION, [question], "the current question", leave=min(leave + for_loop, spare), required=True
    )
    # What it left for others and they did not use is its own again, before anything is recalled.
    yield Offer(Claim.STRONG_MATCHES, [question], "the current question", required=True)
    if not last:
        return
    leave = min(
        leave + (0 if plan.whole or last == 1 else free // 10),
        max(0, free - min(question.tokens, free // 2) - least_step),
    )
    latest = [_step_block(request, steps, last, None)]
    yield Offer(Claim.LAST_STEP, latest, "the latest step", pool="steps", leave=leave, unbroken=True)
    earlier = [
        _step_block(request, steps, number, plan.tool_cap if number < plan.first_whole_step else None)
        for number in range(last - 1, plan.first_step - 1, -1)
    ]
    claim = Claim.LAST_TURNS if plan.whole else Claim.STEPS
    yield Offer(claim, latest + earlier, "a step of the current turn", pool="steps", unbroken=True)
    if plan.first_step > 1:
        gone = Block(
            "session", "", scene=request.scene, source=f"steps 1-{plan.first_step - 1}", section="steps"
        )
        gone.tokens = sum(entry.tokens for step in steps[1 : plan.first_step] for entry in step)
        yield Offer(Claim.STEPS, [gone], "too early in a long tool loop; still in the log", refused=True)


def offer_window(request: Request, plan: Plan) -> Iterator[Offer]:
    last = _turn_blocks(request, plan.first_whole_turn, plan.turns, None)
    if plan.last_turns_fit:
        reason = "the conversation fits" if plan.whole else "one of the latest turns"
        yield Offer(Claim.LAST_TURNS, last, reason, pool="window", unbroken=True)
    else:
        # A long previous turn yields to strong matches, unless the question leans on it.
        most = plan.previous_turn
        least = most if request.leans_back else min(most, max(_LEAST_TURN, request.free // 10))
        yield Offer(Claim.LAST_TURNS, last, "the previous turn", least, "window")
        yield Offer(Claim.STABLE, last, "the previous turn", most, "window", unbroken=True)
    rest = _turn_blocks(request, plan.first_turn, plan.first_whole_turn, plan.tool_cap)
    yield Offer(Claim.STABLE, rest, "in the window", pool="window", unbroken=True, whole=True)
    if plan.first_turn:
        tokens = request.thread.offsets()[plan.start]
        gone = Block(
            "session", "", "background", request.scene, None, tokens, f"turns 1-{plan.first_turn}", "recent"
        )
        yield Offer(Claim.LAST_TURNS, [gone], "before the window; still in the log", refused=True)


def _turn_blocks(request: Request, first: int, stop: int, tool_cap: int | None) -> list[Block]:
    """A block for each of these turns, newest first."""
    thread, tokenizer, labels = request.thread, request.tokenizer, request.labels
    starts = thread.turn_starts
    made: dict[int, Block] = thread.cached(
        ("turns", tool_cap if thread.tool_results else None, labels["language"]), dict
    )
    # A turn is known by where it ends, since the log's last one can still grow.
    ends = [*starts[first + 1 : stop + 1], request.history][: stop - first]
    for end in filterfalse(made.__contains__, ends):
        turn = thread.turn_of(end - 1)
        steps = into_steps(thread.entries[starts[turn - 1] : end], tokenizer, labels)
        made[end] = _block(steps, tool_cap, tokenizer, "recent", f"turn {turn}", turn)
    return list(map(made.__getitem__, reversed(ends)))


def _step_block(request: Request, steps: Sequence[Step], number: int, tool_cap: int | None) -> Block:
    section, source = ("steps", f"step {number}") if number else ("question", "the current turn")
    # A result is cut to what the turn asks about, and a pasted text to what its own last lines ask.
    about = request.question[-_ASKING_CHARS:]
    make = partial(_block, [steps[number]], tool_cap, request.tokenizer, section, source, number, about)
    if number and all(entry.handle for entry in steps[number]):
        return request.thread.cached(("step", steps[number][-1].key, tool_cap), make)
    return make()


def _block(
    steps: Sequence[Step],
    tool_cap: int | None,
    tokenizer: Tokenizer,
    section: str,
    source: str,
    order: int,
    about: str = "",
) -> Block:
    entries = list(chain.from_iterable(steps))
    block = _from_sized(entries, entries, aged(entries, tool_cap, tokenizer), section, source, order)

    def shrink(limit: int) -> Block | None:
        kept = steps_worth_keeping(steps, limit, tokenizer)
        sized = squeeze(kept, limit, tokenizer, about)
        # A question with none of its words left is no question.
        if not sized or (
            section == "question" and entries[0].message.text and sized[0].message.text.startswith(MARK)
        ):
            return None
        return _from_sized(entries, kept, sized, section, source, order)

    block.shrink = shrink
    return block


def _from_sized(
    entries: Sequence[Entry],
    kept: Sequence[Entry],
    sized: Sequence[Sized],
    section: str,
    source: str,
    order: int,
) -> Block:
    """The block of `entries`, of which those that were `kept` came out as `sized`."""
    messages, texts, shown, tokens, is_whole = [], [], [], 0, len(kept) == len(entries)
    for entry, item in zip(kept, sized, strict=True):
        messages.append(message := item.message)
        tokens += item.tokens
        texts.append(message.text)
        for call in message.tool_calls:
            texts.append(call.arguments)
        if message.shortened:
            is_whole = False
        else:
            shown.append(entry.key)
        if message.role == "tool" and item.complete:
            shown.append(entry.identifiers_key)
    return Block(
        "session",
        "\n".join(filter(None, texts)),
        "background" if section == "recent" else "critical",
        entries[0].scene,
        entries[0].message.at,
        tokens,
        source,
        section,
        order=order,
        shows=tuple(shown),
        covers=tuple(map(_KEY, entries)),
        messages=tuple(messages),
        outcome="kept" if is_whole else "shortened",
    )
