"""A cloud whose failover a test can try again and again, while some part of it is in trouble."""

import contextlib

import oslo_messaging

from tests.integration.rig import Cloud, new_id, wait


class TroubledCloud(Cloud):
    """Its one steady agent must never be taken for dead."""

    def __init__(self, folder, url, **sections):
        sections["DEFAULT"] = {"agent_down_time": 4}
        super().__init__(folder, url, failover={"max_down_fraction": 1.0}, **sections)

    def join(self, database=None, **variables):
        """Starts a daemon, perhaps with its own way to the database, and waits till it consumes."""
        if database:
            variables["OS_MOORAGE_DATABASE__CONNECTION"] = database.render_as_string(False)
        log = self.folder / f"daemon-{len(self.daemons)}.log"
        daemon = self.spawn(**variables)
        wait(lambda: "Consuming the queue" in log.read_text(), 60)
        return daemon

    def consumers(self):
        with self.amqp.clone() as connection:
            return connection.channel().queue_declare("moorage", passive=True).consumer_count

    def answers(self, method, seconds=2, **arguments):
        with contextlib.suppress(oslo_messaging.MessagingTimeout):
            self.client.prepare(timeout=seconds).call({}, method, **arguments)
            return True
        return False

    def doomed_agent(self):
        """Gives the name of a new agent that has a router."""
        self.agent("steady")
        name = f"doomed-{new_id()[:8]}"
        self.agent(name)
        while not self.routers_on(name):
            self.routers()
        return name

    def await_failover(self, name, seconds=40):
        """It watches the notifications, since a call could go to a daemon that is in trouble."""
        wait(lambda: name in {each["host"] for each in self.events("router.unbound")}, seconds)
        assert "steady" not in {each["host"] for each in self.events("agent.down")}

    def fail_over(self):
        self.silence(name := self.doomed_agent())
        self.await_failover(name)
