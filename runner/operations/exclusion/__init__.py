"""Keeps a task folder to one runner, one state and one owner."""
