"""Has Nova's SchedulerManager and moorage decide the same random requests, and compares them.

Everything here runs in Nova's environment, except `stand_in.py`, which runs in moorage's.
"""
