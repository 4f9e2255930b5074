"""Calls whatever serves the `scheduler` topic, through Nova's own RPC client."""

import concurrent.futures
import itertools
import json
import os
import statistics
import threading
import time
import urllib.error
import uuid

import psutil

from tests.real.nova.stack.contents import PLAIN_IMAGE, PROJECT, USER
from tests.real.nova.stack.seeding import heartbeat


def load_nova(stack):
    from nova import monkey_patch

    if hasattr(monkey_patch, "patch"):  # Nova 29 patches as it is imported
        monkey_patch.patch(backend="threading")
    from nova import config, context, objects

    config.parse_args(["bench"], default_config_files=[str(stack.dir / "nova.conf")])
    objects.register_all()
    return objects, context.RequestContext(USER, PROJECT, is_admin=True, roles=["admin"])


def plain_spec(objects, context):
    return objects.RequestSpec.from_components(
        context,
        str(uuid.uuid4()),
        objects.ImageMeta.from_dict({"id": PLAIN_IMAGE, "disk_format": "raw", "properties": {}}),
        objects.Flavor(
            id=1,
            flavorid="1",
            name="small",
            vcpus=1,
            memory_mb=512,
            root_gb=1,
            ephemeral_gb=0,
            swap=0,
            extra_specs={},
            rxtx_factor=1,
            vcpu_weight=0,
            disabled=False,
            is_public=True,
        ),
        None,
        objects.InstancePCIRequests(requests=[]),
        {"scheduler_hints": {}},
        None,
        None,
        project_id=PROJECT,
        user_id=USER,
    )


def ask(stack, args):
    """Prints a new instance's id, and its host or NoValidHost. It needs no API and no token."""
    objects, context = load_nova(stack)
    from nova import exception
    from nova.scheduler import rpcapi

    spec, scheduler = plain_spec(objects, context), rpcapi.SchedulerAPI()
    try:
        [[chosen, *_]] = scheduler.select_destinations(
            context, spec, [spec.instance_uuid], True, True
        )
        print(spec.instance_uuid, chosen.service_host)
    except exception.NoValidHost:
        print(spec.instance_uuid, "NoValidHost")


def _seconds(action, *arguments, **named):
    began = time.perf_counter()
    action(*arguments, **named)
    return time.perf_counter() - began


def _bare_claim(stack, consumers, providers):
    """Times the one call to Placement that no scheduler can spare."""
    room = {"resources": {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}}
    owner = {"project_id": PROJECT, "user_id": USER, "consumer_generation": None}
    claims = {each: {"allocations": {next(providers): room}, **owner} for each in consumers}
    call = "POST", "/allocations", claims
    if len(consumers) == 1:
        call = "PUT", f"/allocations/{consumers[0]}", claims[consumers[0]]
    return _seconds(stack.call, *call, service="placement")


def bench(stack, args):
    """Time select_destinations with Nova's own RPC client, as the conductor calls it."""
    objects, context = load_nova(stack)
    from nova.scheduler import rpcapi

    scheduler, claimed, bare_claims = rpcapi.SchedulerAPI(), [], []
    watched = stack.running() | {f"pid {p}": psutil.Process(p) for p in args.pid}
    watched = {
        name: [p, *p.children(recursive=True)]
        for name, p in watched.items()
        if name in ("scheduler", "placement") or name.startswith("pid")
    }

    def cpu():
        return {
            name: sum(sum(p.cpu_times()[:2]) for p in family) for name, family in watched.items()
        }

    def keep_alive():
        while True:
            time.sleep(20)
            heartbeat(stack)

    def new_ids():
        ids = [str(uuid.uuid4()) for _ in range(args.instances)]
        claimed.extend(ids)
        return ids

    def select(_):
        spec, ids = plain_spec(objects, context), new_ids()
        spec.instance_uuid, spec.num_instances = ids[0], len(ids)
        took = _seconds(scheduler.select_destinations, context, spec, ids, True, True)
        if args.beside_claim:
            bare_claims.append(_bare_claim(stack, new_ids(), providers))
            # The scheduler reads the providers of that claim, which would slow the next request.
            time.sleep(0.04 * (args.instances - 1))
        return took

    hosts = heartbeat(stack)
    providers = itertools.cycle(str(uuid.uuid5(uuid.NAMESPACE_DNS, host)) for host in hosts)
    threading.Thread(target=keep_alive, daemon=True).start()
    for host in hosts if args.announce else []:
        scheduler.update_instance_info(
            context,
            host,
            objects.InstanceList(
                objects=[
                    objects.Instance(uuid=str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{n}.{host}")))
                    for n in range(2)
                ]
            ),
        )
    try:
        with concurrent.futures.ThreadPoolExecutor(args.concurrency) as pool:
            list(pool.map(select, range(args.warmup)))
            before, start = cpu(), time.perf_counter()
            times = list(pool.map(select, range(args.requests)))
            wall, after = time.perf_counter() - start, cpu()
    finally:
        unclaimed = 0
        for consumer in claimed:
            try:
                stack.call("DELETE", f"/allocations/{consumer}", service="placement")
            except urllib.error.HTTPError:
                unclaimed += 1
    print(
        json.dumps(
            {
                "hosts": len(hosts),
                "requests": args.requests,
                "concurrency": args.concurrency,
                "p50_ms": round(statistics.median(times) * 1000),
                "claim_ms": round(statistics.median(bare_claims or [0]) * 1000),
                "max_ms": round(max(times) * 1000),
                "per_second": round(args.requests / wall, 2),
                "unclaimed": unclaimed,
                "cpu_ms_per_request": {
                    n: round((after[n] - before[n]) * 1000 / args.requests) for n in after
                },
                "rss_mib": {n: [p.memory_info().rss >> 20 for p in f] for n, f in watched.items()},
                "load": round(os.getloadavg()[0], 1),
            }
        )
    )
    return int(unclaimed > 0)
