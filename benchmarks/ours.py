"""contextmode as the benchmarks run it: in one session, or with a session for each sitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from benchmarks.embeddings import MiniLM, Reranker
from contextmode import ContextMode, Policy
from contextmode.evaluate import Built, Conversation, PolicySystem
from contextmode.evaluate.checks import ChatMessage, Tools
from contextmode.evaluate.systems import SessionConversation

FORMS = ("single", "sessions", "new-session")
"""One session; one for each sitting, asked in the last; the same, asked in a new and empty one."""

_PATIENT_SECONDS = 3600


def contextmode(
    policy: Policy, form: str = "single", embedder: MiniLM | None = None, reranker: Reranker | None = None
) -> PolicySystem:
    if embedder or reranker:
        # A busy machine should make the run slower, not change its result.
        policy = policy.replace(helper_timeout=_PATIENT_SECONDS, query_timeout=_PATIENT_SECONDS)
    if form != "single":
        policy = policy.replace(recall="user")
    return _InForm(policy, {"embedder": embedder, "reranker": reranker and reranker.score}, form)


@dataclass(frozen=True)
class _InForm(PolicySystem):
    form: str = "single"

    def start(self) -> Conversation:
        memory = ContextMode(policy=self.policy, **self.options)
        return _Checked(memory) if self.form == "single" else _Sittings(memory, self.form == "new-session")


class _Checked(SessionConversation):
    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        built = super().build(question, tools=tools, now=now)
        # contextmode carries on without a broken embedder, which would put the wrong name on a figure.
        if failures := self.memory.metrics()["helper_failure_reasons"]:
            raise SystemExit(f"The embedder failed: {failures}. Is benchmarks/requirements.txt installed?")
        return built


class _Sittings(_Checked):
    def __init__(self, memory: ContextMode, ask_in_new_session: bool) -> None:
        super().__init__(memory)
        self._empty_session = self.session if ask_in_new_session else None

    def extend(self, messages: Sequence[ChatMessage]) -> None:
        for sitting, group in groupby(messages, key=lambda message: message["sitting"]):
            self.session = self.memory.session(f"sitting-{sitting}", user_id="user")
            self.session.extend(list(group))

    def build(self, question: str | None, *, tools: Tools, now: datetime | None) -> Built:
        if self._empty_session is not None:
            self.session = self._empty_session
        return super().build(question, tools=tools, now=now)
