"""Neutron: its API, and the wire of its L3 agent."""
