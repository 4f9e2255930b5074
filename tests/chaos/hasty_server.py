"""A moorage-server whose messages are acknowledged on delivery, and so before their commit."""

import functools
import sys

import amqp

from moorage.service.main import main

if __name__ == "__main__":
    amqp.Channel.basic_consume = functools.partialmethod(amqp.Channel.basic_consume, no_ack=True)
    amqp.Channel.basic_ack = lambda *_, **__: None
    sys.exit(main())
