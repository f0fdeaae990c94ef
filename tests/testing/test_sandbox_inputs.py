import pytest

import runner
from runner.model.errors import UserError
from runner.testing import Sandbox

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
    with Sandbox(folder) as sandbox:
        assert sandbox.run("report", {"day": "2030-03-01"}, args=["-v"]).result == [INPUTS, ["-v"], True]
        runner.post("report", {"day": "2030-03-01"})
        assert sandbox.queue.jobs[0].runs[0].result == [INPUTS, [], False]
        with pytest.raises(UserError, match="the input day is missing"):
            sandbox.run("report")
        with pytest.raises(runner.PostError, match="day must be a date"):
            runner.post("report", {"day": "soon"})
