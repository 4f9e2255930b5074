"""A program that uses `moorage_rpc` on old libraries, and prints what it saw as JSON."""

import contextlib
import importlib.metadata
import json
import pkgutil
import queue
import sys
import time

import oslo_messaging

import moorage_rpc
from moorage_rpc import config, exceptions, transport
from moorage_rpc.client import TARGET, Client

HOST = {"host": "only", "vcpus": 8, "memory_mb": 8192, "local_gb": 100}


class Events:
    def __init__(self):
        self.heard = queue.SimpleQueue()

    def info(self, context, publisher_id, event_type, payload, metadata):
        self.heard.put(event_type)

    error = info


def place(client, uuid, memory_mb):
    flavor = {"vcpus": 1, "memory_mb": memory_mb, "root_gb": 1}
    try:
        [chosen] = client.select_destinations({"instance_uuids": [uuid], "instance_type": flavor})
    except exceptions.NoValidHost:
        return "refused"
    return chosen["host"]


def use(client, conf):
    client.cast("update_inventory", hosts=[HOST])
    while not client.list_hosts():
        time.sleep(0.05)
    stock = oslo_messaging.get_rpc_transport(
        conf, transport.transport_url(conf), allowed_remote_exmods=[exceptions.__name__]
    )
    return {
        "own driver": [place(client, "small", 512), place(client, "huge", 2**20)],
        "stock driver": [place(Client(stock), "second", 512), place(Client(stock), "vast", 2**20)],
    }


def main(path):
    for module in pkgutil.walk_packages(moorage_rpc.__path__, "moorage_rpc."):
        importlib.import_module(module.name)
    conf = config.read_config(config.new_config(), [f"--config-file={path}"])
    events, target = Events(), oslo_messaging.Target(TARGET.exchange, "notifications")
    listener = oslo_messaging.get_notification_listener(
        transport.get_notification_transport(conf), [target], [events], "threading"
    )
    listener.start()
    with contextlib.ExitStack() as undo:
        undo.callback(listener.wait)
        undo.callback(listener.stop)
        seen = use(undo.enter_context(Client.from_config(path)), conf)
        seen["events"] = sorted(events.heard.get(timeout=30) for _ in range(4))
    print(json.dumps(seen | {"version": importlib.metadata.version("oslo.messaging")}))


if __name__ == "__main__":
    main(sys.argv[1])
