"""The commands, by noun."""

from moorage.cli.commands import admin, agents, hosts, instances, routers

ALL = {
    name: command
    for module in (admin, agents, hosts, instances, routers)
    for name, command in module.commands.items()
}
