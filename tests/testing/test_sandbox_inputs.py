import pytest

import runner
from runner.model.errors import UserError
from runner.testing import Sandbox
from tests.harness import COMMAND

SCRIPT = """
    # @task
    # @input day:date
    # @input dry-run:bool=no
    # @input limit:number=
    import sys, runner

    class Report(runner.Task):
        def invoke(self, context):
            return [repr(context.inputs), sys.argv[1:], context.last_attempt]
    """
INPUTS = "{'day': datetime.date(2030, 3, 1), 'dry-run': False, 'limit': None}"


def test_inputs_are_checked_and_the_result_comes_back(folder, write):
    write("report.py", SCRIPT)
    write("caller.sh", f"# @task\n{COMMAND} post report day=2030-03-02 limit=1.50")
    with Sandbox(folder) as sandbox:
        assert sandbox.run("report", {"day": "2030-03-01"}, args=["-v"]).result == [INPUTS, ["-v"], True]
        runner.post("report", {"day": "2030-03-01"})
        assert sandbox.queue.jobs[0].runs[0].result == [INPUTS, [], False]
        assert sandbox.run("caller").ok and sandbox.queue.jobs[1].payload == {"day": "2030-03-02", "limit": 1.5}
        with pytest.raises(UserError, match="the input day is missing"):
            sandbox.run("report")
        with pytest.raises(runner.PostError, match="day must be a date"):
            runner.post("report", {"day": "soon"})
