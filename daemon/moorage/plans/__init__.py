"""Stores plans, and makes their moves within the limits."""
