"""A Heat template becomes running servers."""

import re

from tests import ROOT
from tests.harness import host
from tests.integration.programs import cli, cli_error, cli_json, write_tree

EXAMPLES = ROOT / "etc" / "templates"


def test_a_template_is_applied_once_however_often_it_is_sent(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("one")])
    apply = ["--config-file", cloud.config, "template", "apply", EXAMPLES / "web.yaml", "--wait"]
    apply += ["-e", EXAMPLES / "production.yaml", "--flavors", EXAMPLES / "flavors.yaml"]
    assert re.search("resource address: .* public", cli_error(*apply))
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
    assert first["outputs"] == {"url": "http://203.0.113.2/"}

    deleted = cli("--config-file", cloud.config, "template", "delete", "web", "--yes", "--wait")
    assert (deleted.returncode, cloud.used(), cloud.call("list_ports")) == (0, {"one": 0}, [])


def test_a_template_destroys_and_shows_nothing_unasked(start, tmp_path):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("one")])
    text = (
        "heat_template_version: rocky\n"
        "parameters: {size: {type: string, default: medium}, name: {type: string, hidden: true}}\n"
        "resources: {vm: {type: OS::Nova::Server, properties: "
        "{flavor: {get_param: size}, name: {get_param: name}}}}"
    )
    write_tree(tmp_path, {"a/shop.yaml": text, "b/shop.yaml": text})
    apply = ["--config-file", cloud.config, "template", "apply", "--wait"]
    apply += ["--flavors", EXAMPLES / "flavors.yaml", "--parameter", "name=hunter2"]
    first, second = tmp_path / "a/shop.yaml", tmp_path / "b/shop.yaml"
    applied = cli_json(*apply, first)
    assert applied["servers"]["vm"]["name"] == "******"
    assert "give --stack shop" in cli_error(*apply, second)
    words = f"{second}: resource vm: the stack other cannot take over the server ******,"
    assert words in cli_error(*apply, second, "--stack", "other")
    assert "by RESIZE" in cli_error(*apply, first, "--parameter", "size=small")  # less disk
    assert cli_json(*apply, second, "--stack", "shop") == applied
