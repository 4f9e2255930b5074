"""Messages whose cost would explode."""

import types

import kombu.compression
import pytest

from moorage.messaging import wire
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.rabbit import envelopes
from tests.harness import message


def compressed(text, method):
    body, content_type = kombu.compression.compress(text, method)
    return types.SimpleNamespace(body=body, headers={"compression": content_type}, delivery_info={})


@pytest.mark.parametrize("method", ["gzip", "bzip2", "lzma"])
def test_a_compressed_message_is_expanded_only_up_to_a_limit(method, monkeypatch):
    assert wire.request_in(compressed(message("ping"), method)).error is None
    monkeypatch.setattr(envelopes, "REQUEST_BYTES", 2**24)
    large = compressed(message("ping", padding=" " * 2**24), method)
    assert "expands past the limit" in str(wire.request_in(large).error)


def test_a_message_that_is_too_large_is_answered_without_reading_its_arguments():
    request = wire.read_request(wire.envelope(message("ping", padding=[{}] * 2**22)))
    assert (str(request.error), request.msg_id, request.arguments) == (wire.TOO_LARGE, "m", {})


def test_the_addresses_of_a_subnet_cost_nothing_but_its_pools_are_limited(app):
    app.call("create_network", network={"id": "n", "subnets": [{"cidr": "2000::/3"}]})
    assert app.call("create_port", port={"network": "n"})["fixed_ips"][0]["ip_address"] == "2000::2"
    pools = [{"start": f"fd00::1:{n:x}", "end": f"fd00::1:{n:x}"} for n in range(10_001)]
    subnet = {"cidr": "fd00::/64", "allocation_pools": pools}
    with pytest.raises(InvalidRequest, match="10,000 allocation_pools"):
        app.call("create_network", network={"subnets": [subnet]})
