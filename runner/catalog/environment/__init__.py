"""The variables and the user that a task runs with."""
