"""Encodes and decodes the body of an AMQP message in oslo.messaging's format."""

import bz2
import json
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import kombu.compression
from oslo_messaging._drivers import common
from oslo_serialization import jsonutils

from moorage_rpc.messages import Payload

REQUEST_BYTES = 128 * 2**20  # far past a request's own limit, so that its caller can be answered
_REPLY_BYTES = 256 * 2**20
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lambda: lzma.LZMADecompressor(memlimit=REQUEST_BYTES),
}


def encode(text: Payload) -> bytes:
    return bytes(jsonutils.dump_as_bytes(common.serialize_msg(text)))


def body_of(message: Any, limit: int) -> bytes:
    """Returns the message's body, decompressed if its sender compressed it."""
    body = message.body.encode() if isinstance(message.body, str) else bytes(message.body)
    if not (method := (message.headers or {}).get("compression")):
        return body
    # kombu's own functions expand a body whole, however large that is.
    decompressor = _DECOMPRESSORS[kombu.compression.get_encoder(method)[1]]()
    expanded = bytes(decompressor.decompress(body, limit + 1))
    if len(expanded) > limit:
        raise ValueError(f"it expands past the limit of {limit // 2**20} MiB")
    if not decompressor.eof:
        raise ValueError("it is cut short")
    return expanded


def decode(message: Any) -> Payload:
    return dict(common.deserialize_msg(json.loads(body_of(message, _REPLY_BYTES))))
