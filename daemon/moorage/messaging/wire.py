"""Encodes and decodes oslo.messaging's requests, replies, casts and notifications."""

import dataclasses
import datetime
import hashlib
import json
import uuid
from typing import Any, NamedTuple, TypedDict

import msgspec

from moorage.db.outbox import Cast, Notification
from moorage.records import Json, is_too_deep
from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidRequest, MoorageError
from moorage_rpc.rabbit import envelopes

SUCCESS_WITHOUT_RESULT = '{"result":null,"failure":null}'
TOO_LARGE = "The message is past the limit of 16 MiB"
_TOO_DEEP = f"The message is past the limit of {targets.MAX_NESTING} levels of nesting"
_ADDRESS_KEYS = ("oslo.message", "method", "_context_request_id", "_msg_id", "_reply_q")
_Addressed = TypedDict("_Addressed", dict.fromkeys(_ADDRESS_KEYS, str | None), total=False)  # type: ignore[misc]


@dataclasses.dataclass(slots=True)
class Incoming:
    method: str | None = None
    arguments: Any = None
    version: Any = None
    namespace: Any = None
    unique_id: str | None = None
    request_id: str | None = None
    msg_id: str | None = None  # a call has one, and a cast has none
    reply_queue: str | None = None
    is_monitored: bool = False  # the caller asked for heartbeats, which would break other callers
    error: MoorageError | None = None  # set if it cannot even be read
    topic: str = targets.TOPIC
    is_redelivered: bool = False
    digest: str | None = None  # of a redelivered message that has no unique id


class Outgoing(NamedTuple):
    exchange: str
    route: str
    text: bytes
    needs_queue: bool = False  # it is an error if no queue takes it
    is_enveloped: bool = True
    expires_in: float | None = None
    is_cast: bool = False  # to an agent, whose queue is named after the route


def unreadable(reason: str) -> Incoming:
    return Incoming(error=InvalidRequest(reason))


def request_in(message: Any) -> Incoming:
    """Parses the request in an AMQP message, and never raises."""
    try:
        body = envelopes.body_of(message, envelopes.REQUEST_BYTES)
    except Exception as error:  # each codec has errors of its own
        return unreadable(f"The message cannot be decompressed: {error}")
    request = read_request(body)
    request.is_redelivered = bool(message.delivery_info.get("redelivered"))
    if request.is_redelivered and not request.unique_id:
        request.digest = hashlib.sha256(body).hexdigest()
    return request


def read_request(body: bytes) -> Incoming:
    """Parses a request, and never raises. A bad one has `error`, and any reply address."""
    problem = TOO_LARGE if len(body) > targets.MAX_MESSAGE_BYTES else None
    try:
        try:
            text = _unwrap(body, _without_arguments if problem else msgspec.json.decode)
        except ValueError as error:
            if problem:
                raise
            # Python callers can send NaN and half surrogates, which no database would take.
            problem = f"The message is not valid JSON: {error}"
            text = _unwrap(body, json.loads)
    except RecursionError:
        return unreadable(_TOO_DEEP)
    except ValueError:
        return unreadable(problem or "")
    if not isinstance(text, dict):
        return unreadable("The message is not a JSON object")

    arguments = text.get("args") or {}
    method = _safe_name(text.get("method"))
    if not problem and body.count(b"[") + body.count(b"{") > targets.MAX_NESTING:
        problem = _TOO_DEEP if is_too_deep(arguments) else None
    if method is None:
        problem = problem or "The message names no method"
    return Incoming(
        method,
        arguments,
        text.get("version"),
        text.get("namespace"),
        _safe_name(text.get("_unique_id")),
        _safe_name(text.get("_context_request_id")) or f"req-{uuid.uuid4()}",
        _safe_name(text.get("_msg_id")),
        _safe_name(text.get("_reply_q")),
        bool(text.get("_timeout")),
        InvalidRequest(problem) if problem else None,
    )


def _unwrap(body: bytes, decode: Any) -> Any:
    text = decode(body)
    inner = text.get("oslo.message") if isinstance(text, dict) else None
    return decode(inner) if isinstance(inner, str) else text


def _without_arguments(text: bytes | str) -> Json:
    """Decodes only what a reply needs. The rest of an oversized message could take gigabytes."""
    return dict(msgspec.json.decode(text, type=_Addressed))


def _safe_name(value: Any) -> str | None:
    """Returns the value if it is safe as a key, as a routing key and in a log line."""
    is_fit = isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= 255
    return value if is_fit else None


def success(result: Any) -> str:
    """Encodes a result as an outcome, which is kept for a redelivery and sent by `reply`."""
    return msgspec.json.encode({"result": result, "failure": None}).decode()


def failure(error: Exception) -> str:
    kind, message = type(error), str(error)
    described = {"class": kind.__name__, "module": kind.__module__, "message": message}
    described_in_full = described | {"tb": [], "args": [message], "kwargs": {}}
    return json.dumps({"result": None, "failure": json.dumps(described_in_full)})


def reply(request: Incoming, outcome: str, ending: bool) -> bytes:
    address = {"_msg_id": request.msg_id, "_unique_id": uuid.uuid4().hex, "ending": ending}
    return msgspec.json.encode(address)[:-1] + b"," + outcome[1:].encode()


def envelope(text: bytes) -> bytes:
    return msgspec.json.encode({"oslo.version": "2.0", "oslo.message": text.decode()})


def request_text(method: str, arguments: Json, request_id: str | None = None) -> bytes:
    text = {"method": method, "args": arguments, "_unique_id": uuid.uuid4().hex}
    return msgspec.json.encode(text | {"_context_request_id": request_id})


def cast(exchange: str, message: Cast) -> Outgoing:
    text = request_text(message.method, message.arguments, message.request_id)
    return Outgoing(exchange, f"{message.topic}.{message.server}", text, is_cast=True)


def priority(message: Notification) -> str:
    return "error" if message.event_type.endswith(".error") else "info"


def notification_text(publisher_id: str, message: Notification) -> bytes:
    event_id = message.payload["event_id"]
    at = datetime.datetime.fromtimestamp(message.at, datetime.UTC).replace(tzinfo=None)
    return msgspec.json.encode(
        {
            "message_id": event_id,
            "publisher_id": publisher_id,
            "event_type": message.event_type,
            "priority": priority(message).upper(),
            "payload": message.payload,
            "timestamp": at.isoformat(" ", "microseconds"),
            "_unique_id": event_id.replace("-", ""),
            "_context_request_id": message.payload["request_id"],
        }
    )
