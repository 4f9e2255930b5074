"""Collects the commands from every file in this package."""

import importlib
import pkgutil

ALL = {
    name: command
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for name, command in importlib.import_module(module.name).commands.items()
}
