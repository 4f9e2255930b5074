"""The commands, by noun."""

from moorage.cli.commands import admin, agents, hosts, instances, queues, routers, simulate

ALL = {
    name: command
    for module in (admin, agents, hosts, instances, queues, routers, simulate)
    for name, command in module.commands.items()
}
