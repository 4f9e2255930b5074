"""Finds a broker and databases for the tests, and lends each a private corner of them."""

import contextlib
import os
import socket
import subprocess
import uuid

import docker
import kombu
import pytest
import sqlalchemy

BROKER_VARIABLE = "MOORAGE_TEST_BROKER"
DATABASES = {
    "mysql": "mysql+pymysql://root@127.0.0.1:3306/mysql",
    "postgresql": "postgresql+psycopg2://root@127.0.0.1:5432/postgres",
}


def unavailable(advice):
    """Skips the test, or fails it where the services were promised."""
    if os.environ.get("MOORAGE_TEST_REQUIRE_SERVICES") == "1":
        pytest.fail(advice, pytrace=False)
    pytest.skip(advice)


def private_name():
    return f"moorage_test_{uuid.uuid4().hex[:12]}"


def amqp_connection(url):
    return kombu.Connection(url.replace("rabbit:", "amqp:", 1))


@contextlib.contextmanager
def broker():
    """The transport URL of the first broker to be had: given, local or in a container."""
    with contextlib.ExitStack() as undo:
        url = os.environ.get(BROKER_VARIABLE) or _local_vhost(undo) or _container(undo)
        if not url:
            unavailable(
                "No broker. Run RabbitMQ on 127.0.0.1:5672 with the right to use rabbitmqctl, "
                f"or start Docker, or set {BROKER_VARIABLE}=rabbit://USER:PASSWORD@HOST:PORT/VHOST "
                "to a vhost that the tests may empty."
            )
        yield url


def _local_vhost(undo):
    name = private_name()
    try:
        socket.create_connection(("127.0.0.1", 5672), timeout=2).close()
        _rabbitmqctl("add_vhost", name)
    except (OSError, subprocess.CalledProcessError):
        return None
    undo.callback(_rabbitmqctl, "delete_vhost", name)
    _rabbitmqctl("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
    return f"rabbit://guest:guest@127.0.0.1:5672/{name}"


def _rabbitmqctl(*words):
    subprocess.run(["rabbitmqctl", "-q", *words], check=True, capture_output=True)


def _container(undo):
    try:
        docker.from_env().close()  # it asks the engine for its version
    except docker.errors.DockerException:
        return None
    # Imported late, since it reads Docker's settings as it loads.
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    rabbit = DockerContainer("rabbitmq:3.13-alpine").with_exposed_ports(5672)
    undo.enter_context(rabbit.waiting_for(LogMessageWaitStrategy("Server startup complete")))
    return f"rabbit://guest:guest@{rabbit.get_container_host_ip()}:{rabbit.get_exposed_port(5672)}/"


@contextlib.contextmanager
def database(kind):
    """The SQLAlchemy URL of a new database on the server of that kind."""
    variable, name = f"MOORAGE_TEST_{kind.upper()}", private_name()
    url = sqlalchemy.make_url(os.environ.get(variable) or DATABASES[kind])
    engine = sqlalchemy.create_engine(
        url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    )

    def run(statement):
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    try:
        run(f"CREATE DATABASE {name}")
    except sqlalchemy.exc.OperationalError as error:
        unavailable(f"No database at {url} ({error.orig}). Start it, or set {variable} to a URL.")
    try:
        yield url.set(database=name)
    finally:
        run(f"DROP DATABASE {name}" + (" WITH (FORCE)" if kind == "postgresql" else ""))
