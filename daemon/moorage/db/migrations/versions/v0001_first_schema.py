"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

# Repeated from `tables`, which will change while this file must not.
NAME = sa.String(255)
JSON = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table(name: str, keys: list[sa.Column[Any]], *parts: Any, **required: Any) -> sa.Table:
    columns = [sa.Column(column, kind, nullable=False) for column, kind in required.items()]
    options: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_collate": "utf8mb4_bin"}
    # MariaDB commits each statement, so a run that was cut short has left some tables behind.
    return op.create_table(name, *keys, *parts, *columns, if_not_exists=True, **options)


def _serial(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, SERIAL, primary_key=True, autoincrement=False) for name in names]


def _records(table: str, /, *constraints: Any, **fields: Any) -> None:
    key = sa.Column("id", sa.String(512), primary_key=True)
    columns = [sa.Column(name, kind) for name, kind in fields.items()]
    _table(table, [key], *columns, *constraints, record=JSON)


def _unique(name: str, *columns: str) -> sa.UniqueConstraint:
    return sa.UniqueConstraint(*columns, name=f"uq_{name}")


def upgrade() -> None:
    big = sa.BigInteger
    head = _table("revision", _serial("id"), revision=big, sequence=big)
    _table("journal", _serial("revision", "part"), changes=BYTES)
    _table("outbox", _serial("sequence"), messages=JSON)
    _table(
        "replies",
        _serial("sequence"),
        _unique("replies_unique_id", "unique_id"),
        unique_id=NAME,
        stored_at=sa.Double,
        reply=JSON,
    )
    _table("history", _serial("sequence"), kind=NAME, subject=NAME, record=JSON)

    _records("daemons", host=NAME, epoch=big)
    _records(
        "agents",
        _unique("agents_host_type", "host", "agent_type"),
        host=NAME,
        agent_type=NAME,
        alive=sa.Boolean,
        admin_state_up=sa.Boolean,
    )
    _records("heartbeats", received_at=sa.Double)
    _records("hosts", host=NAME, hypervisor_hostname=NAME)
    _records("aggregates")
    _records("server_groups", policy=NAME)
    _records("claims", host=NAME, nodename=NAME, vcpus=big, memory_mb=big, disk_gb=big)
    _records("routers", name=NAME, project_id=NAME)
    _records(
        "router_bindings",
        _unique("router_bindings_index", "router_id", "binding_index"),
        router_id=NAME,
        host=NAME,
        binding_index=sa.Integer,
    )
    _records("router_departures", host=NAME)
    _records("failover_stays")
    _records("tasks", queue=sa.Text, position=big, type=NAME, failures=big)
    _records("queues")
    _records("modules", status=NAME)
    _records("module_configs")
    _records("packages", version=NAME, status=NAME)
    _records("owned_records", kind=NAME, owner=sa.Text)
    _records("networks", name=NAME)
    _records(
        "ports",
        _unique("ports_address", "network_id", "ip_address"),
        _unique("ports_mac", "network_id", "mac_address"),
        network_id=NAME,
        ip_address=NAME,
        mac_address=NAME,
        device_id=NAME,
    )
    _records(
        "floating_ips",
        _unique("floating_ips_address", "network_id", "floating_ip_address"),
        network_id=NAME,
        floating_ip_address=NAME,
        port_id=NAME,
    )
    _records("servers", instance_id=NAME, status=NAME)

    op.bulk_insert(head, [{"id": 1, "revision": 0, "sequence": 0}])
