"""`contextmode build`: the prompt for one question about a transcript."""

from collections.abc import Iterable
from typing import Annotated

from typer import BadParameter, Option

from contextmode.assemble.prompt import Prompt
from contextmode.cli import options
from contextmode.cli.output import progress, show, show_json
from contextmode.memory import ContextMode
from contextmode.transcripts import read_chats


def build(
    transcript: options.Transcript,
    ask: options.Ask = None,
    max_tokens: options.MaxTokens = None,
    policy_file: options.PolicyFile = None,
    json: Annotated[bool, Option("--json", help="Print only the OpenAI-style messages.")] = False,
    find: options.Find = None,
    conversation: options.ConversationId = None,
    day_first: options.DayFirst = None,
    tokenizer: options.Tokenizer = None,
) -> None:
    """Build the prompt for a question about a transcript, and explain it."""
    if json and find:
        raise BadParameter("--json prints only the messages, so it cannot go with --find")
    with ContextMode(policy=options.load_policy(policy_file, max_tokens), tokenizer=tokenizer) as memory:
        with progress("Reading the transcript"):
            session = memory.session("transcript")
            [chat] = read_chats(transcript, conversation, day_first, only_one=True)
            session.extend(chat.messages)
            prompt = session.build(ask, tools=chat.tools)
        if json:
            show_json(prompt.to_openai())
        else:
            _show_messages(prompt)
            show_trace(prompt, find or ())


def show_trace(prompt: Prompt, wanted: Iterable[str]) -> None:
    show("--- trace ---", "bold")
    show(prompt.explain())
    for text in wanted:
        show(f"\n{text!r}: {prompt.find(text)}", "bold")


def _show_messages(prompt: Prompt) -> None:
    for message in prompt.messages:
        show(f"--- {message.role} ---", "bold")
        calls = [call.written() for call in message.tool_calls]
        show("\n".join(filter(None, [message.preface + message.text, *calls])))
    show()
