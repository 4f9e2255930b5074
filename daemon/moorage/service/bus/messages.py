"""From an AMQP message to a request."""

from typing import Any

import kombu.compression

from moorage.service import wire


def request_in(message: Any) -> wire.Incoming:
    body = message.body.encode() if isinstance(message.body, str) else bytes(message.body)
    try:
        if method := (message.headers or {}).get("compression"):
            body = kombu.compression.decompress(body, method)
    except Exception as error:  # each codec has errors of its own
        return wire.unreadable(f"The message cannot be decompressed: {error}")
    return wire.read_request(body)
