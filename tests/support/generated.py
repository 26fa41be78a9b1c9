"""Awkward input for the readers of text. As a program, it feeds one of them under caps on memory and time."""

import json
import os
import random
import sys
from contextlib import suppress
from pathlib import Path

PIECES = [
    *"a A 1 0 . , : ; - _ = @ / \\ ' \" ` ( [ { < > # * $ ¥ % + ! ? 。 ， 我 不 万 İ ß ﬃ ٣ ² 🙂".split(),  # noqa: SIM905
    *(" ", "\n", "\t", "\r\n", "\0", "\ud83d", "\u0301", "\u200d", "1 ", "1,", "1.", "1-", "a.", "a@", "a:", "Dr. "),
    *("I'm allergic to ", "my budget is ", "not ", "and ", "no ", "never ", "I am no longer ", "order number "),
    *("我对花生过敏", "预算", "不要", "订单号", "密码是", "password: ", "Bearer ", "sk-", "http://", "4111 ", "```"),
    *("-----BEGIN PRIVATE KEY-----", '{"a":', "2031-13-45 ", "May 4 ", "+44 ", "<|endoftext|>"),
]  # fmt: skip
_KEYS = (
    "role", "content", "messages", "type", "data", "kwargs", "lc", "id", "from", "value", "conversations",
    "blocks", "block_type", "text", "tool_calls", "function", "name", "arguments", "args", "tool_call_id",
    "additional_kwargs", "at", "timestamp", "created_at", "store", "session_id",
)  # fmt: skip
_VALUES = (
    "user",
    "assistant",
    "tool",
    "human",
    "ai",
    "text",
    "constructor",
    "",
    None,
    True,
    1,
    -1e300,
    10**30,
)

_MEMORY_BYTES = 2 * 2**30
_CPU_SECONDS = 120


def mixture(chance, pieces):
    return "".join(chance.choices(PIECES, k=pieces))


def run_of(piece, length):
    return piece * (length // len(piece))


def texts(chance):
    yield from (run_of(piece, 10_000) for piece in PIECES)
    yield from (mixture(chance, chance.choice([1, 3, 10, 100])) for _ in range(1500))
    yield from (chance.choice(PIECES) + run_of(mixture(chance, 2), 1000) for _ in range(200))
    yield mixture(chance, 50_000)


def json_value(chance, depth):
    shape = chance.random() if depth else 1
    if shape < 0.45:
        return {key: json_value(chance, depth - 1) for key in chance.sample(_KEYS, chance.randint(0, 4))}
    if shape < 0.6:
        return [json_value(chance, depth - 1) for _ in range(chance.randint(0, 3))]
    return chance.choice([*_VALUES, mixture(chance, 3)])


def files(chance):
    yield from (piece * 100_000 for piece in (b"[", b'{"messages":', b"9", b"\n", b"{}\n", b"\xff"))
    for _ in range(1000):
        start = chance.choice(
            [{"role": "user", "content": "hi"}, {"type": "ai", "data": {}}, {"from": "gpt"}, {}]
        )
        message = {**start, **{key: json_value(chance, 3) for key in chance.sample(_KEYS, 2)}}
        whole = json.dumps(chance.choice([message, [message] * 2, {"messages": [message]}])).encode()
        yield whole
        cut = chance.randrange(len(whole))
        yield whole[:cut] + chance.randbytes(chance.randint(0, 2)) + whole[cut + chance.randint(0, 5) :]


def feed(reader, folder):
    from contextmode import InputError
    from contextmode.distill.rules import load_rules
    from contextmode.evaluate import read_transcript
    from contextmode.text.redact import Redactor
    from contextmode.text.sentences import split_sentences

    redactor, count = Redactor("personal", b"key"), 0
    for given in (files if reader == "transcripts" else texts)(random.Random(6)):
        count += 1
        if reader == "rules":
            for role in ("user", "assistant"):
                assert all(record.text.strip() for record in load_rules().extract(given, role)), ascii(given)
        elif reader == "sentences":
            assert "".join(split_sentences(given)) == given, ascii(given)
        elif reader == "redaction":
            assert bool(redactor.mask(given)) == bool(given), ascii(given)
        else:
            (folder / "chat.json").write_bytes(given)
            with suppress(InputError):
                assert all("role" in message for message in read_transcript(folder / "chat.json")), given
    return count


if __name__ == "__main__":
    import resource

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves address space.
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
    if sys.platform == "linux":  # Other systems refuse or ignore this limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    print(feed(sys.argv[1], Path(sys.argv[2])))
