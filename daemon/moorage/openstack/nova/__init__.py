"""Replaces nova-scheduler, or runs beside it to compare decisions. Nothing here imports nova."""
