"""Finds the aggregates of the hosts that can reach a request's routed networks."""

from collections.abc import Iterator, Sequence
from typing import Any

from moorage.openstack.http import all_pages, neutron_service, path
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.spec import NetworkRequest
from moorage.records import Json
from moorage_rpc.exceptions import NoValidHost


class Segments:
    """Asks Neutron for segments. Each is a provider, whose aggregates Placement lists."""

    def __init__(self, adapter: Any) -> None:
        self._neutron = neutron_service(adapter)

    def check(self) -> None:
        """Raises `CloudUnreachable` unless Neutron answers, and takes the credentials."""
        self._get("subnets", limit=1, fields="id")

    def aggregates(
        self, networks: Sequence[NetworkRequest], placement: PlacementApi
    ) -> list[frozenset[str]]:
        """Returns a set for each routed network. A host must be in one aggregate of each set."""
        found = (frozenset(self._aggregates(each, placement)) for each in networks)
        return [each for each in found if each]

    def _aggregates(self, network: NetworkRequest, placement: PlacementApi) -> Iterator[str]:
        for subnet in self._subnets(network):
            if segment := subnet.get("segment_id"):
                if not (uuids := placement.of_provider(segment, "aggregates")):
                    raise NoValidHost(
                        f"Placement has no aggregate for the segment {segment} of the subnet "
                        f"{subnet['id']}."
                    )
                yield from uuids

    def _subnets(self, network: NetworkRequest) -> list[Json]:
        """Returns the subnet of a port's first address, or else all subnets of the network."""
        network_id = network.network_id
        if network.port_id:
            port = self._get("ports", network.port_id)["port"]
            if addresses := port["fixed_ips"]:
                return [self._get("subnets", addresses[0]["subnet_id"])["subnet"]]
            network_id = port["network_id"]
        if not network_id:
            return []
        query = {"network_id": network_id, "fields": ["id", "segment_id"]}
        return list(all_pages(lambda page: self._get("subnets", **page), "subnets", query))

    def _get(self, *parts: str, **query: Any) -> Json:
        return self._neutron.expect("GET", path(*parts), params=query) or {}
