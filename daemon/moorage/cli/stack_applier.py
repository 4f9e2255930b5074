"""Applies a template in steps, so that a resource can use the address of one made before it."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

from moorage.cli.heat.placeholders import subjects_in
from moorage.cli.heat.reading import Facts
from moorage.cli.heat.stack import Stack
from moorage.cli.heat.translate import size_servers
from moorage.cli.heat.validation import check_for_openstack
from moorage.masking import masking
from moorage.records import Json
from moorage_rpc.client import Client
from moorage_rpc.exceptions import MoorageError, StackNotFound

_BUILT = ("ACTIVE", "UPDATING")


class StackApplier:
    """One `template apply`: `try_out`, then `apply`, and then `store_outputs`."""

    def __init__(
        self,
        client: Client,
        name: str,
        translate: Callable[[Facts], Stack],
        flavors: Mapping[str, Json] | None,
        options: Json,
    ) -> None:
        """`options` are the fields of `StackSpec` that the command line gives."""
        self._client, self._name, self._translate = client, name, translate
        self._flavors, self._options = flavors, options
        self._is_openstack = client.show_server_backend() == "openstack"
        self._generated: Json = {}
        self.stack = self._read(settled=None)

    def try_out(self) -> Json:
        """Has the daemon check all that it can, and say what would change. Changes nothing."""
        stack = self.stack
        return self._send(stack.request(stack.later(is_trial=True)), dry_run=True)

    def apply(self, remove: list[Json], settle: Callable[[str], Json]) -> Json:
        """Sends each step once the servers that it needs are ready. Gives the last reply."""
        sent: dict[str, Json] = {}
        settled: set[str] = set()
        if self._facts.servers:  # they may be about to change, so their addresses do not count
            self.stack = self._read(settled)
        while True:
            stack, later = self.stack, self.stack.later()
            earlier = [name for name, each in sent.items() if stack.servers.get(name) == each]
            request = stack.request(later, earlier)
            reply = self._send(request | {"remove": remove})
            if not later:
                return reply
            sent |= {name: stack.servers[name] for name in request["servers"]}
            needed = subjects_in([stack.parts, stack.servers], "later") & sent.keys()
            for name in sorted(needed):
                self._refuse_if_failed(name, settle(stack.servers[name]["name"]))
            self.stack = self._read(settled := settled | needed)
            if self.stack.later() == later and not needed:
                raise MoorageError(f"{stack.file}: {', '.join(later)} need each other's values")

    def store_outputs(self, settled: Collection[str]) -> Json:
        """Works the outputs out from what has been made, and from the `settled` servers."""
        if subjects_in(self.stack.outputs, "later") or settled:
            self.stack = self._read(settled)
        outputs = {key: self.stack.secrets.shown(v) for key, v in self.stack.outputs.items()}
        self._client.set_stack_outputs(self._name, outputs)
        return outputs

    def _refuse_if_failed(self, resource: str, server: Json) -> None:
        if server["fault"]:
            raise MoorageError(
                f"{self.stack.places[resource]}: {server['fault']}; what needs this server has "
                "not been applied"
            )

    def _read(self, settled: Collection[str] | None) -> Stack:
        """Translates the template with what the daemon has now. None stands for every server."""
        facts = self._fetch()
        servers = {k: v for k, v in facts.servers.items() if settled is None or k in settled}
        self._facts = dataclasses.replace(facts, servers=servers)
        stack = self._translate(self._facts)
        stack.refuse_unset()
        if self._is_openstack:
            check_for_openstack(stack)
        if self._flavors is not None or not self._is_openstack:
            size_servers(stack, self._flavors or {})
        return stack

    def _fetch(self) -> Facts:
        try:
            stored = self._client.show_stack(self._name)
        except StackNotFound:
            return Facts(self._generated)
        self._generated = stored["generated"] | self._generated
        networks = [] if self._is_openstack else self._client.list_networks()
        # What is about to be deleted may come back with another address.
        leaving = {each["id"] for each in stored["members"] if each["is_leaving"]}
        return Facts(
            self._generated,
            {each["id"]: each for each in networks},
            {subnet["id"]: subnet for each in networks for subnet in each["subnets"]},
            {key: each for key, each in stored["ports"].items() if key not in leaving},
            {key: each for key, each in stored["floating_ips"].items() if key not in leaving},
            {key: each for key, each in stored["servers"].items() if each["status"] in _BUILT},
        )

    def _send(self, request: Json, dry_run: bool = False) -> Json:
        with masking(self.stack.secrets.texts):
            try:
                return self._client.apply_stack(request | self._options, dry_run)
            except MoorageError as error:  # a remote error's message cannot be changed in place
                raise MoorageError(f"{self.stack.file}: {error}") from None
