"""What stock agents report, and when a report shows that one has missed a cast. No I/O."""

from typing import NamedTuple

from moorage.records import Json, Record


class Report(Record, frozen=True):
    agent_state: Json


class Tally(NamedTuple):
    """What an agent runs, under the names in its report's `configurations`."""

    routers: int
    ex_gw_ports: int
    interfaces: int
    floating_ips: int


class Drift:
    """A stock agent never syncs unasked, so a lost cast would stay lost."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[list[int], int]] = {}

    def calls_for_sync(self, host: str, configurations: Json, due: Tally) -> bool:
        """True at the 2nd, 4th, 8th... report in a row that is off by the same amounts.

        An agent that is still at work is off by others each time, and one that cannot
        build some router is not made to rebuild the rest at every report.
        """
        gaps = [
            reported - count if isinstance(reported := configurations.get(name), int) else 0
            for name, count in due._asdict().items()
        ]
        earlier, streak = self._streaks.pop(host, (None, 0))
        if not any(gaps):
            return False
        streak = streak + 1 if gaps == earlier else 1
        self._streaks[host] = gaps, streak
        return streak > 1 and streak.bit_count() == 1
