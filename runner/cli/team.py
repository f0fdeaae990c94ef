"""The commands for a team: who did what."""

import click

from runner.cli.display import moment, print_json, table
from runner.cli.options import json_option, read_project, task_argument


@click.command()
@task_argument(required=False)
@click.option("--limit", "-n", metavar="N", type=click.IntRange(1, 10**9), default=50, help="[default: 50]")
@json_option
def audit(task: str | None, limit: int, as_json: bool) -> None:
    """Show who did what, and each change to a task, newest first.

    \b
    Examples:
      scriptrunner audit db/backup
      scriptrunner audit --limit 500 --json
    """
    from runner.operations import audit, lookup

    project = read_project()
    found = audit.entries(project, None if task is None else lookup.task_id(project, task), limit)
    if as_json:
        print_json([entry.document() for entry in found])
        return
    with_host = project.state.db.shared
    rows = [(moment(e.at), e.who, e.host if with_host else "", e.action, e.subject, e.detail) for e in found]
    click.echo(table(("WHEN", "WHO", "HOST", "ACTION", "TASK", "DETAIL"), rows) if rows else "No entries.")
