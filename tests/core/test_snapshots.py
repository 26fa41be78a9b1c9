"""Whole prompts, kept as text in `snapshots/` so that a change to what the model reads shows in review.

To accept a change, run this file with CONTEXTMODE_UPDATE_SNAPSHOTS=1 and read the diff.
"""

import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

from tests.core.chats import START, new_session, say, sent, small_talk, tool_step, turn


def travel_chat():
    session = new_session(600)
    session.set_task("You are a travel agent.")
    say(session, "Help me plan a week in Portugal.", "I'm allergic to peanuts.", "My budget is 2,000 euros.")
    session.extend(turn("How do I get to Tavira?", "The ferry to Tavira leaves from the north pier at 9:15."))
    session.extend(small_talk(30))
    return session, "Which pier does the ferry leave from?"


def chinese_chat():
    session = new_session(600)
    say(session, "帮我安排去成都的行程。", "我对花生过敏。", "我的预算是6000元。")
    session.extend(turn("去青城山怎么走？", "去青城山的动车从犀浦站出发，早上九点一刻发车。"))
    session.extend(small_talk(30, "zh"))
    return session, "去青城山的动车从哪个站出发？"


def tool_loop():
    session = new_session(600)
    session.add("user", "Which of my orders have not shipped?", at=START)
    for number in range(8):
        order = {
            "order_id": f"A-10{number}",
            "item": "desk lamp",
            "status": "held" if number == 2 else "shipped",
        }
        order["events"] = [f"scanned at depot {depot}" for depot in range(8)]
        session.extend(tool_step(f"c{number}", json.dumps(order), json.dumps({"order": number})))
    return session, None


@pytest.mark.parametrize("chat", [travel_chat, chinese_chat, tool_loop])
def test_the_whole_prompt_reads_as_recorded(chat):
    session, question = chat()
    prompt = session.build(question, now=START + timedelta(days=1))
    sent(prompt)
    text = ""
    for message in prompt.to_openai():
        calls = ["{name}({arguments})".format(**call["function"]) for call in message.get("tool_calls", ())]
        text += "\n".join(filter(None, [f"=== {message['role']}", message["content"], *calls])) + "\n"
    path = Path(__file__).parent / "snapshots" / f"{chat.__name__}.txt"
    if os.environ.get("CONTEXTMODE_UPDATE_SNAPSHOTS"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")
