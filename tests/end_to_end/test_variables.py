"""What a run's environment is made of, and what happens when that cannot be done."""

import os
import pwd
import struct
import sys
import tempfile

import pytest

from runner.catalog.catalog import Catalog
from runner.catalog.environment.variables import run_environment
from runner.engine.command.resolver import Resolver
from runner.model.errors import UserError
from tests.harness import Project

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")


def state_of(project):
    return project.json("list")[0]["state"]


def test_a_script_that_loads_the_file_itself_sees_expanded_values(project):
    project.write(".env", 'APP_NAME="My Shop"\nKEY=\nHOST=db\nFROM="${APP_NAME}"\nURL=pg://${HOST}/${KEY}\n')
    body = "import dotenv, os\ndotenv.load_dotenv()\nprint(os.environ['FROM'], os.environ['URL'])"
    project.python("a.py", "@schedule manual", body)
    assert project.cli("run", "a", env=project.env | {"HOST": "runner"}).stdout == "My Shop pg://db/\n"


def test_an_ambiguous_value_breaks_its_tasks_until_it_is_corrected(project):
    project.write(".env", "A=1\nB=${GIVEN}\n")
    project.shell("a.sh", "@schedule manual", 'echo "$B"')
    assert "tasks/.env:2: the value of B" in project.cli("check", code=1).stdout
    assert "tasks/.env:2: " in project.cli("run", "a", code=None).stderr
    assert state_of(project) == "broken"
    assert "tasks/.env:2: " in project.cli("why", "a").stdout
    assert project.cli("run", "a", env=project.env | {"GIVEN": "here"}).stdout == "here\n"

    project.watch(env=project.env | {"GIVEN": "runner's"})
    assert state_of(project) == "idle"
    project.write(".env", "B=$GIVEN\n")
    project.until(lambda: state_of(project) == "broken")
    project.write(".env", "B=${GIVEN}!\n")
    project.until(lambda: state_of(project) == "idle")
    assert project.cli("run", "a").stdout == "runner's!\n"


@pytest.mark.parametrize("watched", [False, True])
def test_an_env_file_outside_the_folder_is_followed(project, watched):
    project.write(".env", "A=1\n")
    outside = project.write("../outside.env", "B=$A\n")
    project.shell("a.sh", f"@schedule manual @envFile {outside}", 'echo "$B"')
    project.watch() if watched else project.cli("tick", code=None)
    assert state_of(project) == "broken"
    project.write("../outside.env", "B=${A}2\n")
    project.until(lambda: state_of(project) == "idle")
    assert project.cli("run", "a").stdout == "12\n"


@pytest.fixture
def public():
    """A project that other users can reach, with a task that runs as nobody."""
    with tempfile.TemporaryDirectory() as root, Project(root) as project:
        os.chmod(root, 0o755)
        project.shell("sub/a.sh", "@schedule manual @user nobody", 'echo "[$A]"')
        yield project


@as_root
def test_a_private_file_reaches_another_user_only_when_it_is_named(public):
    dotenv = public.write(".env", "A=${A:-}private\n")
    public.watch()
    assert public.cli("run", "sub/a").stdout == "[private]\n"
    dotenv.chmod(0o600)
    assert "private" not in public.cli("run", "sub/a", code=None).stdout
    public.until(lambda: state_of(public) == "broken")
    assert f"`@envFile {dotenv}`" in public.cli("check", code=1).stdout

    nearer = public.write("sub/.env", "")
    public.until(lambda: state_of(public) == "idle")
    assert public.cli("run", "sub/a").stdout == "[]\n"
    nearer.unlink()
    public.until(lambda: state_of(public) == "broken")
    public.shell("sub/a.sh", "@schedule manual @user nobody @envFile ../.env", 'echo "[$A]"')
    public.until(lambda: state_of(public) == "idle")
    assert public.cli("run", "sub/a").stdout == "[private]\n"


@as_root
def test_groups_folders_symlinks_and_acls_decide_who_can_read(public):
    nobody, catalog = pwd.getpwnam("nobody"), Catalog({"tasks": str(public.tasks)})

    def is_allowed():
        return not catalog.scan().entries["sub/a.sh"].problems

    real = public.write("../vault/real.env", "A=1\n")
    (hop := public.root / "hop").mkdir(mode=0o755)
    (hop / "link").symlink_to(real)
    (public.tasks / ".env").symlink_to("../hop/link")
    assert is_allowed()
    for folder in (real.parent, hop):
        folder.chmod(0o700)
        assert not is_allowed()
        folder.chmod(0o711)
        assert is_allowed()
    real.chmod(0o640)
    assert not is_allowed()
    os.chown(real, 0, nobody.pw_gid)
    assert is_allowed()

    # The owner, nobody (with no rights), the group, the mask and others.
    entries = [(1, 6, -1), (2, 0, nobody.pw_uid), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(real, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    assert not is_allowed()


@pytest.mark.parametrize("name", ["my.crontab", "cron.daily/job"])
@pytest.mark.parametrize(
    ("files", "inherit", "expected"),
    [
        ([], False, {"LANG": "ru", "LC_TIME": "ru"}),
        (["", "", '# LANG=no\nLANG="de"\nLC_PAPER=fr # A4\nX=1\n'], False, {"LANG": "de", "LC_PAPER": "fr"}),
        (["export LANG=en\nLC_ALL='en'\n", "LANG=de\n"], False, {"LANG": "de", "LC_ALL": "en"}),
        (["LC_TIME=de\n"], False, {"LANG": "ru", "LC_TIME": "de"}),
        (["LC_ALL=de\n"], True, {"LANG": "ru", "LC_TIME": "ru"}),
    ],
)
def test_crons_jobs_get_the_machines_locale_or_else_the_runners(project, monkeypatch, name, files, inherit, expected):
    paths = [project.out / str(number) for number in range(3)]
    for path, text in zip(paths, files, strict=False):
        path.write_text(text)
    monkeypatch.setattr("runner.catalog.environment.variables.LOCALE_FILES", list(map(str, paths)))
    project.write(name, "@daily echo locale-test\n" if name == "my.crontab" else "#!/bin/sh\n")
    listing = Catalog({"tasks": str(project.tasks)}).scan()
    (entry,) = listing.entries.values()
    env = run_environment(entry.spec, listing.settings._replace(inherit_env=inherit), {"LANG": "ru", "LC_TIME": "ru"})
    assert {name: value for name, value in env.items() if name.startswith(("LA", "LC_", "X"))} == expected


@pytest.mark.parametrize("setting", [False, True])
def test_python_in_a_command_is_the_tasks_python(project, setting):
    python = project.write("../my python" if setting else ".venv/bin/python", '#!/bin/sh\necho chosen "$@"\n')
    table = '[tasks.a]\ncommand = "@python ops@python.org"\nschedule = "manual"\n'
    project.write("scriptrunner.toml", f'python = "{python}"\n{table}' if setting else table)
    assert project.cli("run", "a").stdout == "chosen ops@python.org\n"


def test_a_program_follows_what_it_was_resolved_from(project):
    dotenv = project.write(".env", f"A=1\nHOME={project.out}/home\n")
    project.python("a.py", "")
    listing = Catalog({"tasks": str(project.tasks)}).scan()
    programs, spec = Resolver(listing.settings), listing.entries["a.py"].spec
    in_folder = spec._replace(name="b", cwd=f"{project.out}/home")

    def resolve(spec=spec):
        programs.refresh()
        return programs.resolve(spec)

    assert resolve() is resolve() and resolve().cwd == "/"
    (project.out / "home").mkdir()
    assert resolve().cwd == resolve(in_folder).cwd == in_folder.cwd
    (project.out / "home").rmdir()
    with pytest.raises(UserError, match="working folder"):
        resolve(in_folder)

    before = dotenv.stat()
    dotenv.write_text(dotenv.read_text().replace("A=1", "A=2"))
    os.utime(dotenv, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert resolve().env["A"] == "2"

    (project.out / "venv/bin").mkdir(parents=True)
    (project.out / "venv/bin/python").symlink_to(sys.executable)
    (project.tasks / ".venv").symlink_to(project.out / "venv")
    assert resolve().python == f"{project.tasks}/.venv/bin/python"
    (project.tasks / ".venv").unlink()
    assert resolve().python == sys.executable
