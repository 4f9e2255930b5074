"""The rules of the HTTP wrapper, on a loopback server."""

import pytest
from keystoneauth1 import adapter, session

from moorage.openstack.http import Service, all_pages
from moorage_rpc.exceptions import CloudUnreachable
from tests.openstack.neutron.fake import FakeNeutron


@pytest.fixture
def answering():
    """Gives a service whose server always answers the same, and the list of its calls."""
    server, calls = FakeNeutron(clock=None, down_time=None), []

    def make(status, body):
        server.meddle = lambda method, host, act: calls.append(method) or (status, body)
        retries = {"status_code_retries": 1, "status_code_retry_delay": 0.001}
        client = adapter.Adapter(session.Session(), endpoint_override=server.url, **retries)
        return Service("Neutron", client.request), calls

    yield make
    server.close()


@pytest.mark.parametrize("body", [b"", b"<html>Not Found</html>", {}, ["gone"]])
def test_a_bare_404_does_not_prove_that_a_thing_is_gone(answering, body):
    with pytest.raises(CloudUnreachable, match="not at its URL"):
        answering(404, body)[0].expect("GET", "/x", allow=404)


@pytest.mark.parametrize(
    ("body", "allow"),
    [
        ({"NeutronError": {"type": "PortNotFound", "message": "gone"}}, "PortNotFound"),
        ({"itemNotFound": {"code": 404, "message": "gone"}}, 404),
        ({"errors": [{"code": "placement.undefined_code", "detail": "gone"}]}, 404),
    ],
)
def test_a_services_own_error_is_read(answering, body, allow):
    service, _ = answering(404, body)
    assert service.expect("GET", "/x", allow=allow) is None
    with pytest.raises(CloudUnreachable, match="answered 404: gone"):
        service.expect("GET", "/x")


@pytest.mark.parametrize(("method", "count"), [("GET", 2), ("POST", 1), ("PUT", 1), ("DELETE", 1)])
def test_configured_retries_never_repeat_a_change(answering, method, count):
    service, calls = answering(503, b"")
    assert (service.send(method, "/x").status, len(calls)) == (503, count)


def test_a_listing_ends_when_its_marker_repeats():
    pages = {None: ([1], "a"), "a": ([], "b"), "b": ([2], "b")}

    def get(query):
        items, marker = pages[query.get("marker")]
        return {"images": items, "next": f"/v2/images?marker={marker}"}

    assert list(all_pages(get, "images", {})) == [1, 2]
