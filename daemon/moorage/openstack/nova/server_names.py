"""Reads from Nova's databases what its requests omit: a server's name, and the exact operation."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from moorage.openstack.nova.databases import ApiDatabase, NovaDatabase
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

_INSTANCES = sa.table("instances", *map(sa.column, ["uuid", "display_name"]))
_ACTIONS = sa.table("instance_actions", *map(sa.column, ["instance_uuid", "request_id", "action"]))
_OPERATIONS = {  # by the name of Nova's action; the others need no translation
    "create": "boot",
    "migrate": "cold migration",
    "live-migration": "live migration",
    "evacuate": "evacuation",
}


class ServerNames:
    """Serves one command. A database that fails is skipped, and named in `problems`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.problems: list[str] = []
        self._cells: list[NovaDatabase] = []
        self._unbuilt: dict[str, str] = {}  # the names of the servers that no cell has yet
        try:
            api = ApiDatabase(conf)
            mappings = api.cells(with_cell_zero=True)  # that one has the refused servers
            rows = api.rows("SELECT instance_uuid, instance FROM build_requests")
        except MoorageError as error:
            self.problems.append(str(error))
            return
        for uuid, text in rows:
            if text:
                self._unbuilt[uuid] = json.loads(text)["nova_object.data"].get("display_name")
        for mapping in mappings:
            try:
                self._cells.append(api.open_cell(mapping))
            except MoorageError as error:
                self.problems.append(str(error))

    def uuids_of(self, name: str) -> list[str]:
        """Finds the servers of that name, and the deleted ones that Nova has not archived."""
        rows = self._rows(sa.select(_INSTANCES.c.uuid).where(_INSTANCES.c.display_name == name))
        unbuilt = (uuid for uuid, each in self._unbuilt.items() if each == name)
        return list(dict.fromkeys([*unbuilt, *(row.uuid for row in rows)]))

    def complete(self, decisions: Sequence[Json]) -> None:
        """Adds `name` to each decision, and makes its `operation` exact, as far as Nova knows."""
        uuids = list({each["instance_uuid"] for each in decisions})
        rows = self._rows(sa.select(_INSTANCES).where(_INSTANCES.c.uuid.in_(uuids)))
        names = self._unbuilt | {row.uuid: row.display_name for row in rows}
        rows = self._rows(sa.select(_ACTIONS).where(_ACTIONS.c.instance_uuid.in_(uuids)))
        actions = {(row.instance_uuid, row.request_id): row.action for row in rows}
        for each in decisions:
            if name := names.get(each["instance_uuid"]):
                each["name"] = name
            if action := actions.get((each["instance_uuid"], each["request_id"])):
                each["operation"] = _OPERATIONS.get(action, action)

    def _rows(self, query: Any) -> list[Any]:
        rows: list[Any] = []
        for cell in list(self._cells):
            try:
                rows += cell.rows(query)
            except MoorageError as error:
                self.problems.append(str(error))
                self._cells.remove(cell)
        return rows
