"""From an AMQP message to a request."""

from typing import Any

from moorage.service import wire
from moorage_rpc.rabbit.envelopes import body_of


def request_in(message: Any) -> wire.Incoming:
    try:
        body = body_of(message)
    except Exception as error:  # each codec has errors of its own
        return wire.unreadable(f"The message cannot be decompressed: {error}")
    return wire.read_request(body)
