"""Finds the files of a task folder, and notices when they change."""
