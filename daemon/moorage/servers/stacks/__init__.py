"""Stacks: the servers, networks, ports, floating IPs and server groups of one template."""
