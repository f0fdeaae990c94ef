"""Paging and searching the queue give what a plain reading of all its jobs would."""

import json
import random
import re
from html import unescape

import pytest

from runner.model.errors import WrongUse
from runner.web import selection
from runner.web.params import Params


def test_pages_and_searches_miss_no_job_and_reveal_no_secret(either, serve):
    for name in "ab":
        either.shell(f"{name}.sh", "@queue")
    web, chance, posted = serve(), random.Random(1), []
    web.post("pause", all=True)
    for batch in range(12):
        notes = [chance.choice(["100% done", "1000 done", "Müller", 'say "a_b"', "axb"]) for _ in range(15)]
        payloads = [{"note": note, "password": "hunter2hunter2"} for note in notes]
        priority, is_delayed = chance.randrange(-1, 2), batch % 3 == 0
        options = {"priority": priority} | ({"delay": "1h"} if is_delayed else {})
        jobs = web.post("jobs", 201, task=chance.choice("ab"), payloads=payloads, **options)
        posted += [(is_delayed, -priority, job["id"], note) for job, note in zip(jobs, notes, strict=True)]

    def paged(**query):
        text, found = web.get("/queue", **query), []
        while True:
            found += map(int, re.findall(r'<li id="job-(\d+)"', text))
            if not (link := re.search(r'rel="next" href="(.*?)"', text)):
                return found
            text = web.get(unescape(link[1]))

    for text in ("", "DONE", "0%", "Müller", '"a_b', "hunter2"):
        assert paged(grep=text) == [id for *_, id, note in sorted(posted) if text.lower() in note.lower()], text
    web.client.post("/api/jobs", content=json.dumps({"task": "a", "payload": "Müller"}))  # With an escape for the ü.
    count = sum(note == "Müller" for *_, note in posted) + 1
    assert web.post("jobs/cancel", grep="Müller")["count"] == count
    assert web.post("jobs/cancel", grep="hunter2", dry_run=True)["count"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_selection_gives_back_its_ids(seed):
    ids = set(random.Random(seed).sample(range(1, 10 ** (3 * seed + 1)), 10**seed - 1))
    assert selection.given(Params({"selection": selection.encode(ids)})) == ids


@pytest.mark.parametrize("text", ["", "é", 7, selection.encode(range(1, 999))[:-8]])
def test_a_damaged_selection_is_refused(text):
    with pytest.raises(WrongUse, match="pass it on unchanged"):
        selection.given(Params({"selection": text}))
