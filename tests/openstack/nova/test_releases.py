"""moorage learns the cloud's release of Nova, and decides as that release does."""

import json

import pytest

from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import CELL, DATA, boot

SERVICE_VERSIONS = {27: 66, 28: 66, 29: 67, 30: 67, 31: 68, 32: 70, 33: 72, 34: 74}


def become(cloud, release, **options):
    cloud.sql(CELL, f"UPDATE services SET version = {SERVICE_VERSIONS[release]}")
    if release >= 28:
        cloud.sql(CELL, "ALTER TABLE instances ADD compute_id")
    spec = boot()["args"]["spec_obj"]
    version = "1.38" if release >= 30 else "1.37"
    spec[DATA]["image"][DATA]["properties"]["nova_object.version"] = version
    cloud.insert("api", "request_specs", spec=json.dumps(spec))
    cloud.insert("api", "request_specs", spec=json.dumps({DATA: {"image": None}}))
    cloud.restart(**options)


def first_host(cloud, **request):
    try:
        return cloud.hosts(boot(**request))[0][0]
    except NoValidHost:
        return None


@pytest.mark.parametrize("release", SERVICE_VERSIONS)
def test_each_release_is_recognised(cloud, release):
    become(cloud, release)
    assert cloud.scheduler.state.release == release


def test_29_is_recognised_without_the_stored_boots(cloud):
    cloud.sql(CELL, "UPDATE services SET version = 67")
    cloud.sql("api", "DROP TABLE request_specs")
    cloud.restart()
    assert cloud.scheduler.state.release == 29


def test_the_conductor_counts_and_not_an_old_compute_or_a_scheduler(cloud):
    cloud.insert(CELL, "services", binary="nova-conductor", version=70)
    cloud.insert(CELL, "services", binary="nova-scheduler", version=74)
    cloud.sql(CELL, "UPDATE services SET version = 68 WHERE binary = 'nova-compute'")
    cloud.restart()
    assert cloud.scheduler.state.release == 32


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(
    ("since", "asked", "traits"),
    [
        (29, {"extra_specs": {"hw:virtio_packed_ring": "true"}}, []),
        (29, {"extra_specs": {"hw:maxphysaddr_mode": "passthrough"}}, []),
        (29, {"extra_specs": {"hw:maxphysaddr_bits": "42"}}, []),
        (30, {"image": {"hw_firmware_type": "uefi", "hw_firmware_stateless": True}}, []),
        (30, {"extra_specs": {"hw:tpm_version": "2.0"}}, ["2_0"]),
        (32, {"extra_specs": {"hw:sound_model": "virtio"}}, []),
        (33, {"extra_specs": {"hw:tpm_version": "2.0"}}, ["2_0", "TIS"]),
    ],
)
def test_a_host_is_asked_only_for_what_the_release_knows(cloud, since, asked, traits, is_known):
    cloud.provider("compute-1").traits.update(f"COMPUTE_SECURITY_TPM_{name}" for name in traits)
    become(cloud, since if is_known else since - 1)
    assert first_host(cloud, **asked) == (None if is_known else "compute-1")


@pytest.mark.parametrize(("release", "host"), [(29, "compute-3"), (30, "compute-1")])
def test_a_second_tenant_key_counts_from_30(cloud, release, host):
    cloud.set_metadata(filter_tenant_id="other", filter_tenant_id2="p")
    become(cloud, release, filter_scheduler={"enabled_filters": ["AggregateMultiTenancyIsolation"]})
    assert first_host(cloud, project_id="p") == host


@pytest.mark.parametrize(("release", "host"), [(27, "compute-1"), (28, "compute-3")])
def test_a_newer_hypervisor_is_preferred_from_28(cloud, release, host):
    cloud.sql(CELL, "UPDATE compute_nodes SET hypervisor_version = 2000 WHERE host = 'compute-3'")
    become(cloud, release)
    assert first_host(cloud) == host


@pytest.mark.parametrize(("release", "host"), [(27, "compute-1"), (28, "compute-2")])
def test_only_27_can_leave_zones_to_the_filter(cloud, release, host):
    cloud.provider("compute-1").aggregates.clear()
    become(
        cloud,
        release,
        scheduler={"query_placement_for_availability_zone": False},
        filter_scheduler={"enabled_filters": ["AvailabilityZoneFilter"]},
    )
    assert first_host(cloud, availability_zone="az1") == host
