"""Earlier messages that bear on the question."""

from collections.abc import Iterator

from contextmode.blocks import Block, Claim, Offer
from contextmode.modes.lines import message_block
from contextmode.modes.request import Request
from contextmode.modes.session.plan import Plan
from contextmode.recall.rank import rank

_SMALLEST_LINE = 20
_RERANKED = 40
_SPARE = 1.15


def offer_recall(request: Request, plan: Plan) -> Iterator[Offer]:
    if not plan.recall or not request.query.weights:
        return
    thread = request.thread
    if request.user and request.policy.recall_scope == "user":
        thread = request.user.thread(request.scene)
    if plan.whole and len(thread.entries) == len(request.thread.entries):
        return
    if request.embed:
        request.query.vector = request.embed(request.query.text)
    shown = request.thread.entries[plan.start :]
    always_shown = (
        request.thread.turn_starts[plan.first_whole_turn]
        if plan.first_whole_turn < plan.turns
        else request.history
    )
    hidden = [
        thread.places[entry.key]
        for entry in request.thread.entries[always_shown:]
        if entry.key in thread.places
    ]
    ranking = rank(
        thread.corpus, request.query, hidden, min(request.free, 2 * plan.recall) // _SMALLEST_LINE + 10
    )
    places = ranking.places
    if request.rerank and places:
        texts = [thread.entries[place].message.text for place in places[:_RERANKED]]
        if scores := request.rerank(request.question, texts):
            best = sorted(range(len(texts)), key=lambda number: -scores[number])
            places = [places[number] for number in best] + places[_RERANKED:]
    in_window = {entry.key for entry in shown}
    strong: list[Block] = []
    weak: list[Block] = []
    most = min(request.free, plan.recall * 7 // 3)
    wanted = 0
    for number, place in enumerate(places):
        entry = thread.entries[place]
        is_strong = number < ranking.strong
        if wanted > _SPARE * (most if is_strong else plan.recall):
            break
        if entry.message.text and (is_strong or entry.key not in in_window):
            limit = plan.recall * 2 // 3 if place in ranking.hits else plan.recall // 6
            block = message_block(request, thread, place, "recalled", max(limit, 100), ranking.weights)
            (strong if is_strong else weak).append(block)
            wanted += 0 if entry.key in in_window else block.tokens
    yield Offer(Claim.STRONG_MATCHES, strong, "a strong match for the question", most, "recall")
    yield Offer(Claim.BACKGROUND, weak, "it may bear on the question", plan.recall, "recall")
