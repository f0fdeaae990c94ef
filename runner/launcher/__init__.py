"""Starts, watches and ends the processes of runs, using only the standard library. See docs/launcher.md."""
