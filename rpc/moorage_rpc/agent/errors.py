"""Errors as the agent logs them."""


def summary(error: Exception) -> str:
    """One line, without the traceback that oslo.messaging appends to a remote error."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__.removesuffix('_Remote')}: {first_line}"
