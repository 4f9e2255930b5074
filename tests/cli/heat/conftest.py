import pytest
import yaml

from moorage.cli.heat.sources import Sources
from moorage.cli.heat.translate import translate
from tests.integration.programs import write_tree

BASE = """
heat_template_version: wallaby
parameters:
  unset: {type: string}
  size: {type: number, default: 2, constraints: [range: {min: 1, max: 4}]}
  names: {type: comma_delimited_list, default: "a, b"}
  sites: {type: json, default: {east: [e0, e1], release: 22.10}}
  big: {type: boolean, default: no}
conditions:
  big: {get_param: big}
  small: {and: [{not: big}, {equals: [{get_param: size}, 2]}]}
  circle: {not: circle}
resources:
"""
RESOURCES = {
    "net": "{type: OS::Neutron::Net}",
    "other": "{type: OS::Neutron::Net}",
    "sub": "{type: OS::Neutron::Subnet, "
    "properties: {network_id: {get_resource: net}, cidr: 10.0.0.0/24}}",
    "port": "{type: OS::Neutron::Port, properties: {network: {get_resource: net}}}",
    "ip": "{type: OS::Nova::FloatingIP}",
    "volume": "{type: OS::Cinder::Volume, properties: {size: {yaql: {}}}}",
}


@pytest.fixture
def stack_of(tmp_path, monkeypatch):
    """Checks a template with the server `vm`, which has these properties, and more resources."""
    monkeypatch.chdir(tmp_path)

    def check(server="", more="", environments=(), files=None, outputs="{}", **parameters):
        replaced = yaml.safe_load(more) or {}
        vm = f"{{type: OS::Nova::Server, properties: {{flavor: m, {server}}}}}"
        lines = [f"{k}: {v}" for k, v in (RESOURCES | {"vm": vm}).items() if k not in replaced]
        body = "".join(f"  {line}\n" for line in [*lines, *more.splitlines()])
        named = {f"env/{number}.yaml": text for number, text in enumerate(environments)}
        tree = {"t.yaml": f"{BASE}{body}outputs: {outputs}", "f": "text"} | named | (files or {})
        write_tree(tmp_path, tree)
        return translate(Sources("t.yaml", list(named)), "demo", parameters)

    return check
