import threading
import time

import pytest

from moorage import deadlines, plugin_calls
from moorage_rpc.exceptions import InternalError


def test_a_plug_ins_result_and_error_are_passed_on():
    with deadlines.limited_to(30):
        assert plugin_calls.in_time("P", deadlines.current_limit) == 30
        with pytest.raises(ZeroDivisionError):
            plugin_calls.in_time("P", lambda: 1 / 0)


def test_a_plug_in_that_loops_is_ended():
    has_ended = threading.Event()

    def loop():
        try:
            while True:
                time.sleep(0)
        finally:
            has_ended.set()

    with deadlines.limited_to(0.1), pytest.raises(InternalError, match=r"\(P\) has not returned"):
        plugin_calls.in_time("P", loop)
    assert has_ended.wait(30)
