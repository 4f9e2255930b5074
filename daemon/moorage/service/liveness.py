"""The leader's periodic check: it probes, declares deaths, and starts failovers."""

import contextlib
from collections.abc import Callable

from oslo_config import cfg
from oslo_log import log

from moorage.agents.hearing import Ear, Hearing
from moorage.db.leadership import Membership, Term
from moorage.service import wire
from moorage.service.bus import Outlet
from moorage.service.bus.layout import OWN_QUEUE, Layout
from moorage.service.cloud import Cloud
from moorage_rpc.rabbit import link

LOG = log.getLogger(__name__)

_PROBE_SECONDS = 0.04  # a probe usually needs less; one that needs more counts in the next check


class LivenessCheck:
    NAME = "heartbeats"

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        cloud: Cloud,
        membership: Membership,
        new_outlet: Callable[[], Outlet],
        layout: Layout = OWN_QUEUE,
    ) -> None:
        self._exchange, self._route = layout.probe_route
        self._interval: float = conf.failover.check_interval
        self._cloud, self._membership, self._new_outlet = cloud, membership, new_outlet

    def run(self, term: Term) -> None:
        """An error ends the run, and the next one begins with no silence on record."""
        hearing = Hearing(patience=3 * max(1.0, self._interval))
        with contextlib.closing(self._new_outlet()) as outlet:
            while not term.over.is_set():
                consumers = self._probe(term, outlet, hearing.patience)
                term.over.wait(_PROBE_SECONDS)
                self._judge(term, hearing, consumers)
                # The connection must hear from us more often than a long interval would allow.
                left = self._interval - _PROBE_SECONDS
                while not term.over.wait(min(left, 1.0)) and (left := left - 1.0) > 0:
                    outlet.publish([])

    def _probe(self, term: Term, outlet: Outlet, patience: float) -> int | None:
        with term.reading():
            text = wire.request_text("probe", {"sent_at": term.store.now})
        try:
            outlet.publish([wire.Outgoing(self._exchange, self._route, text, expires_in=patience)])
            return outlet.consumers()
        except link.ERRORS as error:
            LOG.debug("The probe was not sent: %s", error)
            return None

    def _judge(self, term: Term, hearing: Hearing, consumers: int | None) -> None:
        with term.writing() as tx:
            tx.request_id = f"check-{tx.revision}"
            ears = [
                Ear(each.listening_since, each.seen_at, each.last_probe)
                for each in self._membership.records.all()
                if each.listening_since is not None
            ]
            earlier_doubt = hearing.doubt
            hearing.observe(tx.now, ears, consumers)
            if hearing.doubt != earlier_doubt:
                LOG.info(
                    "Heartbeats %s",
                    f"are in doubt: {hearing.doubt}" if hearing.doubt else "are heard",
                )
            term.note_check(tx, self.NAME, self._interval, hearing.doubt)
            self._cloud.agents.declare_deaths(tx, hearing)
            if not self._cloud.neutron_watch:  # which has a hearing of its own
                self._cloud.failover.check(tx, hearing)
