"""A Heat template becomes running servers."""

from pathlib import Path

from tests.harness import host
from tests.integration.programs import cli_error, cli_json

EXAMPLES = Path(__file__).parents[2] / "etc" / "templates"


def test_a_template_is_applied_once_however_often_it_is_sent(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("one")])
    apply = ["--config-file", cloud.config, "template", "apply", EXAMPLES / "web.yaml", "--wait"]
    apply += ["-e", EXAMPLES / "production.yaml", "--flavors", EXAMPLES / "flavors.yaml"]
    assert "resource address: it needs one external network called public" in cli_error(*apply)
    assert cloud.call("list_networks") == []

    public = {"name": "public", "external": True, "subnets": [{"cidr": "203.0.113.0/24"}]}
    cloud.call("create_network", network=public)
    first = cli_json(*apply)
    ports = cloud.call("list_ports")
    assert first["servers"]["web"]["nics"][0]["floating_ip"] == "203.0.113.2"
    assert first["servers"]["db"]["nics"][0]["ip_address"] == "10.20.0.10"
    assert cli_json(*apply) == first
    assert cloud.call("list_ports") == ports
    assert cloud.used() == {"one": 2 * 4096}
