"""Heartbeats and the leader's periodic check, second by second, on an `App`'s stopped clock."""

from moorage.agents.silence import Doubt
from tests.harness import message


class Watch:
    def __init__(self, app, hosts, agent_type="L3 agent", **configurations):
        self.app, self._state = app, {"agent_type": agent_type, "configurations": configurations}
        self.ids = {host: app.agent(host, agent_type, **configurations) for host in hosts}
        self.silent = set()

    def run(self, seconds, is_broker_up=True):
        app = self.app
        for _ in range(seconds):
            beating = [host for host in self.ids if is_broker_up and host not in self.silent]
            states = [self._state | {"host": host} for host in beating]
            app.deliver(*(message("report_state", agent_state=state) for state in states))
            with app.store.writing() as tx:
                agents = app.components.agents
                proof = agents.proof("heartbeats", 1)
                if is_broker_up and tx.now - proof.checked_at <= 3:
                    proof = proof.with_window(proof.checked_at, tx.now).checked(tx.now, None, 2)
                else:
                    proof = proof.after_outage(tx.now).checked(tx.now, Doubt.BROKER_AWAY, 2)
                agents.declare_deaths(tx, tx.put(agents.proofs, proof))
                app.components.failover.check(tx, proof)
                app.components.agent_watch.note_proof(proof)
                app.components.evacuation.check(tx)
            app.settle(1)

    def kill(self, hosts):
        self.silent.update(hosts)
        self.run(10)

    def revive(self, hosts):
        self.silent.difference_update(hosts)
        self.run(1)

    def loads(self):
        return [len(self.app.call("list_router_ids_on_host", host=host)) for host in self.ids]

    def waits(self):
        return [task["waiting_for"] for task in self.app.tasks()]
