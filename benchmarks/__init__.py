"""Each module is one command: `python -m benchmarks.NAME`. See `docs/reference/performance.md`."""
