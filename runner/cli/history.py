"""The commands that show runs and their output."""

import sys
import time

import click

from runner.cli.display import moment, print_json, say, warn
from runner.cli.options import Count, combined, group_option, json_option, limit_option, read_project, task_argument
from runner.model.errors import WrongUse

_STATUSES = ("running", "succeeded", "failed", "timed_out", "stopped", "skipped", "lost")
_DEFAULT_LINES = 100

_period_options = combined(
    click.option("--since", metavar="TIME", help="From then on: 2027-03-01, 2027-03-01 09:00, 22:00 or 12h (ago)."),
    click.option("--until", metavar="TIME", help="Up to then. A date includes that whole day."),
)


@click.command()
@task_argument(required=False)
@limit_option("The most runs to list.  [default: 20, or 1,000 for a pipeline]")
@click.option("--status", type=click.Choice(_STATUSES), help="Only runs with this status.")
@_period_options
@click.option("--sort", type=click.Choice(("memory", "cpu", "duration")), help="The highest first.")
@click.option("--pipeline", metavar="ID", type=Count(2**62), help="Only the runs of this pipeline.")
@group_option
@json_option
def runs(
    task: str | None,
    limit: int | None,
    status: str | None,
    since: str | None,
    until: str | None,
    sort: str | None,
    pipeline: int | None,
    group: str | None,
    as_json: bool,
) -> None:
    """Show the history of runs, newest first.

    \b
    Examples:
      scriptrunner runs --status failed
      scriptrunner runs --since 22:00 --until 06:00 --sort memory
      scriptrunner runs cleanup --limit 5 --json
    """
    from runner.operations import lookup
    from runner.operations.history import run_search

    if task and group:
        raise WrongUse("name a task or a --group, not both")
    project = read_project()
    ids, period = lookup.task_ids(project, task or None, group or None), run_search.period(project, since, until)
    chosen = run_search.RunFilter(ids, [status] if status else [], *period, pipeline=pipeline)
    found = run_search.find(project, chosen, limit or (1000 if pipeline else 20), sort)
    if as_json:
        from runner.operations import documents

        print_json(documents.runs(project, found))
    else:
        from runner.cli import run_table

        click.echo(run_table.of_runs(project, found) if found else "No runs.")


@click.command()
@task_argument("target", metavar="[TASK|RUN]", required=False)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option("--grep", "text", metavar="TEXT", help="Search all kept output for exactly this text.")
@_period_options
@limit_option(f"The most lines to find.  [default: {_DEFAULT_LINES}]")
@json_option
def logs(
    target: str | None,
    follow: bool,
    text: str | None,
    since: str | None,
    until: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Print a run's output; for a task, its latest run's. Or search all output.

    --grep prints each line that has the text, with its run, newest run first. It exits with 1 if there is none.

    \b
    Examples:
      scriptrunner logs cleanup -f
      scriptrunner logs 812
      scriptrunner logs --grep "order 4711" --since 7d
    """
    if text is not None:
        if follow:
            raise WrongUse("--grep searches what is kept, so leave out --follow; or pipe `logs -f TASK` into grep")
        _grep(text, target, since, until, limit or _DEFAULT_LINES, as_json)
    elif since or until or limit or as_json:
        raise WrongUse("--since, --until, --limit and --json go with --grep TEXT; add that, or leave them out")
    elif target is None:
        raise WrongUse("name a task or a run, or give --grep TEXT")
    else:
        _print_output(target, follow)


def _print_output(target: str, follow: bool) -> None:
    from runner.operations import lookup
    from runner.operations.history import logs
    from runner.operations.project import refreshed

    project = read_project()
    found = lookup.run_or_task(project, target)
    tail = logs.Tail(project, logs.latest_run(project, found) if isinstance(found, int) else found)
    while True:
        sys.stdout.buffer.write(b"".join(chunk.data for chunk in tail.read()))
        sys.stdout.buffer.flush()
        if tail.ended or not follow:
            break
        time.sleep(0.05)
        refreshed(project)
    if tail.run.reason and not tail.offset:
        warn(f"scriptrunner: run {tail.run.id} wrote nothing; {tail.run.status}: {tail.run.reason}")


def _grep(text: str, task: str | None, since: str | None, until: str | None, limit: int, as_json: bool) -> None:
    from runner.operations import lookup
    from runner.operations.history import run_search

    project = read_project()
    chosen = run_search.RunFilter(lookup.task_ids(project, task, None), (), *run_search.period(project, since, until))
    hits = run_search.grep(project, text, chosen, limit + 1, per_run=None)
    if as_json:
        from runner.operations import documents

        print_json([documents.hit(*hit) for hit in hits[:limit]])
    else:
        for run, _, _, line in hits[:limit]:
            say(f"run {run.id}  {run.task}  {moment(run.started_at)}  {line.expandtabs()}")
    if len(hits) > limit:
        warn(f"More lines match than these {limit:,}; raise --limit, or narrow the search with a task or --until.")
    elif not hits:
        warn("No kept output has that text. Upper and lower case must match.")
        sys.exit(1)
