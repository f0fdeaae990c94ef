import pickle
from datetime import timedelta

import pytest

import runner
from runner.sdk import retry_requests


class Declined(runner.Fail):
    def __init__(self, card):
        self.card = card


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (Declined(card=1), "retry=false"),
        (runner.Retry(), "retry=true"),
        (runner.Retry(after=timedelta(seconds=90)), "retry=1m30s"),
        (pickle.loads(pickle.dumps(runner.Retry("busy", after=0.5))), "retry=500ms"),
        (ExceptionGroup("", [runner.Retry(after=1), ExceptionGroup("", [KeyError(), runner.Fail()])]), "retry=false"),
        (KeyError(), ""),
    ],
)
def test_an_exception_becomes_a_report_line(tmp_path, error, line):
    (report := tmp_path / "report").touch()
    retry_requests.report(error, runner.Context({"TASK_REPORT": str(report)}))
    assert report.read_text().strip() == line


def test_a_wrong_delay_is_refused_where_it_is_written():
    with pytest.raises(TypeError, match=r"write runner.Retry\(after=90\)"):
        runner.Retry(90)
    for after in (-1, "soon", float("nan"), 10**12):
        with pytest.raises(ValueError, match=r"runner\.Retry: after: "):
            runner.Retry(after=after)
