"""The command that sends a test alert."""

import click

from runner.cli.display import say, warn
from runner.cli.options import read_project, task_argument


@click.command("test-alert")
@task_argument(required=False)
def test_alert(task: str | None) -> None:
    """Send a test alert, and say where it went.

    It goes to the `notify` setting's URLs. With a task, it goes where that task's alerts go, and to its @ping and
    MAILTO. The exit code is 1 if any of them failed.

    \b
    Examples:
      scriptrunner test-alert
      scriptrunner test-alert db/backup
    """
    from runner.notify.sample_alert import send_tests
    from runner.operations import lookup

    project, failed = read_project(), False
    for went_well, line in send_tests(None if task is None else lookup.task(project, task).spec, project.settings):
        if went_well:
            say(line)
        else:
            warn(line)
            failed = True
    click.get_current_context().exit(int(failed))
