"""The body of an AMQP message in oslo.messaging's format."""

import json
from typing import Any

import kombu.compression
from oslo_messaging._drivers import common
from oslo_serialization import jsonutils

from moorage_rpc.messages import Text


def encode(text: Text) -> bytes:
    return bytes(jsonutils.dump_as_bytes(common.serialize_msg(text)))


def body_of(message: Any) -> bytes:
    """The message's body, decompressed if its sender compressed it."""
    body = message.body.encode() if isinstance(message.body, str) else bytes(message.body)
    method = (message.headers or {}).get("compression")
    return bytes(kombu.compression.decompress(body, method)) if method else body


def decode(message: Any) -> Text:
    return dict(common.deserialize_msg(json.loads(body_of(message))))
