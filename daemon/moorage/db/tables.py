"""The schema. A change here needs a migration in `migrations/versions`.

A table of records has the whole record as JSON in `record`. Its other columns repeat the fields
that an operator would query or that a unique key guards.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

# A binary collation keeps names that differ in case or accents apart on MariaDB and MySQL.
OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_collate": "utf8mb4_bin"}
KEY = sa.String(512)
NAME = sa.String(255)
JSON = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # there it is the row id


def _table(name: str, *parts: Any) -> sa.Table:
    return sa.Table(name, metadata, *parts, **OPTIONS)


def _records(name: str, /, *constraints: sa.UniqueConstraint, **types: Any) -> sa.Table:
    key = sa.Column("id", KEY, primary_key=True)
    columns = [sa.Column(column, kind) for column, kind in types.items()]
    return _table(name, key, *columns, sa.Column("record", JSON, nullable=False), *constraints)


def _serial(name: str) -> sa.Column[int]:
    return sa.Column(name, SERIAL, primary_key=True, autoincrement=False)


# One row. Its lock orders all writers; `sequence` numbers messages and history.
revision = _table(
    "revision",
    _serial("id"),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("database_id", NAME),  # made with the schema, and carried along by an export
    sa.Column("committed_at", sa.Double),  # this and the next are for `db.clock`
    sa.Column("clock_skew", sa.Double),
    sa.Column("reserved_by", sa.BigInteger),  # for `db.galera`
)

# What each recent commit changed, from which other daemons bring their caches up to date.
journal = _table(
    "journal", _serial("revision"), _serial("part"), sa.Column("changes", BYTES, nullable=False)
)

# Committed messages that the broker has not confirmed yet, under the last one's number.
outbox = _table("outbox", _serial("sequence"), sa.Column("messages", JSON, nullable=False))

# Sent notifications that may be unread, under the last one's number in its queue.
kept_notifications = _table(
    "kept_notifications",
    _serial("sequence"),
    sa.Column("queue", NAME, nullable=False),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("messages", JSON, nullable=False),
    sa.UniqueConstraint("queue", "number", name="uq_kept_notifications_number"),
)
notification_queues = _records("notification_queues")

# What changing requests were answered, so that a redelivery changes nothing.
replies = _table(
    "replies",
    _serial("sequence"),
    sa.Column("unique_id", NAME, nullable=False),
    sa.Column("stored_at", sa.Double, nullable=False),
    sa.Column("reply", JSON, nullable=False),
    sa.UniqueConstraint("unique_id", name="uq_replies_unique_id"),
)

unfinished_messages = _records("unfinished_messages")

# Recent decisions and their reasons. It is short and seldom read, so it has no index to keep up.
history = _table(
    "history",
    _serial("sequence"),
    sa.Column("kind", NAME, nullable=False),
    sa.Column("subject", NAME, nullable=False),
    sa.Column("record", JSON, nullable=False),
)

daemons = _records("daemons", host=NAME, epoch=sa.BigInteger)
agents = _records(
    "agents",
    sa.UniqueConstraint("host", "agent_type", name="uq_agents_host_type"),
    host=NAME,
    agent_type=NAME,
    alive=sa.Boolean,
    admin_state_up=sa.Boolean,
)
heartbeats = _records("heartbeats", received_at=sa.Double)
agent_origins = _records("agent_origins")
proofs = _records("proofs")

hosts = _records("hosts", host=NAME, hypervisor_hostname=NAME)
aggregates = _records("aggregates")
server_groups = _records("server_groups", policy=NAME)
host_switches = _records("host_switches")
instances = _records("instances", host=NAME, nodename=NAME, state=NAME)
requests = _records("requests")
topology_claims = _records("topology_claims")
plans = _records("plans", state=NAME)
plan_steps = _records("plan_steps", instance=NAME, state=NAME)

routers = _records("routers", name=NAME, project_id=NAME)
router_bindings = _records(
    "router_bindings",
    sa.UniqueConstraint("router_id", "binding_index", name="uq_router_bindings_index"),
    router_id=NAME,
    host=NAME,
    binding_index=sa.Integer,
)
router_departures = _records("router_departures", host=NAME)
failover_stays = _records("failover_stays")

tasks = _records("tasks", queue=sa.Text, position=sa.BigInteger, type=NAME, failures=sa.BigInteger)
queues = _records("queues")
modules = _records("modules", status=NAME)
module_configs = _records("module_configs")
packages = _records("packages", version=NAME, status=NAME)
owned_records = _records("owned_records", kind=NAME, owner=sa.Text)

networks = _records("networks", name=NAME)
ports = _records(
    "ports",
    sa.UniqueConstraint("network_id", "ip_address", name="uq_ports_address"),
    sa.UniqueConstraint("network_id", "mac_address", name="uq_ports_mac"),
    network_id=NAME,
    ip_address=NAME,
    mac_address=NAME,
    device_id=NAME,
)
floating_ips = _records(
    "floating_ips",
    sa.UniqueConstraint("network_id", "floating_ip_address", name="uq_floating_ips_address"),
    network_id=NAME,
    floating_ip_address=NAME,
    port_id=NAME,
)
servers = _records("servers", instance_id=NAME, status=NAME)
stacks = _records("stacks")
