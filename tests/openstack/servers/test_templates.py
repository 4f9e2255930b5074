"""A template's steps and its removal, with servers in OpenStack."""

import json

from moorage.cli.heat.sources import Sources
from moorage.cli.heat.translate import translate
from moorage.cli.stack_applier import StackApplier
from tests.harness import AppClient


def test_a_server_gets_anothers_address_and_only_the_stack_is_deleted(site, tmp_path):
    tenant = site.tenant
    address = {"get_attr": ["db", "networks", tenant.name("back"), 0]}
    servers = {
        "db": tenant.spec([{"port": "mine"}, {"network": "front"}], "db"),
        "web": tenant.spec(metadata={"db": address}),
    }
    resources = {k: {"type": "OS::Nova::Server", "properties": v} for k, v in servers.items()}
    file = tmp_path / "shop.json"
    file.write_text(json.dumps({"heat_template_version": "rocky", "resources": resources}))
    sources = Sources(str(file))

    def settle(name):
        site.rest()
        return site.call("show_server", name=name)

    def read(facts):
        return translate(sources, "shop", {}, facts)

    applier = StackApplier(AppClient(site.app), "shop", read, None, {"template": str(file)})
    assert applier.try_out().actions == {"db": "create", "web": "create"}
    applier.apply([], settle)
    site.rest()
    [mine] = tenant.ports()[tenant.ids["mine"]]["fixed_ips"]
    assert tenant.servers()[site.show()["id"]]["metadata"] == {"db": mine["ip_address"]}

    site.call("delete_stack", name="shop")
    site.rest()
    assert (site.call("list_stacks"), tenant.servers()) == ([], {})
    site.check()
