"""Hosts that exist only in the databases, for the benchmark. All are in the first cell."""

import json
import random
import time
import uuid

import sqlalchemy as sa


def insert(db, table, rows):
    if rows:
        columns = list(rows[0])
        db.execute(sa.table(table, *map(sa.column, columns)).insert(), rows)


def seed(stack, args):
    """Replace the database-only hosts `seed-N`. Their row ids count down from `base`."""
    # Upwards they would meet a row that a service added since a smaller seed.
    base, rng, now = 1_000_000, random.Random(0), time.strftime("%F %T", time.gmtime())
    hosts = [
        (base - n, f"seed-{n}", str(uuid.uuid5(uuid.NAMESPACE_DNS, f"seed-{n}")), rng.randrange(48))
        for n in range(args.hosts)
    ]
    from nova.objects.service import SERVICE_VERSION

    with stack.db("cell1") as db:
        db.exec_driver_sql("DELETE FROM compute_nodes WHERE host LIKE 'seed-%%'")
        db.exec_driver_sql("DELETE FROM services WHERE host LIKE 'seed-%%'")
        insert(
            db,
            "services",
            [
                {
                    "id": i,
                    "uuid": node,
                    "host": name,
                    "binary": "nova-compute",
                    "topic": "compute",
                    "report_count": 1,
                    "disabled": 0,
                    "forced_down": 0,
                    "deleted": 0,
                    "version": SERVICE_VERSION,
                    "created_at": now,
                    "last_seen_up": now,
                }
                for i, name, node, _ in hosts
            ],
        )
        insert(
            db,
            "compute_nodes",
            [
                {
                    "id": i,
                    "service_id": i,
                    "uuid": node,
                    "host": name,
                    "hypervisor_hostname": name,
                    "deleted": 0,
                    "created_at": now,
                    "updated_at": now,
                    "mapped": 1,
                    "host_ip": "127.0.0.1",
                    "cpu_info": "{}",
                    "hypervisor_type": "fake",
                    "hypervisor_version": 1000,
                    "metrics": "[]",
                    "supported_instances": '[["x86_64", "fake", "hvm"]]',
                    "current_workload": 0,
                    "vcpus": 64,
                    "vcpus_used": used,
                    "memory_mb": 262144,
                    "memory_mb_used": used * 4096,
                    "free_ram_mb": 262144 - used * 4096,
                    "local_gb": 2000,
                    "local_gb_used": used * 20,
                    "free_disk_gb": 2000 - used * 20,
                    "disk_available_least": 2000 - used * 20,
                    "running_vms": used,
                    "stats": json.dumps({"num_instances": str(used), "io_workload": "0"}),
                    "cpu_allocation_ratio": 4,
                    "ram_allocation_ratio": 1,
                    "disk_allocation_ratio": 1,
                }
                for i, name, node, used in hosts
            ],
        )
    with stack.db("api") as db:
        db.exec_driver_sql("DELETE FROM host_mappings WHERE host LIKE 'seed-%%'")
        cell = db.scalar(sa.text("SELECT id FROM cell_mappings WHERE name = 'cell1'"))
        insert(
            db, "host_mappings", [{"cell_id": cell, "host": h[1], "created_at": now} for h in hosts]
        )
    with stack.db("placement") as db:
        seeded = "(SELECT id FROM resource_providers WHERE name LIKE 'seed-%%')"
        for table in ("allocations", "inventories", "resource_provider_traits"):
            db.exec_driver_sql(f"DELETE FROM {table} WHERE resource_provider_id IN {seeded}")
        db.exec_driver_sql("SET foreign_key_checks = 0")  # a root provider refers to itself
        db.exec_driver_sql("DELETE FROM resource_providers WHERE name LIKE 'seed-%%'")
        classes = dict(db.exec_driver_sql("SELECT name, id FROM resource_classes").all())
        traits = dict(db.exec_driver_sql("SELECT name, id FROM traits").all())
        insert(
            db,
            "resource_providers",
            [
                {
                    "id": i,
                    "root_provider_id": i,
                    "uuid": node,
                    "name": name,
                    "generation": 1,
                    "created_at": now,
                }
                for i, name, node, _ in hosts
            ],
        )
        insert(
            db,
            "inventories",
            [
                {
                    "resource_provider_id": h[0],
                    "resource_class_id": classes[name],
                    "total": total,
                    "reserved": 0,
                    "min_unit": 1,
                    "max_unit": total,
                    "step_size": 1,
                    "allocation_ratio": ratio,
                }
                for h in hosts
                for name, total, ratio in (
                    ("VCPU", 64, 4),
                    ("MEMORY_MB", 262144, 1),
                    ("DISK_GB", 2000, 1),
                )
            ],
        )
        insert(
            db,
            "resource_provider_traits",
            [
                {"resource_provider_id": h[0], "trait_id": traits[name]}
                for h in hosts
                for name in ("COMPUTE_NODE", "OWNER_NOVA", "COMPUTE_IMAGE_TYPE_RAW")
            ],
        )
    for name, tables in (
        ("cell1", "compute_nodes, services"),
        ("placement", "resource_providers, inventories, resource_provider_traits"),
    ):
        with stack.db(name) as db:
            db.exec_driver_sql(f"ANALYZE TABLE {tables}")


def heartbeat(stack):
    with stack.db("cell1") as db:
        db.exec_driver_sql(
            "UPDATE services SET last_seen_up = UTC_TIMESTAMP() WHERE host LIKE 'seed-%%'"
        )
        return db.scalars(sa.text("SELECT host FROM services WHERE host LIKE 'seed-%'")).all()
