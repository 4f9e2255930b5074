"""The types of the client's results. At run time each is a plain dict."""

from typing import Any, Literal, NotRequired, TypedDict

InstanceState = Literal["claimed", "running", "moving", "missing"]
StepState = Literal["waiting", "moving", "done", "failed", "refused"]


class Limits(TypedDict):
    """How much a node can hold, with overcommit. `disk_gb` is None where disk is not counted."""

    vcpu: float
    memory_mb: float
    disk_gb: float | None


class Pages(TypedDict):
    """A cell's memory pages of one size."""

    size_kb: int
    total: int
    used: int
    reserved: int


class Cell(TypedDict):
    """One NUMA cell of a host. Sets of CPUs are text, such as `0-3,8`."""

    id: int
    socket: int | None
    memory_mb: int
    memory_usage: int
    pages: list[Pages]
    cpus: str
    cpu_usage: int
    dedicated_cpus: str
    pinned_cpus: str
    siblings: list[list[int]]
    physnets: list[str]
    tunneled: bool


class Devices(TypedDict):
    """A number of PCI devices that are alike."""

    vendor_id: str
    product_id: str
    dev_type: str
    count: int
    numa_node: int | None
    tags: dict[str, Any]


class Pool(Devices):
    """A host's devices of one kind on one cell. `count` is how many are free."""

    total: int | None


class CellFit(TypedDict):
    """The place of one of an instance's cells."""

    host_cell: int
    memory_mb: int
    page_size_kb: int | None
    shared_vcpus: list[int]
    pinning: list[list[int]]  # [vCPU, CPU] for each dedicated vCPU
    emulator_cpu: int | None
    idle_cpus: list[int]  # held, so that the instance has its cores to itself


class Fit(TypedDict):
    """The cells, CPUs, pages and devices that an instance holds."""

    cells: list[CellFit]
    devices: list[Devices]
    is_assumed: bool  # moorage did not put it on this host, or the host chose otherwise


class Host(TypedDict):
    """One node of a host. Its use includes the claims on it."""

    host: str
    hypervisor_hostname: str
    vcpus: int
    memory_mb: int
    local_gb: int | None
    resources: dict[str, int]
    traits: list[str]
    vcpus_used: int
    memory_mb_used: int
    local_gb_used: int
    resources_used: dict[str, int]
    disk_available_least: int | None
    cpu_allocation_ratio: float | None
    ram_allocation_ratio: float | None
    disk_allocation_ratio: float | None
    host_ip: str | None
    hypervisor_type: str | None
    hypervisor_version: int | None
    cpu_info: dict[str, Any] | str | None
    supported_instances: list[list[str]]
    stats: dict[str, Any]
    metrics: dict[str, float]
    disabled: bool
    disabled_reason: str | None
    forced_down: bool
    instances: list[str]
    numa: list[Cell]
    pci: list[Pool]


class HostDetails(Host):
    """A node as `show_host` gives it. `closed` says why it takes no instance, or is None."""

    aggregates: list[str]
    availability_zone: str
    limits: Limits
    closed: str | None
    cell: NotRequired[str]  # only for Nova's hosts


class Aggregate(TypedDict):
    """A named set of hosts."""

    name: str
    hosts: list[str]
    metadata: dict[str, str]


class ServerGroup(TypedDict):
    """A server group, with the ids of its members."""

    uuid: str
    policy: str
    name: str
    rules: dict[str, Any]
    members: list[str]


class Alternate(TypedDict):
    """A node that could take an instance."""

    host: str
    nodename: str
    limits: Limits


class Destination(Alternate):
    """The node that was claimed for an instance, and others to try if the build fails."""

    alternates: list[Alternate]
    topology: NotRequired[Fit]


class FilterStep(TypedDict):
    """The number of hosts before and after one filter."""

    name: str
    before: int
    after: int


class Explanation(TypedDict):
    """How a request would be decided."""

    ranking: list[list[Any]]  # [host, nodename, weight], best first
    chosen_last: int  # hosts at the end of `ranking` with a class that the request does not use
    destinations: list[list[str]] | None  # [host, nodename] for each instance
    cells: list[list[list[int | None]]] | None  # for each of those, [host cell, page size] by cell
    filters: list[FilterStep]
    weighers: dict[str, float]
    ignored: list[str]
    reason: str | None
    nearest_misses: list[str]


# A decision has `host` if it placed the instance, and otherwise `reason`. One about a move also
# has `from`, which a class could not declare, since it is a keyword.
Decision = TypedDict(
    "Decision",
    {
        "at": float,
        "request_id": str | None,
        "filters": NotRequired[list[FilterStep]],
        "ignored": NotRequired[list[str]],
        "from": NotRequired[str],
        "cause": NotRequired[str],  # of a move
        "host": NotRequired[str],
        "nodename": NotRequired[str],
        "candidates": NotRequired[int],
        "chosen_last": NotRequired[int],
        "weight": NotRequired[float],
        "weighers": NotRequired[dict[str, float]],
        "reason": NotRequired[str],
        "filter": NotRequired[str | None],
        "instance_uuid": NotRequired[str],  # from `find_decisions`
        # The rest is only about Nova's requests.
        "global_request_id": NotRequired[str],
        "operation": NotRequired[str],  # boot, move or rebuild
        "flavor": NotRequired[str | None],
        "project_id": NotRequired[str | None],
        "shadow": NotRequired[bool],
        "nova": NotRequired[str | None],  # the host that nova-scheduler chose, beside a shadow
    },
)


class Count(TypedDict):
    """How many more instances of a request would fit."""

    count: int


class Capacity(Count):
    """How many more instances of one flavor would fit in one zone."""

    flavor: str
    zone: str
    hosts: int
    count_after_loss: int
    count_after_evacuation: int


class Instance(TypedDict):
    """An instance and the room that it holds. During a resize, the sizes are the new ones."""

    uuid: str
    host: str
    nodename: str
    state: InstanceState
    since: float  # seconds since the epoch
    vcpus: int
    memory_mb: int
    root_gb: int
    resources: dict[str, int]  # without VCPU, MEMORY_MB and DISK_GB
    availability_zone: str | None
    project_id: str | None
    group: str | None
    target: str | None  # the host that it is moving to
    move_id: str | None
    server: str | None  # its name, if it is one of moorage's servers
    topology: NotRequired[Fit]  # during a move, that on the target
    # Only Nova's servers have these.
    name: NotRequired[str | None]
    vm_state: NotRequired[str | None]
    cell: NotRequired[str]


class StoredRequest(TypedDict):
    """What an instance keeps of the request that placed it."""

    flavor: dict[str, Any]
    image: dict[str, Any] | None
    project_id: str | None
    user_id: str | None
    availability_zone: str | None
    scheduler_hints: dict[str, Any]
    filter_class_names: list[str] | None
    movable: bool
    pci_requests: list[dict[str, Any]]
    network_metadata: dict[str, Any] | None


class InstanceDetails(Instance):
    """An instance as `show_instance` gives it. `request` is None if it is not known."""

    request: StoredRequest | None


class Move(TypedDict):
    """A move that has begun, and the node that it has claimed."""

    move_id: str
    host: str
    nodename: str
    topology: NotRequired[Fit]


# These two are written as calls, since `from` is a keyword.
PlannedMove = TypedDict("PlannedMove", {"instance": str, "from": str, "to": str})
Step = TypedDict(
    "Step", {"instance": str, "from": str, "to": str, "state": StepState, "reason": str | None}
)


class Left(TypedDict):
    """An instance that a plan cannot move."""

    instance: str
    reason: str


class MemoryUse(TypedDict):
    """The percentage of a node's memory that is in use before a plan, and after it."""

    host: str
    before: float
    after: float


class Proposal(TypedDict):
    """A plan's moves and scores. No plan can beat `bound`."""

    plan_id: str | None  # None for a dry run
    moves: list[PlannedMove]
    before: float
    after: float
    bound: float | None
    left: list[Left]
    memory_use: list[MemoryUse]


class Plan(TypedDict):
    """The progress of a plan."""

    plan_id: str
    goal: Literal["drain", "consolidate", "balance", "make-room"]
    hosts: list[str]
    state: Literal["running", "done", "cancelled"]
    reason: str | None  # what it waits for, or why it was cancelled
    created_at: float
    before: float
    after: float | None
    bound: float | None
    counts: dict[StepState, int]


class PlanDetails(Plan):
    """A plan with each of its moves."""

    moves: list[Step]
    left: list[Left]
