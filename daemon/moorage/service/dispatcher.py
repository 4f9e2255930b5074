"""Applies requests that waited together in one commit, each as if it were alone."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_log import log

from moorage.db import history, outbox
from moorage.db.engine import IDLE_SECONDS
from moorage.db.store import DatabaseUnavailable, Store, is_passing_fault
from moorage.db.transaction import Transaction
from moorage.service import wire
from moorage.service.methods import Api, Method
from moorage_rpc import targets
from moorage_rpc.exceptions import InternalError, InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

_COMMIT_SECONDS = 0.05  # then the rest of a batch waits for the next commit, and others get a turn
_REASON_LENGTH = 2000
_LONG_SECONDS = IDLE_SECONDS / 3  # of CPU, which a frozen daemon does not use
_TOO_LONG = f"The request is past the limit of {IDLE_SECONDS} s for one transaction; split it"


@dataclasses.dataclass(slots=True)
class Job:
    """A request that has been validated, or found to be beyond saving."""

    request: wire.Incoming
    method: Method | None = None
    arguments: tuple[Any, ...] = ()
    error: MoorageError | None = None
    outcome: str = ""
    refusal: str | None = None
    verdict: str = "ok"  # or the class of the error
    received_at: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def is_heartbeat(self) -> bool:
        return self.method is not None and self.method.is_heartbeat and not self.error

    @property
    def writes(self) -> bool:
        """A message that nobody waits for reports its failure by an event, so it may write too."""
        return self.method is None or self.method.writes or self.request.msg_id is None


class Dispatcher:
    def __init__(
        self, store: Store, methods: Mapping[str, Method], borrowed: Mapping[str, Api] | None = None
    ) -> None:
        """`methods` are those of moorage's own topic, and `borrowed` has those of any other."""
        self.store = store
        self._apis = {targets.TOPIC: Api(targets.VERSION, methods), **(borrowed or {})}
        self.held_back_by: str | None = None
        # It gets the method, the verdict and the seconds that the request took.
        self.on_answer: Callable[[str, str, float], None] | None = None

    def prepare(self, request: wire.Incoming) -> Job:
        """Validates, without holding the store."""
        job = Job(request, error=request.error)
        if not job.error:
            try:
                job.method = self._find(request)
                job.arguments = job.method.validate(request.arguments)
            except Exception as error:
                job.error = _foreseen(error, request)
        request.arguments = None
        return job

    def apply(self, jobs: Sequence[Job]) -> int:
        """Commits some jobs from the front, sets their outcomes, and says how many they were.

        On `DatabaseUnavailable`, the same jobs may be applied again.
        """
        if self.held_back_by:
            raise DatabaseUnavailable(self.held_back_by)
        try:
            return self._apply_together(jobs)
        except DatabaseUnavailable:
            raise
        except Exception as error:  # the commit itself was refused, and one job is to blame
            if len(jobs) == 1:
                jobs[0].error = _foreseen(error, jobs[0].request)
                jobs[0].request.unique_id = None  # in case it was the kept reply that failed
                return self._apply_together(jobs)
            return self.apply(jobs[: len(jobs) // 2])

    def mind_outbox(self, limit: int) -> None:
        """Takes no request while the outbox is full. The store must be held."""
        is_full = outbox.span(self.store.database.connection) > limit
        self.held_back_by = (
            "the outbox is full, since the broker takes no messages" if is_full else None
        )

    def log(self, jobs: Sequence[Job]) -> None:
        """Called after the replies have left, so that no caller waits for the log."""
        done = []
        for job in jobs:
            request = job.request
            if self.on_answer:
                name = job.method.name if job.method else "unknown"  # a caller may say anything
                self.on_answer(name, job.verdict, time.monotonic() - job.received_at)
            if job.refusal:
                LOG.warning("%s %s refused: %s", request.request_id, request.method, job.refusal)
            elif job.method and job.method.writes and not job.is_heartbeat:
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

    def _apply_together(self, jobs: Sequence[Job]) -> int:
        if not any(job.writes for job in jobs):
            with self.store.reading():
                return self._run_all(None, jobs, {})
        with self.store.writing() as tx:
            ids = [unique_id for job in jobs if (unique_id := _remembered_as(job))]
            return self._run_all(tx, jobs, history.replies_to(self.store.database, ids))

    def _run_all(
        self, tx: Transaction | None, jobs: Sequence[Job], answered: dict[str, str]
    ) -> int:
        deadline = time.monotonic() + _COMMIT_SECONDS
        for count, job in enumerate(jobs, 1):
            if count > 1 and job.method and job.method.goes_first:
                return count - 1
            unique_id = _remembered_as(job)
            if unique_id in answered:
                job.outcome = answered[unique_id]
                continue
            began = time.thread_time()
            self._run(tx, job)
            if time.thread_time() - began > _LONG_SECONDS and self.store.database.is_shared:
                # Counts only if this commit fails: the database would end the next try as well.
                job.error = InvalidRequest(_TOO_LONG)
            if tx and unique_id:
                history.remember_reply(tx, unique_id, job.outcome)
                answered[unique_id] = job.outcome
            if time.monotonic() > deadline:
                return count
        return len(jobs)

    def _run(self, tx: Transaction | None, job: Job) -> None:
        request, error = job.request, job.error
        if tx:
            tx.request_id = request.request_id
        if job.method and not error:
            try:
                job.outcome, job.refusal, job.verdict = _call(tx, job.method, job), None, "ok"
                return
            except Exception as raised:
                if is_passing_fault(raised):
                    raise
                error = _foreseen(raised, request)
        assert error is not None
        job.outcome, job.verdict = wire.failure(error), type(error).__name__
        job.refusal = str(error)[:_REASON_LENGTH].encode(errors="replace").decode()
        if tx and (job.method is None or request.msg_id is None):
            tx.notify("rpc.error", {"method": request.method, "reason": job.refusal})


def _call(tx: Transaction | None, method: Method, job: Job) -> str:
    if tx is None:
        return wire.success(method(None, job.arguments))
    with tx.savepoint():
        result = method(tx, job.arguments)
        return wire.success(result) if job.request.msg_id else wire.SUCCESS_WITHOUT_RESULT


def _remembered_as(job: Job) -> str | None:
    return job.request.unique_id if job.writes and not job.is_heartbeat else None


def _foreseen(error: Exception, request: wire.Incoming) -> MoorageError:
    if isinstance(error, MoorageError):
        return error
    LOG.error("%s %s failed", request.request_id, request.method, exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")
