"""moorage watches the real nova-scheduler."""

import random

from tests.integration.rig import wait
from tests.real.nova.cloud import HOSTS, OTHER_IMAGE, PLAIN_IMAGE, SMALL

BOOTS = 200


def mixed_boots(nova, rng):
    """Endless arguments for `boot`."""
    flavors = [SMALL, nova.flavor(vcpus=8, ram=2048), nova.flavor(vcpus=2, ram=16384, disk=40)]
    zone = nova.zone(*HOSTS[:2])
    kinds = [
        dict,
        lambda: {"count": rng.randint(2, 5)},
        lambda: {"count": 2, "availability_zone": zone},
        lambda: {"host": rng.choice(HOSTS)},
        lambda: {"count": 3, "group": nova.group("anti-affinity")},
        lambda: {"count": 2, "group": nova.group("affinity")},
        lambda: {"count": 3, "group": nova.group("soft-anti-affinity")},
        lambda: {"count": 2, "group": nova.group("soft-affinity")},
    ]
    yield {"flavorRef": nova.flavor(vcpus=5000)}  # both must refuse it
    while True:
        image = rng.choice([PLAIN_IMAGE, OTHER_IMAGE])
        yield {"flavorRef": rng.choice(flavors), "imageRef": image, **rng.choice(kinds)()}


def test_the_shadow_agrees_with_nova_and_claims_nothing(nova, tmp_path, request):
    request.addfinalizer(nova.clear)
    with nova.own_scheduler(), nova.moorage(tmp_path, "shadow") as moorage:
        servers, boots = [], mixed_boots(nova, random.Random(0))

        def report_once_enough_are_compared():
            servers.extend(nova.boot(**next(boots)))
            report = len(servers) >= BOOTS and moorage.ask("shadow", "report")
            return report and report["compared"] >= BOOTS and report

        report = wait(report_once_enough_are_compared, 1800)
    print(report)
    assert report["agreement"] >= 0.99, report["differences"]
    assert nova.allocations() == {(each["id"], each["host"]) for each in servers if each["host"]}
