"""The program `moorage-server`."""

import gc
import queue
import signal
import sys
import threading
import time
from typing import NoReturn

from oslo_config import cfg
from oslo_log import log
from oslo_service import backend

import moorage.conf
from moorage.service import configuration
from moorage.service.daemon import Daemon
from moorage.service.monitoring import logs
from moorage_rpc import log_queue
from moorage_rpc.exceptions import MoorageError
from moorage_rpc.text import shown

backend.init_backend(backend.BackendType.THREADING)

from oslo_service import service  # noqa: E402 (it would demand eventlet before that call)

LOG = log.getLogger(__name__)

_SETUP_ERRORS = (MoorageError, OSError, log.LogConfigError)
_BETWEEN_RELOADS_SECONDS = 0.2


class Service(service.ServiceBase):  # type: ignore[misc]
    def __init__(self, daemon: Daemon, conf: cfg.ConfigOpts) -> None:
        self._daemon, self._conf = daemon, conf
        self._reloads = queue.SimpleQueue[None]()  # unlike an Event, it is safe in a signal handler

    def start(self) -> None:
        """Starts the daemon. When this returns, the launcher tells systemd that it is ready."""
        threading.Thread(target=self._reload_when_asked, name="reload", daemon=True).start()
        self._daemon.start()
        try:
            self._daemon.wait_until_serving()
        except MoorageError as error:
            self._daemon.stop()
            log_queue.exit_process(1, f"moorage-server: {error}")

    def stop(self) -> None:
        """Stops the daemon and flushes the log, since the launcher then ends the process."""
        try:
            self._daemon.stop()
        except Exception:
            LOG.exception("The daemon failed to stop")
            log_queue.exit_process(1)
        log_queue.flush()

    def wait(self) -> None:
        while True:  # a signal ends the process, after `stop`
            threading.Event().wait(1)  # it wakes so as to see a signal that another thread received

    def reset(self) -> None:
        """Asks for a reload. All signals that come during one reload share the next."""
        if self._reloads.empty():
            self._reloads.put(None)

    def _reload_when_asked(self) -> None:
        while True:
            self._reloads.get()
            self._reload()
            time.sleep(_BETWEEN_RELOADS_SECONDS)

    def _reload(self) -> None:
        """Reloads the weighers and log levels from the files. After an error, nothing changes."""
        try:
            conf = _read_configuration()
            steps = self._daemon.prepare_reload(conf)
            logs.set_up(conf, earlier=self._conf)
        except _SETUP_ERRORS as error:
            LOG.error("Nothing was reloaded: %s", error)
        except SystemExit:  # oslo.config's way to refuse a flag whose value is `$another_option`
            LOG.error("Nothing was reloaded: a log option is not valid; standard error names it")
        except Exception:  # a plug-in's
            LOG.exception("Nothing was reloaded")
        else:
            self._conf = conf
            for step in steps:
                step()
            LOG.info("Reloaded the weighers and the log levels; other options need a restart")


def _read_configuration() -> cfg.ConfigOpts:
    conf = moorage.conf.new()
    logs.register_options(conf)
    return configuration.load(sys.argv[1:], conf)


def main() -> NoReturn:
    log_queue.start()
    # Until the launcher takes over.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: log_queue.exit_process(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        conf = _read_configuration()
        logs.set_up(conf)
        daemon = Daemon(conf)
        daemon.prepare_database()
    except _SETUP_ERRORS as error:
        log_queue.exit_process(1, f"moorage-server: {shown(error)}")
    # A thread that waits for a socket should not then wait 5 ms more for the interpreter.
    sys.setswitchinterval(0.001)
    # Records have no cycles, and a full collection of a large cloud would stall every request.
    gc.set_threshold(20_000, 50, 1000)
    launcher, running = service.ProcessLauncher(conf, no_fork=True), Service(daemon, conf)
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    # The launcher's own handler would end a daemon in a terminal, or on a mistake in a file.
    signal.signal(signal.SIGHUP, lambda *_: running.reset())
    launcher.launch_service(running)
    log_queue.exit_process(0)
