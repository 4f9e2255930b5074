import re
import subprocess
import sys
from pathlib import Path

import pytest

ETC = Path(__file__).parents[2] / "etc"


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


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        pytest.param("[failover]\nmdoe = observe", ["mode?"], id="misspelt"),
        pytest.param("[Failover]\nMODE = observe", ["mode?"], id="capitals"),
        pytest.param("[DEFAULT]\nretry_max = 9", ["[queues] retry_max?"], id="misplaced"),
        pytest.param("[DEFAULT]\nram_weight_multiplier = 2", [], id="former-place"),
        pytest.param("[DEFAULT]\nnetwork_auto_schedule = true", [], id="neutron's-own"),
        pytest.param("[DEFAULT]\nmy_ip = ::1\n[database]\nconnection = x", [], id="nova's-own"),
    ],
)
def test_an_ignored_option_that_looks_like_a_slip_is_warned_of(moorage, config, text, meant):
    status, _, err = moorage.run(*config(text))
    assert (status, re.findall("is ignored; did you mean (.*)", err)) == (0, meant)
