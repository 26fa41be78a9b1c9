"""What is worth saying about one step once its messages are gone: what was called, on what, and how it went."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, Literal, NamedTuple

from contextmode.assemble.shrink import data_in, remembered
from contextmode.assemble.turns import Step, results_of
from contextmode.blocks import MessageKey
from contextmode.text import logs, outlines, step_words
from contextmode.text.logs import clip, form_of
from contextmode.text.quoting import label, quote
from contextmode.text.sentences import split_sentences
from contextmode.text.speech import without_reasoning
from contextmode.text.terms import has_unspaced_script, term_ids
from contextmode.text.tokens import Tokenizer
from contextmode.text.written_calls import written_call
from contextmode.view.entry import Entry

Effect = Literal["change", "read", "other"]

# A note reads only this much of each end of a result, and of the start of the agent's words.
_CHARS_READ = 4000
# Lengths in characters: of a call's target, of each other argument, and of how it went.
_TARGET_CHARS, _ARGUMENT_CHARS, _OUTCOME_CHARS = 140, 40, 160
_ARGUMENTS_SHOWN = 4
# What is kept of another agent's answer, which stands for all of that agent's steps.
_REPORT_CHARS = 1000
# A longer "sentence" is pasted text or code.
_SENTENCE_CHARS = 400
# A result with more lines than this is output to page through, and not a message to the agent.
_MESSAGE_LINES = 3
# No more of a state, or of a call's arguments, is kept. So a note stays small whatever the call carried.
_STATE_CHARS, _CONTENT_CHARS = 20_000, 10_000

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_CHECKBOX = re.compile(r"^\W{0,6}\[[ xX~-]\]", re.MULTILINE)
_LIST_ITEM = re.compile(r"^ *(?:[-*] |(?:[(（第]|Step )?[\d一二三四五六七八九十]+[.)、）步:])", re.MULTILINE)
_PATCHED_FILE = re.compile(r"^(?:\+\+\+ (?:b/)?|\*\*\* \w+ File: )(\S+)", re.MULTILINE)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_MANY_WORDS = re.compile(r"\w[a-z]*,?(?: [a-z]+,?){3}|[^\x00-\x7f]{8}")
_PATH = re.compile(r"\S*\w[./]\w\S*")
_SPECIFIC = re.compile(r"[\d_`/]|\w\.\w")
# An opening that only labels the output, as some harnesses add.
_LABEL_LINE = re.compile(r"\A(?:\w+:\s*\n|Observation: )")


class Counted(NamedTuple):
    text: str
    tokens: int


class CallNote(NamedTuple):
    """One call and its result, in the forms that a digest chooses between."""

    action: str
    """The tool, and the operation where an argument picks one."""
    effect: Effect
    handle: str
    """What reopens the most of it: the call if that has long arguments, or else the result."""
    request: int
    """Equal for calls of one tool with the same arguments."""
    result: MessageKey
    target: Counted
    details: str
    """The short arguments beside the target, which tell one call on it from another."""
    line: Counted
    content: Counted
    """The arguments that the line leaves out, such as a script or an edit. Empty if they are very long."""
    outcome: str
    is_notable: bool
    """It failed, another agent answered it, or the application marked its result as critical."""


class Remark(NamedTuple):
    """A sentence of the agent's own."""

    text: str
    tokens: int
    terms: tuple[int, ...]
    """Its distinct search terms, without names and numbers."""
    concludes: bool
    is_specific: bool
    """It has a number, a path or a name from code."""


class State(NamedTuple):
    """All of some state, such as a to-do list, as a call or the agent's words wrote it."""

    name: str
    """Equal for the calls that rewrite the same state. Empty for a plan in the agent's words."""
    text: str
    is_certain: bool
    """If not, it counts only as the newer form of a state that an earlier call showed to be one."""
    is_plan: bool = True
    """Its name or its checkboxes say so. Any other may be a list of things that the call acts on."""


class StepNote(NamedTuple):
    """What a digest can say about one step."""

    handle: str
    remarks: tuple[Remark, ...]
    calls: tuple[CallNote, ...]
    states: tuple[State, ...]
    lines: str
    """The step's own lines in a digest."""
    tokens: int


def note_of(step: Step, tokenizer: Tokenizer) -> StepNote:
    """The note on an assistant's message and its results."""
    return remembered(step[-1], "note", lambda: _note(step, tokenizer))


def without_reads(note: StepNote) -> StepNote:
    """The note with only those calls that changed something or failed."""
    calls = tuple(call for call in note.calls if call.effect == "change" or call.is_notable)
    dropped = sum(call.line.tokens for call in note.calls if call not in calls)
    lines = remarks_line(note.handle, note.remarks) + "".join(call.line.text for call in calls)
    return note._replace(calls=calls, lines=lines, tokens=note.tokens - dropped)


def problem_in(result: Entry) -> str:
    """The line in which a result reports a problem, or nothing."""
    return remembered(result, "problem", lambda: _problem(_lines(result), result))


def remarks_line(handle: str, remarks: Sequence[Remark]) -> str:
    return f'{handle} "{" ".join(remark.text for remark in remarks)}"\n'.lstrip() if remarks else ""


def _note(step: Step, tokenizer: Tokenizer) -> StepNote:
    handle, words = step[0].handle or "", step[0].message.text
    calls: list[tuple[str, Any, Entry]] = [
        (call.name, outlines.parse(call.arguments) or call.arguments.strip("{} "), result)
        for call, result in results_of(step)
    ]
    # ReAct and code agents write the call in their text, whether or not a plugin has also made it a call.
    if len(step) == 2 and not any(given for _, given, _ in calls) and (written := written_call(words)):
        calls, words = [(written.name, written.arguments, step[1])], written.words
    words = _CODE_BLOCK.sub("\n", without_reasoning(words))[:_CHARS_READ]
    is_plan = len(_LIST_ITEM.findall(words)) > 1 and (
        step_words.PLAN.search(words) or _CHECKBOX.search(words)
    )
    states = [State("", words.strip(), True)] if is_plan else []
    notes = []
    for name, given, result in calls:
        arguments = given if isinstance(given, dict) else {"input": given} if given else {}
        notes.append(note := _call_note(name, arguments, handle, result, tokenizer))
        if note.effect != "read" and not note.is_notable:
            written_states, thought = list(_state(note, arguments)), _thought(arguments)
            states += written_states
            words += thought
            if thought or any(state.is_certain and state.is_plan for state in written_states):
                notes[-1] = _without_arguments(note, handle, tokenizer)
    remarks = list(_remarks(words, tokenizer))
    said = remarks_line(handle, remarks)
    tokens = tokenizer.count(said) + sum(note.line.tokens for note in notes)
    lines = said + "".join(note.line.text for note in notes)
    return StepNote(handle, tuple(remarks), tuple(notes), tuple(states), lines, tokens)


def _call_note(
    name: str, arguments: Mapping[str, Any], handle: str, result: Entry, tokenizer: Tokenizer
) -> CallNote:
    values = {key: outlines.outline(value) for key, value in arguments.items() if value is not None}
    # A lone argument is what the call is about, even if it is a one-word command.
    keys = filter(step_words.OPERATION_KEY.search, values) if len(values) > 1 else ()
    operation = next((key for key in keys if values[key].isidentifier()), "")
    action = label(clip(f"{name} {values.pop(operation, '')}", _TARGET_CHARS))
    target_key = _target_key(values) or next(iter(values), "")
    first = values.get(target_key, "")
    patched = " ".join(_PATCHED_FILE.findall(first))
    target = quote(patched or clip(first, _TARGET_CHARS))
    long = {
        key: value
        for key, value in values.items()
        if len(value) > (_TARGET_CHARS if key == target_key else _ARGUMENT_CHARS) or "\n" in value
    }
    short = [key for key in values if key != target_key and key not in long][:_ARGUMENTS_SHOWN]
    left_out = {key: value for key, value in values.items() if key in long or key not in (target_key, *short)}
    effect = _effect(action, first, has_content=bool(patched or long.keys() - {target_key}))
    problem = problem_in(result)
    # A file that was read may well have errors written in it.
    if effect == "read" and result.message.priority == "background" and len(_lines(result)) > _MESSAGE_LINES:
        problem = ""
    if effect != "read" and any(map(_is_prose, values.values())) and (report := _report(result)):
        problem = report
    outcome = quote(problem or _outcome(result, effect, target))
    written = [target, *(f"{key}={values[key]}" for key in short), "…" * bool(left_out.keys() - {target_key})]
    where = (handle if left_out else result.handle) or ""
    line = f"{where} {action}({', '.join(filter(None, written))}){' → ' * bool(outcome)}{outcome}"
    if left_out and result.handle and len(result.message.text) > _OUTCOME_CHARS:
        line += f" ({result.handle})"
    line = " ".join(quote(line).split()) + "\n"
    content = ""
    if sum(map(len, left_out.values())) <= _CONTENT_CHARS:
        content = "".join(f"  {label(key)}:{_indented(value)}\n" for key, value in left_out.items())
    on, said, rest = (Counted(text, tokenizer.count(text)) for text in (target, line, content))
    return CallNote(
        action,
        effect,
        where,
        hash((action, *values.items())),
        result.key,
        on,
        quote(", ".join(written[1:-1])),
        said,
        rest,
        outcome,
        bool(problem),
    )


def _without_arguments(note: CallNote, handle: str, tokenizer: Tokenizer) -> CallNote:
    """For a call that is shown as a state or as the agent's words. An old to-do must not be read a second time."""
    target = note.target.text if _PATH.fullmatch(note.target.text) else "…"
    line = f"{handle} {note.action}({target})\n".lstrip()
    on, said = (Counted(text, tokenizer.count(text)) for text in (target, line))
    return note._replace(handle=handle, target=on, details="", line=said, content=Counted("", 0))


def _indented(value: str) -> str:
    """A value to go after its name. Code keeps its own indentation, the first line's included."""
    return f" {quote(value)}" if "\n" not in value else quote(f".\n{value}")[1:]


def _target_key(arguments: Mapping[str, Any]) -> str:
    return next(filter(step_words.TARGET_KEY.search, arguments), "")


def _effect(action: str, command: str, *, has_content: bool) -> Effect:
    """Whether a call changes something, judged by its verb, then by its command, then by its carrying content."""
    words = [word.lower() for word in _NAME_WORD.findall(action)]
    if has_unspaced_script(action):
        words += [action[start : start + size] for start in range(len(action)) for size in (2, 1)]
    for word in words:
        if word in step_words.CHANGING_VERBS or word in step_words.READING_VERBS:
            return "change" if word in step_words.CHANGING_VERBS else "read"
    command = command[:_CHARS_READ].partition("\n")[0]
    if step_words.CHANGING_COMMAND.search(command) or has_content:
        return "change"
    program = command.rpartition("&& ")[2].partition(" ")[0]
    return "read" if program in step_words.READING_VERBS else "other"


def _lines(result: Entry) -> list[str]:
    """The lines at the two ends of a result."""
    text = result.message.text
    if len(text) > 2 * _CHARS_READ:
        text = f"{text[:_CHARS_READ]}\n{text[-_CHARS_READ:]}"
    if opening := step_words.OUTPUT_OPENING.match(text) and _LABEL_LINE.match(text):
        text = text[opening.end() :]
    return [line for line in text.splitlines() if line.strip()]


def _problem(lines: list[str], result: Entry) -> str:
    if not lines:
        return ""
    found = None if outlines.opens_as_json(result.message.text) else logs.last_problem(lines)
    is_message = len(lines) <= _MESSAGE_LINES and len(result.message.text) <= _SENTENCE_CHARS
    if not found and (
        result.message.priority != "background" or (is_message and step_words.FAILURE.search(lines[0]))
    ):
        found = " ".join(lines)
    return clip(found or _failed_status(lines[0], result), _OUTCOME_CHARS)


def _failed_status(first_line: str, result: Entry) -> str:
    """How a result opens, or its own fields, if they say that the call did not work."""
    if isinstance(data := data_in(result), dict):
        own = {key: value for key, value in data.items() if not isinstance(value, dict | list)}
        first_line = ", ".join(f"{key}={outlines.outline(value)}" for key, value in own.items())
    return first_line if step_words.FAILED_STATUS.search(first_line[:_CHARS_READ]) else ""


def _outcome(result: Entry, effect: Effect, target: str) -> str:
    """A short result whole, the start of a longer message, or the last line of a command's output."""
    text, lines = result.message.text, _lines(result)
    if data := data_in(result):
        if len(text) <= _CHARS_READ and len(whole := outlines.outline(data)) <= _OUTCOME_CHARS // 2:
            return clip(whole, _OUTCOME_CHARS)
        # Its identifiers are listed apart.
        own = outlines.descriptive_fields(data)
        return f"{clip(outlines.outline(own), _OUTCOME_CHARS).rstrip('…')}…" if own else ""
    if len(lines) <= _MESSAGE_LINES or len(text) <= _OUTCOME_CHARS:
        said = clip(" ".join(lines), _OUTCOME_CHARS // (2 if effect == "read" else 1))
        return said.replace(target, "…") if len(target) > _ARGUMENT_CHARS // 2 else said
    return f"… {clip(lines[-1], _OUTCOME_CHARS // 2)}" if effect == "other" else ""


def _report(result: Entry) -> str:
    """The main sentences of a result in prose. In answer to prose, that is another agent's findings."""
    sentences = [clip(each, _SENTENCE_CHARS) for each in split_sentences("\n".join(_lines(result)))]
    written = [each for each in sentences if _is_prose(each)]
    if (
        len(result.message.text) <= _OUTCOME_CHARS
        or not written
        or outlines.opens_as_json(result.message.text)
    ):
        return ""
    ends = (written[0], written[-1])
    ranked = sorted(written, key=lambda each: (each not in ends, not step_words.CONCLUSION.search(each)))
    sizes = accumulate(map(len, ranked))
    kept = {each for each, size in zip(ranked, sizes, strict=True) if size <= _REPORT_CHARS}
    return " ".join(key for key, _ in groupby(each if each in kept else "…" for each in sentences))


def _is_prose(text: str) -> bool:
    """Whether a text starts as a sentence does, and ends as one or goes on like one."""
    opening = text.lstrip("-*# ")[:_OUTCOME_CHARS]
    is_sentence = text.rstrip().endswith(tuple(".!?。！？")) or _MANY_WORDS.match(opening)
    return opening[:1].isalpha() and not opening[:1].islower() and bool(is_sentence)


def _state(note: CallNote, arguments: Mapping[str, Any]) -> Iterator[State]:
    """A call rewrites a whole state if it carries a list and names nothing to apply it to, or writes a checklist."""
    texts = [value for value in arguments.values() if isinstance(value, str)]
    is_named = bool(step_words.PLAN.search(" ".join([note.action, *arguments]).replace("_", " ")))
    has_items = any(isinstance(value, list) and any(map(_is_item, value)) for value in arguments.values())
    if _target_key(arguments) and not (is_named and has_items):
        checklists = (text for text in texts if len(_CHECKBOX.findall(text[:_CHARS_READ])) > 1)
        yield from (
            State(f"{note.action}({note.target.text})", text[:_STATE_CHARS], True) for text in checklists
        )
        return
    has_list = any(len(_LIST_ITEM.findall(text[:_CHARS_READ])) > 1 for text in texts)
    content = next(iter(arguments.values())) if len(arguments) == 1 else arguments
    # Phrases beside other arguments are more often people to write to, or options to choose from.
    has_records = any(
        isinstance(value, list) and isinstance(value[0], dict) for value in arguments.values() if value
    )
    has_items = has_items and (is_named or has_records or len(arguments) == 1)
    is_certain = has_items or is_named + has_list + (note.effect == "change") > 1
    if arguments:
        yield State(note.action, _state_text(content)[:_STATE_CHARS], is_certain, is_named)


def _state_text(content: Any) -> str:
    is_phrases = isinstance(content, list) and all(isinstance(item, str) for item in content)
    return "\n".join(content) if is_phrases else outlines.outline(content)


def _is_item(value: Any) -> bool:
    """Whether a list's item is, or has, a phrase such as a task is written in."""
    if isinstance(value, dict):
        return any(map(_is_item, value.values()))
    return type(value) is str and (" " in value.strip() or has_unspaced_script(value))


def _thought(arguments: Mapping[str, Any]) -> str:
    """The text of a call that only carries sentences, as a tool for thinking or taking notes does."""
    text = next(iter(arguments.values())) if len(arguments) == 1 else None
    return f"\n{text[:_CHARS_READ]}" if isinstance(text, str) and _is_prose(text) else ""


def _remarks(words: str, tokenizer: Tokenizer) -> Iterator[Remark]:
    for sentence in split_sentences(words):
        text = quote(clip(sentence, _SENTENCE_CHARS))
        concludes = bool(step_words.CONCLUSION.search(text)) and text[-1] not in ":："
        if text and (concludes or not step_words.ANNOUNCEMENT.search(text)):
            terms = tuple(set(term_ids(form_of(text))))
            yield Remark(text, tokenizer.count(f" {text}"), terms, concludes, bool(_SPECIFIC.search(text)))
