"""Earlier messages that bear on the question."""

from collections.abc import Iterator

from contextmode.blocks import Block, Claim, Offer
from contextmode.modes.lines import message_block
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan
from contextmode.recall.rank import Ranking, rank
from contextmode.view.thread import Thread

_USUAL_LINE = 26
_LEAST_LINES = 45
_LEAST_CACHED = 1024
_RERANKED = 40
_SPARE = 1.1
_LEAST_EXCERPT = 100
_REMARK_TOKENS = 40
_SURE_OF_ROOM = 0.8


def offer_recall(request: Request, plan: Plan) -> Iterator[Offer]:
    thread = request.thread
    if request.user and request.policy.recall_scope == "user":
        thread = request.user.thread(request.scene)
    has_all = plan.whole and len(thread.entries) == len(request.thread.entries)
    if has_all or not plan.recall or not request.query.weights:
        return
    if request.embed:
        request.query.vector = request.embed(request.query.text)
    own, most = request.thread, min(request.free, plan.recall * 7 // 3)
    # Enough candidates to fill the allowance, even where people write a few words at a time.
    line = min(_USUAL_LINE, 0.7 * own.offsets()[-1] / len(own.entries)) if own.entries else _USUAL_LINE
    ranking = _rank(request, plan, thread, max(_LEAST_LINES, int(plan.recall / line)))
    places, quoted = _reranked(request, thread, ranking.places), _quoted(request, plan, thread)
    strong: list[Block] = []
    weak: list[Block] = []
    wanted, said, entries, start = 0, {""}, thread.entries, plan.start
    # A match inside the window needs quoting only if the window might lose its place to the other matches.
    in_window: list[tuple[int, int]] = []
    for blocks, matches, enough in (
        (strong, places[: ranking.strong], int(_SPARE * most)),
        (weak, places[ranking.strong :], int(_SPARE * plan.recall)),
    ):
        for place in matches:
            if wanted > enough:
                break
            if (place if thread is own else own.places.get(entries[place].key, -1)) >= start:
                if blocks is strong:
                    in_window.append((len(strong), place))
            elif (text := entries[place].message.text) not in said:
                said.add(text)
                blocks.append(block := _block(request, plan, thread, place, ranking, quoted))
                wanted += block.tokens
    if in_window and request.claimed + wanted + _window_tokens(request, plan) > _SURE_OF_ROOM * request.free:
        for number, place in reversed(in_window):
            if entries[place].message.text:
                strong.insert(number, _block(request, plan, thread, place, ranking, quoted))
    yield Offer(
        Claim.STRONG_MATCHES, strong, "a strong match for the question, or next to one", most, "recall"
    )
    yield Offer(Claim.BACKGROUND, weak, "it may bear on the question", plan.recall, "recall")


def _rank(request: Request, plan: Plan, thread: Thread, limit: int) -> Ranking:
    """The search stops short of the current turn, so it reads the same whether or not that is stored yet."""
    own, query = request.thread, request.query
    # The latest turns are sure of their place, and a statement displaces none of the window.
    latest = own.turn_starts[plan.first_whole_turn] if plan.first_whole_turn < plan.turns else request.history
    if (
        not plan.last_turns_fit
        and own.offsets()[request.history] - own.offsets()[latest] > plan.previous_turn
    ):
        latest = request.history  # It will be cut, and the question may be about what is cut from it.
    shown, stop = (plan.start, plan.start) if query.only_tells else (latest, request.history)
    cached = request.free - plan.recall >= _LEAST_CACHED
    if thread is own:
        return rank(thread.past(stop), query, range(shown, stop), limit, cached=cached)
    # Among all the user's sessions, the current turn comes last unless another has been written to since.
    hidden = [thread.places[entry.key] for entry in own.entries[shown:] if entry.key in thread.places]
    size, current = len(thread.entries), {entry.key for entry in request.turn}
    while size and thread.entries[size - 1].key in current:
        size -= 1
    return rank(thread.past(size), query, [place for place in hidden if place < size], limit, cached=cached)


def _window_tokens(request: Request, plan: Plan) -> int:
    offsets = request.thread.offsets()
    return offsets[request.history] - offsets[plan.start] + sum([entry.tokens for entry in request.turn])


def _reranked(request: Request, thread: Thread, places: list[int]) -> list[int]:
    texts = [thread.entries[place].message.text for place in places[:_RERANKED]] if request.rerank else []
    if request.rerank and texts and (scores := request.rerank(request.question, texts)):
        best = sorted(range(len(texts)), key=lambda number: -scores[number])
        return [places[number] for number in best] + places[_RERANKED:]
    return places


def _quoted(request: Request, plan: Plan, thread: Thread) -> dict[int, Block]:
    """The blocks of short messages, by place. Quoted whole, they read the same for every question."""
    reader = None if thread is request.thread else (request.session_id, request.policy.redact)
    wording = (thread.revision, request.labels["language"], reader, _excerpt_tokens(plan, is_hit=False))
    return thread.cached_table("recalled", wording)


def _block(
    request: Request, plan: Plan, thread: Thread, place: int, ranking: Ranking, quoted: dict[int, Block]
) -> Block:
    if place in quoted:
        return quoted[place]
    whole = thread.entries[place].line_tokens + _REMARK_TOKENS
    if _REMARK_TOKENS < whole <= _excerpt_tokens(plan, is_hit=False):
        quoted[place] = message_block(request, thread, place, "recalled", whole)
        return quoted[place]
    limit = _excerpt_tokens(plan, is_hit=place in ranking.hits)
    return message_block(request, thread, place, "recalled", limit, ranking.weights)


def _excerpt_tokens(plan: Plan, *, is_hit: bool) -> int:
    return max(_LEAST_EXCERPT, plan.recall * 2 // 3 if is_hit else plan.recall // 6)
