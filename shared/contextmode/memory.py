"""`ContextMode`: a store, the models that may help, and the sessions in it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from pydantic import BaseModel

from contextmode.aio import to_async
from contextmode.assemble.prompt import Prompt
from contextmode.background import Background
from contextmode.board import Board
from contextmode.cache.retention import Retention
from contextmode.cache.views import ViewCache
from contextmode.distill.rules import load_rules
from contextmode.errors import InputError
from contextmode.helpers.embeddings import Semantics
from contextmode.helpers.models import Reranker, as_embedder, as_llm
from contextmode.metrics import Meter
from contextmode.modes.registry import Mode, Registry
from contextmode.policy import Policy
from contextmode.runtime import Runtime, Scope
from contextmode.session import Session
from contextmode.session.memories import Memories, added_session_id
from contextmode.store import erasure, guests, log, ownership
from contextmode.store.address import DEFAULT_SCENE, Address, as_name, owner_key
from contextmode.store.database import Database, StoreLike
from contextmode.text.redact import Detector
from contextmode.text.tokens import TokenizerLike, load_tokenizer
from contextmode.write.batch import Batch
from contextmode.write.erasing import without_guest
lazy from contextmode import dumps

_CLOSING_SECONDS = 2
"""How long `close` waits for background work."""


class ContextMode:
    """Keeps whole conversations and builds prompts from them. Make one and share it between threads.

    Args:
        store: A SQLite path, a database URL or a SQLAlchemy Engine. With none, data lasts for this process.
        policy: The default for every session.
        llm: Writes summaries and finds facts in the background: a function from OpenAI-style messages to
            text, or either framework's model.
        embedder: Adds meaning to recall: a function from texts to vectors, or either framework's embeddings.
        reranker: Reorders what recall found: a function from a question and texts to their scores.
        tokenizer: A tiktoken encoding's name, "estimate", or a function from text to tokens or their number.
        detectors: More things to mask: functions from text to (start, end, label) spans.
        modes: Modes of your own.
        namespace: A tenant, which shares nothing with the others in the store.
        on_trace: Called with each `Prompt`, for your own monitoring.
        create: With False, a missing file or missing tables raise `StoreError` instead of being made.
    """

    def __init__(
        self,
        store: StoreLike = None,
        *,
        policy: Policy | None = None,
        llm: Any = None,
        embedder: Any = None,
        reranker: Reranker | None = None,
        tokenizer: TokenizerLike = None,
        detectors: Iterable[Detector] = (),
        modes: Iterable[Mode] = (),
        namespace: str = "default",
        on_trace: Callable[[Prompt], object] | None = None,
        create: bool = True,
    ) -> None:
        self.policy = _checked(policy or Policy())
        self.namespace = as_name(namespace, "A namespace")
        self.tokenizer = load_tokenizer(tokenizer)
        meter, registry = Meter(), Registry(modes)
        semantics = Semantics(None if embedder is None else as_embedder(embedder), reranker, meter)
        helper = None if llm is None else as_llm(llm)
        database, background = Database(store, create=create), Background()
        days = self.policy.retention_days
        retention = Retention(database, self.namespace, days, background) if days else None
        self._runtime = Runtime(
            database=database,
            views=ViewCache(database, self.tokenizer, retention, background),
            tokenizer=self.tokenizer,
            registry=registry,
            detectors=tuple(detectors),
            llm=helper,
            semantics=semantics,
            meter=meter,
            background=background,
            on_trace=on_trace,
        )

    def session(
        self,
        id: object,
        *,
        user_id: object = None,
        scene: str | None = None,
        policy: Policy | None = None,
        state_model: type[BaseModel] | None = None,
        boards: Iterable[str] = (),
    ) -> Session:
        """A handle, cheap enough to make on every request. With no `scene`, it is for the recorded one.

        Raises `ScopeError` if the session was first written under another `user_id`, or with none.
        """
        scope = self._scope(id, user_id, scene, policy)
        return Session(scope, state_model, [boards] if isinstance(boards, str) else list(boards))

    def claim(self, session_id: object, *, user_id: object) -> Session:
        """Give a session that has no owner to a user, as when a visitor logs in, and return their handle for it.

        Sessions nested in it go along. Raises `ScopeError` if it is another user's.
        """
        address = self._address(session_id, as_name(user_id, "A user_id"))
        database = self._runtime.database
        with database.transaction(address.owner) as connection:
            ownership.claim(connection, database.fences, address)
        return self.session(session_id, user_id=user_id)

    def sessions(self, user_id: object = None) -> list[str]:
        """The ids of this namespace's sessions, or of one user's."""
        return list(self.owners(user_id))

    def owners(self, user_id: object = None) -> dict[str, str | None]:
        """Like `sessions`, but with each session's `user_id`."""
        with self._runtime.database.read() as connection:
            return ownership.list_sessions(
                connection, self.namespace, None if user_id is None else as_name(user_id, "A user_id")
            )

    def memories(self, user_id: object) -> Memories:
        """What is remembered about a user across their sessions, to show, add to, edit and erase."""
        name = as_name(user_id, "A user_id")
        return Memories(
            Scope(self._runtime, self._address(added_session_id(name), name), DEFAULT_SCENE, self.policy)
        )

    def board(self, name: str) -> Board:
        """A board that the application posts to. Sessions see it if they name it in `boards`."""
        return Board(
            self._runtime.database, self.namespace, name, self._runtime.redactor(self.policy, self.namespace)
        )

    def forget(self, *, user_id: object = None, session_id: object = None) -> list[str]:
        """Erase a user's sessions, or one session, with all that came from them. Returns their ids.

        A user's messages in other people's sessions go too, if they were added with that `user_id`.
        """
        if (user_id is None) == (session_id is None):
            raise InputError("forget() takes exactly one of user_id and session_id.")
        if session_id is None:
            key = owner_key(self.namespace, as_name(user_id, "A user_id"))
            erased = erasure.erase_user(self._runtime.database, key)
            self._forget_guest(as_name(user_id, "A user_id"))
        else:
            address = self._address(session_id, None)
            key, erased = address.session, erasure.erase_session(self._runtime.database, address)
        self._runtime.after_erasure(key, *(each for stored in erased for each in (stored.key, stored.owner)))
        return sorted(stored.id for stored in erased if stored.id is not None)

    def load(self, data: dict[str, Any] | str | bytes) -> Session:
        """Restore what `Session.dump` returned, or its JSON text, into this namespace."""
        source = dumps.parse_dump(data)
        session = self.session(source.session_id, user_id=source.user_id, scene=source.scene)
        scope = session._scope
        redactor = scope.redactor if self.policy.redact == "personal" else None
        events = dumps.restored_events(source, self.tokenizer, redactor)
        with scope.read(), self._runtime.database.read() as connection:
            stored = log.read_session(connection, scope.address, 0)
        plan = dumps.plan_load(events, stored)
        if plan.displaced:
            erasure.erase_vectors(self._runtime.database, scope.address, plan.head)

        def decide(batch: Batch) -> None:
            if plan.new and batch.view.head != plan.head:
                raise InputError("The session was written to while it was being loaded. Load it again.")
            batch.events += plan.events()

        scope.write(decide)
        scope.wake_helpers(llm=False)
        is_older = plan.head > (events[-1].seq if events else 0)
        return session if is_older else session.switch_scene(source.scene)

    def metrics(self) -> dict[str, Any]:
        """Prompt sizes, build times, helper costs and context errors, since this object was made."""
        return self._runtime.meter.snapshot()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background work. False if `timeout` seconds passed first."""
        if retention := self._runtime.views.retention:
            retention.scrub_if_owed()
        return self._runtime.background.wait(timeout)

    def close(self) -> None:
        """Release the store. Background work that does not finish promptly resumes when it is next used."""
        self.flush(_CLOSING_SECONDS)
        self._runtime.background.stop()
        self._runtime.database.close()
        self._runtime.views.start_afresh()

    def _scope(
        self, id: object, user_id: object, scene: str | None, policy: Policy | None, began: str | None = None
    ) -> Scope:
        """The scope behind `session`. With `began`, it resumes that turn, even if the session was claimed since."""
        if policy is not None and _checked(policy).retention_days not in (None, self.policy.retention_days):
            raise InputError("retention_days holds for a whole namespace: set it in ContextMode's policy.")
        if policy is not None and "redact" not in policy.model_fields_set:
            # A session that only asks for another budget must not switch masking down by accident.
            policy = policy.model_copy(update={"redact": self.policy.redact})
        scope = Scope(self._runtime, self._address(id, user_id), DEFAULT_SCENE, policy or self.policy, began)
        stored = scope.stored()
        scope.scene = stored.scene if scene is None else as_name(scene, "A scene")
        scope.claimed = stored.claimed is not None
        return scope

    def _forget_guest(self, user_id: str) -> None:
        database = self._runtime.database
        with database.read() as connection:
            hosts = guests.hosts(connection, self.namespace, user_id)
        for owner in hosts:
            erasure.revise(
                database,
                owner,
                lambda _, events: without_guest(events, user_id),
                partial(guests.remove, owner=owner, user_id=user_id),
            )
        if hosts:
            self._runtime.after_erasure(*hosts)

    def _address(self, id: object, user_id: object) -> Address:
        user = None if user_id is None else as_name(user_id, "A user_id")
        return Address.of(self.namespace, as_name(id, "A session's id"), user)

    asession = to_async(session)
    asessions = to_async(sessions)
    aclaim = to_async(claim)
    aforget = to_async(forget)
    aload = to_async(load)
    aflush = to_async(flush)
    aclose = to_async(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy their state, and a copy must write to the same log.


def _checked(policy: Policy) -> Policy:
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a Policy, not {type(policy).__name__}.")
    load_rules(policy.rule_files)
    return policy
