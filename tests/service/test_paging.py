import pytest

from moorage_rpc import client
from tests.furnished import furnish


@pytest.mark.parametrize("kind", ["hosts", "routers", "servers", "ports", "floating_ips"])
def test_the_client_joins_pages_into_the_whole_list(app, monkeypatch, kind):
    furnish(app).call("create_floating_ip", network="public")
    monkeypatch.setattr(client, "_PAGE_SIZE", 1)
    monkeypatch.setattr(client, "_new_client", lambda *_, **__: None)
    monkeypatch.setattr(typed := client.Client(None), "call", app.call)
    whole = app.call(f"list_{kind}")
    assert len(whole) > 1
    assert app.call(f"list_{kind}", limit=1) == whole[:1]
    assert getattr(typed, f"list_{kind}")() == whole
