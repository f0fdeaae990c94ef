"""What runs inside a run's own process, under the task's interpreter (Python 3.9 or later).

It is loaded as a package of its own and then taken out of sys.modules. So it imports nothing from outside this folder,
nothing lazily, and as little of the standard library as it can: each module costs every cold start.
"""
