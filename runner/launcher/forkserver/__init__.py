"""Warm starts: interpreters that import ahead, and fork for each run."""
