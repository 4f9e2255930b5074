"""From an AMQP message to a request."""

import hashlib
from typing import Any

from moorage.messaging import wire
from moorage_rpc.rabbit.envelopes import body_of


def request_in(message: Any) -> wire.Incoming:
    try:
        body = body_of(message)
    except Exception as error:  # each codec has errors of its own
        return wire.unreadable(f"The message cannot be decompressed: {error}")
    request = wire.read_request(body)
    request.is_redelivered = bool(message.delivery_info.get("redelivered"))
    if request.is_redelivered and not request.unique_id:
        request.digest = hashlib.sha256(body).hexdigest()
    return request
