import subprocess
import sys
from pathlib import Path

import pytest

from moorage.placement.rules import Weigher
from tests import ROOT

ETC = ROOT / "etc"


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "my.conf").write_bytes(text.encode())
        return "--config-file", tmp_path / "my.conf", "config", "check"

    return write


def test_the_sample_is_what_the_generator_writes(tmp_path):
    generator = Path(sys.executable).with_name("oslo-config-generator")
    sample = tmp_path / "sample"
    subprocess.run(
        [generator, "--config-file", ETC / "generator.conf", "--output-file", sample], check=True
    )
    assert sample.read_text() == (ETC / "moorage.conf.sample").read_text(), "run `make docs`"


def test_old_names_and_class_paths_are_read_from_a_file_that_windows_saved(moorage, config):
    seen = moorage.json(
        *config(
            "\ufeff[DEFAULT]\r\n\r\nscheduler_default_filters = RamFilter, ComputeFilter\r\n"
            "scheduler_weight_classes = nova.scheduler.weights.ram.RAMWeigher\r\n"
            "scheduler_driver = nova.scheduler.filter_scheduler.FilterScheduler\r\n"
            "ram_weight_multiplier = -1\r\n"
        )
    )
    assert seen["scheduler"]["driver"] == "filter_scheduler"
    assert seen["filter_scheduler"]["enabled_filters"] == ["RamFilter", "ComputeFilter"]
    assert seen["filter_scheduler"]["weight_classes"] == ["RAMWeigher"]
    assert seen["filter_scheduler"]["ram_weight_multiplier"] == -1


@pytest.mark.parametrize(
    "text",
    [
        "[DEFAULT]\ntransport_url = rabbit://me:s3cret@a:5672,me:s3cret@b:5672/vhost",
        "[DEFAULT]\ntransport_url = rabbit://me@corp:x@s3cret@a/",
        "[moorage_database]\nconnection = mysql+pymysql://me:s3,c/s3cret@db/moorage",
        "[moorage_database]\nconnection = postgresql://db/moorage?password=s3cret",
        "[oslo_messaging_notifications]\ntransport_url = rabbit://me:s3cret@a/",
        "[openstack]\ncompute_endpoint_override = http://me:s3cret@nova:8774/",
        "[database]\nconnection = me:s3cret@db/nova",
    ],
)
def test_secrets_are_masked(moorage, config, text):
    shown = moorage.text(*config(text))
    assert "****" in shown
    assert "s3" not in shown


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "[filter_scheduler]\nenabled_filters = RamFiltr",
            "RamFiltr is unknown; did you mean RamFilter",
        ),
        ("[filter_scheduler]\nweight_classes = no.such.Weigher", "no.such.Weigher"),
        ("[scheduler]\ndriver = luck", "luck"),
        ("[DEFAULT]\nagent_down_time = soon", "agent_down_time"),
        ("[DEFAULT]\ntransport_url = kafka://a", "transport_url"),
        ("[metrics]\nweight_setting = cpu", "weight_setting"),
        ("[oslo_messaging_notifications]\ndriver = mesaging", "mesaging"),
        ("[moorage_database]\nconnection = sqlite://", "connection"),
        ("[DEFAULT]\ntransport_url = rabbit://me:pa$word@a/", "$$"),
        ("no section", "my.conf"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(moorage, config, text, words):
    assert words in moorage.error(*config(text))


SECRET_MISTAKES = {
    "[DEFAULT]\nhost = a\ns3cret\n": "line 3, column 1: No ':' or '='",
    "[DEFAULT]\n\n  password = s3cret": "line 3, column 3: Unexpected continuation",
    "[http]\nbind = a\n password = s3cret": "line 2, column 1: [http] bind: an indented option",
    "[s3cret": "line 1, column 1: Invalid section",
    "password = s3cret": "line 1, column 1: a [section] must come",
    "[DEFAULT]\nagent_down_time = 5\n  password = s3cret\n# end": "line 2, column 19: [DEFAULT] ag",
    "[failover]\nmode=s3cret": "line 2, column 6: [failover] mode: it must be one of",
    "[l3]\nserve_neutron_agents = s3cret": "it must be true or false",
    "[DEFAULT]\nscheduler_max_attempts = 0": "line 2, column 26: [scheduler] max_attempts: it must",
    "[openstack]\nimage_endpoint_override = s3cret": "its value is not valid",
    "[DEFAULT]\ntransport_url rabbit://me:s3cret@a/": "transport_url needs =",
    "[DEFAULT]\ntransport_url = rabbit://me:s3cret/x@a/": "not a valid URL",
    "[DEFAULT]\ntransport_url = rabbit://me:/s3cret@a/": "not a valid URL",
    "[DEFAULT]\ntransport_url = //me:s3cret@a/": "not a valid URL",
    "[moorage_database]\nconnection = mysql://me:x@s3cret@db/m": "%40",
    "[moorage_database]\npassword s3cret==": "password is unknown",
    "[neutron_scheduler]\nenabled = 1\nauth_type = password\npassword = a$s3cret": "line 4, col",
}


@pytest.mark.parametrize(("text", "words"), SECRET_MISTAKES.items())
def test_a_mistake_is_located_and_not_quoted(moorage, config, text, words):
    error = moorage.error(*config(text))
    assert words in error
    assert "s3" not in error.rpartition("my.conf")[2]


MISSPELT = {
    "[nova_scheduler]\nmdoe = shadow": "line 2, column 1: [nova_scheduler] mdoe is unknown",
    "[Failover]\nMODE = observe": "did you mean mode?",
    "[failover]\nanything = 1": "[failover] anything is unknown.",
    "[moorage_agent]\naply_router = x": "did you mean apply_router?",
    "[neutron_scheduler]\npasword = x": "did you mean password?",
    "[default]\nhost = a": "[default] is an unknown section; did you mean [DEFAULT]?",
    "[moorage-database]\nconnection = x": "did you mean [moorage_database]?",
    "[moorage_db]\nconnection = x": "did you mean [moorage_database] connection?",
    "[moorage]\nmode = shadow": "did you mean [evacuation] mode or [failover] mode or",
    "[ failover ]\nmode = observe": "did you mean [failover]?",
    "[oslo-messaging-rabbit]\nssl = true": "did you mean [oslo_messaging_rabbit]?",
    "[DEFAULT]\nagent-down-time = 9": "did you mean agent_down_time?",
    "[DEFAULT]\ntransport_uri = x": "did you mean transport_url?",
    "[DEFAULT]\nretry_max = 9": "did you mean [queues] retry_max?",
    "[scheduler]\nenabled_filters = x": "did you mean [filter_scheduler] enabled_filters?",
    "[keystone_authtoken]\nagent_down_time = 9": "did you mean [DEFAULT] agent_down_time?",
    "[filter_scheduler]\nram_weight_multipler = 9": "did you mean ram_weight_multiplier?",
}


@pytest.mark.parametrize(("text", "words"), MISSPELT.items())
def test_a_misspelt_or_misplaced_option_is_refused(moorage, config, text, words):
    assert words in moorage.error(*config(text))


def test_a_folders_files_and_the_environment_are_checked_too(moorage, tmp_path, monkeypatch):
    (tmp_path / "a.conf").write_text("\ufeff[failover]\nmode = observe")
    words = "--config-dir", tmp_path, "config", "check"
    assert moorage.json(*words)["failover"]["mode"] == "observe"
    (tmp_path / "b.conf").write_text("[failover]\nmdoe = act")
    monkeypatch.setenv("OS_HTTP__BINDD", "x")
    error = moorage.error(*words)
    assert "b.conf, line 2, column 1: [failover] mdoe" in error
    assert "the variable OS_HTTP__BINDD: [http] bindd" in error


class GpuWeigher(Weigher):
    multiplier_name, column = "gpu_weight_multiplier", "free_ram_mb"


OTHERS = [
    "[DEFAULT]\nmy_ip = ::1\nreport_interval = 9\ninitial_cpu_allocation_ratio = 4",
    "[DEFAULT]\nnetwork_auto_schedule = true\ndefault_availability_zones = a\nagent_mode = dvr",
    "[DATABASE]\nconnection = x\nbackend = sqlalchemy\n[placement_database]\nconnection = x",
    "[AGENT]\nreport_interval = 9\n[vnc]\nenabled = true\n[quota]\ndriver = x",
    "[filter_scheduler]\npci_weight_multiplier = 2\n[placement]\nos_region_name = a",
    "[neutron_scheduler]\nauth_url = x\ntenant_name = a\ninterface = public\ncafile = x",
    "[site_rules]\nmode = x\npoll_interval = 3",
    f"[filter_scheduler]\nweight_classes = {__name__}.GpuWeigher\ngpu_weight_multiplier = 2",
]


@pytest.mark.parametrize("text", OTHERS)
def test_the_options_of_nova_neutron_keystoneauth_and_plugins_pass(moorage, config, text):
    assert moorage.run(*config(text))[0] == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[DEFAULT]\nstate_path = /srv  # big", "a comment would"),
        ("[DEFAULT]\nstate_path = '/srv' ; big", "a comment would"),
        ("[DEFAULT]\nstate_path = /srv\n  # big", "a comment would"),
        ("[DEFAULT]\nagent_down_time = 9 # s", "a comment would"),
        ("[DEFAULT]\nrouter_auto_schedule = no # yet", "a comment would"),
        ("[openstack]\npassword = a # b", "a comment would"),
        ("[DEFAULT]\nhost = “a”", "curly quotes"),
        ("[DEFAULT]\nmy_ip = 192.0.2.1\n agent_down_time = 9", "remove the indent"),
        ("[DEFAULT]\nhost = a\n agent_down_time: 9", "remove the indent"),
        ("[other]\na = b\n [failover]\nmode = observe", "remove the indent"),
        ('[DEFAULT]\nhost = "a" # not "b"', "a comment would"),
        ("[DEFAULT]\nhost = #none", "a stray"),
        ("[DEFAULT]\nhost == a", "a stray"),
        ('[DEFAULT]\nhost = "a', "a quote that is not closed"),
        ("[DEFAULT]\nhost =\n a", "the indented line"),
        ("[DEFAULT]\nmy_ip = 192.0.2.1\n Agent-Down-Time = 9", "remove the indent"),
        ("[other]\na = b\n [Failover]\nmode = observe", "remove the indent"),
        ("[DEFAULT]\ndefault_availability_zones = a\n b", "lacks a comma"),
        ("[DEFAULT]\ndefault_availability_zones = [a, b]", "no quotes or brackets"),
        ('[DEFAULT]\ndefault_availability_zones = "a", "b"', "no quotes or brackets"),
        ("[DEFAULT]\ncpu_allocation_ratio = nan", "it must be a number"),
        ("[DEFAULT]\nstate_path =", "state_path: it is empty"),
        ("[DEFAULT]\nagent_down_time =", "agent_down_time: it is empty"),
    ],
)
def test_no_setting_is_misread(moorage, config, text, words):
    assert words in moorage.error(*config(text))


@pytest.mark.parametrize(
    "text",
    [
        "[metrics]\nweight_setting =\n  a=1,\n  b=2",
        '[pci]\nalias = {"name": "gpu #1",\n  "vendor_id": "10de", "product_id": "1db4"}',
        "[openstack]\npassword = #a;b#",
        "[filter_scheduler]\naggregate_image_properties_isolation_separator = #",
    ],
)
def test_lines_that_go_on_and_marks_inside_a_value_pass(moorage, config, text):
    assert moorage.run(*config(text))[0] == 0


def test_a_value_may_have_a_hash_and_another_service_a_comment(moorage, config):
    text = "[DEFAULT]\nhost = a#1\nstate_path = '/srv # 2'\nmy_ip = 192.0.2.1 # Nova's"
    found = moorage.json(*config(text))["DEFAULT"]
    assert (found["host"], found["state_path"]) == ("a#1", "/srv # 2")
