"""Turns a Heat (HOT) template into requests for networks, ports, floating IPs and servers."""
