"""Learns the cloud's release of Nova, from 27 to 34, and says what each release added.

All of them speak scheduler RPC 4.5, read Selection 1.1, and call Placement at microversion 1.36.
"""

from collections.abc import Sequence

from moorage.openstack.nova.databases import ApiDatabase, CellDatabase

NEWEST = 34

# The first release whose scheduler has each rule.
ZONES_ALWAYS_IN_PLACEMENT = 28
ADDRESS_WIDTH = PACKED_RING = 29
SEVERAL_TENANT_KEYS = STATELESS_FIRMWARE = TPM_MODELS = 30
SOUND_MODELS = 32
TPM_SECRET_SECURITY = 33
_WEIGHERS = {
    "HypervisorVersionWeigher": 28,
    "NumInstancesWeigher": 28,
    "ImagePropertiesWeigher": 31,
}

# The least version of a release's services. Nova 28 and 30 kept that of the release before.
_SERVICE_VERSIONS = {27: 0, 29: 67, 31: 68, 32: 69, 33: 71, 34: 73}
_IMAGE_PROPERTIES_OF_30 = (1, 38)


def learn(api: ApiDatabase, cells: Sequence[CellDatabase]) -> int:
    """Returns the release of the conductors, which are upgraded with the scheduler."""
    if not (version := max((cell.newest_service_version() for cell in cells), default=0)):
        return NEWEST
    release = max(release for release, least in _SERVICE_VERSIONS.items() if least <= version)
    if release == 27 and any(cell.has_column("instances", "compute_id") for cell in cells):
        return 28
    if release == 29 and api.image_properties_version() >= _IMAGE_PROPERTIES_OF_30:
        return 30
    return release


def absent_weighers(release: int) -> set[str]:
    return {name for name, since in _WEIGHERS.items() if release < since}
