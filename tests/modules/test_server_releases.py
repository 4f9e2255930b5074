from tests.harness import host
from tests.integration.programs import write_tree

TEMPLATE = """
networks:
- {name: "{{ values.network }}", subnets: [{cidr: 10.0.0.0/24}]}
servers:
- name: web
  flavor: {vcpus: 1, memory_mb: 512, root_gb: 1}
  networks: [{network: "{{ values.network }}"}]
"""


def test_a_network_goes_once_the_modules_server_has_left_it(make_app, tmp_path):
    files = {"shop/values.yaml": "shop: {network: blue}", "shop/templates/all.yaml": TEMPLATE}
    app = make_app(modules={"modules_dir": str(write_tree(tmp_path / "modules", files))})
    app.call("update_inventory", hosts=[host("a")])

    def state():
        app.settle(60)
        networks = [network["name"] for network in app.call("list_networks")]
        return networks, [port["network_id"] for port in app.call("list_ports")], app.tasks()

    assert state() == (["blue"], ["blue"], [])
    app.call("configure_module", name="shop", settings={"network": "green"})
    assert state() == (["green"], ["green"], [])
    app.call("configure_module", name="shop", enabled=False)
    assert state() == ([], [], [])
    assert app.call("list_servers") == []
