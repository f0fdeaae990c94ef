"""@except, @catchup, @onFile and @webhook, as the catalog reads them."""

import pytest

from runner.catalog.describe import describe
from runner.store.codec import decode_spec, encode_spec


def spec_of(folder, *tags):
    entry = folder.tagged(*tags)
    assert entry.problems == ()
    assert decode_spec(encode_spec(entry.spec)) == entry.spec
    return entry.spec


def test_exceptions_come_from_tags_and_files_in_order(folder):
    folder.write("closed", b'\xef\xbb\xbf# Closed\r\n\r\n2027-12-24  # Christmas Eve\r\n"sat,sun"\r\nHolidays:us,\r\n')
    spec = spec_of(folder, "@schedule daily", "@except 2027-01-01, 2027-12-24", "@except closed")
    assert spec.timing.exceptions == ("2027-01-01", "2027-12-24", "sat,sun", "holidays:US")
    assert [value for tag, value in describe(spec) if tag == "except"] == list(spec.timing.exceptions)


def test_a_file_that_appears_changes_or_breaks_is_read_again(folder):
    folder.write("job.sh", "# @task\n# @except ../closed.txt\n")
    catalog, file = folder.catalog(), folder.path.parent / "closed.txt"

    def entry():
        return catalog.scan([]).entries["job.sh"]

    assert "closed.txt: cannot be read" in entry().problems[0].message
    file.write_text("sun\n")
    assert entry().spec.timing.exceptions == ("sun",)
    file.write_text("sun\n24.12.2027\n")
    assert "closed.txt:2: '24.12.2027' is not a date in year-month-day order" in entry().problems[0].message


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        ("@except 12/24/2027", "year-month-day"),
        ("@except weekends", "is no date, day or time"),
        ("@catchup 2", "needs a unit"),
        ("@catchup twice", "none of once, skip, all, or a duration"),
        ("@onFile /in/*.{csv,xml}", "repeat the tag"),
        ("@onFile /in/*.csv, /in/*.xml", "repeat the tag"),
        ("@webhook s3cr3t-value", "not the name of a variable"),
    ],
)
def test_a_mistake_names_its_cause(folder, tag, cause):
    (problem,) = folder.tagged(tag).problems
    assert cause in problem.message and "s3cr3t" not in problem.message


def test_a_catchup_limit_is_stored_and_shown(folder):
    spec = spec_of(folder, "@schedule daily", "@catchup 90 minutes")
    assert (spec.catchup, dict(describe(spec))["catchup"]) == (5_400_000, "1h30m")


def test_patterns_become_absolute_and_the_task_is_no_loop(folder):
    spec = spec_of(folder, "@onFile _in/", "@onFile /srv/**")
    assert (spec.on_file, spec.is_loop) == ((f"{folder.path}/_in/*", "/srv/**/*"), False)
    assert folder.scan().warnings == ()


def test_a_file_gives_no_input_but_its_path(folder):
    (problem,) = folder.tagged("@onFile /in/", "@input file", "@input mode=dry", "@input customer").problems
    assert "customer is required, and a file gives it no value" in problem.message


def test_an_inbox_where_scripts_become_tasks_gets_a_warning(folder):
    spec_of(folder, "@onFile inbox/*.csv")
    assert "a script that is dropped becomes a task" in folder.scan().warnings[0].message


def test_a_hooks_variable_is_a_secret_and_the_task_is_no_loop(folder):
    spec = spec_of(folder, "@webhook DEPLOY", "@secret OTHER")
    assert (spec.secrets, spec.is_loop) == (("OTHER", "DEPLOY"), False)
