"""Serves Neutron's own L3 agents in neutron-server's place."""
