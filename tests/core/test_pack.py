"""The packer and the renderer, on blocks made by hand."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import Block, Message
from contextmode.assemble.pack import ALREADY_SHOWN, OUTRANKED, OVER_ITS_SHARE, NoRoom, pack
from contextmode.assemble.render import Layout
from contextmode.blocks import Offer, PackOrder
from contextmode.evaluate import count_tokens
from contextmode.text.quoting import LABELS
from contextmode.text.tokens import REPLY_OVERHEAD, load_tokenizer

FIRST, LATER = PackOrder.CONSTRAINTS, PackOrder.BACKGROUND
TOKENIZER = load_tokenizer()


def block(name, tokens, section="notes", *, shrinks=False, **fields):
    made = Block("test", name, tokens=tokens, section=section, **fields)
    if shrinks:
        made.shrink = lambda limit: replace(made, tokens=limit, outcome="shortened", shows=())
    return made


def no_frames(section, heading, already):
    return 0, ()


def outcomes(offers, budget, frame_cost=no_frames):
    """For each block's name, its tokens if it was kept, and otherwise why it was not."""
    decisions = pack(offers, budget, frame_cost).decisions()
    return {d.block.content: d.reason if d.outcome == "dropped" else d.block.tokens for d in decisions}


def test_room_goes_by_pack_order_and_a_small_block_may_follow_one_that_did_not_fit():
    offers = [
        Offer(LATER, [block("large", 50), block("small", 10)], ""),
        Offer(FIRST, [block("first", 60)], ""),
    ]
    assert outcomes(offers, 100) == {"first": 60, "large": OUTRANKED, "small": 10}


def test_offers_of_one_pool_share_a_limit():
    offers = [Offer(order, [block(order.name, 30)], "", limit=50, pool="p") for order in (FIRST, LATER)]
    assert outcomes(offers, 100) == {FIRST.name: 30, LATER.name: OVER_ITS_SHARE}


def test_an_unbroken_run_stops_at_its_first_gap():
    run = Offer(
        FIRST, [block("c", 40), block("b", 80, shrinks=True), block("a", 5)], "", unbroken=True, whole=True
    )
    assert outcomes([run], 100) == {"c": 40, "b": OUTRANKED, "a": "a later turn did not fit"}


def test_a_shrunk_block_grows_back_into_room_that_others_did_not_use():
    long = block("long", 200, shrinks=True)
    offers = [Offer(FIRST, [long], "", leave=60), Offer(FIRST, [block("other", 10)], "")]
    assert outcomes(offers, 100) == {"long": 40, "other": 10}
    assert outcomes([*offers, Offer(LATER, [long], "")], 100) == {"long": 90, "other": 10}


@pytest.mark.parametrize("orders", [(FIRST, LATER), (LATER, FIRST)])
def test_a_quotation_gives_its_room_to_the_message_that_it_quotes(orders):
    quotation, turn = block("quotation", 30, quotes=("s", 1)), block("turn", 90, "recent", shows=(("s", 1),))
    offers = [Offer(orders[0], [quotation], ""), Offer(orders[1], [turn], "")]
    assert outcomes(offers, 100) == {"quotation": ALREADY_SHOWN, "turn": 90}


def test_a_required_block_takes_what_it_was_to_leave_and_raises_if_that_is_too_little():
    offers = [Offer(FIRST, [block("question", 80)], "", leave=50, required=True)]
    assert outcomes(offers, 100) == {"question": 80}
    with pytest.raises(NoRoom):
        pack(offers, 79, no_frames)


def layout(language="en", **options):
    labels, plain = LABELS[language], {"front": False, "system_role": True, "sends_question": True}
    return Layout(TOKENIZER, labels, labels["sections"], count_system=TOKENIZER.count, **plain | options)


def line(text, section, **fields):
    return block(f"{text}\n", TOKENIZER.count(f"{text}\n"), section, **fields)


def turn(section, *texts):
    messages = tuple(map(Message, ("user", "assistant"), texts, strict=False))
    return block("", sum(map(TOKENIZER.count_message, messages)), section, messages=messages)


BLOCKS = [
    turn("question", "And now?"),
    line("user: third", "recalled", order=7),
    line("assistant: second", "recalled", order=2),
    line("user: first", "recalled", order=1),
    turn("recent", "Hello", "Hi"),
    line("user: No nuts.", "constraints", heading="[Monday]"),
    block("Be brief.", TOKENIZER.count("Be brief."), "task"),
]
PREAMBLE = LABELS["en"]["preamble"]
CONSTRAINTS = "Said earlier, and may still apply:\n[Monday]\nuser: No nuts.\n"
RECALLED = "Earlier messages (a blank line is a gap):\nuser: first\nassistant: second\n\nuser: third\n"


def contents(rendered):
    return [message.to_openai()["content"] for message in rendered.messages]


def test_stable_text_goes_before_the_turns_and_the_rest_beside_the_question():
    assert contents(layout().render(BLOCKS)) == [
        "Be brief.",
        f"<memory>\n{PREAMBLE}\n{CONSTRAINTS}</memory>\n\nHello",
        "Hi",
        f"<context>\n{PREAMBLE}\n{RECALLED}</context>\n\nAnd now?",
    ]


def test_the_front_layout_leaves_the_question_bare():
    assert contents(layout(front=True).render(BLOCKS))[1:] == [
        f"<memory>\n{PREAMBLE}\n{CONSTRAINTS}{RECALLED}</memory>\n\nHello",
        "Hi",
        "And now?",
    ]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.text("ab 1.!)]。字", max_size=8), st.sampled_from(["recalled", "facts"])), max_size=8
    ),
    st.sampled_from(["en", "zh"]),
    st.booleans(),
    st.integers(20, 120),
)
def test_what_is_packed_fits_and_is_counted_exactly(texts, language, front, budget):
    laid_out = layout(language, front=front)
    lines = [line(f"user: {text}".strip(), section, order=2 * n) for n, (text, section) in enumerate(texts)]
    offers = [Offer(FIRST, [turn("question", "Why?")], "", required=True), Offer(LATER, lines, "")]
    rendered = laid_out.render(pack(offers, budget - laid_out.fixed_cost(), laid_out.frame_cost).kept)
    assert rendered.tokens == REPLY_OVERHEAD + count_tokens(
        [message.to_openai() for message in rendered.messages]
    )
    # The packer does not price the blank lines, which cost at most a token each.
    assert rendered.tokens <= budget + len(lines)
