"""The programs recover by themselves from a lost exchange, a lost queue and a lost node."""

import contextlib
import socket
import time

import amqp
import oslo_messaging
import pytest

from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable
from tests.harness import host, request
from tests.integration import services
from tests.integration.link import Link
from tests.integration.peers import L3Agent
from tests.integration.private_broker import PrivateCluster, free_ports, url_of
from tests.integration.programs import cli_error, cli_json
from tests.integration.rig import wait
from tests.integration.stock_cloud import placed

SOON = 25  # seconds. RabbitMQ itself gives up on a dead queue only after 64.


@pytest.fixture(scope="module")
def whole_cluster(tmp_path_factory):
    with PrivateCluster(tmp_path_factory.mktemp("cluster")) as private:
        yield private


@pytest.fixture
def cluster(whole_cluster):
    """Name it last, so that it is whole again before a cloud's queues are deleted."""
    yield whole_cluster
    whole_cluster.start()


def is_answered(cloud):
    with contextlib.suppress(DaemonUnreachable), Client.from_config(cloud.config) as client:
        return client.ping(1)


@pytest.mark.parametrize("lost", ["exchange", "queues"])
def test_a_deleted_exchange_or_queue_comes_back(cloud_on, broker, lost):
    cloud, stock_agent = cloud_on(broker), L3Agent()
    records, first_event = cloud.run_agent("own"), cloud.follow("agent.up")
    cloud.serve("l3_agent", "stock", stock_agent)
    with cloud.amqp.clone() as connection:
        channel = connection.channel()
        if lost == "exchange":
            channel.exchange_delete("moorage")
        else:
            for queue in ("moorage", "notifications.info", "l3_agent.own"):
                channel.queue_delete(queue)

        def is_heard():  # by a stock client, which binds no queue
            with contextlib.suppress(oslo_messaging.MessagingException):
                return cloud.client.prepare(timeout=0.5).call({}, "ping")

        wait(is_heard, SOON)
        time.sleep(1.5)  # for `moorage events` to bind again
        cloud.agent("stock")
        routers = cloud.routers(2)
        wait(lambda: sorted([*records(), *stock_agent.added]) == sorted(routers), SOON)
        assert first_event()["host"] == "stock"
    listener = cloud.listen()
    wait(lambda: {each["router_id"] for each in listener.events("router.bound")} == set(routers))


@pytest.mark.parametrize("trouble", ["refusing", "silent"])
def test_one_host_of_three_being_down_holds_no_command_up(cloud_on, broker, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if trouble == "silent" else free_ports(1)[0]
        scheme, _, rest = broker.partition("://")
        own, _, vhost = rest.partition("/")
        url = f"{scheme}://guest:guest@127.0.0.1:{port},{own},{own}/{vhost}"
        cloud = cloud_on(broker, is_stock=False, DEFAULT={"transport_url": url})
        for _ in range(12):  # each takes the hosts in an order of its own
            with Client.from_config(cloud.config) as client:
                assert client.ping()
        cloud.daemons[0].terminate()
        cloud.daemons[0].wait()
        assert "No daemon answered within 3 s" in cli_error("--config-file", cloud.config, "ping")


def test_classic_queues_on_a_dead_node_behind_a_load_balancer(cloud_on, cluster):
    doomed, survivor, _ = cluster.nodes
    with contextlib.closing(Link(doomed.port)) as balancer:
        url = url_of(balancer.port)
        cloud = cloud_on(survivor.url, is_stock=False, DEFAULT={"transport_url": url})
        records = cloud.run_agent("lives")
        with services.amqp_connection(doomed.url) as connection:
            for queue, route in [("l3_agent.gone", None), ("pool", "notifications.info")]:
                cloud.queues.add(queue)
                connection.default_channel.queue_declare(queue, auto_delete=False)
                connection.default_channel.queue_bind(queue, "moorage", route or queue)
        cloud.call("report_state", agent_state={"host": "gone", "agent_type": "L3 agent"})
        cloud.place(ids=["unread"])
        cloud.daemons[0].terminate()
        cloud.daemons[0].wait()
        cloud.cast("update_inventory", hosts=[host("stranded")])

        doomed.stop(kill=True)
        balancer.lead_to(survivor.port)
        cloud.spawn()
        wait(lambda: is_answered(cloud), SOON)
        cloud.cast("select_destinations", **request(ids=["meanwhile"]))
        for _ in range(2):
            cloud.routers(2)
        assert len(cloud.routers_on("lives")) == 2
        wait(lambda: records() == cloud.routers_on("lives"), SOON)

        def has_cast():
            with contextlib.suppress(amqp.NotFound):  # between its deletion and its new declaration
                return cloud.waiting("l3_agent.gone")

        wait(has_cast, SOON)
        listener = cloud.listen(url=survivor.url)
        wait(lambda: placed(listener) == {"unread", "meanwhile"}, SOON)

        doomed.start()
        wait(lambda: "stranded" in cloud.used(), SOON)
        cloud.daemons[1].terminate()
        assert cloud.daemons[1].wait() == 0
        assert "moorage.standby" not in survivor.ctl("list_queues", "name")


@contextlib.contextmanager
def all_on_the_first_node(cloud_on, cluster, **options):
    """Gives a cloud whose URL names each node, and its agent's routers."""
    first, *others = cluster.nodes
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(contextlib.closing(Link(each.port))) for each in others]
        sections = {
            "DEFAULT": {"transport_url": url_of(first.port, *(link.port for link in links))},
            "oslo_messaging_rabbit": options,
        }
        with links[0].cut(), links[1].cut():
            cloud = cloud_on(others[0].url, is_stock=False, **sections)
            records = cloud.run_agent("a")
            cloud.place(ids=["before"])
        yield cloud, records


@pytest.mark.parametrize("is_quorum", [False, True], ids=["default options", "quorum queues"])
def test_running_programs_outlast_their_node(cloud_on, cluster, is_quorum):
    with all_on_the_first_node(cloud_on, cluster, rabbit_quorum_queue=is_quorum) as (
        cloud,
        records,
    ):
        cluster.nodes[0].stop(kill=True)
        wait(lambda: is_answered(cloud), SOON)
        cloud.cast("select_destinations", **request(ids=["after"]))
        routers = set(cloud.routers())
        wait(lambda: records() == routers, SOON)
        assert cli_json("--config-file", cloud.config, "host", "list")[0]["host"] == "only"
        listener = cloud.listen(url=cluster.nodes[1].url)
        wait(lambda: placed(listener) == {"before", "after"}, SOON)


def test_a_durable_notification_queue_is_awaited_and_holds_no_cast_up(cloud_on, cluster):
    doomed, survivor, _ = cluster.nodes
    options = {"amqp_durable_queues": True}
    cloud = cloud_on(survivor.url, is_started=False, is_stock=False, oslo_messaging_rabbit=options)
    with services.amqp_connection(doomed.url) as connection:
        connection.default_channel.queue_declare(
            "notifications.info", durable=True, auto_delete=False
        )
    cloud.start()
    records = cloud.run_agent("a")
    doomed.stop(kill=True)
    routers = set()
    for _ in range(2):
        routers.update(cloud.routers())
        wait(lambda: records() == routers, SOON)
    wait(lambda: "holds the queue notifications.info does not answer" in cloud.log())
    doomed.start()
    listener = cloud.listen()
    wait(lambda: {each["router_id"] for each in listener.events("router.bound")} == routers)


def test_each_call_is_answered_while_the_daemons_former_node_is_silent(cloud_on, cluster):
    with all_on_the_first_node(cloud_on, cluster) as (cloud, _), cluster.nodes[0].frozen():
        wait(lambda: is_answered(cloud), 40)
        for _ in range(6):
            with Client.from_config(cloud.config, timeout=10) as client:
                assert client.list_hosts()[0]["host"] == "only"


def test_each_call_is_answered_after_a_daemon_has_died_with_its_silent_node(cloud_on, cluster):
    doomed, survivor, _ = cluster.nodes
    cloud = cloud_on(survivor.url, is_stock=False, database="mysql")
    cloud.spawn(OS_DEFAULT__TRANSPORT_URL=doomed.url)
    wait(lambda: sum(each["consuming"] for each in cloud.call("list_daemons")) == 2, 60)
    with doomed.frozen():
        cloud.daemons[1].kill()
        wait(lambda: all(is_answered(cloud) for _ in range(8)), 40)
