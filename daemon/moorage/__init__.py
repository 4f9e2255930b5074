"""The moorage daemon and its command. `docs/architecture.md` is the map."""
