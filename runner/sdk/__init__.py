"""The code that runs inside a task's process. It needs only the standard library, from Python 3.9 on."""

# The pytest plugin sets it, so that a test cannot post to the real queue, and subprocesses inherit it. Like every
# SCRIPTRUNNER_* variable, it is not passed to runs, so those of a runner that a test started can post to that runner.
IN_TEST_VARIABLE = "SCRIPTRUNNER_IN_TEST"
