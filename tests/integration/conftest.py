import contextlib
import fcntl
import os

import pytest

from tests.integration import rig, services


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
def start(tmp_path, broker):
    """Starts one daemon with the given configuration sections and gives its Cloud."""
    with contextlib.ExitStack() as clouds:

        def start_cloud(**options):
            cloud = clouds.enter_context(contextlib.closing(rig.Cloud(tmp_path, broker, **options)))
            cloud.start()
            return cloud

        yield start_cloud
