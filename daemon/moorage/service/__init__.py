"""The daemon: it takes messages, calls the rooms, and runs the background."""
