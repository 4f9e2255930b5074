"""The commands, by noun."""

from moorage.cli.commands import admin, agents, hosts, instances, routers, simulate

ALL = {
    name: command
    for module in (admin, agents, hosts, instances, routers, simulate)
    for name, command in module.commands.items()
}
