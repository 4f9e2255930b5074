"""The program `moorage-server`."""

import gc
import signal
import sys
import threading

from oslo_log import log
from oslo_service import backend

import moorage.conf
from moorage.service.daemon import Daemon
from moorage_rpc.exceptions import MoorageError

backend.init_backend(backend.BackendType.THREADING)

from oslo_service import service  # noqa: E402 (it would demand eventlet before that call)


class Service(service.ServiceBase):  # type: ignore[misc]
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def start(self) -> None:
        self._daemon.start()

    def stop(self) -> None:
        self._daemon.stop()

    def wait(self) -> None:
        threading.Event().wait()  # a signal ends the process, after `stop`

    def reset(self) -> None:
        """Nothing is reloaded."""


def main() -> int:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # until the launcher takes over
    conf = moorage.conf.new()
    log.register_options(conf)
    try:
        moorage.conf.load(sys.argv[1:], conf)
        log.set_defaults(default_log_levels=[*log.get_default_log_levels(), "alembic=WARN"])
        log.setup(conf, "moorage")
        daemon = Daemon(conf)
        daemon.prepare_database()
    except (MoorageError, OSError, log.LogConfigError) as error:
        print(f"moorage-server: {error}", file=sys.stderr)
        return 1
    # A thread that waits for a socket should not then wait 5 ms more for the interpreter.
    sys.setswitchinterval(0.001)
    # Records have no cycles, and a full collection of a large cloud would stall every request.
    gc.set_threshold(20_000, 50, 1000)
    launcher = service.ProcessLauncher(conf, restart_method="mutate", no_fork=True)
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    launcher.launch_service(Service(daemon))
    return 0
