"""Heat templates."""

from moorage.cli.command import Commands

commands = Commands()
