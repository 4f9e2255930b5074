"""The fields that only a build applies."""

import pytest

from moorage_rpc.exceptions import ComputeAgentFailed, InvalidRequest

SSH, PING = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}, {"protocol": "icmp"}
TEXTS = {"admin_pass": "pw1", "disk_config": "AUTO", "public_key": "ssh-rsa A", "display_name": "w"}
FIELDS = TEXTS | {"key_name": "k", "security_groups": ["web"]}
FIELDS |= {"security_group_rules": {"web": [SSH, PING]}}


def test_the_agent_gets_them_and_nobody_else_gets_the_password(site):
    server = site.apply([{"network": "front"}], **FIELDS)
    built = site.compute.last_built
    assert built == built | TEXTS
    assert [rule["protocol"] for rule in built["security_group_rules"]["web"]] == ["tcp", "icmp"]
    assert [port["security_groups"] for port in built["ports"]] == [["web"]]
    site.app.agent(server["host"], "compute", moves=True)
    site.call("move_instance", instance_uuid=server["id"])
    site.app.settle()
    [(_, moved, _)] = site.compute.migrations
    assert moved["security_group_rules"] == built["security_group_rules"]
    assert "pw1" not in str([server, moved, site.app.sent()])


def test_a_fault_does_not_quote_a_short_password(site):
    def fail(host, server):
        raise ComputeAgentFailed(f"{server['admin_pass']} is too short")

    site.compute.build = fail
    assert site.apply(**FIELDS)["fault"] == "****** is too short"


def test_they_change_only_with_a_replacement(site):
    old = site.apply(**FIELDS)
    changes = dict.fromkeys(TEXTS) | {"security_group_rules": {"web": [SSH]}, "security_groups": []}
    for key, value in changes.items():
        with pytest.raises(InvalidRequest, match=f"^{key}: a server that is built"):
            site.ask(**FIELDS | {key: value})
    reordered = {"security_group_rules": {"web": [PING, SSH]}}
    assert site.apply(**FIELDS | reordered)["id"] == old["id"]
    assert site.apply(**FIELDS | changes, image="two")["id"] != old["id"]
