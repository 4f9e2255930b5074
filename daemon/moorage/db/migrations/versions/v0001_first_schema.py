"""The first schema."""

import sqlalchemy as sa
from alembic import op

from moorage.db.migrations.shapes import BYTES, JSON, NAME, create_records, create_table, serial

revision = "0001"
down_revision = None


def _unique(name: str, *columns: str) -> sa.UniqueConstraint:
    return sa.UniqueConstraint(*columns, name=f"uq_{name}")


def upgrade() -> None:
    big = sa.BigInteger
    head = create_table("revision", serial("id"), revision=big, sequence=big)
    create_table("journal", serial("revision", "part"), changes=BYTES)
    create_table("outbox", serial("sequence"), messages=JSON)
    create_table(
        "replies",
        serial("sequence"),
        _unique("replies_unique_id", "unique_id"),
        unique_id=NAME,
        stored_at=sa.Double,
        reply=JSON,
    )
    create_table("history", serial("sequence"), kind=NAME, subject=NAME, record=JSON)

    create_records("daemons", host=NAME, epoch=big)
    create_records(
        "agents",
        _unique("agents_host_type", "host", "agent_type"),
        host=NAME,
        agent_type=NAME,
        alive=sa.Boolean,
        admin_state_up=sa.Boolean,
    )
    create_records("heartbeats", received_at=sa.Double)
    create_records("hosts", host=NAME, hypervisor_hostname=NAME)
    create_records("aggregates")
    create_records("server_groups", policy=NAME)
    create_records("claims", host=NAME, nodename=NAME, vcpus=big, memory_mb=big, disk_gb=big)
    create_records("routers", name=NAME, project_id=NAME)
    create_records(
        "router_bindings",
        _unique("router_bindings_index", "router_id", "binding_index"),
        router_id=NAME,
        host=NAME,
        binding_index=sa.Integer,
    )
    create_records("router_departures", host=NAME)
    create_records("failover_stays")
    create_records("tasks", queue=sa.Text, position=big, type=NAME, failures=big)
    create_records("queues")
    create_records("modules", status=NAME)
    create_records("module_configs")
    create_records("packages", version=NAME, status=NAME)
    create_records("owned_records", kind=NAME, owner=sa.Text)
    create_records("networks", name=NAME)
    create_records(
        "ports",
        _unique("ports_address", "network_id", "ip_address"),
        _unique("ports_mac", "network_id", "mac_address"),
        network_id=NAME,
        ip_address=NAME,
        mac_address=NAME,
        device_id=NAME,
    )
    create_records(
        "floating_ips",
        _unique("floating_ips_address", "network_id", "floating_ip_address"),
        network_id=NAME,
        floating_ip_address=NAME,
        port_id=NAME,
    )
    create_records("servers", instance_id=NAME, status=NAME)

    op.bulk_insert(head, [{"id": 1, "revision": 0, "sequence": 0}])
