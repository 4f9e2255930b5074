import re
import subprocess
import sys

PROGRAM = """
import logging, sys
from moorage import request_ids
from moorage_rpc import log_queue, safe_logging

logging.basicConfig(stream=sys.stdout)
handler = logging.root.handlers[0]
handler.setFormatter(logging.Formatter("%(request_id)s %(message)s", defaults={"request_id": "-"}))
handler.addFilter(request_ids.mark)
safe_logging.install()
log_queue.start()
with request_ids.working_for("req-1"):
    for number in range(5000):
        logging.error("%d\\n%s", number, "x" * 10_000)
print("all logged", file=sys.stderr, flush=True)
while not log_queue.flush():
    pass
logging.error("last")
log_queue.exit_process(0)
"""


def test_what_a_blocked_log_has_no_room_for_is_dropped_and_counted():
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **streams) as program:
        assert program.stderr.readline() == "all logged\n"
        *kept, report, last = program.stdout.read().splitlines()
    assert kept == [f"req-1 {number}\\n{'x' * 10_000}" for number in range(len(kept))]
    assert 0 < len(kept) < 2000
    assert int(re.match(r"- (\d+) log lines were dropped", report)[1]) == 5000 - len(kept)
    assert last == "- last"
