"""Errors as the agent judges and logs them."""

import oslo_messaging

from moorage_rpc.exceptions import InvalidRequest


def is_too_large(error: Exception) -> bool:
    """Says whether a call ran out of the agent's time or the daemon's, so a smaller one may not."""
    is_past_limit = isinstance(error, InvalidRequest) and "is past the limit" in summary(error)
    return is_past_limit or isinstance(error, oslo_messaging.MessagingTimeout)


def summary(error: Exception) -> str:
    """Describes an error in one line, without the traceback that oslo.messaging appends."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__.removesuffix('_Remote')}: {first_line}"
