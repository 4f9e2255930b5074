"""Fences dead compute hosts, and has their instances rebuilt elsewhere."""
