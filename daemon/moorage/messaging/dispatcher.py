"""Applies a batch of requests in one commit, with the same results as one at a time."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_log import log

from moorage import deadlines, request_ids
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
    """A request from its validation to its reply. An invalid one has `error` set."""

    request: wire.Incoming
    method: Method | None = None
    arguments: tuple[Any, ...] = ()
    error: MoorageError | None = None
    outcome: str = ""
    refusal: str | None = None
    status: str = "ok"  # or the class of the error
    received_at: float = dataclasses.field(default_factory=time.monotonic)
    is_long_read: bool = False  # `apply` skips it, and `read_later` answers it
    is_counted: bool = False  # whether its try has been counted, if it is redelivered

    @property
    def is_heartbeat(self) -> bool:
        return self.method is not None and self.method.is_heartbeat and not self.error

    @property
    def writes(self) -> bool:
        """Whether it needs a transaction. A cast does, to report a failure by an event."""
        if self.is_long_read:
            return False
        return self.method is None or self.method.writes or self.request.msg_id is None

    @property
    def key(self) -> str:
        return self.request.unique_id or self.request.digest or f"{id(self)}-{self.received_at}"


class _Overrun(Exception):
    """A request ran out of time, perhaps only because the daemon was frozen."""


class Dispatcher:
    def __init__(
        self, store: Store, methods: Mapping[str, Method], borrowed: Mapping[str, Api] | None = None
    ) -> None:
        """Serves `methods` on moorage's own topic, and the `borrowed` APIs on theirs."""
        self.store, self.tries = store, Tries(store)
        self._apis = {targets.TOPIC: Api(targets.VERSION, methods), **(borrowed or {})}
        self._long_reads = LongReads()
        self._oldest_unsent = 0  # no message in the outbox has a lower number
        self.why_paused: str | None = None
        self.running: PendingRequest | None = None
        self._last_run: PendingRequest | None = None
        # Called with the method, the status and the seconds that the request took.
        self.on_answer: Callable[[str, str, float], None] | None = None

    def prepare(self, request: wire.Incoming) -> PendingRequest:
        """Validates a request, without holding the store."""
        pending = PendingRequest(request, error=request.error)
        if not pending.error:
            try:
                pending.method = method = self._find(request)
                pending.arguments = method.validate(request.arguments)
                pending.is_long_read = method.is_long_read(pending.arguments, self.store)
            except Exception as error:
                pending.error = _to_rpc_error(error, request)
        request.arguments = None
        return pending

    def apply(self, batch: Sequence[PendingRequest]) -> int:
        """Commits some requests from the front, sets their outcomes, and returns how many.

        On `DatabaseUnavailable`, the same batch may be applied again.
        """
        if self.why_paused:
            raise DatabaseUnavailable(self.why_paused)
        self._last_run = None
        try:
            batch = self._count_tries(batch)
            return self._apply_together(batch)
        except _Overrun:
            return self.apply(batch)
        except DatabaseUnavailable:
            if self._last_run and self.store.database.idled_too_long:
                self.tries.note_overrun(self._last_run.key, is_certain=False)
            self.tries.excuse([pending.key for pending in batch if pending.is_counted])
            raise
        except Exception as error:  # the commit itself was refused, and one request is to blame
            if len(batch) == 1:
                batch[0].error = _to_rpc_error(error, batch[0].request)
                batch[0].request.unique_id = None  # in case it was the kept reply that failed
                return self._apply_together(batch)
            return self.apply(batch[: len(batch) // 2])

    def read_later(self, pending: PendingRequest, when_done: Callable[[], None]) -> None:
        """Answers a long read in another thread, and then calls `when_done`."""

        def read() -> None:
            try:
                self.read(pending)
            finally:
                when_done()

        try:
            self._long_reads.submit(read)
        except Busy as error:
            _refuse(pending, error)
            when_done()

    def read(self, pending: PendingRequest) -> None:
        """Sets a long read's outcome. It stays empty if the database is away."""
        method = pending.method
        assert method is not None
        answer = functools.partial(_call, None, method, pending)
        try:
            if method.is_slow_write:
                self._write_slowly(method, pending)
            elif pending.request.msg_id is None:  # nobody would get the result
                pending.outcome = wire.SUCCESS_WITHOUT_RESULT
            elif method.takes_snapshot:
                pending.outcome = answer()
            else:
                pending.outcome = self.store.on_snapshot(answer)
        except DatabaseUnavailable as error:
            LOG.warning("%s %s must wait: %s", pending.request.request_id, method.name, error)
        except Exception as error:
            _refuse(pending, _to_rpc_error(error, pending.request))

    def _write_slowly(self, method: Method, pending: PendingRequest) -> None:
        request = pending.request
        with self.store.reading():
            pending.outcome = self._stored_reply(request)
        if pending.outcome:
            return
        try:
            with request_ids.working_for(request.request_id):
                result = method(None, pending.arguments)
            pending.outcome = (
                self._commit(request, result) if callable(result) else wire.success(result)
            )
        except MoorageError as error:
            if request.msg_id is None:
                failure = {"method": request.method, "reason": str(error)[:_REASON_LENGTH]}
                self._commit(request, lambda tx: tx.notify("rpc.error", failure))
            raise

    @retried_on_conflict
    def _commit(self, request: wire.Incoming, change: Callable[[Transaction], Any]) -> str:
        with self.store.writing() as tx:
            if not (outcome := self._stored_reply(request)):
                tx.request_id = request.request_id
                outcome = wire.success(change(tx))
                if request.unique_id:
                    history.remember_reply(tx, request.unique_id, outcome)
        return outcome

    def _stored_reply(self, request: wire.Incoming) -> str:
        ids = [request.unique_id] if request.unique_id else []
        return "".join(history.replies_to(self.store.database, ids).values())

    def check_outbox(self, limit: int) -> None:
        """Pauses requests while the outbox is full. The store must be held."""
        newest = self.store.sequence
        if newest - self._oldest_unsent > limit:
            self._oldest_unsent = outbox.first_number(self.store.database.connection) or newest
        reason = "the outbox is full, since the broker takes no messages"
        self.why_paused = reason if newest - self._oldest_unsent > limit else None

    def log(self, batch: Sequence[PendingRequest]) -> None:
        """Logs and counts requests. Call it after replying, so that no caller waits for it."""
        done = []
        for pending in batch:
            method, label = pending.method, f"{pending.request.request_id} {pending.request.method}"
            if self.on_answer:
                name = method.name if method else "unknown"  # a caller may make up any name
                self.on_answer(name, pending.status, time.monotonic() - pending.received_at)
            if pending.refusal:
                LOG.warning("%s refused: %s", label, pending.refusal)
            elif method and method.writes and not (pending.is_heartbeat or pending.is_long_read):
                done.append(label)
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
    def _count_tries(self, batch: Sequence[PendingRequest]) -> Sequence[PendingRequest]:
        """Counts redeliveries, and returns what to try next. An unfinished request goes alone."""
        if not any(_needs_count(pending) for pending in batch):
            return batch
        with self.store.writing() as tx:
            tries = (_needs_count(each) and self.tries.unfinished(each.key) for each in batch)
            first_unfinished = next((n for n, count in enumerate(tries) if count), len(batch))
            batch = batch[: max(first_unfinished, 1)]
            counted = list(filter(_needs_count, batch))
            for pending in counted:
                if self.tries.unfinished(pending.key) >= MOST_UNFINISHED:
                    pending.error = InternalError(
                        "Each daemon that has tried this request has died"
                    )
                self.tries.begin(tx, pending.key)
        for pending in counted:
            pending.is_counted = True
        return batch

    @retried_on_conflict
    def _apply_together(self, batch: Sequence[PendingRequest]) -> int:
        if all(pending.is_long_read for pending in batch):
            return len(batch)
        if not any(pending.writes for pending in batch):
            with self.store.reading():
                return self._run_all(None, batch, {})
        with self.store.writing() as tx:
            ids = [unique_id for pending in batch if (unique_id := _dedup_key(pending))]
            return self._run_all(tx, batch, history.replies_to(self.store.database, ids))

    def _run_all(
        self, tx: Transaction | None, batch: Sequence[PendingRequest], answered: dict[str, str]
    ) -> int:
        deadline = time.monotonic() + _COMMIT_SECONDS
        for count, pending in enumerate(batch, 1):
            if pending.is_long_read:
                continue
            if tx and pending.is_counted:
                self.tries.finish(tx, pending.key)
            unique_id = _dedup_key(pending)
            if unique_id in answered:
                pending.outcome = answered[unique_id]
                continue
            self._run(tx, pending)
            if tx and unique_id:
                history.remember_reply(tx, unique_id, pending.outcome)
                answered[unique_id] = pending.outcome
            if time.monotonic() > deadline:
                return count
        return len(batch)

    def _run(self, tx: Transaction | None, pending: PendingRequest) -> None:
        request, error = pending.request, pending.error
        if tx:
            tx.request_id = request.request_id
        if pending.method and not error:
            try:
                pending.outcome = self._call_in_time(tx, pending.method, pending)
                pending.refusal, pending.status = None, "ok"
                return
            except Exception as raised:
                if is_passing_fault(raised) or isinstance(raised, _Overrun):
                    raise
                error = _to_rpc_error(raised, request)
        assert error is not None
        _refuse(pending, error)
        if tx and (pending.method is None or request.msg_id is None):
            tx.notify("rpc.error", {"method": request.method, "reason": pending.refusal})

    def _call_in_time(self, tx: Transaction | None, method: Method, pending: PendingRequest) -> str:
        if self.tries.has_overrun(pending.key):
            raise deadlines.DeadlinePassed.after(WORK_SECONDS)
        cpu_before, self.running, self._last_run = time.thread_time(), pending, pending
        try:
            with deadlines.limited_to(WORK_SECONDS):
                return _call(tx, method, pending)
        except deadlines.DeadlinePassed:
            self.tries.note_overrun(pending.key, time.thread_time() - cpu_before > WORK_SECONDS / 2)
            raise _Overrun from None  # the server may have ended the transaction already
        finally:
            self.running = None


def _call(tx: Transaction | None, method: Method, pending: PendingRequest) -> str:
    if tx is None:
        return wire.success(method(None, pending.arguments))
    with tx.savepoint():
        result = method(tx, pending.arguments)
        return wire.success(result) if pending.request.msg_id else wire.SUCCESS_WITHOUT_RESULT


def _refuse(pending: PendingRequest, error: MoorageError) -> None:
    if isinstance(error, deadlines.DeadlinePassed):  # a class that callers do not have
        error = InvalidRequest(*error.args)
    pending.outcome, pending.status = wire.failure(error), type(error).__name__
    pending.refusal = str(error)[:_REASON_LENGTH].encode(errors="replace").decode()


def _needs_count(pending: PendingRequest) -> bool:
    is_harmless = pending.is_long_read or pending.is_heartbeat or pending.error
    return pending.request.is_redelivered and not (pending.is_counted or is_harmless)


def _dedup_key(pending: PendingRequest) -> str | None:
    return pending.request.unique_id if pending.writes and not pending.is_heartbeat else None


def _to_rpc_error(error: Exception, request: wire.Incoming) -> MoorageError:
    if isinstance(error, MoorageError):
        return error
    LOG.error("%s %s failed", request.request_id, request.method, exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")
