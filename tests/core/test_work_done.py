"""A turn's work follows what is new in it, and not the size of the prompt."""

import pytest

from contextmode import ContextMode, Host, Policy

TASK = "You answer questions about tides. " * 30


@pytest.mark.parametrize("host", [Host(), Host(adds_question=True)], ids=["plain", "host adds the question"])
def test_a_build_counts_neither_the_window_nor_the_system_message_again(host):
    counted = []

    def count(text):
        counted.append(text)
        return len(text) // 4 + 1

    with ContextMode(policy=Policy(max_tokens=8000), tokenizer=count) as memory:
        session = memory.session("chat")
        session.set_task(TASK)
        session.pin("Never guess.")
        for number in range(400):
            session.add("user", f"When is high water on day {number} of the season?")
            session.add("assistant", f"On day {number} it comes a little later than on the day before.")
        session.build("Thanks.", host=host)
        counted.clear()
        prompt = session.build("Thanks again.", host=host)

    read = "".join(counted)
    assert len(prompt.messages) > 200
    assert TASK not in read
    assert prompt.messages[100].text not in read
    assert len(read) < sum(len(message.text) for message in prompt.messages) / 4
    sent = [*prompt.messages, *(prompt.sent.messages[-1:] if host.adds_question else ())]
    assert prompt.tokens == 3 + sum(map(memory.tokenizer.count_message, sent))
