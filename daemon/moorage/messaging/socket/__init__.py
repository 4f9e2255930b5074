"""Serves the daemon's own socket, which replaces the broker on a single machine."""
