"""Applies a template in steps, so that a resource can use the address of one made before it.

A server's id and addresses may be used only once they are *final*: the server has been applied and
built, or the daemon has said that applying it would leave them as they are.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from moorage.cli.heat.placeholders import subjects_in
from moorage.cli.heat.reading import Facts
from moorage.cli.heat.stack import Stack
from moorage.cli.heat.translate import size_servers
from moorage.cli.heat.validation import check_for_openstack
from moorage.masking import masking
from moorage.records import Json
from moorage_rpc.client import Client
from moorage_rpc.exceptions import MoorageError, StackNotFound


class Trial(NamedTuple):
    """What applying a template would do."""

    actions: dict[str, str]  # for each server, by resource
    left: list[Json]  # the stack's members that the template no longer has
    steady: set[str]  # the servers that would keep their ids and addresses


class StackApplier:
    """One `template apply`: `try_out`, then `apply`, and then `store_outputs`."""

    stack: Stack  # as it was last translated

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
        self._facts, self._final = Facts(), set[str]()

    def try_out(self) -> Trial:
        """Has the daemon check all that it can, and say what would change. Changes nothing."""
        stack = self._read(final=())
        while True:
            # Unknown `user_data` would look like a change to a server that exists.
            new = stack.servers.keys() - self._facts.server_names.keys()
            reply = self._send(stack.request(stack.later(lenient=new)), dry_run=True)
            steady = set(reply["steady"])
            if not (steady - self._final) & stack.awaited:
                break
            stack = self._read(self._final | steady)
        unknown = {name: "create" if name in new else "not known yet" for name in stack.servers}
        return Trial(unknown | reply["actions"], reply["left"], steady)

    def apply(self, remove: list[Json], settle: Callable[[str], Json]) -> None:
        """Sends each step once the servers that it needs are built, for which `settle` waits."""
        # Even a steady server is made anew in OpenStack, if someone has deleted it there.
        stack = self._read(final=()) if self._final else self.stack
        sent: dict[str, Json] = {}
        while True:
            later = stack.later()
            earlier = [name for name, each in sent.items() if stack.servers.get(name) == each]
            request = stack.request(later, earlier)
            self._send(request | {"remove": remove})
            if not later:
                return
            sent |= {name: stack.servers[name] for name in request["servers"]}
            needed = (stack.awaited & sent.keys()) - self._final
            for name in sorted(needed):
                if fault := settle(stack.servers[name]["name"])["fault"]:
                    rest = "what needs this server has not been applied"
                    raise MoorageError(f"{stack.places[name]}: {fault}; {rest}")
            stack = self._read(self._final | needed)
            if stack.later() == later and not needed:
                raise MoorageError(f"{stack.file}: {', '.join(later)} cannot get their values")

    def store_outputs(self, final: Collection[str]) -> Json:
        """Works the outputs out, with the values of these servers too."""
        if subjects_in(self.stack.outputs, "later"):
            self._read(self._final | set(final))
        outputs = {key: self.stack.secrets.shown(v) for key, v in self.stack.outputs.items()}
        self._client.set_stack_outputs(self._name, outputs)
        return outputs

    def _read(self, final: Collection[str]) -> Stack:
        """Translates the template with what the daemon has now, and these servers' values."""
        self._final = set(final)
        self._facts = self._fetch()
        self.stack = stack = self._translate(self._facts)
        stack.refuse_unset()
        if self._is_openstack:
            check_for_openstack(stack)
        if self._flavors is not None or not self._is_openstack:
            size_servers(stack, self._flavors or {})
        return stack

    def _fetch(self) -> Facts:
        generated = self._facts.generated  # with those that this command has made
        try:
            stored = self._client.show_stack(self._name)
        except StackNotFound:
            return Facts(generated)
        # What is about to be deleted may come back with another address.
        leaving = {each["id"] for each in stored["members"] if each["is_leaving"]}
        built = {key: each for key, each in stored["servers"].items() if each["status"] != "ERROR"}
        return Facts(
            stored["generated"] | generated,
            stored["network_names"],
            stored["subnets"],
            {key: each for key, each in stored["ports"].items() if key not in leaving},
            {key: each for key, each in stored["floating_ips"].items() if key not in leaving},
            {key: each for key, each in built.items() if key in self._final},
            {key: each["name"] for key, each in stored["servers"].items()},
        )

    def _send(self, request: Json, dry_run: bool = False) -> Json:
        with masking(self.stack.secrets.texts):
            try:
                return self._client.apply_stack(request | self._options, dry_run)
            except MoorageError as error:  # a remote error's message cannot be changed in place
                raise MoorageError(f"{self.stack.file}: {error}") from None
