"""Applies requests that waited together in one commit, each as if it were alone."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_log import log

from moorage import deadlines
from moorage.db import history, outbox
from moorage.db.store import (
    WORK_SECONDS,
    DatabaseUnavailable,
    Store,
    is_passing_fault,
    retried_on_conflict,
)
from moorage.db.transaction import Transaction
from moorage.messaging import wire
from moorage.messaging.long_reads import LongReads
from moorage.messaging.methods import Api, Method
from moorage.messaging.tries import MOST_UNFINISHED, Tries
from moorage_rpc import targets
from moorage_rpc.exceptions import Busy, InternalError, InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

_COMMIT_SECONDS = 0.05  # then the rest of a batch waits for the next commit, and others get a turn
_REASON_LENGTH = 2000


@dataclasses.dataclass(slots=True)
class PendingRequest:
    """A request that has been validated, or found to be beyond saving."""

    request: wire.Incoming
    method: Method | None = None
    arguments: tuple[Any, ...] = ()
    error: MoorageError | None = None
    outcome: str = ""
    refusal: str | None = None
    verdict: str = "ok"  # or the class of the error
    received_at: float = dataclasses.field(default_factory=time.monotonic)
    is_long_read: bool = False  # `apply` passes it over, and `read_later` answers it
    is_counted: bool = False  # whether its try has been counted, if it is redelivered

    @property
    def is_heartbeat(self) -> bool:
        return self.method is not None and self.method.is_heartbeat and not self.error

    @property
    def writes(self) -> bool:
        """A message that nobody waits for reports its failure by an event, so it may write too."""
        if self.is_long_read:
            return False
        return self.method is None or self.method.writes or self.request.msg_id is None

    @property
    def key(self) -> str:
        return self.request.unique_id or self.request.digest or f"{id(self)}-{self.received_at}"


class _Overrun(Exception):
    """A try ran out of time, perhaps only because the daemon was frozen."""


class Dispatcher:
    def __init__(
        self, store: Store, methods: Mapping[str, Method], borrowed: Mapping[str, Api] | None = None
    ) -> None:
        """`methods` are those of moorage's own topic, and `borrowed` has those of any other."""
        self.store, self.tries = store, Tries(store)
        self._apis = {targets.TOPIC: Api(targets.VERSION, methods), **(borrowed or {})}
        self._long_reads = LongReads()
        self._oldest_unsent = 0  # no message in the outbox has a lower number
        self.held_back_by: str | None = None
        self.running: PendingRequest | None = None
        self._last_run: PendingRequest | None = None
        # It gets the method, the verdict and the seconds that the request took.
        self.on_answer: Callable[[str, str, float], None] | None = None

    def prepare(self, request: wire.Incoming) -> PendingRequest:
        """Validates, without holding the store."""
        job = PendingRequest(request, error=request.error)
        if not job.error:
            try:
                job.method = method = self._find(request)
                job.arguments = method.validate(request.arguments)
                job.is_long_read = method.is_long_read(job.arguments, self.store)
            except Exception as error:
                job.error = _foreseen(error, request)
        request.arguments = None
        return job

    def apply(self, jobs: Sequence[PendingRequest]) -> int:
        """Commits some jobs from the front, sets their outcomes, and says how many they were.

        On `DatabaseUnavailable`, the same jobs may be applied again.
        """
        if self.held_back_by:
            raise DatabaseUnavailable(self.held_back_by)
        self._last_run = None
        try:
            jobs = self._count_tries(jobs)
            return self._apply_together(jobs)
        except _Overrun:
            return self.apply(jobs)
        except DatabaseUnavailable:
            if self._last_run and self.store.database.has_outstayed:
                self.tries.note_overrun(self._last_run.key, is_certain=False)
            self.tries.excuse([job.key for job in jobs if job.is_counted])
            raise
        except Exception as error:  # the commit itself was refused, and one job is to blame
            if len(jobs) == 1:
                jobs[0].error = _foreseen(error, jobs[0].request)
                jobs[0].request.unique_id = None  # in case it was the kept reply that failed
                return self._apply_together(jobs)
            return self.apply(jobs[: len(jobs) // 2])

    def read_later(self, job: PendingRequest, when_done: Callable[[], None]) -> None:
        """Has another thread answer a long read, and then call `when_done`."""

        def read() -> None:
            try:
                self.read(job)
            finally:
                when_done()

        try:
            self._long_reads.submit(read)
        except Busy as error:
            _refuse(job, error)
            when_done()

    def read(self, job: PendingRequest) -> None:
        """Sets a long read's outcome. It stays empty if the database is away."""
        method = job.method
        assert method is not None

        def answer() -> str:
            return wire.success(method(None, job.arguments))

        try:
            if job.request.msg_id is None:  # nobody would get the result
                job.outcome = wire.SUCCESS_WITHOUT_RESULT
            else:
                job.outcome = answer() if method.takes_snapshot else self.store.on_snapshot(answer)
        except DatabaseUnavailable as error:
            LOG.warning("%s %s must wait: %s", job.request.request_id, method.name, error)
        except Exception as error:
            _refuse(job, _foreseen(error, job.request))

    def mind_outbox(self, limit: int) -> None:
        """Takes no request while the outbox is full. The store must be held."""
        newest = self.store.sequence
        if newest - self._oldest_unsent > limit:
            self._oldest_unsent = outbox.first_number(self.store.database.connection) or newest
        is_full = newest - self._oldest_unsent > limit
        self.held_back_by = (
            "the outbox is full, since the broker takes no messages" if is_full else None
        )

    def log(self, jobs: Sequence[PendingRequest]) -> None:
        """Called after the replies have left, so that no caller waits for the log."""
        done = []
        for job in jobs:
            request = job.request
            if self.on_answer:
                name = job.method.name if job.method else "unknown"  # a caller may say anything
                self.on_answer(name, job.verdict, time.monotonic() - job.received_at)
            if job.refusal:
                LOG.warning("%s %s refused: %s", request.request_id, request.method, job.refusal)
            elif job.method and job.method.writes and not (job.is_heartbeat or job.is_long_read):
                done.append(f"{request.request_id} {request.method}")
        if done:
            LOG.info("Committed %s", ", ".join(done))

    def _find(self, request: wire.Incoming) -> Method:
        api = self._apis[request.topic]
        if not api.serves(request.version):
            raise InvalidRequest(
                f"RPC version {request.version} is not served; ask for {api.version}"
            )
        method = api.methods.get(request.method or "")
        if request.namespace or method is None:
            namespace = f"{request.namespace}." if request.namespace else ""
            raise InvalidRequest(f"No method is called {namespace}{request.method}")
        return method

    @retried_on_conflict
    def _count_tries(self, jobs: Sequence[PendingRequest]) -> Sequence[PendingRequest]:
        """Gives the jobs to try next. One that a daemon has left unfinished before goes alone."""
        if not any(_needs_count(job) for job in jobs):
            return jobs
        with self.store.writing() as tx:
            suspect = next((n for n, j in enumerate(jobs) if self._is_suspect(j)), len(jobs))
            jobs = jobs[: max(suspect, 1)]
            counted = list(filter(_needs_count, jobs))
            for job in counted:
                if self.tries.unfinished(job.key) >= MOST_UNFINISHED:
                    job.error = InternalError("Each daemon that has tried this request has died")
                self.tries.begin(tx, job.key)
        for job in counted:
            job.is_counted = True
        return jobs

    def _is_suspect(self, job: PendingRequest) -> bool:
        return _needs_count(job) and self.tries.unfinished(job.key) > 0

    @retried_on_conflict
    def _apply_together(self, jobs: Sequence[PendingRequest]) -> int:
        if all(job.is_long_read for job in jobs):
            return len(jobs)
        if not any(job.writes for job in jobs):
            with self.store.reading():
                return self._run_all(None, jobs, {})
        with self.store.writing() as tx:
            ids = [unique_id for job in jobs if (unique_id := _remembered_as(job))]
            return self._run_all(tx, jobs, history.replies_to(self.store.database, ids))

    def _run_all(
        self, tx: Transaction | None, jobs: Sequence[PendingRequest], answered: dict[str, str]
    ) -> int:
        deadline = time.monotonic() + _COMMIT_SECONDS
        for count, job in enumerate(jobs, 1):
            if job.is_long_read:
                continue
            if tx and job.is_counted:
                self.tries.finish(tx, job.key)
            unique_id = _remembered_as(job)
            if unique_id in answered:
                job.outcome = answered[unique_id]
                continue
            self._run(tx, job)
            if tx and unique_id:
                history.remember_reply(tx, unique_id, job.outcome)
                answered[unique_id] = job.outcome
            if time.monotonic() > deadline:
                return count
        return len(jobs)

    def _run(self, tx: Transaction | None, job: PendingRequest) -> None:
        request, error = job.request, job.error
        if tx:
            tx.request_id = request.request_id
        if job.method and not error:
            try:
                job.outcome = self._call_in_time(tx, job.method, job)
                job.refusal, job.verdict = None, "ok"
                return
            except Exception as raised:
                if is_passing_fault(raised) or isinstance(raised, _Overrun):
                    raise
                error = _foreseen(raised, request)
        assert error is not None
        _refuse(job, error)
        if tx and (job.method is None or request.msg_id is None):
            tx.notify("rpc.error", {"method": request.method, "reason": job.refusal})

    def _call_in_time(self, tx: Transaction | None, method: Method, job: PendingRequest) -> str:
        if self.tries.has_overrun(job.key):
            raise deadlines.DeadlinePassed.after(WORK_SECONDS)
        cpu_before, self.running, self._last_run = time.thread_time(), job, job
        try:
            with deadlines.limited_to(WORK_SECONDS):
                return _call(tx, method, job)
        except deadlines.DeadlinePassed:
            self.tries.note_overrun(job.key, time.thread_time() - cpu_before > WORK_SECONDS / 2)
            raise _Overrun from None  # the server may have ended the transaction already
        finally:
            self.running = None


def _call(tx: Transaction | None, method: Method, job: PendingRequest) -> str:
    if tx is None:
        return wire.success(method(None, job.arguments))
    with tx.savepoint():
        result = method(tx, job.arguments)
        return wire.success(result) if job.request.msg_id else wire.SUCCESS_WITHOUT_RESULT


def _refuse(job: PendingRequest, error: MoorageError) -> None:
    if isinstance(error, deadlines.DeadlinePassed):  # a class that callers do not have
        error = InvalidRequest(*error.args)
    job.outcome, job.verdict = wire.failure(error), type(error).__name__
    job.refusal = str(error)[:_REASON_LENGTH].encode(errors="replace").decode()


def _needs_count(job: PendingRequest) -> bool:
    is_harmless = job.is_long_read or job.is_heartbeat or job.error
    return job.request.is_redelivered and not (job.is_counted or is_harmless)


def _remembered_as(job: PendingRequest) -> str | None:
    return job.request.unique_id if job.writes and not job.is_heartbeat else None


def _foreseen(error: Exception, request: wire.Incoming) -> MoorageError:
    if isinstance(error, MoorageError):
        return error
    LOG.error("%s %s failed", request.request_id, request.method, exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")
