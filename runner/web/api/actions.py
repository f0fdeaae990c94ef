"""The JSON API's POST routes. The pages' buttons post to the same routes, and show the answer's `message`."""

from starlette.responses import Response

from runner.engine.dispatcher.admission import task_block
from runner.model.errors import UserError, WrongUse
from runner.model.post import Post, PostOptions
from runner.model.task import Task
from runner.model.text import counted, iso
from runner.operations import lookup
from runner.operations.actions import control, manual_jobs, pauses, restart
from runner.operations.posting import enqueue
from runner.operations.project import Project
from runner.operations.task_state import waiting
from runner.operations.task_state.waiting import StartState, Verdict
from runner.operations.team import caller
from runner.schedule.durations import parse_duration
from runner.store import tasks
from runner.store.records import runs
from runner.web import selection
from runner.web.api.queries import answer
from runner.web.params import Params, members

MAX_JOBS_PER_REQUEST = 1000  # They are stored in one transaction, and the engine waits for it.


def _one_of(params: Params, *names: str) -> str:
    given = [name for name in names if (params.flag(name) if name == "all" else params.fields.get(name) is not None)]
    if len(given) != 1:
        raise WrongUse(f"give exactly one of {', '.join(names)}")
    return given[0]


def _tasks(project: Project, params: Params, by: str) -> list[Task]:
    if by == "task":
        return [enqueue.target(project, params.required("task"))]
    among = selection.given(params)
    return [task for task in lookup.in_group(project, params.required("group")) if among is None or task.id in among]


def _payload(text: str, place: str = "the payload") -> str:
    try:
        return enqueue.checked_payload(text, place)
    except UserError as error:
        raise WrongUse(str(error)) from None


def _request(project: Project, params: Params) -> manual_jobs.Request:
    written, args = params.as_written("payload"), params.fields.get("args")
    if not (args is None or (isinstance(args, list) and all(isinstance(arg, str) for arg in args))):
        raise WrongUse("args must be an array of strings")
    return manual_jobs.Request(caller.who(project), written and _payload(written), args or ())


def run(project: Project, params: Params) -> Response:
    """A named task starts even if it is paused. A group leaves out those that are paused or cannot start as asked."""
    params.only("task", "group", "payload", "args", "as_of", "selection")
    by, request, as_of = _one_of(params, "task", "group"), _request(project, params), params.text("as_of")
    chosen = _tasks(project, params, by)
    paused, now = tasks.paused_among(project.state.db, [task.id for task in chosen]), project.state.now()
    times = [None if as_of is None else manual_jobs.moment(task.spec, "as_of", as_of, now) for task in chosen]
    requested, left_out, last_run = [], [], runs.last_id(project.state.db)
    for task, time in zip(chosen, times, strict=True):
        try:
            if by == "group" and (block := task_block(task, task.id in paused, now)):
                raise UserError(str(block))
            requested.append((task, manual_jobs.run(project, task, request._replace(scheduled_for=time))))
        except UserError as error:
            if by == "task" or type(error) not in (UserError, WrongUse):
                raise
            left_out.append({"task": task.spec.name, "reason": str(error)})
    return _started(project, requested, last_run, left_out)


def rerun(project: Project, params: Params) -> Response:
    params.only("run")
    if (number := params.number("run")) is None:
        raise WrongUse("run is missing; give the number of the run to repeat")
    last_run = runs.last_id(project.state.db)
    return _started(
        project, [manual_jobs.rerun(project, lookup.run(project, number), caller.who(project))], last_run, []
    )


def backfill(project: Project, params: Params) -> Response:
    params.only("task", "from", "until", "payload", "args", "dry_run")
    task, dry_run = enqueue.target(project, params.required("task")), params.flag("dry_run")
    times = manual_jobs.backfill_times(project, task.spec, params.required("from"), params.text("until"))
    ids = manual_jobs.backfill(project, task, _request(project, params), times, dry_run)
    message = f"{'would queue' if dry_run else 'queued'} {counted(len(times), 'job')} of {task.spec.name}"
    return answer({"times": list(map(iso, times)), "jobs": ids, "message": message}, 202 if ids else 200)


def _started(
    project: Project, requested: list[tuple[Task, int]], last_run: int, left_out: list[dict[str, str]]
) -> Response:
    """Says what will become of each new job. `last_run` is the newest run from before they were stored."""
    verdicts = waiting.verdicts(project, requested, last_run)
    named = [(task.spec.name, verdict) for (task, _), verdict in zip(requested, verdicts, strict=True)]
    jobs = [{"id": id, "task": name, **v._asdict()} for (_, id), (name, v) in zip(requested, named, strict=True)]
    parts = [_outcome_message(outcome, named) for outcome in StartState]
    parts.append(f"{len(left_out):,} left out, as paused or unable to start" if left_out else "")
    return answer({"jobs": jobs, "left_out": left_out, "message": "; ".join(filter(None, parts))}, 202)


def _outcome_message(outcome: StartState, verdicts: list[tuple[str, Verdict]]) -> str:
    """Describes the jobs with this outcome. It never starts with a task's name, since the pages capitalise it."""
    alike = [(name, verdict.reason) for name, verdict in verdicts if verdict.outcome is outcome]
    if not alike:
        return ""
    name, reason = alike[0]
    subject = name if len(alike) == 1 else counted(len(alike), "task")
    if outcome is StartState.STARTING:
        return f"starting {subject}"
    if outcome is StartState.SKIPPED:
        return f"skipped {subject}" + (f" ({reason})" if len(alike) == 1 else "")
    return f"queued {subject}, " + (f"which waits for {reason}" if len(alike) == 1 else "which must wait")


def stop(project: Project, params: Params) -> Response:
    params.only("run", "task", "group", "all", "selection", "waiting")
    by = _one_of(params, "run", "task", "group", "all")
    if by == "run":
        if params.flag("waiting"):
            raise WrongUse("a run has no waiting jobs; give waiting with task, group or all")
        asked = control.ask_run_to_stop(project, lookup.run(project, params.number("run") or 0))
    else:
        name, group = (params.required(field) if field == by else None for field in ("task", "group"))
        ids, among = lookup.task_ids(project, name, group), selection.given(params)
        chosen = ids if among is None else among.intersection(among if ids is None else ids)
        if params.flag("waiting"):
            count = control.drop_waiting(project, chosen)
            return answer({"count": count, "message": control.dropped_message(count)})
        asked = control.ask_to_stop(project, chosen)
    return answer({"runs": asked, "message": control.stopping_message(project, asked)}, 202)


def restart_task(project: Project, params: Params) -> Response:
    params.only("task")
    task = lookup.task(project, params.required("task"))
    asked = restart.restart(project, task)
    return answer({"runs": asked, "message": restart.message(project, task, asked, has_waited=False)}, 202)


def _pause_target(project: Project, params: Params) -> pauses.Target:
    by = _one_of(params, "task", "group", "all")
    names = [params.required("task")] if by == "task" else []
    return pauses.target(project, names, params.required("group") if by == "group" else None)


def pause(project: Project, params: Params) -> Response:
    params.only("task", "group", "all", "reason", "for")
    try:
        duration = parse_duration(length) if (length := params.text("for")) else None
    except ValueError as error:
        raise WrongUse(f"for: {error}") from None
    done = pauses.pause(project, _pause_target(project, params), params.text("reason") or "", duration, max_names=1)
    return answer({"tasks": done.tasks, "message": done.message})


def resume(project: Project, params: Params) -> Response:
    params.only("task", "group", "all", "force")
    return answer(pauses.resume(project, _pause_target(project, params), params.flag("force"), max_names=1)._asdict())


def post(project: Project, params: Params) -> Response:
    params.only("task", "payload", "payloads", *PostOptions._fields)
    if (batch := params.as_written("payloads")) is None:
        payloads = [_payload(params.as_written("payload") or "null")]
    elif (
        "payload" in params.fields or not batch.startswith("[") or len(params.fields["payloads"]) > MAX_JOBS_PER_REQUEST
    ):
        raise WrongUse(f"give payload, or else payloads as an array of at most {MAX_JOBS_PER_REQUEST:,}")
    else:
        payloads = [_payload(text, f"payloads[{index}]") for index, text in enumerate(members(batch))]
    task = enqueue.target(project, params.required("task"))
    options = _post_options(params)
    posted = enqueue.post(project, task, [Post(payload, options) for payload in payloads], caller.who(project))
    status = 201 if posted and not posted[0].duplicate else 200
    return answer([job._asdict() for job in posted] if batch else posted[0]._asdict(), status)


def _post_options(params: Params) -> PostOptions:
    key = params.fields.get("key")
    return PostOptions(
        delay=params.text("delay"),
        at=params.text("at"),
        name=params.text("name"),
        key=str(key) if type(key) is int else params.text("key"),
        replace=params.flag("replace"),
        priority=params.fields.get("priority"),
        queue=params.text("queue"),
    )
