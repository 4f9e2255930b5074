"""Reads the reports of Neutron's own L3 agents, and notices when one has missed a cast."""

from typing import NamedTuple

from moorage.records import Json, Record


class Report(Record, frozen=True):
    """The envelope in which Neutron's agents send their state."""

    agent_state: Json


class ResourceCounts(NamedTuple):
    """What an agent runs, counted under the names in its report's `configurations`."""

    routers: int
    ex_gw_ports: int
    interfaces: int
    floating_ips: int


class Drift:
    """Compares reported counts with expected ones, since these agents never sync unasked."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[list[int], int]] = {}

    def needs_sync(self, host: str, configurations: Json, expected: ResourceCounts) -> bool:
        """Returns True at the 2nd, 4th, 8th... report in a row with the same differences.

        A busy agent's differences change with each report, so it is left alone. The growing
        interval keeps an agent that cannot build one router from rebuilding the rest all the time.
        """
        gaps = [
            reported - count if isinstance(reported := configurations.get(name), int) else 0
            for name, count in expected._asdict().items()
        ]
        earlier, streak = self._streaks.pop(host, (None, 0))
        if not any(gaps):
            return False
        streak = streak + 1 if gaps == earlier else 1
        self._streaks[host] = gaps, streak
        return streak > 1 and streak.bit_count() == 1
