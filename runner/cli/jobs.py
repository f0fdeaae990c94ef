"""The commands for the queue."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from runner.cli.display import cut, moment, print_json, print_json_array, say, table, warn
from runner.cli.job_wait import MayWait, awaited, exit_as, wait_option
from runner.cli.options import (
    F,
    combined,
    flags,
    inputs_argument,
    json_option,
    limit_option,
    read_project,
    task_argument,
)
from runner.model.errors import UserError, WrongUse
from runner.model.post import RUN_VARIABLES, Post, PostedJob, PostOptions, PostRequest, within_limits
from runner.model.text import counted

if TYPE_CHECKING:
    from runner.model.job_snapshot import JobSnapshot
    from runner.operations.project import Project
    from runner.store.queue.queues import Depth

_MAX_BLANK_CHARACTERS = 1_000_000  # On stdin. The limits of a post alone would not end a stream of empty lines.


@click.command(cls=MayWait)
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
@wait_option
@json_option
def post(
    task: str,
    inputs: dict[str, str],
    payload: str | None,
    from_stdin: bool,
    wait_s: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Put a job on the queue, whether or not a runner is up.

    \b
    Examples:
      scriptrunner post mail --payload '{"user": 7}' --delay 5m
      scriptrunner post purge customer=42
      scriptrunner post deploy --key prod --replace
      scriptrunner post export --wait 2m
      scriptrunner post mail --stdin < users.jsonl
    """
    from runner.operations.posting import enqueue
    from runner.operations.project import open_existing, refreshed
    from runner.operations.team import caller
    from runner.sdk.posting import router

    if from_stdin and payload is not None:
        raise WrongUse("give --payload or --stdin, not both")
    payloads = _lines_of_stdin() if from_stdin else [enqueue.checked_payload("null" if payload is None else payload)]
    relay = router.relay_for(flags())
    options = PostOptions(**given)
    posts = within_limits(Post(text, options) for text in payloads)
    request = PostRequest(task, posts, {}, inputs, RUN_VARIABLES.values())
    if relay:
        full_name, posted, _ = relay(request)
    else:
        project = refreshed(open_existing(flags()))
        full_name, posted, _ = enqueue.post_request(project, request, caller.poster())
        if wait_s and not _has_runner(project):
            warn("scriptrunner: no runner is up, so the job waits for one")
    if len(posted) != 1:
        message = f"posted {counted(len(posted), 'job')} to {full_name}"
    elif posted[0].duplicate:
        message = f"duplicate: {full_name} already took the name {options.name}, for job {posted[0].id}"
    else:
        message = f"posted job {posted[0].id} to {full_name}"
    if wait_s is not None:
        warn(message)  # Only results go to stdout.
        _show_outcomes(posted, wait_s, as_json, from_stdin)
    elif as_json:
        print_json([job._asdict() for job in posted] if from_stdin else posted[0]._asdict())
    else:
        say(message)


def _has_runner(project: "Project") -> bool:
    from runner.operations.task_state import status

    return any(is_up for _, is_up in status.host_states(project))


def _show_outcomes(posted: Sequence[PostedJob], wait_s: float, as_json: bool, is_bulk: bool) -> None:
    found = []
    for job in awaited([job.id for job in posted], wait_s):
        found.append(job)
        if not as_json and (is_bulk or job.result is not None):
            click.echo(json.dumps(job.result))
    if as_json:
        documents = [one._asdict() | _outcome(job) for one, job in zip(posted, found, strict=True)]
        print_json(documents if is_bulk else documents[0])
    exit_as(found)


def _outcome(job: "JobSnapshot") -> dict[str, Any]:
    return {name: getattr(job, name) for name in ("id", "task", "state", "attempt", "result", "error")}


def _lines_of_stdin() -> Iterator[str]:
    from runner.model.json_text import MAX_JSON_BYTES
    from runner.operations.posting.enqueue import checked_payload

    max_line, blank = MAX_JSON_BYTES + 100, 0
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as stdin:
        for number, line in enumerate(iter(lambda: stdin.readline(max_line), ""), 1):
            blank += len(line) - len(text := line.strip())
            try:
                if len(line) == max_line:
                    raise UserError(f"line {number} of stdin is larger than 1 MB; give one payload on each line")
                if blank > _MAX_BLANK_CHARACTERS:
                    raise UserError("stdin has more than 1 MB of blank space; give one payload on each line")
                if text:
                    yield checked_payload(text, f"line {number} of stdin")
            except UserError as error:
                is_array = number == 1 and text == "["
                hint = " Give one payload on each line, as `jq -c '.[]'` does for an array." if is_array else ""
                raise UserError(f"{error}. Nothing was posted.{hint}") from None


_ON_THE_QUEUE = ("ready", "delayed", "running", "failed")


def _filters(*states: str) -> Callable[[F], F]:
    return combined(
        click.option("--task", metavar="TASK", help="Only this task's jobs."),
        click.option("--queue", metavar="QUEUE", help="Only jobs on this queue."),
        click.option("--status", type=click.Choice(states), help="Only jobs in this state."),
    )


def _lanes(project: "Project", task: str | None, queue: str | None, state: str | None) -> "list[Depth]":
    from runner.operations import lookup
    from runner.operations.queue import jobs

    return jobs.lanes(project, lookup.task_id(project, task) if task else None, queue, state)


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        asks_for_help = args[:1] in (["-h"], ["--help"])
        has_action = any(arg in self.commands and (i == 0 or args[i - 1] != "--task") for i, arg in enumerate(args))
        return super().parse_args(ctx, args if asks_for_help or has_action else ["list", *args])


@click.group(cls=_ListByDefault, no_args_is_help=False)
def jobs() -> None:
    """List, inspect, retry and cancel posted jobs.

    `jobs` alone is `jobs list`; see `scriptrunner jobs list --help` for its options.

    \b
    Examples:
      scriptrunner jobs --status failed
      scriptrunner jobs show 41
      scriptrunner jobs retry --task mail
      scriptrunner jobs cancel 41 42
    """


@jobs.command("list")
@task_argument("named", metavar="[TASK]", required=False)
@_filters(*_ON_THE_QUEUE, "succeeded", "cancelled")
@limit_option("The most jobs to list.  [default: 50; with --json, all]")
@json_option
def list_(
    named: str | None, task: str | None, queue: str | None, status: str | None, limit: int | None, as_json: bool
) -> None:
    """List jobs, failed ones first. This is what `jobs` alone does.

    Jobs that have succeeded or were cancelled are listed only with --status, the latest first.
    """
    from runner.operations import documents, job_export, lookup
    from runner.operations.queue import jobs

    project, task, limit = read_project(), named or task, limit or (10**9 if as_json else 50)
    if status in jobs.OFF_THE_QUEUE:
        found = jobs.finished(project, status, lookup.task_id(project, task) if task else None, queue, limit)
        total = f"{'the latest ' * (len(found) == limit)}{len(found):,} {status}" * bool(found)
    elif as_json:
        with project.state.db.snapshot():
            texts = job_export.texts(project, _lanes(project, task, queue, status), limit)
        print_json_array(texts)
        return
    else:
        with project.state.db.snapshot():
            lanes = _lanes(project, task, queue, status)
            found = jobs.listed(project, lanes, limit)
        totals = {lane.state: sum(other.jobs for other in lanes if other.state == lane.state) for lane in lanes}
        total = ", ".join(f"{count:,} {state}" for state, count in totals.items())
    if as_json:
        print_json([documents.job(view) for view in found])
        return
    rows = []
    for view in found:
        job, due, note = view.job, moment(view.job.run_at), cut(view.waits_for or view.job.error or view.result)
        options = job.name, job.key, job.priority or None
        rows.append((job.id, view.task, job.queue, job.state, job.attempt, due, *options, note, cut(job.payload)))
    headings = ("JOB", "TASK", "QUEUE", "STATE", "ATTEMPT", "DUE", "NAME", "KEY", "PRIORITY", "NOTE", "PAYLOAD")
    if rows:
        click.echo(table(headings, rows, tint=("STATE",), fit=True))
    say(total or "No jobs.")


@jobs.command(cls=MayWait)
@click.argument("job", type=int)
@wait_option
@json_option
def show(job: int, wait_s: float | None, as_json: bool) -> None:
    """Show one job, finished or not.

    It shows the whole payload, the result and the last error.
    """
    from runner.operations import documents
    from runner.operations.queue import jobs
    from runner.sdk.routing import route

    sandbox, _, runner = route(flags())
    is_relayed = bool(sandbox or runner)
    found = list(awaited([job], wait_s or 0)) if is_relayed or wait_s is not None else []
    if is_relayed:
        document = _outcome(found[0])
        rows = document | {"result": None if found[0].result is None else json.dumps(found[0].result)}
    else:
        view = jobs.find(read_project(), job)
        document = documents.job(view)
        times = {"run_at": moment(view.job.run_at), "finished_at": moment(view.finished_at) or None}
        rows = document | times | {"payload": view.job.payload, "result": view.result}
    if as_json:
        print_json(document)
    else:
        click.echo(table(("", ""), [(key, value) for key, value in rows.items() if value is not None]))
    if wait_s is not None:
        exit_as(found)


_selection = combined(
    click.argument("ids", metavar="[JOB]...", nargs=-1, type=int),
    _filters(*_ON_THE_QUEUE),
    click.option("--all", "everything", is_flag=True, help="The jobs of every task and queue."),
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
    from runner.operations.actions import control
    from runner.operations.queue import jobs

    project, lanes = _chosen(ids, everything, filters, "failed")
    lanes = [lane for lane in lanes if lane.state in jobs.RETRYABLE]
    say(control.retry_message(project, jobs.retry(project, ids, lanes), ids, lanes))


@jobs.command()
@_selection
def cancel(ids: tuple[int, ...], everything: bool, **filters: Any) -> None:
    """Take jobs off the queue. Those that are running are stopped."""
    from runner.operations.queue import jobs
    from runner.store.queue.queues import in_every_state

    project, lanes = _chosen(ids, everything, filters, None)
    lanes = lanes if filters["status"] else in_every_state(lanes)
    say(f"cancelled {counted(jobs.cancel(project, ids, lanes), 'job')}")
