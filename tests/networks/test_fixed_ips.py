"""Ports with several addresses."""

import random

import pytest

from moorage_rpc import exceptions as errors

SUBNETS = [{"id": "six", "cidr": "2001:db8::/125"}, {"id": "four", "cidr": "10.0.0.0/29"}]
SIX, FOUR = {"subnet": "six"}, {"subnet": "four"}
PAIRS = {"allowed_address_pairs": [{"ip_address": "10.0.0.6"}]}


@pytest.fixture(autouse=True)
def networks(app):
    app.call("create_network", network={"id": "n", "subnets": SUBNETS})
    app.call("create_network", network={"id": "m", "subnets": [{"id": "x", "cidr": "10.1.0.0/24"}]})


def create(app, *fixed_ips, **fields):
    return app.call("create_port", port={"fixed_ips": fixed_ips, **fields})


def addresses(port):
    return [each["ip_address"] for each in port["fixed_ips"]]


def test_a_port_has_its_addresses_in_order_and_keeps_them_from_others(app, make_app):
    port = create(app, FOUR, SIX, {"ip_address": "10.0.0.2"}, FOUR)
    assert addresses(port) == ["10.0.0.3", "2001:db8::2", "10.0.0.2", "10.0.0.4"]
    app = make_app()
    with pytest.raises(errors.IpAddressInUse):
        create(app, FOUR | {"ip_address": "10.0.0.4"})
    assert addresses(create(app, FOUR, SIX)) == ["10.0.0.5", "2001:db8::3"]


def test_the_same_port_again_is_no_error_and_another_is(app):
    port = create(app, FOUR, SIX, id="p", extra={"value_specs": PAIRS})
    assert port["allowed_address_pairs"] == PAIRS["allowed_address_pairs"]
    assert create(app, SIX, FOUR, id="p", extra=PAIRS) == port
    for fixed_ips, extra in [([FOUR], PAIRS), ([FOUR, FOUR], PAIRS), ([FOUR, SIX], {})]:
        with pytest.raises(errors.PortExists):
            create(app, *fixed_ips, id="p", extra=extra)


MACS = {"mac_address": "02:00:00:00:00:01", "extra": {"mac_address": "02:00:00:00:00:02"}}
REFUSALS = {
    "with-subnet": ([FOUR], {"subnet": "six"}, "cannot go with"),
    "empty-entry": ([FOUR, {}], {}, r"fixed_ips\[1\] needs"),
    "no-network": ([{"ip_address": "10.0.0.2"}], {}, "needs a network"),
    "two-networks": ([FOUR, {"subnet": "x"}], {}, "not in the network"),
    "twice": ([SIX | {"ip_address": "2001:db8::5"}, {"ip_address": "2001:DB8::5"}], {}, "twice"),
    "derived-extra": ([FOUR], {"extra": {"device_id": "x"}}, "extra cannot set device_id"),
    "two-macs": ([FOUR], MACS, "mac_address differs"),
}


@pytest.mark.parametrize(("fixed_ips", "fields", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(app, fixed_ips, fields, words):
    with pytest.raises(errors.InvalidRequest, match=words):
        create(app, *fixed_ips, **fields)


@pytest.mark.parametrize("seed", range(3))
def test_no_address_is_given_twice_or_leaks(app, seed):
    chance, ports = random.Random(seed), {}
    pools = {"four": [f"10.0.0.{n}" for n in range(2, 7)]}
    pools["six"] = [f"2001:db8::{n}" for n in range(2, 8)]
    for number in range(40):
        if ports and chance.random() < 0.4:
            app.call("delete_port", port=(gone := chance.choice(sorted(ports))))
            del ports[gone]
        taken = {address for each in ports.values() for address in each}
        free = {name: (a for a in pool if a not in taken) for name, pool in pools.items()}
        wanted = chance.choices([FOUR, SIX], k=chance.randint(1, 4))
        expected = [next(free[each["subnet"]], None) for each in wanted]
        if None in expected:
            with pytest.raises(errors.SubnetFull):
                create(app, *wanted)
        else:
            ports[f"p{number}"] = addresses(create(app, *wanted, id=f"p{number}"))
            assert ports[f"p{number}"] == expected
    assert app.call("audit") == []
