"""Examines what a daemon needs, for `moorage doctor`. It leaves nothing behind."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from moorage.db import engine, schema
from moorage.openstack import modes
from moorage.openstack.mode import Finding
from moorage.placement.policy import Policy
from moorage.service.monitoring import logs
from moorage_rpc.config import state_path
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS, Link

_MESSAGE_SECONDS = 10.0
_QUEUE_EXPIRY = {"x-expires": 60_000}  # for a command that is killed before it deletes its queue


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    found = list(modes.examine(conf))
    yield from found
    checks = {"configuration": _options, "moorage's database": _database, "broker": _broker}
    for subject, check in checks.items():
        try:
            for verdict, detail in check(conf):
                yield subject, verdict, detail
        except (schema.Unreachable, *ERRORS) as error:
            yield subject, "unreachable", str(error)
        except InvalidConfiguration as error:
            if (finding := (subject, "unsupported", str(error))) not in found:
                yield finding


def _options(conf: cfg.ConfigOpts) -> Iterator[tuple[str, str]]:
    logs.check(conf)
    Policy(conf)
    yield from ()


def _database(conf: cfg.ConfigOpts) -> Iterator[tuple[str, str]]:
    url = engine.database_url(conf) if conf.moorage_database.connection else None
    if url is None or url.get_backend_name() == "sqlite":
        path = Path(url.database or "") if url else state_path(conf) / "moorage.sqlite"
        nearest = next(each for each in path.absolute().parents if os.access(each, os.F_OK))
        is_makeable = url is None or nearest == path.absolute().parent
        if not (is_makeable and os.access(nearest, os.W_OK)):
            option = "[moorage_database] connection" if url else "[DEFAULT] state_path"
            raise InvalidConfiguration(f"{option}: {path} cannot be written")
        yield "ok", f"SQLite in {path}, which is enough for one daemon"
        return
    with schema.connect(engine.create_engine(url, engine.SILENCE_SECONDS)) as connection:
        yield "ok", f"It answers, and has schema {schema.check(connection)}"


def _broker(conf: cfg.ConfigOpts) -> Iterator[tuple[str, str]]:
    if conf.transport_url:
        with contextlib.closing(Broker(conf, conf.transport_url).connect()) as link:
            _send_to_self(link)
            link.close_gracefully()
        yield "ok", "A message went through it"


def _send_to_self(link: Link) -> None:
    """Sends one message through an exchange and a queue with the settings that a daemon uses."""
    name, received = f"moorage.doctor.{uuid.uuid4().hex}", list[object]()
    settings = link.settings.stock_queue()
    settings["arguments"] |= _QUEUE_EXPIRY
    link.declare_queue(name, settings)
    link.declare_exchange(name, "topic", **link.settings.exchange() | {"auto_delete": True})
    link.bind(name, name)
    link.channel.basic_consume(name, no_ack=True, callback=received.append)
    link.ask_for_confirms()
    link.publish(name, name, b"{}", mandatory=True)
    deadline = time.monotonic() + _MESSAGE_SECONDS
    while not (received and link.is_settled):
        if link.is_blocked:
            raise ConnectionError("It takes no messages, because of a memory or disk alarm")
        if time.monotonic() > deadline:
            raise TimeoutError(f"A message did not come back within {_MESSAGE_SECONDS:g} s")
        link.receive(0.1)
    link.channel.queue_delete(name)  # the exchange goes with it
