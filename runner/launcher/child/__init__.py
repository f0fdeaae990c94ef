"""What runs inside a run's own process, under the task's interpreter (Python 3.9 or later).

It is loaded as a package of its own and then taken out of sys.modules, so that the script sees a fresh interpreter.
So it imports nothing from outside this folder, nothing after start-up, and as little of the standard library as it
can: each module slows every cold start.
"""
