"""The RPC methods. Each public method of an endpoint is one, and its signature is its schema."""

from moorage.components import Components
from moorage.db.leadership import Membership
from moorage.messaging.methods import Method, methods_of
from moorage.service.endpoints.agents import AgentsEndpoint
from moorage.service.endpoints.daemon import DaemonEndpoint
from moorage.service.endpoints.instances import InstancesEndpoint
from moorage.service.endpoints.inventory import InventoryEndpoint
from moorage.service.endpoints.maintenance import MaintenanceEndpoint
from moorage.service.endpoints.placement import PlacementEndpoint
from moorage.service.endpoints.plans import PlansEndpoint
from moorage.service.endpoints.queues import QueuesEndpoint
from moorage.service.endpoints.routers import RoutersEndpoint
from moorage.service.endpoints.servers import ServersEndpoint
from moorage.service.endpoints.stacks import StacksEndpoint


def methods(components: Components, membership: Membership) -> dict[str, Method]:
    return methods_of(
        [
            DaemonEndpoint(components, membership),
            AgentsEndpoint(components),
            InventoryEndpoint(components),
            PlacementEndpoint(components),
            InstancesEndpoint(components),
            PlansEndpoint(components),
            RoutersEndpoint(components),
            MaintenanceEndpoint(components),
            ServersEndpoint(components),
            StacksEndpoint(components),
            QueuesEndpoint(components),
        ]
    )
