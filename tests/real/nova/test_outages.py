"""moorage as Nova's only scheduler, while Keystone, a cell or its own database fails."""

import contextlib
import json
import time

import pytest
import requests
import sqlalchemy as sa

from tests.integration.link import Link
from tests.integration.programs import cli
from tests.integration.rig import wait
from tests.real.nova.cloud import HOSTS, MOST_OF_A_HOST, hosts_of, locked, moorage_on
from tests.real.nova.stack import keystone
from tests.real.nova.stack.contents import PASSWORD
from tests.real.nova.stack.directory import Stack

pytestmark = pytest.mark.usefixtures("nothing_leaks")


def boots(nova):
    return hosts_of(nova.boot())[0] in HOSTS


def is_recorded(moorage, server):
    return server["host"] in cli(*moorage.options, "why", server["id"]).stdout


def is_refused(nova, token):
    time.sleep(1)  # callers poll it
    url = f"{nova.url('placement')}/resource_providers"
    return requests.get(url, headers={"X-Auth-Token": token}, timeout=60).status_code == 401


@contextlib.contextmanager
def relayed(url):
    """A link to a database server, and the URL that leads through it."""
    with contextlib.closing(Link(url.port or 3306, url.host)) as link:
        yield link, url.set(host="127.0.0.1", port=link.port).render_as_string(hide_password=False)


@pytest.fixture
def short_tokens(nova):
    def restart_keystone(token_life):
        nova.kill(["keystone"])
        nova.command("up", "--token-life", token_life)

    usual = nova.settings["token_life"]
    restart_keystone(20)
    yield
    restart_keystone(usual)


@pytest.fixture
def second_cell(nova, tmp_path):
    """The link between a daemon that starts now and the second cell's database."""
    with nova.moorage(tmp_path):  # Nova's services keep the address that they first use
        nova.boot(host="compute-2")
    nova.clear()
    point = "UPDATE cell_mappings SET database_connection = :url WHERE name = 'cell2'"
    with relayed(sa.make_url(nova.db_url("cell2"))) as (link, url):
        nova.sql("api", point, url=url)
        yield link
        nova.sql("api", point, url=nova.db_url("cell2"))


def test_a_revoked_token_is_replaced(nova, tmp_path):
    user = keystone.ensure(nova, "user", {"name": "placement", "domain_id": "default"})
    with nova.moorage(tmp_path):
        assert boots(nova)
        nova.call("PATCH", f"/users/{user}", {"user": {"password": PASSWORD}}, service="keystone")
        time.sleep(1)  # Keystone also revokes the tokens of the rest of that second
        assert boots(nova)


def test_an_expired_token_is_replaced(nova, short_tokens, tmp_path):
    with nova.moorage(tmp_path):
        assert boots(nova)
        younger = Stack(nova.dir).token()
        wait(lambda: is_refused(nova, younger), 60)
        assert boots(nova)


def test_a_keystone_outage_shows_in_health_and_leaves_nothing_behind(nova, tmp_path):
    with nova.moorage(tmp_path) as moorage:
        assert boots(nova)
        with nova.without("keystone"):
            wait(lambda: moorage.health().status_code == 503, 60)
            instance, answer = nova.command("ask").split()
            assert answer == "NoValidHost"
            assert "Placement" in moorage.ask("why", instance)[0]["reason"]
        assert boots(nova)
        wait(lambda: moorage.health().ok, 60)


def test_a_daemon_that_starts_without_keystone_serves_when_it_is_back(nova, tmp_path):
    with contextlib.ExitStack() as undo:
        with nova.without("keystone"):
            moorage = undo.enter_context(nova.moorage(tmp_path))
            assert moorage.health().status_code == 503
        assert boots(nova)
        wait(lambda: moorage.health().ok, 60)


@pytest.mark.parametrize("fault", [Link.cut, Link.silenced])
def test_a_cell_that_is_down_is_skipped_until_it_is_back(nova, second_cell, tmp_path, fault):
    large = nova.flavor(ram=MOST_OF_A_HOST)
    with nova.moorage(tmp_path) as moorage:
        with fault(second_cell):
            assert hosts_of(nova.boot(2, flavorRef=large)) == ["compute-1", "compute-3"]
            [refused] = nova.boot(flavorRef=large)
            assert refused["status"] == "ERROR"
            assert "cell" in json.dumps(moorage.ask("why", refused["id"]))
            wait(lambda: "cell2" in moorage.health().text, 60)
        assert hosts_of(nova.boot(flavorRef=large)) == ["compute-2"]


def test_a_cell_that_is_down_at_the_start_is_used_when_it_is_back(nova, second_cell, tmp_path):
    with contextlib.ExitStack() as undo:
        with second_cell.cut():
            undo.enter_context(nova.moorage(tmp_path))
            assert "compute-2" not in hosts_of(nova.boot(3))
        assert hosts_of(nova.boot(host="compute-2")) == ["compute-2"]


def test_no_boot_waits_for_moorages_locked_tables(nova, own_database, tmp_path):
    with moorage_on(nova, tmp_path, own_database).running() as moorage:
        with locked(own_database):
            servers = nova.boot(2) + nova.boot()
            assert len(hosts_of(servers)) == 3
        for server in servers:
            wait(lambda server=server: is_recorded(moorage, server), 90)


def test_boots_are_served_while_moorages_database_is_away_at_the_start(
    nova, own_database, tmp_path
):
    with relayed(own_database) as (link, url), contextlib.ExitStack() as undo:
        moorage = moorage_on(nova, tmp_path, url)
        with link.cut():
            undo.enter_context(moorage.running())
            [server] = nova.boot()
            assert server["status"] == "ACTIVE"
        wait(lambda: is_recorded(moorage, server), 90)


def test_a_server_can_be_deleted_while_no_scheduler_runs(nova, tmp_path):
    with nova.moorage(tmp_path):
        [server] = nova.boot(host="compute-1")
    nova.call("DELETE", f"/servers/{server['id']}")  # nova-compute then casts to the schedulers
    wait(lambda: not nova.in_cells("SELECT 1 FROM instances WHERE deleted = 0"), 30)
