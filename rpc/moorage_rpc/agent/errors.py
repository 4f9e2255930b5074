"""Errors as the agent logs them."""


def summary(error: Exception) -> str:
    """Describes an error in one line, without the traceback that oslo.messaging appends."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__.removesuffix('_Remote')}: {first_line}"
