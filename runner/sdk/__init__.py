"""The code that runs inside a task's process. It needs only the standard library, from Python 3.9 on."""
