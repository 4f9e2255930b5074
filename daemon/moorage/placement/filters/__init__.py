"""The built-in filters: Nova 34's, and those of Nova 19 that it has retired."""

from moorage.placement.filters import (
    affinity,
    aggregates,
    capabilities,
    image,
    json_query,
    resources,
    state,
)

BUILT_IN = {
    each.__name__: each
    for module in (affinity, aggregates, capabilities, image, json_query, resources, state)
    for each in module.FILTERS
}
