"""Stores messages in the transaction that causes them, until the sender has sent them."""

from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from moorage.db import tables
from moorage.records import Json

_ROW_BYTES = 2**16
_NUMBERS_PER_MESSAGE = 3  # replies and history take numbers too


class Notification(msgspec.Struct, tag="notification"):
    sequence: int
    event_type: str
    payload: Json
    at: float


class Cast(msgspec.Struct, tag="cast"):
    sequence: int
    topic: str
    server: str
    method: str
    arguments: Json
    request_id: str | None


Message = Notification | Cast

_decode = msgspec.json.Decoder(list[Message]).decode
_number = tables.outbox.c.sequence
_FIRST = sa.select(sa.func.min(_number)).where(_number > sa.bindparam("after")).scalar_subquery()
# A driver fetches every row that matches, so the range keeps a backlog from being read whole.
_OLDEST = (
    sa.select(tables.outbox.c.messages)
    .where(_number > sa.bindparam("after"), _number <= _FIRST + sa.bindparam("reach"))
    .order_by(_number)
    .limit(1000)
)
_FIRST_WITH_NOTIFICATION = (
    sa.select(tables.outbox.c.messages)
    .where(tables.outbox.c.messages.contains('{"type":"notification",'))
    .order_by(_number)
    .limit(1)
)
FORGET = tables.outbox.delete().where(_number <= sa.bindparam("through"))


def rows(messages: Sequence[Message]) -> Iterator[Json]:
    texts: list[bytes] = []
    size = 0
    for message in messages:
        texts.append(msgspec.json.encode(message))
        size += len(texts[-1])
        if size > _ROW_BYTES or message is messages[-1]:
            yield {"sequence": message.sequence, "messages": f"[{b','.join(texts).decode()}]"}
            texts, size = [], 0


def oldest(connection: sa.Connection, enough: int, after: int) -> list[Message]:
    """Returns the oldest messages in order. It reads whole rows until it has `enough`."""
    messages: list[Message] = []
    with connection.execute(
        _OLDEST, {"after": after, "reach": _NUMBERS_PER_MESSAGE * enough}
    ) as result:
        for text in result.scalars():
            messages += _decode(text)
            if len(messages) >= enough:
                break
    return messages


def first_number(connection: sa.Connection) -> int | None:
    number: int | None = connection.scalar(sa.select(sa.func.min(_number)))
    return number


def lag(connection: sa.Connection, now: float) -> float:
    """Returns how many seconds the oldest notification has waited. `now` is the time of day.

    A cast goes out no later than the notifications before it.
    """
    messages = _decode(connection.scalar(_FIRST_WITH_NOTIFICATION) or "[]")
    sent_at = next((each.at for each in messages if isinstance(each, Notification)), now)
    return max(0.0, now - sent_at)
