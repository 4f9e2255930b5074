"""Agents, their heartbeats, and the verdict that one is dead."""
