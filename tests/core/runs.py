"""Agents' steps, and a way to play them."""

import json
from itertools import pairwise

from tests.core.chats import call, sent


def step(number, name, arguments, result, said=None):
    made = call(f"c{number}", name, json.dumps(arguments, ensure_ascii=False))
    return [
        {"role": "assistant", "content": said, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]


def parallel(steps):
    calls = [each[0]["tool_calls"][0] for each in steps]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *(each[1] for each in steps)]


def source(name, lines=40):
    return "\n".join(f"{name}_{n} = compute(order, rate)" for n in range(lines))


def reads(count, first=1000, lines=40):
    numbers = range(first, first + count)
    return [
        m for n in numbers for m in step(n, "read_file", {"path": f"src/m{n}.py"}, source(f"v{n}", lines))
    ]


def claims(rejected):
    return [
        {
            "claim": f"BX-2026{n:04}",
            "amount": 100 + n,
            "person": "Li Lei",
            "status": "rejected" if n == rejected else "paid",
        }
        for n in range(300)
    ]


def ask(text):
    return [{"role": "user", "content": text}]


def prompts_of(session, messages, **options):
    """The prompt before each of the assistant's messages, and after the last message."""
    done = 0
    for stop in [n for n, m in enumerate(messages) if m["role"] == "assistant"] + [len(messages)]:
        session.extend(messages[done:stop])
        done = stop
        yield session.build(**options)


def appended_share(prompts):
    lists = [prompt.to_openai() for prompt in prompts if sent(prompt)]
    return sum(b[: len(a)] == a for a, b in pairwise(lists)) / (len(lists) - 1)
