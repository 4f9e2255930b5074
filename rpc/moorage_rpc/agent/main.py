"""The program `moorage-agent`."""

import signal
import sys
import time
from typing import NoReturn

import oslo_messaging
from oslo_log import log

from moorage_rpc import config, log_queue, safe_logging
from moorage_rpc.agent import settings
from moorage_rpc.agent.service import Agent
from moorage_rpc.exceptions import MoorageError
from moorage_rpc.text import shown

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_EXPECTED_ERRORS = (
    MoorageError,
    OSError,
    ValueError,  # oslo's libraries raise it for their own options
    log.LogConfigError,
    oslo_messaging.MessagingException,
)


def main() -> NoReturn:
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    signal.signal(signal.SIGHUP, _ignore)
    try:
        _run(_configured_agent())
    except _EXPECTED_ERRORS as error:
        log_queue.exit_process(1, f"moorage-agent: {shown(error)}")


def _configured_agent() -> Agent:
    conf = config.new_config()
    settings.register(conf)
    log.register_options(conf)
    checked = settings.load(config.read_config(conf, sys.argv[1:]))
    log.setup(conf, "moorage-agent")
    safe_logging.install()
    log_queue.start()
    return Agent(conf, checked)


def _run(agent: Agent) -> NoReturn:
    try:
        agent.start()
        while True:
            time.sleep(1)  # wakes to handle a signal that another thread received
    except SystemExit:
        agent.stop()
        log_queue.exit_process(0)


def _stop(*_: object) -> NoReturn:
    for number in _STOP_SIGNALS:
        signal.signal(number, _ignore)
    sys.exit(0)


def _ignore(*_: object) -> None:
    """Ignores a signal. Child processes would inherit SIG_IGN, but not this handler."""
