"""A huge message costs once, when it is stored."""

import cProfile
import json
import pstats

from contextmode import Policy
from tests.store.tools import chat


def calls_made_by(work, *arguments):
    """A measure of work that a busy machine does not change."""
    (profile := cProfile.Profile()).runcall(work, *arguments)
    return pstats.Stats(profile).total_calls


def test_an_old_huge_result_is_not_read_through_again_by_a_cold_build(store, open_memory):
    call = {"id": "c", "type": "function", "function": {"name": "orders", "arguments": "{}"}}

    def cold_build(rows):
        orders = [
            {"id": f"A-{row}", "status": "open", "note": "left at the side door"} for row in range(rows)
        ]
        open_memory(store).session(rows).extend(
            [
                {"role": "user", "content": "List the orders."},
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "content": json.dumps(orders), "tool_call_id": "c"},
                {"role": "user", "content": "The sundial is behind the shed."},
                {"role": "assistant", "content": "Noted."},
                *chat(200),
            ]
        )
        session = open_memory(store, policy=Policy(max_tokens=4000)).session(rows)
        # One line answers this, so both builds quote the same, and differ only in the result's size.
        return calls_made_by(session.build, "Where is the sundial?")

    assert cold_build(20_000) < 1.5 * cold_build(2000)
