"""The errors that moorage answers with.

Each takes only its message, because oslo.messaging rebuilds a remote error as `cls(*args)`.
"""

from moorage_rpc.text import mask_urls


class MoorageError(Exception):
    """Any error that moorage raises on purpose. Passwords in its message's URLs are masked."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(mask_urls(each) if isinstance(each, str) else each for each in args))


class InvalidRequest(MoorageError):
    """An argument is malformed or past a limit. The message names it."""


class InvalidConfiguration(MoorageError):
    """A configuration file cannot be used. The message names the file or option."""


class DaemonUnreachable(MoorageError):
    """No daemon answered."""


class Busy(MoorageError):
    """Too many long reads are waiting. The request may be sent again later."""


class InternalError(MoorageError):
    """The daemon failed in a way that it did not foresee. Its log has the traceback."""


class ExecutableFailed(MoorageError):
    """A hook or another of the operator's executables failed. The message ends with its stderr."""


class OutcomeUnknown(MoorageError):
    """A compute agent cannot tell whether a migration took effect. Both hosts stay held."""


class CloudUnreachable(MoorageError):
    """A database or API of the OpenStack cloud did not answer, or refused."""


class CloudRefused(MoorageError):
    """Nova or Neutron answered that it will not do what was asked, or failed at it for good."""


class ComputeAgentFailed(MoorageError):
    """A compute agent raised an error, is dead, or did not answer in time."""


class NotFound(MoorageError):
    """An id or name matches no record."""


class AgentNotFound(NotFound):
    """No agent has that host or id."""


class AggregateNotFound(NotFound):
    """No aggregate has that name."""


class DecisionNotFound(NotFound):
    """No recent placement decision is about that instance."""


class FlavorNotFound(NotFound):
    """No flavor has that name or id."""


class FloatingIpNotFound(NotFound):
    """No floating IP has that id."""


class HostNotFound(NotFound):
    """No host has that name."""


class InstanceNotFound(NotFound):
    """No instance has that uuid."""


class ModuleNotFound(NotFound):
    """No module has that name."""


class NetworkNotFound(NotFound):
    """No network has that name or id."""


class PackageNotFound(NotFound):
    """The package is not installed, or its folder is missing."""


class PlanNotFound(NotFound):
    """No plan has that id, or it ended long ago."""


class PortNotFound(NotFound):
    """No port has that name or id."""


class RouterNotFound(NotFound):
    """No router has that id."""


class ServerGroupNotFound(NotFound):
    """No server group has that id."""


class ServerNotFound(NotFound):
    """No server has that name."""


class StackNotFound(NotFound):
    """No stack has that name."""


class SubnetNotFound(NotFound):
    """No subnet has that name or id."""


class TaskNotFound(NotFound):
    """No task has that id."""


class Conflict(MoorageError):
    """The request is well formed, but the present state does not allow it."""


class NoValidHost(Conflict):
    """No host can take the instances. The message names the filter that removed the last one."""


class HostInUse(Conflict):
    """The host still has instances."""


class ClaimConflict(Conflict):
    """The instance holds a host on other terms, or belongs to a server."""


class MoveConflict(Conflict):
    """The instance's state does not allow that move, or that end of a move."""


class ServerGroupConflict(Conflict):
    """The server group still has members."""


class NetworkExists(Conflict):
    """A different network or subnet already has that id."""


class NetworkInUse(Conflict):
    """The network has ports or floating IPs, or a server is waiting for it."""


class SubnetFull(Conflict):
    """No address is free."""


class IpAddressInUse(Conflict):
    """A port or floating IP has the address, or it is promised to a server."""


class MacAddressInUse(Conflict):
    """Another port of the network has the MAC address."""


class PortExists(Conflict):
    """A different port already has that id."""


class PortInUse(Conflict):
    """A server or router has the port."""


class FloatingIpInUse(Conflict):
    """A server has the floating IP."""


class WrongBackend(Conflict):
    """The server was made by another back end than the one that is configured."""


class WrongDatabase(Conflict):
    """The agent may run routers of another database, which a sync would remove."""


class RouterExists(Conflict):
    """A different router already has that id."""


class InvalidL3Agent(Conflict):
    """The agent is closed, is no L3 agent, or does not serve the router's external network."""


class DVRL3CannotAssignToDvrAgent(Conflict):
    """An agent in mode `dvr` takes no bindings."""


class RouterL3AgentMismatch(Conflict):
    """A distributed router cannot go to a legacy agent."""


class RouterHostedByL3Agent(Conflict):
    """The router is not HA, and another agent has it."""


class RouterReschedulingFailed(Conflict):
    """No other agent can take the router, so it stays where it is."""
