"""Says how to recognise each release of Nova, from 27 to 34, and what it added.

All of them speak scheduler RPC 4.5, read Selection 1.1, and call Placement at microversion 1.36.
"""

NEWEST = 34
NEWEST_SERVICE_VERSION = 74

# The first release whose scheduler has each rule.
ZONES_ALWAYS_IN_PLACEMENT = 28
ADDRESS_WIDTH = PACKED_RING = 29
SEVERAL_TENANT_KEYS = STATELESS_FIRMWARE = TPM_MODELS = 30
SOUND_MODELS = ENCRYPTION_MODELS = 32
TPM_SECRET_SECURITY = 33
_WEIGHERS = {
    "HypervisorVersionWeigher": 28,
    "NumInstancesWeigher": 28,
    "ImagePropertiesWeigher": 31,
}

# The least version of a release's services. Nova 28 and 30 kept that of the release before.
_SERVICE_VERSIONS = {27: 0, 29: 67, 31: 68, 32: 69, 33: 71, 34: 73}
IMAGE_PROPERTIES_OF_30 = (1, 38)


def of_service_version(version: int) -> int:
    """Returns the oldest release whose services can have this version."""
    return max(release for release, least in _SERVICE_VERSIONS.items() if least <= version)


def absent_weighers(release: int) -> set[str]:
    return {name for name, since in _WEIGHERS.items() if release < since}
