"""The fault run: `python -m tests.chaos --help`."""
