"""Keeps daemons with different databases from consuming the same queue.

The daemons that work on one database share a random group id. Each consuming connection owns an
exclusive queue, bound to a headers exchange so that it matches any one bit of that id. A message
that carries the opposite of each bit is therefore routed exactly if another group is connected.
"""

import contextlib

import amqp

from moorage.db.leadership import GROUP_BITS
from moorage_rpc import targets
from moorage_rpc.rabbit.connection import ANSWER_SECONDS
from moorage_rpc.rabbit.link import Link

_EXCHANGE = "moorage.daemons"


class OtherDatabase(ConnectionRefusedError):
    def __init__(self) -> None:
        super().__init__(
            f"a daemon with another database consumes the queue {targets.TOPIC} in this vhost. "
            "Give all daemons the same [moorage_database] connection, or each a vhost of its own"
        )


def enter(link: Link, group: int) -> None:
    """Registers the connection for as long as it lasts, or raises `OtherDatabase`.

    It registers before it checks, so of two daemons that start together at least one is refused.
    """
    link.declare_exchange(_EXCHANGE, "headers", durable=True, auto_delete=False)
    queue = link.channel.queue_declare(exclusive=True, arguments={"x-max-length": 0}).queue
    link.channel.queue_bind(queue, _EXCHANGE, arguments={"x-match": "any", **_bits(group)})
    returned = []
    # The test message is refused if the broker still lists a registration on a node that is down.
    # That daemon is gone, and must not keep this one out.
    with link.side_channel() as channel, contextlib.suppress(amqp.exceptions.MessageNacked):
        channel.events["basic_return"].add(lambda *_: returned.append(True))
        test = amqp.Message(application_headers=_bits(~group))
        channel.basic_publish_confirm(
            test, _EXCHANGE, mandatory=True, confirm_timeout=ANSWER_SECONDS
        )
        if not returned:
            raise OtherDatabase


def _bits(number: int) -> dict[str, str]:
    return {f"bit-{place}": str(number >> place & 1) for place in range(GROUP_BITS)}
