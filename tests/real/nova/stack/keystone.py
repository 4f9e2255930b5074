"""Sets up a stack's Keystone."""

import os
import urllib.parse
from pathlib import Path

from tests.real.nova.stack.contents import ACCOUNTS, PASSWORD, REGION


def bootstrap(stack):
    """Makes the tables, the keys and the administrator."""
    url = f"{stack.url('keystone')}/v3"
    owner = [f"--keystone-user={os.getuid()}", f"--keystone-group={os.getgid()}"]
    first = {"password": PASSWORD, "region-id": REGION, "public-url": url, "internal-url": url}
    program = Path(stack.settings["keystone"]).with_name("keystone-manage")
    for command in (
        ["db_sync"],
        ["fernet_setup", *owner],
        ["credential_setup", *owner],
        ["bootstrap", *(f"--bootstrap-{name}={value}" for name, value in first.items())],
    ):
        stack.run(program, "keystone.conf", *command)


def fill(stack):
    """Adds the projects, users and catalog of an install guide."""
    for name, (project_name, roles) in ACCOUNTS.items():
        project = ensure(stack, "project", {"name": project_name, "domain_id": "default"})
        user = ensure(stack, "user", {"name": name, "domain_id": "default"}, password=PASSWORD)
        for role_name in roles:
            role = ensure(stack, "role", {"name": role_name})
            stack.call("PUT", f"/projects/{project}/users/{user}/roles/{role}", service="keystone")
    for name, kind, url in (
        ("nova", "compute", f"{stack.url('api')}/v2.1"),
        ("placement", "placement", stack.url("placement")),
        ("glance", "image", stack.url("stubs")),
    ):
        service = ensure(stack, "service", {"type": kind}, name=name)
        for interface in ("public", "internal"):
            key = {"service_id": service, "interface": interface, "region_id": REGION}
            ensure(stack, "endpoint", key, url=url)


def ensure(stack, kind, key, **more):
    """The id of the record with that key, which is created if Keystone lacks it."""
    query = urllib.parse.urlencode(key)
    if found := stack.call("GET", f"/{kind}s?{query}", service="keystone")[f"{kind}s"]:
        return found[0]["id"]
    return stack.call("POST", f"/{kind}s", {kind: key | more}, service="keystone")[kind]["id"]
