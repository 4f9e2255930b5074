"""Reads inventory files in all their formats, and loads them into the daemon."""
