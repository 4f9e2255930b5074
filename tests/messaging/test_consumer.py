import contextlib
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from moorage.db.leadership import Membership
from moorage.messaging.amqp import consumer


@pytest.mark.parametrize(("auto_delete", "expected"), [(False, [0, 1]), (True, [0, 0])])
def test_the_priority_never_changes_where_queues_delete_themselves(
    app, monkeypatch, auto_delete, expected
):
    priorities = []

    def lose_the_node(stop, priority):
        priorities.append(priority())
        raise TimeoutError

    session = SimpleNamespace(run=lose_the_node)
    monkeypatch.setattr(consumer, "Session", lambda *_: session)
    monkeypatch.setattr(consumer, "OwnQueue", mock.Mock())
    monkeypatch.setattr(consumer.admission, "enter", mock.Mock())
    broker = mock.Mock(options={"amqp_auto_delete": auto_delete})
    membership = Membership(app.store, "one", "host")
    inlet = consumer.Consumer(broker, SimpleNamespace(why_paused=None), membership, mock.Mock())
    for _ in range(2):
        with contextlib.suppress(TimeoutError):
            inlet.serve(threading.Event())
    assert priorities == expected
