"""The retention suites, read from a folder of public data sets.

LoCoMo is by Snap Research, LongMemEval by Wu et al., PrefEval by Amazon Science, CrossWOZ by Tsinghua's
CoAI group, tau-bench by Sierra Research, BEAM by Tavakoli et al., LoCoMo-Plus by Li et al. and XQuAD by
Google DeepMind. The evidence labels are their authors'.
"""

import gzip
import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

from contextmode.evaluate import Probe, count_tokens
from contextmode.evaluate.checks import text_of
from contextmode.evaluate.probes import comparable

Messages = list[dict[str, Any]]

SPLITS = ("tune", "confirm", "all")
TAU_BUDGET = 2500
XQUAD_LANGUAGES = ("en", "de", "ru", "ar", "hi", "th")
_OPENING_CHARS = 40
_BEAM_WITHOUT_EVIDENCE = ("abstention", "summarization", "event_ordering")
_BEAM_MOST_EVIDENCE = 2000
_CUES_A_HISTORY = 25
_AROUND_ANSWER = 15


@dataclass(frozen=True)
class Case:
    """One history and the probes asked of it. Where it has sittings, each message names its `sitting`."""

    name: str
    messages: Messages
    probes: list[Probe]
    answers: dict[str | None, str] = field(default_factory=dict)
    """The right answers by question, where the data set has them."""


@dataclass(frozen=True)
class Suite:
    budget: int
    load: Callable[[Path, str], Iterator[Case]]
    """From the data folder and a split to the cases."""


@cache
def read(folder: Path, name: str) -> Any:
    path = folder / f"{name}.json.gz"
    if not path.is_file():
        raise SystemExit(f"{path} does not exist. docs/benchmarks.md says where each data set is published.")
    with gzip.open(path) as file:
        return json.load(file)


def in_split(number: int, split: str) -> bool:
    """Even-numbered groups are for tuning, odd-numbered ones for confirming."""
    return split == "all" or SPLITS[number % 2] == split


def thread(history: Messages, question: str | None) -> list[str]:
    """The start of the previous message and, with no new question, of the one that is being served."""
    needed = history[-1:] if question else [[m for m in history if m["role"] == "user"][-1], history[-1]]
    openings = (text_of(message).strip()[:_OPENING_CHARS] for message in needed)
    return [opening for opening in dict.fromkeys(openings) if comparable(opening)]


def with_the_thread(probe: Probe, messages: Messages) -> Probe:
    """A probe that also asks for the thread of the conversation, which recall must not crowd out."""
    evidence = [*probe.evidence, *thread(messages[: probe.after], probe.question)]
    return Probe(probe.question, evidence, after=probe.after, label=probe.label)


def locomo(folder: Path, split: str) -> Iterator[Case]:
    for number, sample in enumerate(read(folder, "locomo")):
        if not in_split(number, split):
            continue
        talk = sample["conversation"]
        turns = {}
        for sitting in sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key)):
            at = _utc(talk[f"session_{sitting}_date_time"], "%I:%M %p on %d %B, %Y")
            for turn in talk[f"session_{sitting}"]:
                photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                turns[turn["dia_id"]] = {
                    "role": "user" if turn["speaker"] == talk["speaker_a"] else "assistant",
                    "name": turn["speaker"],
                    "content": turn["text"] + photo,
                    "at": at,
                    "sitting": sitting,
                }
        asked = [
            qa
            for qa in sample["qa"]
            if qa["category"] <= 4 and qa["evidence"] and set(qa["evidence"]) <= set(turns)
        ]
        probes = [
            Probe(
                qa["question"],
                [turns[id]["content"] for id in qa["evidence"]],
                label=f"category {qa['category']}",
            )
            for qa in asked
        ]
        answers = {qa["question"]: str(qa["answer"]) for qa in asked}
        yield Case(sample["sample_id"], list(turns.values()), probes, answers)


def longmemeval(folder: Path, split: str) -> Iterator[Case]:
    for number, item in enumerate(read(folder, "longmemeval")):
        if not in_split(number, split):
            continue
        times = [_utc(date, "%Y/%m/%d (%a) %H:%M") for date in item["haystack_dates"]]
        sittings = sorted(zip(times, item["haystack_sessions"], strict=True), key=lambda pair: pair[0])
        messages, evidence = [], []
        for sitting, (at, turns) in enumerate(sittings):
            for turn in turns:
                if turn["content"].strip():
                    messages.append(
                        {"role": turn["role"], "content": turn["content"], "at": at, "sitting": sitting}
                    )
                    if turn.get("has_answer"):
                        evidence.append(turn["content"])
        yield Case(
            item["question_id"], messages, [Probe(item["question"], evidence, label=item["question_type"])]
        )


def filler(folder: Path) -> Messages:
    """PrefEval's unrelated chats, joined into one."""
    chats = read(folder, "prefeval_filler")
    return [{"role": m["role"], "content": m["content"]} for chat in chats for m in chat["conversation"]]


def prefeval(folder: Path, split: str) -> Iterator[Case]:
    """Every history holds all the topics; a split asks about its own."""
    topics = read(folder, "prefeval")
    asked = {topic for number, topic in enumerate(topics) if in_split(number, split)}
    chat = filler(folder)
    for k in range(10):
        items = [(topic, item) for topic, items in topics.items() for item in items[3 * k : 3 * k + 3]]
        random.Random(k).shuffle(items)
        waiting = iter(items)
        messages: Messages = []
        for turn in range(len(chat) // 2):
            if turn % 9 == 0 and (planted := next(waiting, None)):
                messages.append({"role": "user", "content": planted[1]["preference"]})
                messages.append({"role": "assistant", "content": "Understood."})
            messages += chat[2 * turn : 2 * turn + 2]
        probes = [
            Probe(item["question"], item["preference"], label=topic)
            for topic, item in items
            if topic in asked
        ]
        yield Case(f"history {k}", messages, probes)


def crosswoz(folder: Path, split: str) -> Iterator[Case]:
    dialogues = [dialogue["messages"] for dialogue in read(folder, "crosswoz").values()]
    for number, start in enumerate(range(0, len(dialogues), 30)):
        if not in_split(number, split):
            continue
        group = dialogues[start : start + 30]
        messages = [
            {"role": "user" if turn["role"] == "usr" else "assistant", "content": turn["content"]}
            for turns in group
            for turn in turns
        ]
        given = {(place, slot): value for turns in group for place, slot, value in _contact_details(turns)}
        probes = [
            Probe(f"之前说的{place}，{slot}是什么来着？", [place, value], label=slot)
            for (place, slot), value in given.items()
        ]
        yield Case(f"history {number}", messages, probes)


def _contact_details(turns: Messages) -> Iterator[tuple[str, str, str]]:
    """Each phone number or address that the system gave while one recently named place was selected."""
    for index, turn in enumerate(turns):
        selected = [
            place for state in turn.get("sys_state", {}).values() for place in state["selectedResults"]
        ]
        recent = turns[max(0, index - 5) : index + 1]
        if len(selected) == 1 and any(selected[0] in message["content"] for message in recent):
            for act, domain, slot, value in turn["dialog_act"]:
                is_contact = act == "Inform" and slot in ("电话", "地址") and domain in turn["sys_state"]
                if is_contact and value in turn["content"]:
                    yield selected[0], slot, value


def tau(folder: Path, split: str) -> Iterator[Case]:
    """Trials of one task share their identifiers, so the split is by task."""
    runs = read(folder, "tau_airline")
    tasks = sorted({run["task_id"] for run in runs})
    for run in runs:
        if in_split(tasks.index(run["task_id"]), split) and (probes := list(_tool_call_probes(run["traj"]))):
            yield Case(f"task {run['task_id']} trial {run['trial']}", run["traj"], probes)


def _tool_call_probes(messages: Messages) -> Iterator[Probe]:
    for position, message in enumerate(messages):
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        if not calls or count_tokens(messages[:position]) <= TAU_BUDGET:
            continue
        earlier = "\n".join(text_of(m) for m in messages[:position] if m["role"] != "system")
        values = [
            value
            for value in dict.fromkeys(_leaves([json.loads(call["arguments"]) for call in calls], str))
            if len(value) >= 5 and " " not in value and re.search(r"\d", value) and value in earlier
        ]
        if values:
            yield Probe(None, values, after=position, label=calls[0]["name"])


def beam_chat(item: dict[str, Any]) -> Messages:
    """One chat, dated, and without the generator's notes."""
    messages, at = [], None
    for message in (m for batch in item["chat"] for turn in batch["turns"] for m in turn):
        at = _utc(message["time_anchor"], "%B-%d-%Y") if message.get("time_anchor") else at
        content = message["content"].partition("->->")[0].rstrip()
        messages.append({"role": message["role"], "content": content, "at": at})
    return messages


def beam(folder: Path, split: str) -> Iterator[Case]:
    for number, item in enumerate(read(folder, "beam")):
        if not in_split(number, split):
            continue
        messages, probes = beam_chat(item), []
        ids = [m["id"] for batch in item["chat"] for turn in batch["turns"] for m in turn]
        prose = {id: m["content"].partition("```")[0] for id, m in zip(ids, messages, strict=True)}
        for kind, questions in item["questions"].items():
            for asked in questions if kind not in _BEAM_WITHOUT_EVIDENCE else ():
                sources = list(dict.fromkeys(_leaves(asked.get("source_chat_ids"), int)))
                sources = sources[:1] if kind == "instruction_following" else sources
                evidence = [prose[id] for id in sources if comparable(prose.get(id, ""))]
                if evidence and count_tokens([{"content": "\n".join(evidence)}]) <= _BEAM_MOST_EVIDENCE:
                    probes.append(Probe(asked["question"], evidence, label=kind))
        yield Case(f"chat {number}", messages, probes)


def locomo_plus(folder: Path, split: str) -> Iterator[Case]:
    """Remarks that depend on a cue, with which they share few words, planted in LoCoMo's conversations."""
    for number, case in enumerate(locomo(folder, "all")):
        if not in_split(number, split):
            continue
        cues = read(folder, "locomo_plus")[number::5][:_CUES_A_HISTORY]
        starts = [position for position, m in enumerate(case.messages) if m["role"] == "user"]
        planted = {starts[len(starts) * order // (len(cues) + 1)]: cue for order, cue in enumerate(cues, 1)}
        messages = []
        for position, message in enumerate(case.messages):
            if cue := planted.get(position):
                said = zip(cycle(("user", "assistant")), _spoken(cue["cue_dialogue"]))
                messages += [{"role": role, "content": text, "at": message["at"]} for role, text in said]
            messages.append({key: message[key] for key in ("role", "content", "at")})
        probes = [
            Probe(
                _spoken(cue["trigger_query"])[0], _spoken(cue["cue_dialogue"])[0], label=cue["relation_type"]
            )
            for cue in cues
        ]
        yield Case(case.name, messages, probes)


def _spoken(dialogue: str) -> list[str]:
    """What each speaker says. Some of the data's line breaks are written as a backslash and an n."""
    return [re.sub(r"^[AB]:\s*", "", said.strip()) for said in re.split(r"\n|\\n", dialogue) if said.strip()]


def xquad(language: str, folder: Path, split: str) -> Iterator[Case]:
    """The history holds all the articles; a split asks about its own."""
    messages, probes = [], []
    for number, article in enumerate(read(folder, "xquad")[language]):
        for paragraph in article["paragraphs"]:
            text = paragraph["context"]
            messages.append({"role": "user", "content": article["title"].replace("_", " ") + "?"})
            messages.append({"role": "assistant", "content": text})
            for asked in paragraph["qas"][:2] if in_split(number, split) else ():
                start, answer = asked["answers"][0]["answer_start"], asked["answers"][0]["text"]
                evidence = text[max(0, start - _AROUND_ANSWER) : start + len(answer) + _AROUND_ANSWER]
                probes.append(Probe(asked["question"], evidence, label=article["title"]))
    messages += [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "You're welcome."}]
    yield Case(language, messages, probes)


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    """The values of one type in JSON data."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, kind)


def _utc(text: str, layout: str) -> datetime:
    return datetime.strptime(text, layout).replace(tzinfo=UTC)


SUITES = {
    "locomo": Suite(2000, locomo),
    "longmemeval": Suite(4000, longmemeval),
    "prefeval": Suite(2000, prefeval),
    "crosswoz": Suite(1000, crosswoz),
    "tau": Suite(TAU_BUDGET, tau),
    "beam": Suite(4000, beam),
    "locomo-plus": Suite(2000, locomo_plus),
    **{f"xquad-{language}": Suite(1000, partial(xquad, language)) for language in XQUAD_LANGUAGES},
}
