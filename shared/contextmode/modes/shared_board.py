"""The boards that a session has opted in to."""

from collections.abc import Iterator

from contextmode.blocks import Offer, PackOrder
from contextmode.messages import to_json
from contextmode.modes.quotations import text_block
from contextmode.modes.request import BuildRequest
from contextmode.text.quoting import label

_PACK_ORDERS = {
    "constraint": PackOrder.CONSTRAINTS,
    "critical": PackOrder.CRITICAL,
    "background": PackOrder.STEPS,
}
# More posts of one priority than this seldom fit, and each costs a count of its tokens.
_NEWEST = 200


def offer_posts(request: BuildRequest) -> Iterator[Offer]:
    """Offer the boards' posts by priority, newest first."""
    if not request.posts:
        return
    for priority, pack_order in _PACK_ORDERS.items():
        blocks = []
        for post in [post for post in reversed(request.posts) if post.priority == priority][:_NEWEST]:
            content = post.content if isinstance(post.content, str) else to_json(post.content)
            about = ", ".join(label(part) for part in (post.name, post.source) if part)
            text = f"{about}: {content}" if about else content
            block = text_block(request, "board", "board", text, f"board {post.board}", post.time.timestamp())
            block.priority, block.timestamp = post.priority, post.time
            blocks.append(block)
        yield Offer(pack_order, blocks, "posted to a shared board", limit=request.free // 3, pool="board")
