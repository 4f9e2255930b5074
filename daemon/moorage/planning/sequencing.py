"""Turns a draft into moves of real instances, in an order that the filters allow."""

import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from moorage.placement.table import Rows
from moorage.planning.draft import Draft
from moorage.planning.survey import Modelled, Mover, Survey
from moorage.planning.trial import Trial


class _Waiting(NamedTuple):
    mover: Mover
    kind: int
    is_parked: bool = False


class Sequencer:
    """Makes a draft's moves in a trial. An instance that finds no host stays where it is."""

    def __init__(
        self, survey: Survey, trial: Trial, modelled: Modelled, draft: Draft, deadline: float
    ) -> None:
        self._survey, self._trial, self._draft, self._deadline = survey, trial, draft, deadline
        self._model, self._movers = modelled
        self._room = self._model.room.copy()  # now, and not at the end
        self._takes = draft.net.clip(0).T.copy()  # by kind and host: those still to come
        self._most_steps = len(trial.steps) + self._model.budget
        self._random = np.random.default_rng(0)
        self._refusals = defaultdict[Mover, set[int]](set)

    def run(self) -> bool:
        """Returns whether every move of the draft was made."""
        queues = self._queues()
        while any(queues) and self._may_go_on():
            if any(self._send_all(queue) for queue in queues):
                continue
            # All that are left wait for each other, or are refused by the hosts meant for them.
            if not any(self._divert_all(queue) for queue in queues) and not self._park(queues[0]):
                for waiting in (each for queue in queues for each in queue):
                    self._survey.bar(waiting.mover, sorted(self._refusals[waiting.mover]))
                return False
        return not any(queues)

    def _may_go_on(self) -> bool:
        return len(self._trial.steps) < self._most_steps and time.monotonic() < self._deadline

    def _queues(self) -> list[list[_Waiting]]:
        """Chooses the instances: those that make way, those with few choices, and the rest."""
        net = self._draft.net
        makes_way = net.max(1, initial=0) > 0
        queues: list[list[_Waiting]] = [[], [], []]
        for host, kind in np.argwhere(net < 0).tolist():
            movers = sorted(self._movers[host, kind], key=lambda each: each.group is not None)
            for mover in movers[: -net[host, kind]]:
                number = 0 if makes_way[host] else 1 if mover.group else 2
                queues[number].append(_Waiting(mover, kind))
        queues[0].sort(key=lambda each: not each.mover.group)
        return queues

    def _send_all(self, queue: list[_Waiting]) -> bool:
        """Sends instances to hosts that the draft has for their kind. Says whether any went."""
        before = len(queue)
        queue[:] = [each for each in queue if not (self._may_go_on() and self._send(each))]
        return len(queue) < before

    def _divert_all(self, queue: list[_Waiting]) -> bool:
        before = len(queue)
        queue[:] = [each for each in queue if not (self._may_go_on() and self._divert(each))]
        return len(queue) < before

    def _send(self, waiting: _Waiting) -> bool:
        kind = waiting.kind
        hosts = self._with_room(self._takes[kind].nonzero()[0], kind)
        is_last = self._model.is_last[hosts, kind]
        if len(hosts) and is_last.all() and self._divert(waiting, may_be_last=False):
            return True
        # In random order, since moves to different hosts can run at the same time.
        target = self._move(waiting, hosts[np.argsort(self._random.random(len(hosts)) + is_last)])
        if target is not None:
            self._takes[kind, target] -= 1
        return target is not None

    def _divert(self, waiting: _Waiting, may_be_last: bool = True) -> bool:
        """Sends an instance to a host that the draft leaves room on, and frees one meant for it."""
        draft, kind = self._draft, waiting.kind
        hosts = self._with_room(draft.takers(kind).nonzero()[0], kind)
        is_last = self._model.is_last[hosts, kind]
        hosts = hosts[np.argsort(is_last, kind="stable")] if may_be_last else hosts[~is_last]
        if (target := self._move(waiting, hosts)) is None:
            return False
        draft.shift(target, kind, 1)
        meant = self._takes[kind].nonzero()[0]
        blocked = np.setdiff1d(meant, self._with_room(meant, kind))
        unneeded = int([*blocked, *meant[self._model.is_last[meant, kind]], *meant][0])
        self._takes[kind, unneeded] -= 1
        draft.shift(unneeded, kind, -1)
        return True

    def _park(self, queue: list[_Waiting]) -> bool:
        """Breaks a circle by one more move: an instance waits on a host that has room for now."""
        for index, waiting in enumerate(queue):
            mover, kind, is_parked = waiting
            if not is_parked and self._takes[kind].any() and self._may_go_on():
                hosts = self._with_room(self._model.allowed[:, kind].nonzero()[0], kind)
                is_awaited = self._takes[:, hosts].any(0)
                host = self._move(waiting, hosts[np.argsort(is_awaited, kind="stable")])
                if host is not None:
                    queue[index] = _Waiting(mover._replace(host=host), kind, is_parked=True)
                    return True
        return False

    def _with_room(self, hosts: Rows, kind: int) -> Rows:
        return np.asarray(hosts[(self._room[hosts].clip(0) >= self._model.sizes[kind]).all(1)])

    def _move(self, waiting: _Waiting, hosts: Rows) -> int | None:
        mover, size = waiting.mover, self._model.sizes[waiting.kind]
        if (row := self._trial.move(mover.uuid, mover.needs, self._survey.rows[hosts])) is None:
            self._refusals[mover].update(hosts[hosts != mover.host].tolist())
            return None
        target = int(self._survey.place_of[row])
        self._room[mover.host] += size
        self._room[target] -= size
        return target
