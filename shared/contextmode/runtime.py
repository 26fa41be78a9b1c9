"""What the handles of one `ContextMode` share, and one handle's share of it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from contextmode.assemble.prompt import Prompt
from contextmode.background import Background
from contextmode.board import Board
from contextmode.cache.views import ViewCache
from contextmode.errors import InputError, ScopeError
from contextmode.helpers.embeddings import Semantics
from contextmode.helpers.models import LLM
from contextmode.messages import MAX_TEXT_CHARS, Message
from contextmode.metrics import Meter
from contextmode.modes.registry import Registry
from contextmode.policy import Policy
from contextmode.records import Record
from contextmode.store import erasure, log, ownership, settings
from contextmode.store.address import Address
from contextmode.store.connection import Connection
from contextmode.store.database import Database
from contextmode.store.fences import ErasedSince
from contextmode.store.ownership import StoredSession
from contextmode.text.redact import Detector, Redactor
from contextmode.text.tokens import Tokenizer
from contextmode.view.session_view import SessionView
from contextmode.write.batch import Batch, check_size
lazy from contextmode.helpers.llm import Helper


@dataclass(eq=False)
class Runtime:
    """The store, caches and models of one `ContextMode`."""

    database: Database
    views: ViewCache
    tokenizer: Tokenizer
    registry: Registry
    detectors: tuple[Detector, ...]
    llm: LLM | None
    semantics: Semantics
    meter: Meter
    background: Background
    on_trace: Callable[[Prompt], object] | None

    def __post_init__(self) -> None:
        _runtimes.add(self)

    def redactor(self, policy: Policy, owner: str) -> Redactor:
        return Redactor(policy.redact, self.database.secret + owner.encode(), self.detectors)

    def after_erasure(self, *keys: str) -> None:
        """Remove what erasing these owners or sessions left in this process and in the store's files."""
        self.views.purge(set(keys))
        self.database.scrub()


@dataclass(eq=False)
class Scope:
    """One scene of one session, under one policy. Every read and write goes through one of these."""

    runtime: Runtime
    address: Address
    scene: str
    policy: Policy
    began: str | None = None
    """For a scope that serves one turn, a JSON-safe token of when the turn began. See `begin_turn`."""
    claimed: bool = False
    """Whether the session began with no user and has one now."""

    @cached_property
    def redactor(self) -> Redactor:
        # A claimed session keeps its first key, so that a value's placeholder stays the same throughout it.
        return self.runtime.redactor(
            self.policy, self.address.session if self.claimed else self.address.owner
        )

    def begin_turn(self) -> Scope:
        """A scope for one turn, at the cost of one read.

        Its writes silently store nothing once the scene, the session, one that it is nested in, or the user has
        been erased. If the session has no user and is claimed meanwhile, it goes on in the claimed session.
        """
        with self.runtime.database.read() as connection:
            return self.resumed(self.runtime.database.fences.token(connection))

    def resumed(self, token: str | None) -> Scope:
        """The scope for a turn whose `began` was `token`, on any worker. Another store's token has no effect."""
        return Scope(self.runtime, self.address, self.scene, self.policy, token, self.claimed)

    def was_erased(self) -> bool:
        """Whether an erasure has reached this turn since it began."""
        with self.runtime.database.read() as connection:
            return self._was_erased(connection)

    def stored(self) -> StoredSession:
        """The session's row, or the one that it would get. Raises `ScopeError` if it is someone else's."""

        def check() -> StoredSession:
            with self.runtime.database.read() as connection:
                return ownership.check(connection, self.address)

        return self._through_claim(check)

    @contextmanager
    def read(self) -> Iterator[SessionView]:
        """The session's view, up to date, and locked until the block ends."""
        with ExitStack() as stack:
            yield self._through_claim(lambda: stack.enter_context(self.runtime.views.read(self.address)))

    def write(self, decide: Callable[[Batch], object], *, blind: bool = False) -> None:
        """Store what `decide` adds to a batch. See `ViewCache.write`."""
        write = partial(self.runtime.views.write, blind=blind, check=self._check_fence)
        with suppress(ErasedSince):
            self._through_claim(lambda: write(self.address, self.scene, decide))

    def transact(
        self, change: Callable[[Connection], object] | None = None, *, scene: str | None = None
    ) -> None:
        """Write as this session, but outside its log: run `change`, or record `scene` as the session's."""

        def attempt() -> None:
            with self.runtime.database.transaction(self.address.owner) as connection:
                log.begin_write(connection, self.address)
                ownership.register(connection, self.address, scene)  # Or `forget` would not find the change.
                self._check_fence(connection)
                if change:
                    change(connection)

        with suppress(ErasedSince):
            self._through_claim(attempt)

    def _check_fence(self, connection: Connection) -> None:
        if self._was_erased(connection):
            raise ErasedSince

    def _was_erased(self, connection: Connection) -> bool:
        fences = self.runtime.database.fences
        # In most turns nothing at all is erased, which is quicker to find out than whose it was.
        if self.began is None or fences.token(connection) == self.began:
            return False
        return fences.erased_since(connection, self.began, self.address, self.scene)

    def _through_claim[T](self, action: Callable[[], T]) -> T:
        """Run `action`, and again under the new owner if the session has been claimed since this turn began."""
        try:
            return action()
        except ScopeError:
            began = self.runtime.database.fences.number_in(self.began)
            if began is None or self.address.user_id is not None:
                raise
            with self.runtime.database.read() as connection:
                stored = ownership.as_it_stands(connection, self.address)
            # With no row left, the claimed session has been erased since, which a second try finds out.
            if stored.owner != stored.key and (stored.claimed or 0) <= began:
                raise
        # It still names no user, so the rest of the turn sees none of the user's other sessions.
        self.address, self.claimed = replace(self.address, owner=stored.owner), True
        return action()

    def admit(self, message: Message) -> Message:
        """A message as it may be stored or sent. System text is the application's own, and stays as it is."""
        check_size(message)
        if self.policy.redact != "personal" or message.role == "system":
            return message
        return self.redactor.mask_message(message)

    def admit_data(self, value: Any) -> Any:
        """JSON data as it may be stored or sent."""
        return self.redactor.mask_data(value) if self.policy.redact == "personal" else value

    def app_record(self, record: Record) -> Record:
        """A record from the application, dated and placed in this scene."""
        record.text, record.value = (
            self.admit_data(as_text(record.text, "A fact")),
            self.admit_data(record.value),
        )
        record.origin, record.at, record.scene = "app", datetime.now(UTC), self.scene
        return record

    def board(self, name: str) -> Board:
        return Board(self.runtime.database, self.address.namespace, name, self.redactor, self)

    def last_prompt(self) -> Prompt | None:
        """The prompt last built for this scene in this process, unless something in it was erased."""
        with self.read() as view:
            prompt = view.unstored.last_prompts.get(self.scene)
            if prompt and self._may_quote_erased_post(prompt):
                del view.unstored.last_prompts[self.scene]
                return None
            return prompt

    def clear(self) -> None:
        self._through_claim(lambda: erasure.erase_scene(self.runtime.database, self.address, self.scene))
        self.runtime.after_erasure(self.address.owner)

    def _may_quote_erased_post(self, prompt: Prompt) -> bool:
        """Posts come from other owners, whose erasure leaves this session's cache alone."""
        blocks = [decision.block for decision in prompt.decisions if decision.block.mode == "board"]
        if not blocks:
            return False
        with self.runtime.database.read() as connection:
            erased = datetime.fromtimestamp(settings.last_erasure(connection), UTC)
        older = {
            (block.source, block.timestamp)
            for block in blocks
            if block.timestamp and block.timestamp < erased
        }
        sources = {source for source, _ in older}
        return not older <= {
            (source, post.time)
            for source in sources
            for post in self.board(source.removeprefix("board ")).entries()
        }

    def wake_helpers(self, *, llm: bool = True) -> None:
        """Have the `llm` and the embedder catch up with this scene in the background."""
        runtime, key = self.runtime, (self.address.session, self.scene)
        shared = (runtime.views, self.address, self.scene, self.policy)
        if runtime.llm and llm:
            helper = Helper(runtime.llm, runtime.tokenizer, runtime.meter, *shared, self.redactor.mask)
            runtime.background.submit((*key, "llm"), helper.step)
        if runtime.semantics.embedder and self.policy.recall_scope != "off":
            runtime.background.submit(
                (*key, "embedder"), partial(runtime.semantics.embed_next, *shared, self.redactor.mask)
            )


def as_text(text: object, what: str) -> str:
    """`text`, or an `InputError` that calls it `what`."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT_CHARS:
        raise InputError(f"{what} must be text, not blank, of at most {MAX_TEXT_CHARS:,} characters.")
    return text


_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()


def _after_fork() -> None:
    # The child has the parent's locks, but none of the threads that would release them.
    for runtime in list(_runtimes):
        runtime.views.start_afresh()
        runtime.background.start_afresh()
        runtime.meter.after_fork()
        runtime.semantics.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
