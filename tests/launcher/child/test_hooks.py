import sys

import pytest

from runner.launcher.forkserver.diagnostics import cold_reasons

both_ways = pytest.mark.parametrize("warm", [True, False], ids=["warm", "cold"])
SCRIPTS = {"a.py": "import os\nprint(os.environ['V'])", "a.sh": "#!/bin/bash\necho $V"}
any_language = pytest.mark.parametrize("name", SCRIPTS)


@any_language
def test_hooks_run_in_order_in_any_language(rig, name):
    rig.write("_bootstrap.sh", "export V=$V,sh; set -- other arguments")
    rig.write("_preload.py", "import os\nos.environ['V'] += ',preload'")
    rig.write("_bootstrap.py", "import os\nos.environ['V'] += ',py' + os.environ['TASK_RUN_ID']")
    assert rig.run(rig.program(name, SCRIPTS[name], env={"V": "env"})).out == "env,sh,preload,py1\n"


@any_language
@pytest.mark.parametrize(
    ("hook", "text", "message"),
    [
        ("_bootstrap.py", "raise OSError('no vault')", "OSError: no vault"),
        ("_bootstrap.py", "raise SystemExit(0)", "so the script did not start"),
        ("_bootstrap.py", "def active(): 1 / 0", "ZeroDivisionError"),
        ("_bootstrap.py", "def (", "SyntaxError"),
        ("_bootstrap.sh", "false", "_bootstrap.sh ended with status 1"),
        ("_bootstrap.sh", "exit 0", "so the script did not start"),
    ],
)
def test_a_failing_hook_fails_the_run_before_its_script(rig, name, hook, text, message):
    rig.write(hook, text)
    result = rig.run(rig.program(name, SCRIPTS[name], env={"V": "ran"}))
    assert (result.status, result.out) == ("failed", "")
    assert message in result.message
    assert "launcher" not in result.err


@any_language
def test_an_inactive_task_is_skipped(rig, name):
    rig.write("_bootstrap.py", "import os\ndef active(): return os.environ['V'] == 'on'")
    program = rig.program(name, SCRIPTS[name])
    off, on = (rig.run(program, variables={"V": value}) for value in ("off", "on"))
    assert (off.status, off.out, on.status, on.out) == ("skipped", "", "succeeded", "on\n")


@any_language
@pytest.mark.parametrize(
    ("hook", "text"),
    [
        ("_bootstrap.sh", "set -x; export V=$(echo hunter)2; echo $V; sleep 0.05"),
        ("_bootstrap.py", "import os, time\nprint('hunter2'); time.sleep(0.05); os.environ['V'] = 'hunter2'"),
    ],
)
def test_a_secret_that_a_hook_sets_is_masked(rig, name, hook, text):
    rig.write(hook, text)
    result = rig.run(rig.program(name, SCRIPTS[name], secrets=("V",)))
    assert result.out == "***\n***\n"
    assert "hunter2" not in result.err


def test_a_hook_that_does_not_run_holds_no_output_back(rig):
    rig.write("_preload.py", "")
    assert rig.printed(rig.start(rig.program("a.sh", "echo $V; sleep 99", env={"V": "x"}, secrets=("V",)))) == "***\n"


@both_ways
@pytest.mark.parametrize("hook", ["_bootstrap.py", "_preload.py"])
def test_an_edit_to_a_hook_or_to_what_it_imports_takes_effect(rig, hook, warm):
    rig.write("values.py", "V = '1'")
    rig.write(hook, "import os, values\nos.environ['V'] = values.V")
    program = rig.program("sub/a.py", SCRIPTS["a.py"], warm=warm)
    assert [rig.run(program).out for _ in range(2)] == ["1\n"] * 2
    rig.write("values.py", "V = '2'")
    assert [rig.run(program).out for _ in range(2)] == ["2\n"] * 2
    rig.write(hook, "import os\nos.environ['V'] = '3'")
    assert rig.run(program).out == "3\n"


COUNT = "with open('loads', 'a') as file: file.write('x')\n"


def test_a_preload_runs_once_and_no_run_changes_it_for_the_next(rig):
    rig.write("model.py", "import tempfile\nitems = []\nfolder = tempfile.TemporaryDirectory()")
    rig.write("_preload.py", COUNT + "import logging, model\nlogging.basicConfig(filename='log')\nprint('loaded')")
    text = "import logging, os, model\nmodel.items += [1]\nprint(model.items, os.listdir(model.folder.name))\n"
    programs = [rig.program("a.py", text + "logging.error('e')"), rig.program("b.py", "import json\n" + text)]
    assert [rig.run(program).out for program in programs * 2] == ["loaded\n[1] []\n"] * 4
    assert (rig.root / "loads").read_text() == "x"
    assert (rig.root / "log").read_text() == "ERROR:root:e\n" * 2
    assert cold_reasons(programs, rig.folder) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()", "a thread"),
        ("import socket\npair = socket.socketpair()", "leaves a socket open"),
        ("import sqlite3\ndb = sqlite3.connect('db')\ndb.execute('pragma user_version')", "db open"),
        ("import os\nos.environ['TASK_NAME']", "raised KeyError"),
    ],
)
def test_a_preload_that_cannot_be_shared_is_run_afresh_and_check_says_so(rig, text, cause):
    rig.write("_preload.py", COUNT + text)
    program = rig.program("a.py", "print('ok')")
    assert [rig.run(program).out for _ in range(3)] == ["ok\n"] * 3
    assert (rig.root / "loads").read_text() == "xxxx"
    assert cause in cold_reasons([program], rig.folder)["a.py"]
    rig.write("_preload.py", "")
    assert cold_reasons([program], rig.folder) == {}


def test_a_preload_that_hangs_or_dies_holds_nothing_up(rig):
    rig.write("_preload.py", "import time\ntime.sleep(99)")
    assert rig.run(rig.program("a.py", "", timeout=200)).status == "timed_out"
    waiting = rig.start(rig.program("a.py"))
    rig.write("_preload.py", "import os\nos._exit(5)")
    assert rig.run(rig.program("b.py", "")).exit_code == rig.wait(waiting).exit_code == 5


def test_django_is_set_up_once_through_the_preload(rig):
    pytest.importorskip("django")
    setup = """
        import django
        from django.conf import settings
        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}},
                           INSTALLED_APPS=["django.contrib.contenttypes"])
        django.setup()
    """
    rig.write("_preload.py", setup + "    " + COUNT)
    text = """
        from django.contrib.contenttypes.models import ContentType
        from django.core.management import call_command
        call_command("migrate", verbosity=0)
        ContentType.objects.create(app_label="a", model=str(ContentType.objects.count()))
        print(ContentType.objects.count())
    """
    program = rig.program("a.py", text)
    assert [rig.run(program).out for _ in range(2)] == ["2\n", "3\n"]
    assert (rig.root / "loads").read_text() == "x"


def test_check_explains_without_running_anything(rig):
    rig.write("mine.py", "open('ran', 'w')")
    programs = [
        rig.program("warm.py", '"""Doc."""\nimport os, requests\nimport mine'),
        rig.program("shell.sh", ""),
        rig.program("off.py", "", warm=False),
        rig.program("wrapped.py", "", interpreter=(sys.executable, "-m", "cProfile")),
    ]
    reasons = cold_reasons(programs, rig.folder)
    assert reasons["off.py"] == "starts cold: it has @warm false"
    assert "not a plain call" in reasons["wrapped.py"]
    assert "shell.sh" not in reasons
    assert "warm.py" not in reasons
    assert not (rig.root / "ran").exists()


def test_a_preload_that_fails_under_one_interpreter_is_not_held_against_another(rig):
    rig.write("_preload.py", "raise RuntimeError")
    (other := rig.root / "python").symlink_to(sys.executable)
    failing, untried = rig.program("a.py", "", interpreter=(str(other),)), rig.program("b.py", "")
    assert rig.run(failing).status == "failed"
    assert list(cold_reasons([failing, untried], rig.folder)) == ["a.py"]
