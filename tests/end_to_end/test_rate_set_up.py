"""A rate holds for the work of a class task, however long its processes take to set up."""

CLASS = """
    import os, time, runner
    time.sleep(0.9)
    class Mail(runner.Task):
        def invoke(self, context):
            with open(os.environ["OUT"] + "/sent", "a") as file:
                print(time.time(), file=file)
"""


def test_a_slow_set_up_does_not_bunch_the_work(either):
    either.python("mail.py", "@queue @workers 2 @rate 2/1s", CLASS)
    either.watch()
    either.cli("post", "mail", "--stdin", input="1\n2\n3\n4\n")
    times = sorted(map(float, either.await_lines("sent", 4)))
    assert times[2] - times[0] > 0.5  # Counted from the start of their processes, it would be 0.1.
