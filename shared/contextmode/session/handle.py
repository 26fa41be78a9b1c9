"""`Session`: the public face of one scene of one conversation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Unpack, cast

from pydantic import BaseModel

from contextmode.aio import once, to_async
from contextmode.assemble.prompt import Prompt
from contextmode.board import Board
from contextmode.display.table import Table
from contextmode.errors import InputError
from contextmode.helpers.models import as_llm
from contextmode.messages import Message, MessageLike, Priority, as_message
from contextmode.records import Fact, Record
from contextmode.runtime import Scope, as_text
from contextmode.session import lookup, writes
from contextmode.session.build import BuildOptions, ReplyOptions, build, is_unanswered
from contextmode.session.facts import Facts
from contextmode.session.overview import scene_names, session_tables
from contextmode.session.state import State
from contextmode.store import log
from contextmode.store.address import as_name
from contextmode.store.payloads import Pin, SetModes, SetTask, Unpin
from contextmode.transcripts import Source, has_tool_blocks, needs_reading, read_transcript
from contextmode.write.batch import Batch
lazy from contextmode import dumps
lazy from contextmode.display.html import tables_fragment

Content = str | list[Any] | None


class Session:
    """A cheap handle, from `ContextMode.session`. It holds no data, and its scene never changes."""

    def __init__(
        self, scope: Scope, state_model: type[BaseModel] | None = None, boards: Sequence[str] = ()
    ) -> None:
        self._scope = scope
        self._state_model = state_model
        self._boards = [self.board(name) for name in boards]
        self.id = scope.address.session_id
        self.user_id = scope.address.user_id
        self.scene = scope.scene
        self.policy = scope.policy
        self.tokenizer = scope.runtime.tokenizer

    def __repr__(self) -> str:
        return f"<Session {self.id!r}, user {self.user_id!r}, scene {self.scene!r}>"

    def _repr_html_(self) -> str:
        return tables_fragment(self.overview())

    def __deepcopy__(self, memo: object) -> Session:
        return self  # Frameworks copy their state, and a copy of a handle is the handle.

    # Messages

    def add(
        self,
        role: str,
        content: Content,
        *,
        name: str | None = None,
        user_id: object = None,
        at: datetime | str | None = None,
        priority: Priority = "background",
        usage: object = None,
    ) -> None:
        """Append one message, said now unless `at` says otherwise. For tool calls and results, use `extend`.

        With a reply's `usage`, as its client gave it, later prompts fit the budget by the provider's count.
        In a group, `user_id` says who the named speaker is, so that forgetting that user reaches the message.
        """
        data = {
            "role": role,
            "content": content,
            "name": name,
            "user_id": user_id,
            "at": at or datetime.now(UTC),
            "priority": priority,
            "usage": usage,
        }
        message = as_message(data)
        if usage is not None and not (message.role == "assistant" and isinstance(usage, Mapping | BaseModel)):
            raise InputError(
                "usage goes with a reply, and is what its client gave, as in usage=response.usage."
            )
        if message.role == "tool":
            raise InputError(
                "A tool result needs the id of its call: use extend([{..., 'tool_call_id': ...}])."
            )
        writes.append(self._scope, writes.as_messages([data]) if has_tool_blocks(data) else [message])

    def extend(self, messages: Iterable[MessageLike], *, learn: bool = True) -> None:
        """Append OpenAI-style dicts, all or none. One with no `at` has an unknown date.

        With `learn=False`, no constraint or fact is drawn from them: use it when no person wrote them.
        """
        writes.append(self._scope, writes.as_messages(messages), learn=learn)

    def reconcile(
        self, messages: Iterable[MessageLike], *, replace: bool = False, learn: bool = True
    ) -> None:
        """Bring the log into line with a history that the caller keeps. Repeating a call changes nothing.

        New messages are appended, and a missing head stays. From an edit, fork or removal on, stored messages
        are retired until they are resent. A list with no overlap is appended, or with `replace` retires all.
        """
        writes.reconcile(
            self._scope, writes.as_messages(messages), "replace" if replace else "merge", learn=learn
        )

    def import_history(
        self, messages: Source, *, conversation: int | str | None = None, day_first: bool | None = None
    ) -> None:
        """Add what the log lacks of an old history. It never retires anything, so it is safe at every start.

        Args:
            messages: A list as for `extend`, or a transcript file or chat export, by its path or parsed.
            conversation: Which one, if the file has several: its id, its title, or its number counting from 1.
            day_first: Whether 01/02/2024 in the file is in February. With None, such a date is refused.
        """
        if needs_reading(messages) or conversation is not None or day_first is not None:
            messages = read_transcript(messages, conversation=conversation, day_first=day_first)
        writes.reconcile(self._scope, writes.as_messages(cast(Iterable[MessageLike], messages)), "import")

    def rewind(self, turns: int = 1) -> None:
        """Retire the scene's last turns, questions included, and what was learnt from them."""
        writes.rewind(self._scope, turns)

    # Prompts

    def build(self, question: Content | Message = None, **options: Unpack[BuildOptions]) -> Prompt:
        """The best prompt that fits, ending with `question`, which is not stored.

        With no question, or the one that is still unanswered, it serves the log's last turn.
        """
        return build(self._scope, self._boards, self._question(question) if question else None, options)

    def reply(self, text: Content, model: Any, **options: Unpack[ReplyOptions]) -> str:
        """Add the user's message, build, call `model`, and add its reply. A retry reuses the unanswered turn."""
        llm, turn = as_llm(model), self._in_turn()
        return turn._answer(llm(turn._ask(text, **options).to_openai()))

    async def areply(self, text: Content, model: Any, **options: Unpack[ReplyOptions]) -> str:
        """`reply`, without blocking the event loop. `model` may be async."""
        llm, turn = as_llm(model), await to_async(self._in_turn)()
        messages = (await to_async(turn._ask)(text, **options)).to_openai()
        return await to_async(turn._answer)(await to_async(llm)(messages))

    @property
    def last_prompt(self) -> Prompt | None:
        """The prompt most recently built for this scene in this process, through any plugin."""
        return self._scope.last_prompt()

    def rate(self, ok: bool) -> None:
        """Say whether the last answer had the context it needed. `ContextMode.metrics` counts it."""
        self._scope.runtime.meter.count("ratings")
        self._scope.runtime.meter.count("bad_ratings", not ok)

    # Task and modes

    def set_task(
        self, text: str, *, params: Mapping[str, Any] | None = None, scene_only: bool = False
    ) -> None:
        """Set the instructions for every scene, or with `scene_only` this scene's own, which follow those.

        `{name}` is filled from `params`, and other braces are literal. Empty text removes the instructions.
        """
        text = text and as_text(text, "The task")
        if not isinstance(params or {}, Mapping):
            raise InputError(f"params must be a dict, not {type(params).__name__}.")
        values = self._scope.admit_data({str(name): str(value) for name, value in (params or {}).items()})

        task = SetTask(text or "", values, self.scene if scene_only else None)

        def decide(batch: Batch) -> None:
            if batch.view.tasks.get(task.scene, SetTask("", {}, task.scene)) != task:
                batch.add(task)

        self._scope.write(decide)

    def pin(self, text: str) -> None:
        """Put a rule in the system message of every prompt, word for word."""
        as_text(text, "A pin")

        def decide(batch: Batch) -> None:
            if text not in batch.view.pins:
                batch.add(Pin(text))

        self._scope.write(decide)

    def unpin(self, text: str) -> None:
        """Release a pin, or a message that was added with priority "constraint"."""

        def decide(batch: Batch) -> None:
            flagged = batch.view.history(self.scene).flagged
            if text in batch.view.pins:
                batch.add(Unpin(text))
            if seqs := [entry.seq for entry in flagged if entry.message.text == self._scope.admit_data(text)]:
                batch.add(Unpin(seqs=seqs))

        self._scope.write(decide)

    def set_modes(self, **on_off: bool) -> None:
        """Turn modes on or off for the session. Nothing is deleted."""
        self._scope.runtime.registry.check(on_off)

        def decide(batch: Batch) -> None:
            if not on_off.items() <= batch.view.modes.items():
                batch.add(SetModes(on_off))

        self._scope.write(decide)

    # Memory

    @property
    def state(self) -> State:
        return State(self._scope, self._state_model)

    @property
    def facts(self) -> Facts:
        return Facts(self._scope)

    def remember(self, text: str) -> None:
        """Keep a conclusion among the scene's facts."""
        record = self._scope.app_record(Record("conclusion", text))

        def decide(batch: Batch) -> None:
            if all(fact.text != record.text for fact in batch.view.history(self.scene).given):
                batch.add_record(record)

        self._scope.write(decide)

    def promote(self, text_or_fact: str | Fact) -> None:
        """Let every scene of this session, and of the user's others, see a fact or a line of text."""
        writes.promote(self._scope, text_or_fact)

    def search(self, query: str, *, limit: int = 5) -> list[dict[str, Any]]:
        """The messages that best match, best first, from as far as recall may look."""
        if not isinstance(query, str) or not isinstance(limit, int):
            raise InputError("search() takes text to look for, and a whole number as its limit.")
        return lookup.search(self._scope, query, limit)

    def reopen(self, handle: str) -> str:
        """The whole text of a message that a prompt shortened."""
        return lookup.reopen(self._scope, handle)

    def board(self, name: str) -> Board:
        """A board to post to as this session. What it posts is erased with it."""
        return self._scope.board(name)

    # Scenes and the whole log

    def switch_scene(self, name: str) -> Session:
        """Record the session's scene, and return a handle for it. This handle keeps its own."""
        self._scope.transact(scene=(scene := as_name(name, "A scene")))
        scope = replace(self._scope, scene=scene)
        return Session(scope, self._state_model, [board.name for board in self._boards])

    def scenes(self) -> list[str]:
        """The session's scenes that hold anything."""
        with self._scope.read() as view:
            return scene_names(view)

    def overview(self) -> list[Table]:
        """The scenes, and this one's instructions, state, facts and latest messages, masked for showing."""
        return session_tables(self._scope)

    def messages(self) -> list[Message]:
        """The scene's messages as `Message` objects, with all that was stored of each."""
        with self._scope.read() as view:
            return [entry.message for entry in view.history(self.scene).entries]

    def transcript(self, *, offset: int = 0, limit: int | None = None) -> list[dict[str, Any]]:
        """The scene's messages as OpenAI-style dicts with `at`, `turn` and `priority`."""
        if not isinstance(offset, int) or not isinstance(limit, int | None) or (limit or 0) < 0:
            raise InputError("offset must be a whole number, and limit one of 0 or more.")
        with self._scope.read() as view:
            history = view.history(self.scene)
            return [
                lookup.as_row(history, position) for position in range(len(history.entries))[offset:][:limit]
            ]

    def export(self) -> list[dict[str, Any]]:
        """The scene's transcript as JSON data, masked for sharing."""
        mask = self._scope.redactor.mask_data
        return [
            {**mask({**row, "at": None}), "at": row["at"] and row["at"].isoformat()}
            for row in self.transcript()
        ]

    def dump(self) -> dict[str, Any]:
        """The whole session as versioned JSON data, unmasked, for `ContextMode.load`."""
        scope = self._scope
        with scope.read(), scope.runtime.database.read() as connection:
            events = log.read_session(connection, scope.address, 0)
        return dumps.dump(scope.address, scope.stored().scene, events)

    def clear(self) -> None:
        """Erase this scene and all that came from it. The task and pins stay."""
        self._scope.clear()

    aadd = to_async(add)
    aextend = to_async(extend)
    areconcile = to_async(reconcile)
    aimport_history = to_async(import_history)
    arewind = to_async(rewind)
    abuild = to_async(build)
    aset_task = to_async(set_task)
    apin = to_async(pin)
    aunpin = to_async(unpin)
    aset_modes = to_async(set_modes)
    aremember = to_async(remember)
    apromote = to_async(promote)
    asearch = to_async(search)
    areopen = to_async(reopen)
    aswitch_scene = to_async(switch_scene)
    amessages = to_async(messages)
    atranscript = to_async(transcript)
    aexport = to_async(export)
    adump = to_async(dump)
    aclear = to_async(clear)

    def _question(self, question: Content | Message) -> Message:
        message = (
            question if isinstance(question, Message) else as_message({"role": "user", "content": question})
        )
        return self._scope.admit(message)

    def _in_turn(self, began: str | None = None) -> Session:
        """A handle that stores nothing after an erasure, for a turn that begins now or began at that token."""
        began = began or once("turn", lambda: self._scope.begin_turn().began)
        return Session(self._scope.resumed(began), self._state_model, [board.name for board in self._boards])

    def _ask(self, text: Content, **options: Unpack[ReplyOptions]) -> Prompt:
        if not text:
            raise InputError("reply() needs the user's message.")
        question = self._question(text)

        def store_question() -> None:
            with self._scope.read() as view:
                if not is_unanswered(view.history(self.scene), question):
                    writes.append(self._scope, [replace(question, at=datetime.now(UTC))])

        once("question", store_question)
        return self.build(question, **options)

    def _answer(self, text: str) -> str:
        if not isinstance(text, str):
            raise InputError(f"The model must return text, not {type(text).__name__}.")
        self.add("assistant", text)
        return text
