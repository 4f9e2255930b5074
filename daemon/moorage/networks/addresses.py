"""Tracks which addresses of each subnet are taken."""

import bisect
import ipaddress
from collections import Counter

from moorage.networks.records import Subnet


class Runs:
    """A set of integers as sorted runs, so that the first gap is found by one bisection."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # a reservation and a port may both count a number
        self._edges: list[int] = []  # a run's first number, then the one after its last

    def __bool__(self) -> bool:
        return bool(self._edges)

    def count(self, number: int, change: int) -> None:
        was_held = number in self._counts
        self._counts[number] += change
        if not self._counts[number]:
            del self._counts[number]
        if was_held != (number in self._counts):
            # Adding and removing a number both flip whether there is an edge on each side of it.
            for edge in (number, number + 1):
                index = bisect.bisect_left(self._edges, edge)
                if self._edges[index : index + 1] == [edge]:
                    del self._edges[index]
                else:
                    self._edges.insert(index, edge)

    def first_free(self, start: int) -> int:
        index = bisect.bisect_right(self._edges, start)
        return self._edges[index] if index % 2 else start


class Addresses:
    def __init__(self) -> None:
        self._taken: dict[str, Runs] = {}

    def count(self, subnet_id: str, address: str, change: int) -> None:
        runs = self._taken.setdefault(subnet_id, Runs())
        runs.count(int(ipaddress.ip_address(address)), change)
        if not runs:
            del self._taken[subnet_id]

    def is_free(self, subnet_id: str, address: str) -> bool:
        number = int(ipaddress.ip_address(address))
        return (self._taken.get(subnet_id) or Runs()).first_free(number) == number

    def lowest_free(self, subnet: Subnet) -> str | None:
        runs = self._taken.get(subnet.id) or Runs()
        for pool in subnet.allocation_pools:
            start, end = ipaddress.ip_address(pool.start), ipaddress.ip_address(pool.end)
            if (number := runs.first_free(int(start))) <= int(end):
                return str(type(start)(number))
        return None
