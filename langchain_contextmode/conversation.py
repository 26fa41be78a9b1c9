"""One model call of a graph: the list that the graph keeps goes in, and a prompt comes out."""

import threading
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from contextmode import Document, Host, Message, Prompt, ScopeError, Session
from contextmode.adapters import Setup, last_question, nested_id, scene_of, scratch_memory
from langchain_contextmode.documents import to_core_documents
from langchain_contextmode.identity import Identify, Identity, current_caller, nesting, read_identity
from langchain_contextmode.inbound import as_langchain, said_now, to_core
from langchain_contextmode.outbound import Originals, from_prompt, with_host_system

_NO_ID = "Nothing is stored: this call names no conversation. Pass {'configurable': {'thread_id': '...'}}."

_locks: "WeakValueDictionary[tuple[int, str], threading.RLock]" = WeakValueDictionary()
_making_lock = threading.Lock()


class Conversation:
    """A graph's message list, and the session that it belongs to.

    Args:
        kept: What `checkpointed` was at the thread's last model call.
    """

    def __init__(
        self,
        setup: Setup,
        messages: Iterable[Any],
        config: RunnableConfig,
        identify: Identify | None,
        kept: Mapping[str, Any] | None = None,
    ) -> None:
        self._setup = setup
        self._originals = as_langchain(messages)
        self._summaries: list[Document] = []
        self._sent = self._own_words()
        self._start = last_question(self._sent)
        self._question = self._sent[self._start] if self._start >= 0 else None
        # Notices from the harness have the user's role too.
        self._learn = self._start < 0 or "lc_source" not in self._originals[self._start].additional_kwargs
        self._thread_id, kept = read_identity(config, None).session_id, kept or {}
        self.session = self._open(self._identity(config, identify, kept), kept)
        if self.session is None and setup.names_store:
            warnings.warn(_NO_ID, stacklevel=1)

    @property
    def checkpointed(self) -> dict[str, str | None]:
        """What a resume or a regenerate needs, since its config has only the thread id."""
        session, question = self.session, self._question
        if session is None:
            return {}
        identity = Identity(session.id, session.user_id, session.scene)
        return {
            **identity._asdict(),
            "thread_id": self._thread_id,
            "question": question.id if question else None,
        }

    def build(
        self, system: SystemMessage | None, tools: Sequence[Mapping[str, Any]], **options: Any
    ) -> tuple[list[BaseMessage], Prompt]:
        """The messages to send, the system message first."""
        options["documents"] = to_core_documents(options.get("documents"), self._summaries)
        text = to_core(system).text if system else ""
        last = self._sent[-1] if self._sent else None
        # A list that ends in a reply, as when another agent has just spoken, is served as it stands.
        question = self._question if last and not last.is_final_reply else None
        with self._reconciled() as session:
            prompt = session.build(question, tools=tools, host=Host(text), **options)
        messages = from_prompt(prompt, self._recent(2 * len(prompt.messages)))
        return with_host_system(messages, system, text), prompt

    def sync(self) -> None:
        """Store the list, with no prompt."""
        if self.session:
            self.session.reconcile(self._sent, learn=self._learn)

    def add(self, replies: Sequence[BaseMessage]) -> None:
        if self.session:
            self.session.extend(said_now(replies), learn=self._learn)

    def _own_words(self) -> list[Message]:
        sent = list(map(to_core, self._originals))
        # After a model error the question stays in the checkpoint, so asking again puts it there twice.
        places = range(1, len(sent))
        left_out = {
            p for p in places if sent[p].text == sent[p - 1].text and _is_repeat(sent[p], sent[p - 1])
        }
        for place, message in enumerate(self._originals[:2]):
            if message.additional_kwargs.get("lc_source") == "summarization":
                self._summaries.append(Document(sent[place].text, "summary"))
                left_out.add(place)
        if not left_out:
            return sent
        self._originals = [message for place, message in enumerate(self._originals) if place not in left_out]
        return [message for place, message in enumerate(sent) if place not in left_out]

    def _identity(
        self, config: RunnableConfig, identify: Identify | None, kept: Mapping[str, Any]
    ) -> Identity:
        identity = read_identity(config, identify)
        if (caller := current_caller(config)) and identity.user_id is None:
            identity = Identity(
                identity.session_id, caller.identity.user_id, identity.scene or caller.identity.scene
            )
        if identity.session_id is None:
            return identity
        if nodes := nesting(config):
            return identity._replace(session_id=self._nested_id(identity.session_id, nodes))
        if identity.session_id == kept.get("thread_id"):
            # `identify` may have named another session from something that a resume does not have.
            return identity._replace(session_id=kept["session_id"])
        return identity

    def _nested_id(self, session_id: str, nodes: list[str]) -> str:
        """A nested graph inherits its parent's thread id, but its messages are not the parent's."""
        names = [node.partition(":")[0] for node in nodes]
        # A subgraph that is handed the whole chat carries it on. Anything else was given a task by a program.
        is_chat = "tools" not in names and last_question(self._sent[: max(0, self._start)]) >= 0
        self._learn &= is_chat
        return nested_id(session_id, "|".join(names if is_chat else nodes))

    def _open(self, identity: Identity, kept: Mapping[str, Any]) -> Session | None:
        asked = self._question.id if self._question else None
        session_id, user_id, scene = identity
        if session_id is None:
            return None
        if kept.get("session_id") == session_id:
            user_id = kept["user_id"] if user_id is None else user_id
            if asked == kept["question"] or self._question is None:
                return self._setup.session(session_id, user_id, kept["scene"])
        try:
            session = self._setup.session(session_id, user_id, scene)
        except ScopeError:
            if user_id is not None or (found := self._owned_session(session_id, scene)) is None:
                raise
            session = found
        # A turn that is resumed or run again belongs where it was first asked.
        home = (asked and scene_of(session, asked)) or session.scene
        return session if home == session.scene else self._setup.session(session_id, session.user_id, home)

    def _owned_session(self, session_id: str, scene: str | None) -> Session | None:
        """For a checkpoint that predates `kept`. Holding a stored question, id and all, shows whose it is."""
        with suppress(ScopeError):
            session = self._setup.session(session_id, self._setup.memory.owners().get(session_id), scene)
            if self._question and self._question.id and scene_of(session, self._question.id):
                return session
        return None

    @contextmanager
    def _reconciled(self) -> Iterator[Session]:
        """The session with the list in it, held so that a concurrent call cannot put its own turn last."""
        memory = self._setup.memory
        # Placeholders for masked values follow the session's id, so it must hold through a tool loop.
        name = self.session.id if self.session else (self._sent and self._sent[0].id) or uuid.uuid4().hex
        with _making_lock:
            lock = _locks.setdefault((id(memory), name), threading.RLock())
        with lock:
            session = self.session or scratch_memory(memory).session(
                name, policy=self._setup.policy, state_model=self._setup.state_model
            )
            try:
                session.reconcile(self._sent, learn=self._learn)
                yield session
            finally:
                if self.session is None:
                    scratch_memory(memory).forget(session_id=name)

    def _recent(self, count: int) -> Originals:
        """The caller's own objects are the most current, but they are not masked."""
        if self._setup.policy.redact == "personal":
            return {}
        pairs = zip(self._sent[-count:], self._originals[-count:], strict=True)
        return {pair[0].id: pair for pair in pairs if pair[0].id}


def _is_repeat(message: Message, previous: Message) -> bool:
    is_question = message.role == previous.role == "user"
    return is_question and message.parts == previous.parts and message.name == previous.name
