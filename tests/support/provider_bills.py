"""What a run of requests costs under each provider's rule for caching, in tokens at the full price.

It reads only what was sent, marks included, and assumes that no entry expires between requests.
"""

import json
from itertools import accumulate

from tests.support import provider_rules as rules

READ_RATE, WRITE_RATE = 0.1, 1.25
LEAST_CACHED_TOKENS = 1024
ANTHROPIC_LOOKBACK_BLOCKS = 20
OPENAI_EXPLICIT_WRITES = 3


def bill(requests, rule):
    """`rule` is "prefix" (OpenAI before GPT-5.6, and most others), "anthropic" or "openai"."""
    cached, total, sizes = set(), 0, {}
    for request in requests:
        blocks = [
            (message["role"], block)
            for message in [
                {
                    "role": "tools",
                    "content": [{"type": "tool", **tool} for tool in request.body.get("tools", ())],
                },
                *request.messages,
            ]
            for block in [*rules.blocks_of(message.get("content")), *message.get("tool_calls", ())]
        ]
        keys = [json.dumps([role, rules.without_marks(block)], sort_keys=True) for role, block in blocks]
        for key, (role, block) in zip(keys, blocks, strict=True):
            if key not in sizes:
                is_content = role != "tools" and "function" not in block
                sizes[key] = rules.count_tokens(
                    {"messages": [{"role": role, "content": [block] if is_content else key}]}
                )
        prefixes = list(accumulate(keys, lambda prefix, key: hash((prefix, key)), initial=0))[1:]
        tokens = list(accumulate(map(sizes.get, keys)))
        reads, writes = _places(request, [block for _, block in blocks], rule)
        writes = [place for place in writes if tokens[place] >= LEAST_CACHED_TOKENS]
        read = max((tokens[place] for place in reads if prefixes[place] in cached), default=0)
        written = max(0, max((tokens[place] for place in writes), default=0) - read)
        total += tokens[-1] - (1 - READ_RATE) * read + (0 if rule == "prefix" else WRITE_RATE - 1) * written
        cached.update(prefixes[place] for place in writes)
    return total


def _places(request, blocks, rule):
    """The blocks at whose ends the cache is looked up, and those at whose ends it is written."""
    if rule == "prefix":
        return range(len(blocks)), range(len(blocks))
    key = "cache_control" if rule == "anthropic" else "prompt_cache_breakpoint"
    marked = [place for place, block in enumerate(blocks) if f'"{key}":' in json.dumps(block)]
    last = [len(blocks) - 1]
    if rule == "openai":
        return marked + last, marked[-OPENAI_EXPLICIT_WRITES:] + last
    marked += last if request.body.get(key) else []
    return [
        place - back for place in marked for back in range(min(place + 1, ANTHROPIC_LOOKBACK_BLOCKS))
    ], marked
