"""The periodic check on the daemon's own socket, where the prober's link never fails."""

import threading

from moorage.db.leadership import Term
from moorage.messaging.amqp.topology import OWN_QUEUE
from moorage.messaging.socket.hub import Hub
from moorage.service.liveness import LivenessCheck
from tests.harness import configuration
from tests.integration.rig import wait
from tests.routers.watch import Watch


def test_silence_counts_for_nothing_once_the_socket_has_kept_callers_out(app, tmp_path):
    hub, agents = Hub(tmp_path, app.dispatcher), app.components.agents
    with app.store.writing() as tx:
        term = Term(app.membership, app.membership.renew(tx, hub.session))
        proof = agents.proof(LivenessCheck.NAME, 1).with_window(tx.now - 50, tx.now - 1)
        tx.put(agents.proofs, proof.linked(tx.now))
    conf = configuration(failover={"check_interval": 0.05})
    check = LivenessCheck(conf, app.components, app.membership, lambda: hub, OWN_QUEUE)
    checking = threading.Thread(target=check.run, args=[term])
    checking.start()
    try:
        wait(lambda: agents.proofs.get(check.NAME).checked_at)
        assert agents.proofs.get(check.NAME).windows
        hub._server._on_full()
        wait(lambda: not agents.proofs.get(check.NAME).windows)
    finally:
        term.over.set()
        checking.join()


def test_a_proof_that_is_out_of_date_declares_nobody_dead(make_app):
    watch = Watch(app := make_app(DEFAULT={"agent_down_time": 10}), "abc")
    watch.run(2)
    app.database.now += 30
    with app.store.writing() as tx:
        proof = app.components.agents.proof("heartbeats", 1).with_window(0, tx.now - 10)
        app.components.agents.declare_deaths(tx, proof)
    assert app.events("agent.down") == []
