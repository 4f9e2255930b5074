"""Stores the records. The SQL database is authoritative, and `store.Store` caches it."""
