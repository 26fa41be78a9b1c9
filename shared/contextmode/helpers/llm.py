"""Having the `llm` write summaries and find facts, checking what it wrote, and storing what passes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from contextmode.aio import start
from contextmode.assemble.shrink import excerpt
from contextmode.assemble.turns import unstored
from contextmode.cache.views import ViewCache
from contextmode.distill.checks import Rejected, check_summary, checked_facts, leaves_no_gap
from contextmode.distill.rules import load_rules
from contextmode.helpers.jobs import INPUT_TOKENS, Job, next_extraction, next_summary
from contextmode.helpers.models import LLM, describe
from contextmode.messages import Message
from contextmode.metrics import Meter
from contextmode.policy import Policy
from contextmode.records import Record
from contextmode.store.address import Address
from contextmode.store.leases import lease
from contextmode.store.payloads import Helped
from contextmode.text.quoting import defuse, spoken_line
from contextmode.text.tokens import Tokenizer
from contextmode.text.units import Units
from contextmode.view.entry import Entry
from contextmode.view.history import SceneHistory
from contextmode.view.session_view import SessionView
from contextmode.view.stretches import summarise
from contextmode.view.unstored import HelperCall, Retry
from contextmode.write.batch import Batch

# The length that is asked for, and the length at which a summary is refused: models overshoot, above all in Chinese.
_SUMMARY_WORDS, _SUMMARY_TOKENS = 60, 220
# The size of the extracts that are stored in place of a summary that failed.
_EXTRACT_TOKENS = 80
# A summary reads this much of each tool result, so that a huge one costs one call and not hundreds.
_RESULT_TOKENS = 1000
# A model that gives no answer is asked again after this many turns or tool calls, and this many times in all.
_WAIT_BEFORE_RETRY, _ATTEMPTS = 3, 3


class _Unavailable(Exception):
    """The model gave no answer, so the job is worth trying again."""


def _progress(history: SceneHistory) -> int:
    """How far a scene has come, in turns and tool calls. An agent's run may be one turn that lasts for hours."""
    return len(history.turn_starts) + len(history.tool_results)


@dataclass
class Helper:
    """The `llm` at work on one scene."""

    llm: LLM
    tokenizer: Tokenizer
    meter: Meter
    views: ViewCache
    address: Address
    scene: str
    policy: Policy
    mask: Callable[[str], str]
    _calls: int = 0
    _job: str = ""

    def step(self) -> bool:
        """Do the next job, or wait a little for the worker that is doing it. False if there is none."""
        with self.views.read(self.address) as view:
            retry_at = view.unstored.retries.get(self.scene, Retry()).turn
            if _progress(view.history(self.scene)) < retry_at or self._next_job(view) is None:
                return False
        with lease(self.views.database, self.address.session) as is_held:
            return self._work() if is_held else True

    def _work(self) -> bool:
        """Do the next job and store what came of it. No lock is held while the model runs."""
        with self.views.read(self.address) as view:
            history, epoch = view.history(self.scene), view.clock.epoch
            failures = view.unstored.retries.get(self.scene, Retry()).failures
            job = self._next_job(view)
        if job is None:
            return False
        self._calls, self._job = 0, job.kind
        records: list[Record] | None = None
        note = Helped(job.kind, calls=0)
        is_final = True
        try:
            records = self._summarise(job) if job.kind == "summary" else self._extract(job)
        except (Rejected, _Unavailable) as error:
            note.failure = str(error)
            self.meter.helper_failed(f"{job.kind}: {error}")
            is_final = isinstance(error, Rejected) or failures + 1 >= _ATTEMPTS
            wait = _WAIT_BEFORE_RETRY if isinstance(error, _Unavailable) else 0
            view.unstored.retries[self.scene] = Retry(
                0 if is_final else failures + 1,
                _progress(history) + wait,
            )
        else:
            view.unstored.retries.pop(self.scene, None)
        if is_final and job.kind == "extraction":
            note.through = job.entries[-1].seq

        def store(batch: Batch) -> None:
            if self._still_wanted(batch.view, job, epoch):
                batch.add(replace(note, calls=self._calls))
                for record in (
                    records if records is not None else self._fallback(batch.view, job) if is_final else ()
                ):
                    batch.add_record(record)

        self.views.write(self.address, self.scene, store)
        return True

    def _next_job(self, view: SessionView) -> Job | None:
        history = view.history(self.scene)
        return next_summary(history, self.policy) or next_extraction(view, history, self.policy)

    def _still_wanted(self, view: SessionView, job: Job, epoch: int) -> bool:
        """False if its messages were erased or retired meanwhile, or another worker has done it."""
        history = view.history(self.scene)
        if view.clock.epoch != epoch or not all(entry.key in history.positions for entry in job.entries):
            return False
        if job.kind == "extraction":
            return view.extracted.get(self.scene, 0) < job.entries[0].seq
        sources = tuple(entry.seq for entry in job.entries)
        return all(summary.sources != sources for summary in history.summaries)

    def _summarise(self, job: Job) -> list[Record]:
        """One summary of the job. An input that needs several calls has their summaries summarised in turn."""
        lines = [defuse(self.mask(part.text)) + "\n" for part in job.parts] or list(
            map(self._line, job.entries)
        )
        prompt = self.policy.summary_prompt.replace("{words}", str(_SUMMARY_WORDS))
        speakers = {e.message.name for e in job.entries if e.message.name and e.message.role != "tool"}
        while True:
            summaries = []
            for chunk in self._chunks("".join(lines)):
                summaries.append(summary := self._ask(prompt, chunk))
                check_summary(summary, chunk, self.tokenizer.count(summary), _SUMMARY_TOKENS, speakers)
            if len(summaries) == 1:
                return [replace(self._summary_record(job, summaries[0]), origin="llm")]
            lines = [defuse(summary) + "\n" for summary in summaries]

    def _line(self, entry: Entry) -> str:
        """A message as the model reads it. It is masked before it is cut, which could part a secret from its cue."""
        message = entry.message
        text = self.mask(
            " ".join([entry.spoken().message.text, *(call.written() for call in message.tool_calls)])
        )
        if message.role == "tool":
            masked = unstored(Message("tool", text), self.scene, self.tokenizer)
            text, _ = excerpt(masked, _RESULT_TOKENS, self.tokenizer)
        return spoken_line(message.speaker, text)

    def _extract(self, job: Job) -> list[Record]:
        """The facts that the model finds in the job's messages and that the user's own words support."""
        said = [self.mask(entry.message.text) for entry in job.entries]
        text = "".join(spoken_line("user", words) for words in said)
        asserted = list(map(load_rules(self.policy.rule_files).asserted, said))
        facts, unsupported = checked_facts(self._ask(self.policy.extraction_prompt, text), asserted)
        if unsupported:
            self.meter.helper_failed("extraction: a fact had no support in the user's words")
        return [
            replace(
                record,
                speaker=entry.message.speaker,
                user_id=entry.message.user_id,
                at=entry.message.at,
                scene=self.scene,
                sources=(entry.seq,),
            )
            for entry, record in ((job.entries[number], record) for number, record in facts)
            if not any(
                self.mask(fact.text) in record.text and leaves_no_gap(fact.record, record)
                for fact in entry.facts
            )
        ]

    def _fallback(self, view: SessionView, job: Job) -> list[Record]:
        """What is stored when the model has failed for good, so that the job is not tried for ever."""
        if job.kind == "extraction":
            return []
        history = view.history(self.scene)
        first, last = (history.positions[entry.key] for entry in (job.entries[0], job.entries[-1]))
        return [
            self._summary_record(
                job, summarise(history, first, last + 1, _EXTRACT_TOKENS, self.tokenizer.count)
            )
        ]

    def _summary_record(self, job: Job, text: str) -> Record:
        level = int(job.parts[0].value or 0) + 1 if job.parts else 0
        sources = tuple(entry.seq for entry in job.entries)
        return Record(
            "summary",
            text,
            value=str(level),
            at=job.entries[-1].message.at,
            scene=self.scene,
            sources=sources,
        )

    def _chunks(self, text: str) -> Iterator[str]:
        chunk, room = "", 2 * INPUT_TOKENS
        for sentence in Units(text, self.tokenizer.count).parts:
            cost = self.tokenizer.count(sentence)
            if cost > room and chunk:
                yield chunk
                chunk, room = "", 2 * INPUT_TOKENS
            chunk, room = chunk + sentence, room - cost
        yield chunk

    def _ask(self, instructions: str, text: str) -> str:
        messages = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": f"<conversation>\n{text.rstrip()}\n</conversation>"},
        ]
        self._calls += 1
        sent, started = (
            sum(self.tokenizer.count(message["content"]) for message in messages),
            time.monotonic(),
        )
        self.meter.helper_called(sent)
        reply, failure = None, None
        try:
            reply = start(lambda: self.llm(messages)).result(self.policy.helper_timeout)
        except Exception as error:
            failure = describe(error)
        received = self.tokenizer.count(reply) if isinstance(reply, str) else 0
        self.meter.helper_replied(received)
        call = HelperCall(self._job, sent, received, round(time.monotonic() - started, 3), failure)
        self.views.peek(self.address).unstored.helper_calls.append(call)
        if failure:
            raise _Unavailable(failure)
        if not isinstance(reply, str):
            raise Rejected(f"the reply was {type(reply).__name__}, not text")
        return reply.strip()
