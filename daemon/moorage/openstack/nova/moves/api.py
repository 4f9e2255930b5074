"""Calls Nova's API to move servers, and to switch its compute services."""

from typing import Any

from oslo_config import cfg

from moorage.openstack import sessions
from moorage.openstack.http import Answer, Service, path
from moorage.records import Json
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, HostNotFound

# The last in which an evacuated server is started again. None from 2.68 on can force a host.
MICROVERSION = "2.94"


class ComputeApi:
    """Nova's API, with the credentials of [nova_moves]."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.adapter = adapter = sessions.adapter(conf, "nova_moves", "compute")

        def request(*call: str, **options: Any) -> Any:
            headers = {"OpenStack-API-Version": f"compute {MICROVERSION}"}
            return adapter.request(*call, headers=headers, **options)

        self.service = Service("Nova", request)

    def server(self, uuid: str) -> Json | None:
        found = self.service.expect("GET", path("servers", uuid), allow=404)
        return found and found["server"]

    def migrations(self, uuid: str) -> list[Json]:
        """Lists a server's migrations of every type, newest first."""
        found = self.service.expect("GET", "/os-migrations", params={"instance_uuid": uuid})
        return list((found or {})["migrations"])

    def act(self, uuid: str, action: str, arguments: Json | None) -> Answer:
        return self.service.send("POST", path("servers", uuid, "action"), json={action: arguments})

    def compute_service(self, host: str) -> Json:
        query = {"host": host, "binary": "nova-compute"}
        found = self.service.expect("GET", "/os-services", params=query) or {}
        # Nova's database may ignore case, and a cell that is down gives a record with no id.
        for each in found["services"]:
            if each["host"] == host and "id" in each:
                return dict(each)
        raise HostNotFound(f"Nova has no compute service on a host called {host}")

    def update_service(self, service: Json, **fields: Any) -> None:
        where = path("os-services", service["id"])
        answer = self.service.send("PUT", where, may_repeat=True, json=fields)
        if answer.error:
            raise (CloudRefused if answer.status < 500 else CloudUnreachable)(answer.error)
