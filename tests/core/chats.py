"""Small talk that pushes earlier turns out of the window, and ways to read a prompt."""

from datetime import UTC, datetime, timedelta

from contextmode import ContextMode, Policy
from contextmode.evaluate import count_tokens, validity_problems
from contextmode.evaluate.checks import text_of

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
CARD = "4111 1111 1111 1111"

_TOPICS = {
    "en": [
        "tides",
        "glaciers",
        "volcanoes",
        "comets",
        "beehives",
        "violins",
        "lighthouses",
        "monsoons",
        "ferns",
    ],
    "zh": ["潮汐", "冰川", "火山", "彗星", "蜂巢", "提琴", "灯塔", "季风", "蕨类"],
}
_PLAIN = {
    "en": (
        "Tell me something more about {topic}, part {n}.",
        "People have studied {topic} for centuries, and the details still surprise those who look closely.",
    ),
    "zh": (
        "再讲讲{topic}的知识吧，第{n}部分。",
        "人们研究{topic}已经有几百年了，其中的细节至今仍然令人惊讶。",
    ),
}
_BUSY = {
    "en": [
        ("The book on {topic} cost ${n}.50 at the fair.", "That is a fair price for a book on {topic}."),
        ("The museum's exhibit on {topic} has the code EX-{n}7.", "I see, exhibit EX-{n}7."),
        ("I really like documentaries about {topic}.", "There are many fine ones about {topic}."),
        ("The lecture on {topic} is on June {day}.", "Enjoy the lecture. It lasts {n} minutes."),
        (
            "Could you list three sources on {topic}?",
            "Sure. I'll list them below: atlases, journals, diaries.",
        ),
    ],
    "zh": [
        ("那本讲{topic}的书花了{n}元。", "讲{topic}的书这个价格很公道。"),
        ("博物馆里{topic}展品的编号是EX-{n}7。", "好的，展品EX-{n}7。"),
        ("我很喜欢看关于{topic}的纪录片。", "关于{topic}的好片子有很多。"),
        ("{topic}讲座在6月{day}日。", "祝你听得愉快，讲座长{n}分钟。"),
        ("能列出三份关于{topic}的资料吗？", "可以：图集、期刊和日记。"),
    ],
}


def turn(said, answer="OK.", at=START):
    return [{"role": "user", "content": said, "at": at}, {"role": "assistant", "content": answer, "at": at}]


def small_talk(turns, language="en", *, first=0, busy=False, reply_repeats=1):
    """Busy talk has amounts, identifiers, dates and preferences of its own."""
    messages = []
    for n in range(first, first + turns):
        said, answer = _BUSY[language][n % 5] if busy else _PLAIN[language]
        values = {"topic": _TOPICS[language][n // 5 % 9], "n": n + 1, "day": n % 28 + 1}
        answer = " ".join([answer.format(**values)] * reply_repeats)
        messages += turn(said.format(**values), answer, START + timedelta(minutes=n + 1))
    return messages


def call(id, name="look_up", arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_step(id, result, arguments="{}"):
    return [
        {"role": "assistant", "content": None, "tool_calls": [call(id, arguments=arguments)], "at": START},
        {"role": "tool", "tool_call_id": id, "content": result, "at": START},
    ]


def new_session(max_tokens=1000, **settings):
    return ContextMode(policy=Policy(max_tokens=max_tokens, **settings)).session("chat", user_id="ann")


def say(session, *sentences):
    for sentence in sentences:
        session.extend(turn(sentence))


def sent(prompt):
    """All that the model reads, once the prompt is known to fit and be valid."""
    messages = prompt.to_openai()
    assert validity_problems(messages) == []
    assert count_tokens(messages) <= prompt.max_tokens
    return "\n".join(map(text_of, messages))


def section(prompt, name):
    return "".join(block.content for block in prompt.blocks if block.section == name)


def lines_with(text, words):
    return [line for line in text.splitlines() if words in line]
