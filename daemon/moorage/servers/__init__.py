"""Servers that own their ports, as Heat's `networks` property describes them."""
