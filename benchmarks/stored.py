"""Writes a full cloud straight into a daemon's SQLite file, since placing it would take long."""

import contextlib
import random
import sqlite3

import msgspec

from benchmarks import workload
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.request import Query, Request
from moorage.records import joined, parse

ON_HOST, PROJECTS, REQUESTS = 100, 1000, 10_000


def fill(bench, count, rows_of):
    """Stores hosts that list `count` instances, and the rows that `rows_of` makes for those."""
    chance, hosts = random.Random(3), workload.inventory(count // ON_HOST)["hosts"]
    names = [host["host"] for host in hosts]
    requests, placed = list(_requests(chance)), []
    for host in hosts:
        host["hypervisor_hostname"] = name = host["host"]
        host["instances"] = [workload.new_id(chance) for _ in range(ON_HOST)]
        for uuid in host["instances"]:
            alternates = tuple(joined(each, each) for each in chance.sample(names, 2))
            placed.append((uuid, name, alternates, chance.choice(requests)))
    tables = rows_of(placed)
    tables["hosts"] = (
        (joined(name, name), name, name, _text(host))
        for name, host in zip(names, hosts, strict=True)
    )
    bench.sync_database()
    with contextlib.closing(sqlite3.connect(bench.folder / "moorage.sqlite")) as file, file:
        for table, rows in tables.items():
            width = len(file.execute(f"SELECT * FROM {table}").description)
            file.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * width)})", sorted(rows))


def claim_rows(placed):
    """Makes the rows that the released commit has for running instances."""

    def row(uuid, host, alternates, request):
        size = request[0].demand.size
        columns = {"id": uuid, "host": host, "nodename": host, "vcpus": size.vcpus}
        columns |= {"memory_mb": size.memory_mb, "disk_gb": size.disk_gb}
        return *columns.values(), _text(columns | {"building": False, "alternates": alternates})

    return {"claims": (row(*each) for each in placed)}


def instance_rows(placed):
    def row(uuid, host, alternates, request):
        size, kept = request[0].demand.size, request[1]
        record = Instance(uuid, host, host, size, kept.id, "running", 1e9, alternates=alternates)
        return uuid, host, host, record.state, _text(record)

    requests = {kept.id: kept for *_, (_, kept) in placed}
    return {
        "instances": (row(*each) for each in placed),
        "requests": ((kept.id, _text(kept)) for kept in requests.values()),
    }


def _requests(chance):
    for asked in workload.requests(REQUESTS):
        owner = asked["request_spec"]["instance_properties"]
        owner["project_id"] = f"{chance.randrange(PROJECTS):032x}"
        request = Request.of(parse(asked, Query).request_spec)
        yield request, KeptRequest.of(request)


def _text(record):
    return msgspec.json.encode(record).decode()
