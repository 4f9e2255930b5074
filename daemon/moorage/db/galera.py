"""A writers' lock that holds across the nodes of a Galera cluster.

A row's lock holds only on its own node, and of two writers the first to commit wins. A long
transaction would therefore always lose to another daemon's short ones. So a writer that must not
lose first commits a token to the head row, and the others wait until it is gone.

Only progress depends on the token. Galera still lets just one of two racing writers commit.
"""

import itertools
import random
import secrets
import time
from collections.abc import Sequence
from typing import Any

from moorage.db.dialects import IDLE_SECONDS
from moorage.db.session import Session

_TAKEOVER_SECONDS = IDLE_SECONDS + 1  # by then the token's owner is dead or frozen
_LONGEST_PAUSE_SECONDS = 0.05
_OWN_TOKENS = 2**16


class Reservation:
    def __init__(self, session: Session) -> None:
        self._session = session
        # Set at the first sign of a writer on another node. Reserving costs a second commit.
        self.is_contended = False
        # A new token for each transaction lets the others tell a busy daemon from a dead one.
        first = 1 + secrets.randbits(62)
        self._is_own = f"reserved_by BETWEEN {first} AND {first + _OWN_TOKENS}"
        self._tokens = (first + number % _OWN_TOKENS for number in itertools.count())
        self._token: int | None = None
        self._awaited: int | None = None  # another daemon's token
        self._awaited_since = 0.0

    def begin_wait(self) -> None:
        if self._awaited is None:
            self._awaited_since = time.monotonic()

    def try_lock(self, must_win: bool) -> Sequence[Any] | None:
        """Locks and returns the head row. If another daemon has it, pauses and returns None."""
        start, limits, read = statements = self._session.dialect.lock_head
        self._token = next(self._tokens) if must_win or self.is_contended else None
        if self._token:
            statements = start, limits, self._reserving_statement(), "COMMIT", start, read
        [row] = self._session.run_together(*statements)
        if (holder := row[-1]) == self._token:
            self._awaited = None
            return [row]
        self._session.flush("ROLLBACK")
        if self._awaited not in (holder, None):
            self._awaited_since = time.monotonic()
        self._awaited, self.is_contended = holder, True
        waited = time.monotonic() - self._awaited_since
        time.sleep(random.uniform(0, min(0.004 + waited / 10, _LONGEST_PAUSE_SECONDS)))
        return None

    def releasing_statements(self) -> list[str]:
        release = f"UPDATE revision SET reserved_by = NULL WHERE {self._is_own}"
        return [release] if self._token else []

    def _reserving_statement(self) -> str:
        is_free = f"reserved_by IS NULL OR {self._is_own}"  # a lost connection may have left one
        if self._awaited and time.monotonic() - self._awaited_since > _TAKEOVER_SECONDS:
            is_free += f" OR reserved_by = {self._awaited}"
        return f"UPDATE revision SET reserved_by = {self._token} WHERE {is_free}"
