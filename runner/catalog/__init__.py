"""Turns the files of the task folders into tasks and problems, and watches them. It never runs or imports a script."""
