"""The form of inputs, a run's values and a pipeline's graph."""

import random
import re
import sys

import pytest
from playwright.sync_api import expect

from runner.operations.task_state.pipeline_view import Link, LinkKind, Step, StepState
from runner.web.pages import pipeline_graph
from tests.web.browser.user import update
from tests.web.served import gate

MARKUP = "<img src=x onerror=boom()>"


def await_pipeline(web, id, state):
    found = web.project.until(lambda: (found := web.get(f"/api/pipelines/{id}"))["state"] == state and found)
    return {step["task"]: step for step in found["steps"]}


def test_the_form_checks_its_fields_and_survives_updates(web, page, visit):
    inputs = "id:int Whose data", "mode:dry|real=dry", "loud:bool=true", "day:date=", "note=hi", "token=hunter2hunter2"
    tags = "\n# ".join(f"@input {text}" for text in inputs)
    body = 'echo "$INPUT_ID $INPUT_MODE $INPUT_LOUD $INPUT_DAY [$INPUT_NOTE] ${#INPUT_TOKEN}"'
    web.add("purge.sh", f"\n# {tags}", body + '; echo "result.rows=12" >>"$TASK_REPORT"')
    visit("/?q=purge")
    page.get_by_role("link", name="Run now: purge.sh").click()
    number = page.get_by_label("id", exact=True)
    expect(number).to_be_focused()
    assert "hunter2" not in page.content()
    page.keyboard.type("1.5\n")
    expect(number).to_have_accessible_description('Whose data The input id must be a whole number, not "1.5"')
    number.fill("12345678901234567890")
    page.get_by_label("mode").select_option("real")
    page.get_by_label("loud").uncheck()
    page.get_by_label("day").fill("2030-03-01")
    note = page.get_by_label("note")
    note.press_sequentially("j/k")
    page.evaluate("refresh(true)")
    expect(note).to_be_focused()
    expect(note).to_have_value(re.compile("j/k"))
    expect(number).to_have_attribute("aria-invalid", "true")
    note.clear()
    note.press("Enter")
    expect(page.locator(".output")).to_have_text("12345678901234567890 real false 2030-03-01 [] 14")
    page.evaluate("refresh(true)")
    expect(page.locator("#given")).to_contain_text("12345678901234567890")
    expect(page.locator("#result dl")).to_have_text("rows12")
    assert len(web.get("/api/runs", task="purge")) == 1


SEND_AT_ONCE = """
new MutationObserver(() => {
  const button = location.search === "?name=early.sh" && document.querySelector("#send button");
  if (!button || sessionStorage.wasSent) return;
  sessionStorage.wasSent = true;
  document.getElementById("input-word").value = "kept";
  button.click();
}).observe(document, { childList: true, subtree: true });
"""


def test_the_form_works_from_the_moment_that_it_is_on_the_page(web, page):
    web.add("early.sh", "@input word", 'echo "$INPUT_WORD"')
    page.goto(web.link)
    page.add_init_script(SEND_AT_ONCE)
    page.goto(f"{web.url}/start?name=early.sh", wait_until="commit")
    expect(page.locator(".output")).to_have_text("kept")


def test_the_form_names_each_wrong_field(web):
    web.add("two.sh", "@input a:int\n# @input b\n# @input c:date=")
    assert list(web.post("run/form", 400, task="two", inputs={"a": "x", "b": "", "c": ""})["fields"]) == ["a", "b"]
    web.post("run/form", 400, task="two", inputs={"a": 1})
    assert web.get("/api/runs", task="two") == []


def test_a_run_shows_its_values_without_secrets(web):
    web.add("login.sh", "@input password", 'echo "result.echo=$INPUT_PASSWORD" >>"$TASK_REPORT"')
    web.post("run", 202, task="login", payload={"password": "hunter2hunter2"}, args=["a b", "--token=swordfish99"])
    text = web.get(f"/runs/{web.await_runs('login', 'succeeded')[0]['id']}")
    assert "hunter2" not in text and "swordfish" not in text and "/pipelines/" not in text
    for part in ("<dt>password</dt>", "<dt>echo</dt>", "&#39;a b&#39;", "<dt>Started by</dt><dd>API</dd>"):
        assert part in text


def test_a_pipeline_is_drawn_live_and_a_rerun_carries_it_on(web, page, visit):
    odd = f"{MARKUP}{'long' * 30}.sh"
    scripts = {
        "dump.sh": ("@schedule manual", ""),
        "up-a.sh": ("@after dump", ""),
        "up-b.sh": ("@after dump", f'{gate("up")}; [ -e "$OUT/mended" ]'),
        "verify.sh": ("@needs up-a, up-b", ""),
        odd: ("@afterFailure up-a", ""),
        "clean.sh": ("@finally dump", ""),
    }
    web.add_all(scripts)
    id = web.run("dump")["pipeline"]
    web.await_runs("up-a", "succeeded")
    page.set_viewport_size({"width": 360, "height": 700})
    visit("/task?name=dump.sh")
    page.get_by_role("link", name=f"Pipeline #{id}").click()
    verify = page.locator("[id='step-verify.sh']")
    expect(verify).to_contain_text(re.compile("Waits for up-b.sh.*needs up-a.sh, up-b.sh", re.S))
    web.open_gate("up")
    steps = await_pipeline(web, id, "failed")
    update(page)
    expect(verify).to_contain_text(re.compile("skipped.*up-b.sh failed", re.S))
    assert page.locator("img").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 360
    assert [(name, step["state"]) for name, step in steps.items()] == [
        *[("dump.sh", "succeeded"), ("up-a.sh", "succeeded"), (odd, "not_needed"), ("up-b.sh", "failed")],
        *[("verify.sh", "skipped"), ("clean.sh", "succeeded")],
    ]
    assert steps["verify.sh"]["run"] == web.await_runs("verify", "skipped")[0]["id"]
    web.open_gate("mended")
    page.get_by_role("link", name="up-b.sh failed").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Run again").click()
    assert await_pipeline(web, id, "succeeded")["clean.sh"]["jobs"] == {"succeeded": 1}
    page.get_by_role("link", name=f"Pipeline {id}").click()
    expect(verify).to_contain_text("succeeded")


def test_a_fan_out_is_one_step_with_counts(web):
    post = f'"{sys.executable}" -c "import runner; [runner.post(\'resize\', n) for n in range(3)]"'
    scripts = {
        "split.sh": ("@schedule manual", post),
        "resize.sh": ("@queue", ""),
        "zip.sh": ("@needs split, resize", ""),
    }
    web.add_all(scripts)
    web.post("pause", task="resize")
    id = web.run("split")["pipeline"]
    steps = await_pipeline(web, id, "waiting")
    assert (steps["resize.sh"]["jobs"], steps["zip.sh"]["waits_for"]) == ({"ready": 3}, ["resize.sh"])
    assert steps["resize.sh"]["links"] == [{"kind": "posted_by", "task": "split.sh"}]
    assert "paused" in steps["resize.sh"]["reason"]
    web.post("resume", task="resize")
    assert await_pipeline(web, id, "succeeded")["resize.sh"]["jobs"] == {"succeeded": 3}
    assert f'href="/runs?task=resize.sh&amp;pipeline={id}"' in web.get(f"/pipelines/{id}")
    assert web.get("/runs", task="resize.sh", pipeline=id).count('<tr id="run-') == 3
    web.get(f"/api/pipelines/{id + 1}", 404)


def step(name, links):
    return Step(str(name), StepState.WAITING, links=[Link(kind, str(task)) for kind, task in links])


def test_a_wide_pipeline_takes_three_columns():
    middle = [step(n, [(LinkKind.AFTER, 0)]) for n in range(1, 201)]
    drawing = pipeline_graph.draw([step(0, []), *middle, step(201, [(LinkKind.NEEDS, n) for n in range(1, 201)])])
    assert len({row.x for row in drawing.rows}) <= 3


@pytest.mark.parametrize("seed", range(20))
def test_shared_lines_show_exactly_the_links(seed):
    rng = random.Random(seed)
    links = {(rng.choice(list(LinkKind)), *sorted(rng.sample(range(15), 2))) for _ in range(40)}
    steps = [step(n, [(kind, a) for kind, a, b in sorted(links) if b == n]) for n in range(15)]
    assert {(kind, a, b) for kind, sources, ends in pipeline_graph.lines(steps) for a in sources for b in ends} == links
    assert pipeline_graph.draw(steps).width <= 140
