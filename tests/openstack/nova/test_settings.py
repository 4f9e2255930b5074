"""nova.conf means to moorage what it means to Nova."""

import datetime

import pytest
import sqlalchemy as sa

from moorage.openstack.nova import engines, placement_api, settings
from moorage.openstack.nova.databases import ApiDatabase, CellMapping
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.placement.policy import Policy
from moorage.service import config_check, configuration
from moorage_rpc.exceptions import InvalidConfiguration
from tests.integration import services
from tests.openstack.nova.captures import CELL, NODES


@pytest.fixture
def load(cloud, tmp_path):
    def with_text(text):
        (path := tmp_path / "nova.conf").write_text(cloud.nova_conf() + text)
        return configuration.load([f"--config-file={path}"])

    return with_text


def names(rules):
    return [each.name for each in rules]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("[DEFAULT]\nmy_ip = 10.0.0.1\n[database]\nconnection = $my_ip", "10.0.0.1"),
        ("[DEFAULT]\nmy_ip = 10.0.0.1\nx = $my_ip\n[database]\nconnection = ${x}", "10.0.0.1"),
        ("[vnc]\nserver_listen = db\n[database]\nconnection = ${vnc.server_listen}", "db"),
        ("[database]\nconnection = $my_ip", "10.9.9.9"),
    ],
)
def test_a_value_may_name_an_option_that_only_nova_has(load, monkeypatch, text, address):
    monkeypatch.setattr("oslo_utils.netutils.get_my_ipv4", lambda: "10.9.9.9")
    assert load(text).database.connection == address


def test_a_value_that_leads_to_itself_is_refused(load):
    with pytest.raises(InvalidConfiguration, match=r"connection: .* leads to itself"):
        load("[DEFAULT]\na = $b\nb = $a\n[database]\nconnection = $a")


def test_dropped_options_apply_only_to_own_requests(load):
    conf = load(
        "[filter_scheduler]\nram_weight_multiplier = 2\n[scheduler]\ndriver = chance\n"
        "[DEFAULT]\nscheduler_default_filters = RamFilter,\n  CoreFilter\n"
        "scheduler_max_attempts = 7"
    )
    own, novas = Policy(conf), NovaScheduler(conf)
    assert names(own.enabled) == ["RamFilter", "CoreFilter"]
    assert (own.driver_name, own.max_attempts) == ("chance", 7)
    assert names(novas.filters) == names(NovaScheduler(load("")).filters)
    assert (novas.policy.driver_name, novas.policy.max_attempts) == ("filter_scheduler", 3)
    assert settings.as_nova_reads(conf).filter_scheduler.ram_weight_multiplier == 2


def test_a_dropped_name_in_a_later_file_does_not_hide_the_current_one(load, tmp_path):
    load("[scheduler]\nmax_attempts = 5")
    (later := tmp_path / "later.conf").write_text("[DEFAULT]\nscheduler_max_attempts = 7")
    conf = configuration.load([f"--config-file={tmp_path}/nova.conf", f"--config-file={later}"])
    assert NovaScheduler(conf).policy.max_attempts == 5


def test_a_leftover_that_is_not_valid_stops_nothing(load):
    conf = load(
        "[scheduler]\ndriver = caching_scheduler\n[DEFAULT]\nscheduler_host_subset_size = 0\n"
        "scheduler_default_filters = TrustedFilter\nscheduler_max_attempts = 7"
    )
    assert config_check.check(conf)["scheduler"]["max_attempts"] == 7
    assert sum("is ignored" in each for each in settings.ignored(conf)) == 3


@pytest.mark.parametrize(
    "text",
    [
        "[DEFAULT]\nservicegroup_driver = mc",
        "[upgrade_levels]\nscheduler = pike",
        "[filter_scheduler]\nweight_classes = site.weights.all_weighers",
        "[filter_scheduler]\navailable_filters = site.filters.all_filters",
        "[placement]\ncafile = /missing/ca.pem",
        "[DEFAULT]\nscheduler_default_filters = RamFilter\n[filter_scheduler]\nenabled_filters = X",
    ],
)
def test_what_cannot_be_honoured_stops_the_start_by_name(load, text):
    option = text.rpartition("\n")[2].partition(" ")[0]
    with pytest.raises(InvalidConfiguration, match=option):
        config_check.check(load(text))


@pytest.mark.parametrize(("interval", "is_up"), [(10, False), (59, False), (60, True), (120, True)])
def test_a_long_report_interval_raises_the_down_time(load, cloud, interval, is_up):
    then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=90)
    cloud.sql(CELL, f"UPDATE services SET last_seen_up = '{then:%Y-%m-%d %H:%M:%S.%f}'")
    state = NovaScheduler(load(f"[DEFAULT]\nreport_interval = {interval}")).state
    state.refresh(full=True)
    table = state.cluster.table
    assert table.up[table.row_of[state.nodes[NODES["compute-1"]].id]] == is_up


@pytest.mark.parametrize(("stated", "ratio"), [("", 16), ("0", 16), ("2", 2), ("4", 4)])
def test_the_initial_ratio_applies_unless_a_ratio_is_set(load, stated, ratio):
    line = f"cpu_allocation_ratio = {stated}" if stated else ""
    conf = load(f"[DEFAULT]\ninitial_cpu_allocation_ratio = 16\n{line}")
    assert settings.as_nova_reads(conf).cpu_allocation_ratio == ratio


@pytest.mark.parametrize(
    ("written", "base", "password"),
    [
        ("{password}", "mysql://a:b@db/c", "b"),
        ("x{y", "mysql://a:b@db/c", "x{y"),
        ("{x}", "", "{x}"),
    ],
)
def test_a_brace_in_a_cell_s_password_need_not_be_a_placeholder(load, written, base, password):
    api = ApiDatabase(load(f"[database]\nconnection = {base}"))
    cell = CellMapping("uuid", "name", f"mysql://nova:{written}@127.0.0.1:1/cell", False)
    assert api.open_cell(cell)._engine.url.password == password


def test_a_template_needs_the_url_that_fills_it_in(load):
    cell = CellMapping("uuid", "name", "mysql://nova:{password}@127.0.0.1:1/cell", False)
    with pytest.raises(InvalidConfiguration, match=r"\[database\] connection"):
        ApiDatabase(load("")).open_cell(cell)


def test_the_options_of_a_connection_reach_the_server(load):
    options = load(
        "[database]\nmysql_wsrep_sync_wait = 1\nconnection_parameters = charset=latin1"
    ).database
    with services.database("mysql") as url:
        url = url.set(drivername="mysql", query={"plugin": "dbcounter"})
        engine = engines.create_engine("a cell", url.render_as_string(False), options)
        with engine.connect() as connection:
            asked = sa.text("SELECT @@wsrep_sync_wait, @@character_set_client")
            assert connection.execute(asked).one() == (1, "latin1")
        engine.dispose()


@pytest.mark.parametrize("query", ["ssl_ca=/missing/ca.pem", "colour=red"])
def test_a_parameter_that_cannot_be_used_is_named(load, query):
    url = f"mysql://nova:SECRET@127.0.0.1:1/nova?{query}"
    with pytest.raises(InvalidConfiguration, match=query.partition("=")[0]) as caught:
        engines.create_engine("a cell", url, load("").database).connect()
    assert "SECRET" not in str(caught.value)


def test_the_versions_of_placement_are_ignored(load):
    adapter = placement_api.connect(load("version = 7\nmin_version = 8\nmax_version = 9"))
    assert (adapter.version, adapter.min_version, adapter.max_version) == (None, None, None)


def test_each_file_means_its_own_state_path(load, tmp_path):
    load(
        "[DEFAULT]\nstate_path = /nova\n"
        "[database]\nconnection = $state_path ${state_path} $$state_path"
    )
    (later := tmp_path / "later.conf").write_text(
        "[DEFAULT]\nstate_path = /own\n[moorage_database]\nconnection = sqlite:///$state_path/db"
    )
    conf = configuration.load([f"--config-file={tmp_path}/nova.conf", f"--config-file={later}"])
    assert conf.database.connection == "/nova /nova $state_path"
    assert (conf.state_path, conf.moorage_database.connection) == ("/own", "sqlite:////own/db")
