"""Reads past decisions for a command: from a daemon or, if none answers, from the database."""

from typing import Any

import sqlalchemy as sa

from moorage.cli import output
from moorage.cli.command import Session
from moorage.db import engine, schema
from moorage.instances import decisions
from moorage.openstack.nova import agreement
from moorage.openstack.nova.server_names import ServerNames
from moorage.records import Json
from moorage_rpc.config import state_path
from moorage_rpc.exceptions import DaemonUnreachable, DecisionNotFound, InvalidConfiguration


class StoredHistory:
    """Offers the client's methods about the history, with no daemon."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def list_decisions(self, instance_uuid: str) -> list[Json]:
        return decisions.about(self._connection, instance_uuid)

    def find_decisions(self, **conditions: Any) -> list[Json]:
        return decisions.find(self._connection, **conditions)

    def report_shadow(self, since: float = 0) -> Json:
        return agreement.report(self._connection, since)


def source(session: Session) -> Any:
    """Returns the client or, as after a rollback to nova-scheduler, a `StoredHistory`."""
    conf = session.conf
    try:
        return session.client
    except DaemonUnreachable as no_daemon:
        if not (conf.moorage_database.connection or (state_path(conf) / "moorage.sqlite").exists()):
            raise
        try:
            database = engine.create_engine(engine.database_url(conf), engine.SILENCE_SECONDS)
            connection = session.cleanups.enter_context(schema.connect(database))
            schema.check(connection)
        except InvalidConfiguration as error:
            raise DaemonUnreachable(f"{str(no_daemon).rstrip('.')}. {error}") from None
        return StoredHistory(connection)


def about(session: Session, words: str) -> list[Json]:
    """Returns the decisions for an instance's id, a request's id, or the name of a Nova server."""
    history, names = source(session), _server_names(session)
    try:
        found = history.list_decisions(words)
    except DecisionNotFound:
        found = history.find_decisions(request_id=words)
        if not found and names and (uuids := names.uuids_of(words)):
            found = history.find_decisions(instance_uuids=uuids)
        if not found:
            output.warn(names.problems if names else ())
            raise
    else:
        found = [each | {"instance_uuid": words} for each in found] if names else found
    return _completed(found, names)


def refusals(session: Session, since: float, limit: int) -> list[Json]:
    found = source(session).find_decisions(only_refusals=True, since=since, limit=limit)
    return _completed(found, _server_names(session))


def _server_names(session: Session) -> ServerNames | None:
    return ServerNames(session.conf) if session.conf.api_database.connection else None


def _completed(found: list[Json], names: ServerNames | None) -> list[Json]:
    if names:
        names.complete(found)
        output.warn(names.problems)
    return found
