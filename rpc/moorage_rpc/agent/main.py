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
_MISTAKES = (
    MoorageError,
    OSError,
    ValueError,  # oslo's libraries raise it for their own options
    log.LogConfigError,
    oslo_messaging.MessagingException,
)


def main() -> NoReturn:
    for number in _STOP_SIGNALS:
        signal.signal(number, _leave)
    signal.signal(signal.SIGHUP, _disregard)
    try:
        _run(_configured_agent())
    except _MISTAKES as error:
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
            time.sleep(1)  # it wakes so as to see a signal that another thread received
    except SystemExit:
        agent.stop()
        log_queue.exit_process(0)


def _leave(*_: object) -> NoReturn:
    for number in _STOP_SIGNALS:
        signal.signal(number, _disregard)
    sys.exit(0)


def _disregard(*_: object) -> None:
    """Unlike SIG_IGN, executables do not inherit it."""
