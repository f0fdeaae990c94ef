"""Schedules and their times. Pure: the time is always passed in, as UTC milliseconds."""
