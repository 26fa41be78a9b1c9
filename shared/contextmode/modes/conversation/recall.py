"""Earlier messages that bear on the question."""

from collections.abc import Iterator

from contextmode.blocks import Block, Offer, PackOrder
from contextmode.modes.conversation.plan import Plan
from contextmode.modes.quotations import message_block
from contextmode.modes.request import BuildRequest
from contextmode.modes.searching import search_passages
from contextmode.recall.rank import Ranking
from contextmode.view.history import SceneHistory

# The probability per token of a match that may displace the window, and of one that is worth quoting at all.
_STRONG, _WEAK = 3e-4, 2e-5
# On an ordinary turn, only a far likelier match may.
_ASKS_ABOUT_THE_PAST, _SURE = 0.5, 5e-3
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
    own, most = request.history, plan.recall
    ranking, quoted = _rank(request, plan, history), _quoted(request, plan, history)
    likely, possible = (
        [match.position for match in ranking.matches if match.probability >= floor * match.tokens]
        for floor in (_STRONG if ranking.need > _ASKS_ABOUT_THE_PAST else _SURE, _WEAK)
    )
    strong: list[Block] = []
    weak: list[Block] = []
    wanted, said, entries, start = 0, {""}, history.entries, plan.start
    # A match inside the window needs quoting only if the window might lose its place to the other matches.
    in_window: list[tuple[int, int]] = []
    for blocks, matches, enough in (
        (strong, dict.fromkeys(likely), int(_SPARE * most)),
        (weak, possible, max(plan.spare, _usual(plan))),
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


def _rank(request: BuildRequest, plan: Plan, history: SceneHistory) -> Ranking:
    """The search stops short of the current turn, so it reads the same whether or not that is stored yet."""
    own = request.history
    # The latest turns are sure of their place, and a statement displaces none of the window.
    latest = (
        own.turn_starts[plan.first_whole_turn] if plan.first_whole_turn < plan.turns else request.turn_start
    )
    shown, stop = latest, request.turn_start
    if history is own:
        return search_passages(
            request, history, stop, range(shown, stop), 2 * plan.recall, range(latest, stop)
        )
    # Among all the user's sessions, the current turn comes last unless another has been written to since.
    hidden = [history.positions[entry.key] for entry in own.entries[shown:] if entry.key in history.positions]
    size, current = len(history.entries), {entry.key for entry in request.turn}
    while size and history.entries[size - 1].key in current:
        size -= 1
    return search_passages(request, history, size, [p for p in hidden if p < size], 2 * plan.recall)


def _window_tokens(request: BuildRequest, plan: Plan) -> int:
    offsets = request.history.offsets()
    return offsets[request.turn_start] - offsets[plan.start] + sum([entry.tokens for entry in request.turn])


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
    limit = _excerpt_tokens(plan, is_hit=any(m.is_hit and m.position == position for m in ranking.matches))
    return message_block(request, history, position, "recalled", limit, ranking.weights)


def _excerpt_tokens(plan: Plan, *, is_hit: bool) -> int:
    return max(_LEAST_EXCERPT, _usual(plan) * 2 // 3 if is_hit else _usual(plan) // 6)


def _usual(plan: Plan) -> int:
    return min(plan.recall * 5 // 6, 1500)
