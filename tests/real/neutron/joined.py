"""Real Nova joined to real Neutron, with the words of the fake cloud."""

import contextlib
import os
import time
from pathlib import Path

import requests

from tests.real.neutron.stack import real_neutron
from tests.real.nova.cloud import Nova, nova_beside


class RealCloud:
    def __init__(self, nova):
        self._urls = {
            "compute": f"{nova.url('api')}/v2.1",
            "network": f"{nova.settings['neutron']}v2.0",
            "image": f"{nova.url('stubs')}/v2",
        }

    def url(self, service):
        return self._urls[service]

    def pass_time(self):
        time.sleep(0.5)

    def route(self, router_id, subnet_id):
        path = f"/routers/{router_id}/add_router_interface"
        assert self.answer("network", "PUT", path, {"subnet_id": subnet_id})[0] == 200

    def answer(self, service, method, path, body=None, query=None, if_match=None):
        headers = {"X-Auth-Token": "any", "OpenStack-API-Version": "compute 2.61"}
        headers |= {"If-Match": if_match} if if_match else {}
        url = self.url(service) + path
        answer = requests.request(method, url, json=body, params=query, headers=headers, timeout=90)
        return answer.status_code, answer.json() if answer.content else None


@contextlib.contextmanager
def real_cloud():
    """The Nova in JOINED_STACK, which was started with --neutron, or else a new pair."""
    if folder := os.environ.get("JOINED_STACK"):
        yield RealCloud(Nova(Path(folder).resolve()))
        return
    with real_neutron() as neutron:
        neutron.start_server("--bind-ports")
        with nova_beside(neutron.url) as nova:
            yield RealCloud(nova)
