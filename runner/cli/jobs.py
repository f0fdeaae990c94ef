"""The commands for the queue."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from runner.cli.display import cut, moment, print_json, say, table
from runner.cli.options import combined, flags, inputs_argument, json_option, read_project, task_argument
from runner.model.errors import UserError, WrongUse
from runner.model.post import RUN_VARIABLES, Post, PostOptions, PostRequest, within_limits
from runner.model.text import counted

if TYPE_CHECKING:
    from runner.operations.project import Project
    from runner.store.queues import Depth


@click.command()
@task_argument()
@inputs_argument
@click.option("--payload", metavar="JSON", help="What the job is about; at most 1 MB.  [default: null]")
@click.option(
    "--stdin",
    "from_stdin",
    is_flag=True,
    help="Post a job for each line of JSON on stdin, up to 100,000: all, or none.",
)
@click.option("--delay", metavar="DURATION", help="Start no sooner than this from now.")
@click.option("--at", metavar="TIME", help="Start no sooner than this; in the task's zone unless it has an offset.")
@click.option("--name", metavar="NAME", help="The task accepts this name once in 7 days.")
@click.option("--key", metavar="KEY", help="The task's jobs with this key run one at a time, in posting order.")
@click.option("--replace", is_flag=True, help="Cancel the waiting jobs of that key.")
@click.option("--priority", metavar="N", type=int, help="Higher runs first.  [default: the task's @priority, or 0]")
@click.option("--queue", metavar="QUEUE", help="In place of the task's own queue.")
@json_option
def post(
    task: str,
    inputs: dict[str, str],
    payload: str | None,
    from_stdin: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Put a job on the queue, whether or not a runner is up.

    \b
    Examples:
      scriptrunner post mail --payload '{"user": 7}' --delay 5m
      scriptrunner post purge customer=42
      scriptrunner post deploy --key prod --replace
      scriptrunner post mail --stdin < users.jsonl
    """
    from runner.operations import caller, enqueue
    from runner.operations.project import open_existing, refreshed
    from runner.sdk.posting import relay_for

    if from_stdin and payload is not None:
        raise WrongUse("give --payload or --stdin, not both")
    payloads = _lines_of_stdin() if from_stdin else [enqueue.checked_payload("null" if payload is None else payload)]
    relay = relay_for(flags())
    options = PostOptions(**given)
    posts = within_limits(Post(text, options) for text in payloads)
    request = PostRequest(task, posts, {}, inputs, RUN_VARIABLES.values())
    if relay:
        full_name, posted = relay(request)
    else:
        project = refreshed(open_existing(flags()))
        full_name, posted = enqueue.post_request(project, request, caller.poster())
    if as_json:
        print_json([job._asdict() for job in posted] if from_stdin else posted[0]._asdict())
    elif len(posted) != 1:
        say(f"posted {counted(len(posted), 'job')} to {full_name}")
    elif posted[0].duplicate:
        say(f"duplicate: {full_name} already took the name {options.name}, for job {posted[0].id}")
    else:
        say(f"posted job {posted[0].id} to {full_name}")


def _lines_of_stdin() -> Iterator[str]:
    from runner.model.json_text import MAX_JSON_BYTES
    from runner.operations.enqueue import checked_payload

    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as stdin:
        for number, line in enumerate(iter(lambda: stdin.readline(MAX_JSON_BYTES + 100), ""), 1):
            try:
                if line.strip():
                    yield checked_payload(line, f"line {number} of stdin")
            except UserError as error:
                raise UserError(f"{error}. Nothing was posted.") from None


_filters = combined(
    click.option("--task", metavar="TASK", help="Only this task's jobs."),
    click.option("--queue", metavar="QUEUE", help="Only jobs on this queue."),
    click.option(
        "--status", type=click.Choice(["ready", "delayed", "running", "failed"]), help="Only jobs in this state."
    ),
)


def _lanes(project: "Project", task: str | None, queue: str | None, state: str | None) -> "list[Depth]":
    from runner.operations import jobs, lookup

    return jobs.lanes(project, lookup.task_id(project, task) if task else None, queue, state)


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        asks_for_help = args[:1] in (["-h"], ["--help"])
        has_action = any(arg in self.commands and (i == 0 or args[i - 1] != "--task") for i, arg in enumerate(args))
        return super().parse_args(ctx, args if asks_for_help or has_action else ["list", *args])


@click.group(cls=_ListByDefault, no_args_is_help=False)
def jobs() -> None:
    """List, inspect, retry and cancel posted jobs.

    \b
    Examples:
      scriptrunner jobs --status failed
      scriptrunner jobs show 41
      scriptrunner jobs retry --task mail
      scriptrunner jobs cancel 41 42
    """


@jobs.command("list")
@task_argument("named", metavar="[TASK]", required=False)
@_filters
@click.option("--limit", "-n", metavar="N", type=click.IntRange(1, 10**9), help="[default: 50; with --json, all]")
@json_option
def list_(
    named: str | None, task: str | None, queue: str | None, status: str | None, limit: int | None, as_json: bool
) -> None:
    """List jobs, failed ones first. This is what `jobs` alone does."""
    from runner.operations import documents, jobs

    project = read_project()
    lanes = _lanes(project, named or task, queue, status)
    found = jobs.listed(project, lanes, limit or (10**9 if as_json else 50))
    if as_json:
        print_json([documents.job(view) for view in found])
        return
    rows = []
    for view in found:
        job, due, note = view.job, moment(view.job.run_at), cut(view.waits_for or view.job.error)
        rows.append((job.id, view.task, job.queue, job.state, job.attempt, due, job.name, note, cut(job.payload)))
    headings = ("JOB", "TASK", "QUEUE", "STATE", "ATTEMPT", "DUE", "NAME", "NOTE", "PAYLOAD")
    if rows:
        click.echo(table(headings, rows, tint=("STATE",), fit=True))
    totals = {lane.state: sum(other.jobs for other in lanes if other.state == lane.state) for lane in lanes}
    say(", ".join(f"{count:,} {state}" for state, count in totals.items()) or "No jobs.")


@jobs.command()
@click.argument("job", type=int)
@json_option
def show(job: int, as_json: bool) -> None:
    """Show one job, with its whole payload and its last error."""
    from runner.operations import documents, jobs

    view = jobs.one(read_project(), job)
    document = documents.job(view)
    if as_json:
        print_json(document)
    else:
        rows = document | {"payload": view.job.payload, "run_at": moment(view.job.run_at)}
        click.echo(table(("", ""), [(key, value) for key, value in rows.items() if value is not None]))


_selection = combined(
    click.argument("ids", metavar="[JOB]...", nargs=-1, type=int),
    _filters,
    click.option("--all", "everything", is_flag=True, help="Every job that it applies to."),
)


def _chosen(
    ids: tuple[int, ...], everything: bool, filters: dict[str, Any], state: str | None
) -> "tuple[Project, list[Depth]]":
    from runner.operations.project import open_existing

    if bool(ids) == (everything or any(filters.values())):
        raise WrongUse("give job numbers, or else choose with --task, --queue, --status or --all")
    project = open_existing(flags())
    return project, [] if ids else _lanes(project, filters["task"], filters["queue"], filters["status"] or state)


@jobs.command()
@_selection
def retry(ids: tuple[int, ...], everything: bool, **filters: Any) -> None:
    """Queue failed jobs again, or start delayed ones now."""
    from runner.operations import control, jobs

    project, lanes = _chosen(ids, everything, filters, "failed")
    lanes = [lane for lane in lanes if lane.state in jobs.RETRYABLE]
    say(control.retry_message(project, jobs.retry(project, ids, lanes), ids, lanes))


@jobs.command()
@_selection
def cancel(ids: tuple[int, ...], everything: bool, **filters: Any) -> None:
    """Take jobs off the queue. Those that are running are stopped."""
    from runner.operations import jobs

    project, lanes = _chosen(ids, everything, filters, None)
    say(f"cancelled {counted(jobs.cancel(project, ids, lanes), 'job')}")
