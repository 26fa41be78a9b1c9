"""Earlier messages that bear on the question."""

from collections.abc import Iterator

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import message_block
from contextmode.modes.request import BuildRequest
from contextmode.recall.rank import Ranking, rank
from contextmode.view.history import SceneHistory

_USUAL_LINE = 26
_LEAST_LINES = 45
_LEAST_CACHED = 1024
_RERANKED = 40
_SPARE = 1.1
_LEAST_EXCERPT = 100
_ANNOTATION_TOKENS = 40
_SURE_OF_ROOM = 0.8


def offer_recall(request: BuildRequest, plan: Plan) -> Iterator[Offer]:
    history = request.history
    if request.user and request.policy.recall_scope == "user":
        history = request.user.history(request.scene)
    has_all = plan.whole and len(history.entries) == len(request.history.entries)
    if has_all or not plan.recall or not request.query.weights:
        return
    if request.embed:
        request.query.vector = request.embed(request.query.text)
    own, most = request.history, plan.recall
    # Enough candidates to fill the allowance, even where people write a few words at a time.
    line = min(_USUAL_LINE, 0.7 * own.offsets()[-1] / len(own.entries)) if own.entries else _USUAL_LINE
    ranking = _rank(request, plan, history, max(_LEAST_LINES, int(plan.recall / line)))
    positions, quoted = _reranked(request, history, ranking.positions), _quoted(request, plan, history)
    strong: list[Block] = []
    weak: list[Block] = []
    wanted, said, entries, start = 0, {""}, history.entries, plan.start
    # A match inside the window needs quoting only if the window might lose its place to the other matches.
    in_window: list[tuple[int, int]] = []
    for blocks, matches, enough in (
        (strong, positions[: ranking.strong], int(_SPARE * most)),
        (weak, positions[ranking.strong :], max(plan.spare, _usual(plan))),
    ):
        for position in matches:
            if wanted > enough:
                break
            if (position if history is own else own.positions.get(entries[position].key, -1)) >= start:
                if blocks is strong:
                    in_window.append((len(strong), position))
            elif (text := entries[position].message.text) not in said:
                said.add(text)
                blocks.append(block := _block(request, plan, history, position, ranking, quoted))
                wanted += block.tokens
    if in_window and request.claimed + wanted + _window_tokens(request, plan) > _SURE_OF_ROOM * request.free:
        for number, position in reversed(in_window):
            if entries[position].message.text:
                strong.insert(number, _block(request, plan, history, position, ranking, quoted))
    yield Offer(
        PackOrder.STRONG_MATCHES, strong, "a strong match for the question, or next to one", most, "recall"
    )
    yield Offer(PackOrder.BACKGROUND, weak, "it may bear on the question", most, "recall")


def _rank(request: BuildRequest, plan: Plan, history: SceneHistory, limit: int) -> Ranking:
    """The search stops short of the current turn, so it reads the same whether or not that is stored yet."""
    own, query = request.history, request.query
    # The latest turns are sure of their place, and a statement displaces none of the window.
    latest = (
        own.turn_starts[plan.first_whole_turn] if plan.first_whole_turn < plan.turns else request.turn_start
    )
    shown, stop = (plan.start, plan.start) if query.only_tells else (latest, request.turn_start)
    cached = request.free - _usual(plan) >= _LEAST_CACHED
    if history is own:
        return rank(history.snapshot(stop), query, range(shown, stop), limit, cached=cached)
    # Among all the user's sessions, the current turn comes last unless another has been written to since.
    hidden = [history.positions[entry.key] for entry in own.entries[shown:] if entry.key in history.positions]
    size, current = len(history.entries), {entry.key for entry in request.turn}
    while size and history.entries[size - 1].key in current:
        size -= 1
    return rank(
        history.snapshot(size),
        query,
        [position for position in hidden if position < size],
        limit,
        cached=cached,
    )


def _window_tokens(request: BuildRequest, plan: Plan) -> int:
    offsets = request.history.offsets()
    return offsets[request.turn_start] - offsets[plan.start] + sum([entry.tokens for entry in request.turn])


def _reranked(request: BuildRequest, history: SceneHistory, positions: list[int]) -> list[int]:
    texts = (
        [history.entries[position].message.text for position in positions[:_RERANKED]]
        if request.rerank
        else []
    )
    if request.rerank and texts and (scores := request.rerank(request.question, texts)):
        best = sorted(range(len(texts)), key=lambda number: -scores[number])
        return [positions[number] for number in best] + positions[_RERANKED:]
    return positions


def _quoted(request: BuildRequest, plan: Plan, history: SceneHistory) -> dict[int, Block]:
    """The blocks of short messages, by place. Quoted whole, they read the same for every question."""
    reader = None if history is request.history else (request.session_id, request.policy.redact)
    wording = (history.revision, request.labels["language"], reader, _excerpt_tokens(plan, is_hit=False))
    return history.cached_table("recalled", wording)


def _block(
    request: BuildRequest,
    plan: Plan,
    history: SceneHistory,
    position: int,
    ranking: Ranking,
    quoted: dict[int, Block],
) -> Block:
    if position in quoted:
        return quoted[position]
    whole = history.entries[position].line_tokens + _ANNOTATION_TOKENS
    if _ANNOTATION_TOKENS < whole <= _excerpt_tokens(plan, is_hit=False):
        quoted[position] = message_block(request, history, position, "recalled", whole)
        return quoted[position]
    limit = _excerpt_tokens(plan, is_hit=position in ranking.hits)
    return message_block(request, history, position, "recalled", limit, ranking.weights)


def _excerpt_tokens(plan: Plan, *, is_hit: bool) -> int:
    return max(_LEAST_EXCERPT, _usual(plan) * 2 // 3 if is_hit else _usual(plan) // 6)


def _usual(plan: Plan) -> int:
    return min(plan.recall * 5 // 6, 1500)
