import contextlib
import fcntl
import os
import socket

import pytest

from tests.harness import host
from tests.integration import rig, services
from tests.integration.stock_cloud import StockCloud


@pytest.fixture(scope="session")
def vhost():
    with services.broker() as url:
        yield url


@pytest.fixture
def broker(vhost, tmp_path_factory):
    """The URL of a vhost that no other test uses meanwhile."""
    with (tmp_path_factory.getbasetemp().parent / "moorage-broker.lock").open("w") as lock:
        if os.environ.get(services.BROKER_VARIABLE):  # then all workers have the same one
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield vhost


@pytest.fixture
def bind():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def start(tmp_path, broker):
    """Starts one daemon with the given configuration sections and gives its Cloud."""
    with contextlib.ExitStack() as clouds:

        def start_cloud(**options):
            cloud = clouds.enter_context(contextlib.closing(rig.Cloud(tmp_path, broker, **options)))
            cloud.start()
            return cloud

        yield start_cloud


@pytest.fixture
def prompt_stock_servers(monkeypatch):
    # An idle stock server takes this long to notice that it should stop; 5 s otherwise.
    monkeypatch.setattr("oslo_messaging._drivers.amqpdriver.ACK_REQUEUE_EVERY_SECONDS_MAX", 0.1)


@pytest.fixture
def cloud_on(tmp_path, prompt_stock_servers):
    """Gives a `StockCloud` on the broker of a URL."""
    with contextlib.ExitStack() as clouds:

        def build(url, is_started=True, **sections):
            cloud = clouds.enter_context(contextlib.closing(StockCloud(tmp_path, url, **sections)))
            if is_started:
                cloud.spawn()
                rig.wait(lambda: "Consuming the queue" in cloud.log(), 60)
                cloud.call("update_inventory", hosts=[host("only")])
            return cloud

        yield build
