"""The subscribers on the daemon's own socket, and the calls that they have yet to answer."""

import collections
import functools
from collections.abc import Iterable

import msgspec

from moorage.messaging.socket.connections import Connection
from moorage_rpc import targets
from moorage_rpc.local.socket import Subscribe

_UNREAD_BYTES = 64 * 2**20  # for one subscriber


class _Address(msgspec.Struct):
    msg_id: str = msgspec.field(name="_msg_id")


class Subscriptions:
    """Routes messages to subscribers. Only the socket's thread may use it."""

    def __init__(self) -> None:
        self._pools: dict[str, dict[str, collections.deque[Connection]]] = {}
        self._callers: dict[Connection, dict[str, Connection]] = {}  # by subscriber and message id

    def __len__(self) -> int:
        return len(self._callers)

    def add(self, subscriber: Connection, header: Subscribe) -> None:
        self._callers[subscriber] = {}
        for route in set(header.routes):
            pools = self._pools.setdefault(route, {})
            pools.setdefault(header.pool, collections.deque()).append(subscriber)
        subscriber.on_close = functools.partial(self._remove, subscriber, header)
        subscriber.end_request()
        pass_reply = functools.partial(self._pass_reply, subscriber)
        subscriber.read_lines(pass_reply, targets.MAX_MESSAGE_BYTES)

    def deliver(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Sends each text, which is a whole line, to the subscribers of its route."""
        lines = collections.defaultdict(list)
        for route, text in messages:
            for subscriber in self._subscribers(route):
                lines[subscriber].append(text)
        for subscriber, texts in lines.items():
            _write(subscriber, b"".join(texts))

    def call(self, caller: Connection, route: str, text: bytes) -> None:
        msg_id, subscribers = _msg_id(text), self._subscribers(route)
        if msg_id is None or not subscribers:
            caller.abort()
            return
        callers = self._callers[subscribers[0]]
        callers[msg_id] = caller
        caller.on_close = functools.partial(callers.pop, msg_id, None)
        _write(subscribers[0], text)

    def _pass_reply(self, subscriber: Connection, text: bytes) -> None:
        if (msg_id := _msg_id(text)) is None:
            subscriber.drop("a subscriber's reply is not valid, or is past the limit of 16 MiB")
        elif caller := self._callers[subscriber].pop(msg_id, None):
            caller.finish(text)

    def _remove(self, subscriber: Connection, header: Subscribe) -> None:
        for route in set(header.routes):
            pools = self._pools[route]
            pools[header.pool].remove(subscriber)
            if not pools[header.pool]:
                del pools[header.pool]
            if not pools:
                del self._pools[route]
        for caller in list(self._callers.pop(subscriber).values()):
            caller.abort()

    def _subscribers(self, route: str) -> list[Connection]:
        """Chooses one subscriber from each pool, in turn, or all of them for a fanout."""
        chosen: list[Connection] = []
        for pool in self._pools.get(route, {}).values():
            pool.rotate()
            chosen += pool if route.endswith("_fanout") else [pool[0]]
        return chosen


def _write(subscriber: Connection, text: bytes) -> None:
    if subscriber.unsent > _UNREAD_BYTES:
        subscriber.drop(f"a subscriber has left {_UNREAD_BYTES // 2**20} MiB unread")
    else:
        subscriber.write(text)


def _msg_id(text: bytes) -> str | None:
    try:
        return msgspec.json.decode(text, type=_Address).msg_id
    except (msgspec.DecodeError, RecursionError):
        return None
