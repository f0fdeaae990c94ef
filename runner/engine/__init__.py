"""Runs tasks. Each cycle of `loop` records what ended, schedules what is due, and dispatches what may start."""
