"""Turns claims into instances, and adds the tables of their requests and of hosts' switches."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from moorage.db.migrations.shapes import NAME, create_records

revision = "0003"
down_revision = "0002"

_ROWS_AT_ONCE = 2000
_COLUMNS = ("id", "host", "nodename", "state")


def upgrade() -> None:
    create_records("host_switches")
    create_records("requests")
    create_records("instances", host=NAME, nodename=NAME, state=NAME)
    connection = op.get_bind()
    # MariaDB commits each statement, so a run that was cut short may have got this far.
    if not sa.inspect(connection).has_table("claims"):
        return
    instances = sa.table("instances", *map(sa.column, (*_COLUMNS, "record")))
    connection.execute(instances.delete())
    listed = {
        (host["host"], host["hypervisor_hostname"], uuid)
        for page in _pages("hosts")
        for host in page
        for uuid in host.get("instances", ())
    }
    now = time.time() - (connection.scalar(sa.text("SELECT clock_skew FROM revision")) or 0)
    for page in _pages("claims"):
        rows = []
        for claim in page:
            is_listed = (claim["host"], claim["nodename"], claim["id"]) in listed
            size: list[Any] = [*map(claim.pop, ("vcpus", "memory_mb", "disk_gb")), []]
            state = "running" if is_listed else "claimed"
            record = {"building": True, **claim, "size": size, "state": state, "since": now}
            rows.append({name: record[name] for name in _COLUMNS} | {"record": json.dumps(record)})
        connection.execute(instances.insert(), rows)
    op.drop_table("claims")


def _pages(name: str) -> Iterator[Sequence[Any]]:
    table = sa.table(name, sa.column("id"), sa.column("record"))
    page = first = table.select().order_by(table.c.id).limit(_ROWS_AT_ONCE)
    while rows := op.get_bind().execute(page).all():
        yield [json.loads(row.record) for row in rows]
        page = first.where(table.c.id > rows[-1].id)
