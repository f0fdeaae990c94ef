"""Turns schedules and loops into jobs."""
