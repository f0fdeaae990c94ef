"""The references say what the tables in the code say, and the examples work."""

import re
from pathlib import Path

import pytest

from runner.catalog import spec_builder, validation
from runner.catalog.header import comments, tags
from runner.catalog.header.tags import BY_NAME, TAGS, TIMING_FIELDS, normalize
from runner.catalog.scan import walk
from runner.catalog.sources import crontab
from runner.config import toml_file
from runner.config.settings import SETTINGS, load_settings
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.schedule.expressions import DEBIAN_TIMES

DOCS = Path(__file__).parents[2] / "docs"


def rows(page, heading):
    section = (DOCS / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:2] == "| "][1:]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_every_field_has_its_tag_or_setting():
    derived = {"name", "source", "timing", "triggers", "sets_overlap", "defaulted"}
    spec = set(TaskSpec._fields) - derived
    assert {tag.field for tag in TAGS} == spec | set(TIMING_FIELDS)
    assert set(SETTINGS) == set(Settings._fields) - {"tasks", "env", "state_given"}


def test_the_tag_reference():
    assert [row[:3] for row in rows("tasks.md", "Tags")] == [
        [f"`@{tag.name}`" + " +" * tag.many, ", ".join(f"`@{name}`" for name in tag.aliases), f"`{tag.example}`"]
        for tag in TAGS
    ]


def test_the_tags_defaults(folder):
    bare = folder.tagged().spec
    stated = {row[0].strip("`@ +"): row[4].split("`")[1] for row in rows("tasks.md", "Tags") if row[4][0] == "`"}
    assert len(stated) > 10
    for name, default in stated.items():
        field = BY_NAME[normalize(name)].field
        assert getattr(folder.tagged(f"@{name} {default}").spec, field) == (getattr(bare, field) or 0), name


@pytest.mark.parametrize("tag", TAGS, ids=lambda tag: tag.name)
def test_each_tag_takes_its_example_under_each_name(folder, tag):
    folder.write_tasks_of_examples()
    start = "# @listener\n" if tag.name in ("allow", "deny") else "" if tag.name == "task" else "# @task\n"
    names = [tag.name, *(alias for alias in tag.aliases if alias != "every")]
    specs = [folder.spec(f"{start}# @{name} {tag.example}\n")._replace(source=None) for name in names]
    assert len(set(specs)) == 1
    assert specs[0] != folder.spec(start or "# @task\n")._replace(source=None)


def test_the_settings_reference(folder):
    reference = rows("settings.md", "Reference")
    assert [row[:2] for row in reference] == [[f"`{name}`", f"`{each.example}`"] for name, each in SETTINGS.items()]
    plain = load_settings({})
    defaults = [f"{row[0].strip('`')} = {row[3].strip('`')}\n" for row in reference if row[3][0] == "`"]
    folder.write("scriptrunner.toml", "".join(defaults))
    assert (load_settings({}), len(defaults) > 10) == (plain, True)
    folder.write("scriptrunner.toml", "".join(f"{name} = {each.example}\n" for name, each in SETTINGS.items()))
    changed = load_settings({})
    assert [name for name in SETTINGS if getattr(changed, name) == getattr(plain, name)] == []


def test_the_limits():
    limits = dict(rows("tasks.md", "Limits"))
    assert limits["Tasks"] == f"{validation.MAX_TASKS:,}"
    assert limits["Files and folders that are searched"] == f"{walk.MAX_FILES:,}"
    assert limits["Depth of folders"] == str(walk.MAX_DEPTH)
    assert limits["A header"] == f"{comments.MAX_HEADER_BYTES // 1024} KB, and {spec_builder.MAX_TAGS:,} tags"
    assert limits["`@workers`"] == f"{tags.MAX_WORKERS:,}"
    assert limits["A crontab"].startswith(
        f"{crontab.MAX_MEGABYTES} MB, {crontab.MAX_JOBS:,} jobs, {crontab.MAX_VARIABLES} "
    )
    assert limits["`scriptrunner.toml`"].startswith(f"{toml_file.MAX_MEGABYTES} MB")


def test_both_spellings_in_the_manual_mean_the_same(folder):
    one, other = (folder.spec(text)._replace(source=None) for text in examples("tasks.md", "sh"))
    assert (one, one.timeout) == (other, 600_000)


@pytest.mark.parametrize("text", examples("settings.md", "toml"), ids=len)
def test_the_settings_examples(folder, text):
    folder.write("db/backup.sh", "# @task\n")
    folder.write("scriptrunner.toml", text)
    assert folder.problems(env="staging" if "staging" in text else None) == []


def test_the_cron_page(folder):
    folder.write("my.crontab", examples("moving-from-cron.md", "crontab")[0])
    [(name, entry)] = folder.scan().entries.items()
    assert (entry.problems, f"`{name}`" in (DOCS / "moving-from-cron.md").read_text()) == ((), True)
    times = [[f"`cron.{period}`", f"`{text}`"] for period, text in DEBIAN_TIMES.items()]
    assert rows("moving-from-cron.md", "What stays the same") == times
