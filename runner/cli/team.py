"""The commands for a team: who did what, and who may use the dashboard and the API."""

import click

from runner.cli.display import moment, print_json, say, table, warn
from runner.cli.options import flags, json_option, limit_option, read_project, task_argument
from runner.model.text import iso


@click.command()
@task_argument(required=False)
@limit_option("The most entries to list.  [default: 50]", 50)
@json_option
def audit(task: str | None, limit: int, as_json: bool) -> None:
    """Show who did what, and each change to a task, newest first.

    \b
    Examples:
      scriptrunner audit db/backup
      scriptrunner audit --limit 500 --json
    """
    from runner.operations import lookup
    from runner.operations.team import audit

    project = read_project()
    found = audit.entries(project, None if task is None else lookup.task_id(project, task), limit)
    if as_json:
        print_json([entry.document() for entry in found])
        return
    with_host = project.state.db.shared
    rows = [(moment(e.at), e.who, e.host if with_host else "", e.action, e.subject, e.detail) for e in found]
    click.echo(table(("WHEN", "WHO", "HOST", "ACTION", "TASK", "DETAIL"), rows) if rows else "No entries.")


@click.group()
def token() -> None:
    """Add, list and revoke tokens for the dashboard and the API.

    \b
    Examples:
      scriptrunner token add prometheus --read
      scriptrunner token revoke ci
    """


@token.command()
@click.argument("name")
@click.option("--read", "only_reads", is_flag=True, help="It can change nothing.")
def add(name: str, only_reads: bool) -> None:
    """Make a token, and print it this once.

    \b
    Example:
      TOKEN=$(scriptrunner token add ci)
    """
    from runner.operations.project import open_existing
    from runner.operations.team import tokens

    click.echo(tokens.add(open_existing(flags()), name, can_change=not only_reads))
    warn(f"added the token {name}; keep it now, since it cannot be shown again")


@token.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the tokens' names, and what each may do.

    \b
    Example:
      scriptrunner token list
    """
    from runner.store.team import tokens

    every = tokens.every(read_project().state.db)
    if as_json:
        print_json(
            [
                {"name": t.name, "read_only": not t.can_change, "added_at": iso(t.added_at), "added_by": t.added_by}
                for t in every
            ]
        )
        return
    rows = [(t.name, "read, change" if t.can_change else "read", moment(t.added_at), t.added_by) for t in every]
    click.echo(table(("NAME", "MAY", "ADDED", "BY"), rows) if rows else "No tokens.")


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Withdraw a token, and end the sessions that began with it.

    \b
    Example:
      scriptrunner token revoke ci
    """
    from runner.operations.project import open_existing
    from runner.operations.team import tokens

    tokens.revoke(open_existing(flags()), name)
    say(f"revoked the token {name}")
