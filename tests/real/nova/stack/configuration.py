"""Writes the configuration file of each service."""

import importlib.metadata
import json

from tests.real.nova.stack.contents import ACCOUNTS, GPU, PASSWORD, REGION

PASTE = """[pipeline:osapi_compute]
pipeline = request_id faults {authtoken} context api
[filter:authtoken]
paste.filter_factory = keystonemiddleware.auth_token:filter_factory
[filter:request_id]
paste.filter_factory = nova.api.compute_req_id:ComputeReqIdMiddleware.factory
[filter:faults]
paste.filter_factory = nova.api.openstack:FaultWrapper.factory
[filter:context]
paste.filter_factory = nova.api.auth:NovaKeystoneContext.factory
[app:api]
paste.app_factory = nova.api.openstack.compute:APIRouterV21.factory
"""
KOLLA_BROKER_OPTIONS = {
    "use_queue_manager": True,
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 1,
}
TOPOLOGY_FILTERS = (
    "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,ServerGroupAntiAffinityFilter,"
    "ServerGroupAffinityFilter,NUMATopologyFilter,PciPassthroughFilter"
)


def configure(stack):
    controller = _controller(stack, "controller", "cell1")
    stack.write_conf("nova.conf", _overridden(controller, stack.settings["set"]))
    for cell in stack.cells[1:]:
        stack.write_conf(f"conductor-{cell}.conf", _controller(stack, f"controller-{cell}", cell))
    for host, cell in stack.cell_of.items():
        stack.write_conf(f"{host}.conf", _compute(stack, host, cell))
    stack.write_conf("placement.conf", _placement(stack))
    paste = PASTE.format(authtoken="authtoken" if stack.has_keystone else "")
    (stack.dir / "api-paste.ini").write_text(paste)
    if stack.has_keystone:
        stack.write_conf("keystone.conf", _keystone(stack))
        clouds = {user: {"auth": _account(stack, user)} for user in ("admin", "demo")}
        (stack.dir / "clouds.yaml").write_text(json.dumps({"clouds": clouds}, indent=2))


def _controller(stack, host, cell):
    return _nova(stack, host, cell) | {
        "api_database": {"connection": stack.db_url("api")},
        "database": {"connection": stack.db_url(cell)},
        "quota": {"driver": "nova.quota.NoopQuotaDriver"},
        "conductor": {"workers": 1},
        "scheduler": {"workers": stack.settings["workers"]},
    }


def _compute(stack, host, cell):
    sections = _nova(stack, host, cell)
    plain, numa = "fake.FakeDriverWithoutFakeNodes", "topology_driver.TopologyDriver"
    sections["DEFAULT"]["compute_driver"] = numa if stack.settings["topology"] else plain
    if stack.settings["topology"]:  # it tells of a failed claim only at this level
        sections["DEFAULT"]["default_log_levels"] = "nova.compute.manager=DEBUG,sqlalchemy=WARN"
    if cell != "cell1":  # its casts cannot reach the scheduler's vhost
        sections["filter_scheduler"]["track_instance_changes"] = False
    return sections


def _nova(stack, host, cell):
    """The sections that all of Nova's services have."""
    state = stack.dir / host
    state.mkdir(exist_ok=True)
    sections = {
        "DEFAULT": {
            "host": host,
            "my_ip": "127.0.0.1",
            "transport_url": stack.brokers[cell],
            "state_path": state,
        },
        "oslo_concurrency": {"lock_path": state},
        "oslo_messaging_notifications": {"driver": "noop"},
        "vnc": {"enabled": False},
        "filter_scheduler": {},
        "placement": _without_keystone(stack.url("placement")),
        "neutron": _without_keystone(stack.settings["neutron"] or stack.url("stubs")),
        "glance": {"endpoint_override": stack.url("stubs")},
    }
    if stack.has_keystone:  # Placement is then found only through the catalog
        sections["placement"] = _credentials(stack, "placement") | {"valid_interfaces": "internal"}
        sections["keystone_authtoken"] = _authtoken(stack, "nova", "compute")
        sections["service_user"] = _credentials(stack, "nova") | {"send_service_user_token": True}
    if stack.settings["kolla"]:
        # The queue manager names queues by the hostname, and here all services have one machine.
        sections["oslo_messaging_rabbit"] = KOLLA_BROKER_OPTIONS | {"hostname": host}
    if stack.settings["topology"]:
        release = int(importlib.metadata.version("nova").split(".")[0])
        gpu = GPU | ({"live_migratable": "yes"} if release >= 31 else {})
        alias = json.dumps({"name": "gpu", "device_type": "type-PCI", **gpu})
        sections["pci"] = {"device_spec": json.dumps(gpu), "alias": alias}
        sections["filter_scheduler"]["enabled_filters"] = TOPOLOGY_FILTERS
    return _overridden(sections, stack.settings["set_all"])


def _placement(stack):
    sections = {
        "api": {"auth_strategy": "keystone" if stack.has_keystone else "noauth2"},
        "placement_database": {"connection": stack.db_url("placement")},
    }
    if stack.has_keystone:
        uncached = {"token_cache_time": -1}  # so that a revocation or an outage shows at once
        sections["keystone_authtoken"] = _authtoken(stack, "placement", "placement") | uncached
    return sections


def _keystone(stack):
    return {
        "database": {"connection": stack.db_url("keystone")},
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": stack.settings["token_life"]},
        "cache": {"enabled": True, "backend": "oslo_cache.dict"},  # there is one process
        "fernet_tokens": {"key_repository": stack.dir / "fernet-keys"},
        "fernet_receipts": {"key_repository": stack.dir / "fernet-keys"},
        "credential": {"key_repository": stack.dir / "credential-keys"},
    }


def _without_keystone(url):
    return {"auth_type": "admin_token", "token": "admin", "endpoint": url, "endpoint_override": url}


def _account(stack, user):
    return {
        "auth_url": f"{stack.url('keystone')}/v3",
        "username": user,
        "password": PASSWORD,
        "project_name": ACCOUNTS[user][0],
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def _credentials(stack, user):
    return _account(stack, user) | {"auth_type": "password", "region_name": REGION}


def _authtoken(stack, user, service_type):
    return _credentials(stack, user) | {
        "www_authenticate_uri": stack.url("keystone"),
        "service_type": service_type,
        "service_token_roles_required": True,
    }


def _overridden(sections, settings):
    for setting in settings:
        name, value = setting.split("=", 1)
        section, key = name.split(".", 1)
        sections.setdefault(section, {})[key] = value
    return sections
