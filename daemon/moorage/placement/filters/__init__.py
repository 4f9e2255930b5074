"""The built-in filters, from Nova 34 and Nova 19: every concrete filter in the modules below."""

from moorage.placement.filters import (
    affinity,
    aggregates,
    capabilities,
    image,
    json_query,
    resources,
    state,
    topology,
)
from moorage.placement.rules import Filter, rules_in

BUILT_IN = rules_in(
    Filter, affinity, aggregates, capabilities, image, json_query, resources, state, topology
)
