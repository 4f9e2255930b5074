"""Storage: SQL holds the truth, and `store.Store` keeps a cache of it."""
