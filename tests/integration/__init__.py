"""Tests that run the installed programs against real services."""
