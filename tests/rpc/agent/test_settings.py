import sys

import pytest

from moorage_rpc import config
from moorage_rpc.agent import settings
from moorage_rpc.exceptions import InvalidConfiguration
from tests.integration.programs import write_config

RUN = sys.executable
DEFAULTS = {
    "nothing": ({}, {}, {"l3"}, 6),
    "empty values": ({"agent_down_time": ""}, {"roles": ""}, {"l3"}, 6),
    "short down time": ({"agent_down_time": 3}, {}, {"l3"}, 0.3),
    "compute executable": ({}, {"build_instance": RUN}, {"compute"}, 6),
    "both": ({}, {"build_instance": RUN, "apply_router": RUN}, {"l3", "compute"}, 6),
    "stated": ({}, {"roles": "compute", "apply_router": RUN, "report_interval": 2}, {"compute"}, 2),
}


@pytest.mark.parametrize(("shared", "own", "roles", "interval"), DEFAULTS.values(), ids=DEFAULTS)
def test_computed_defaults(tmp_path, shared, own, roles, interval):
    path = write_config(tmp_path / "agent.conf", {"DEFAULT": shared, "moorage_agent": own})
    conf = config.new_config()
    settings.register(conf)
    loaded = settings.load(config.read_config(conf, [f"--config-file={path}"]))
    assert (loaded.roles, loaded.report_interval) == (roles, interval)


@pytest.mark.parametrize(
    ("action", "configurations", "timeout"),
    [
        ("build_instance", {}, 120),
        ("migrate_instance", {"moves": True, "evacuates": False}, 3600),
    ],
)
def test_only_an_agent_that_can_migrate_says_so(tmp_path, action, configurations, timeout):
    path = write_config(tmp_path / "c", {"moorage_agent": {action: RUN}})
    settings.register(conf := config.new_config())
    loaded = settings.load(config.read_config(conf, [f"--config-file={path}"]))
    assert loaded.state("compute")["configurations"] == configurations
    assert loaded.timeouts == {action: timeout}


def test_an_executable_under_an_unknown_home_is_refused_by_name(tmp_path):
    path = write_config(tmp_path / "c", {"moorage_agent": {"apply_router": "~no-such-user/x"}})
    settings.register(conf := config.new_config())
    with pytest.raises(InvalidConfiguration, match="apply_router"):
        settings.load(config.read_config(conf, [f"--config-file={path}"]))


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"moorage_agent": {"remove_ruoter": "x"}}, "did you mean remove_router"),
        ({"moorage-agent": {"roles": "l3"}}, "unknown section"),
        ({"DEFAULT": {"apply_router": "x"}}, "did you mean .moorage_agent. apply_router"),
        ({"moorage_agent": {"sync_chunk_size": "s3cret"}}, "line 2, column 19: .* whole number$"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, sections, words):
    path = write_config(tmp_path / "c", sections)
    settings.register(conf := config.new_config())
    with pytest.raises(InvalidConfiguration, match=words):
        settings.load(config.read_config(conf, [f"--config-file={path}"]))


def test_the_options_of_neutrons_agent_count_where_it_has_them(tmp_path):
    shared = {"agent_mode": "dvr", "handle_internal_only_routers": False}
    sections = {
        "DEFAULT": shared | {"gateway_external_network_id": "public"},
        "AGENT": {"availability_zone": "west", "root_helper": "sudo"},
        "moorage_agent": {"agent_mode": "dvr_snat"},
    }
    path = write_config(tmp_path / "l3_agent.ini", sections)
    settings.register(conf := config.new_config())
    state = settings.load(config.read_config(conf, [f"--config-file={path}"])).state("l3")
    assert state["availability_zone"] == "west"
    assert state["configurations"] == sections["DEFAULT"] | {"agent_mode": "dvr_snat"}
