"""Pauses, the audit log and tokens, as a team uses them."""

import re

from playwright.sync_api import expect

from tests.web.browser.user import button


def log_in_as(web, page, name, *flags):
    token = web.project.cli("token", "add", name, *flags).stdout.strip()
    page.goto(f"{web.url}/login?token={token}")


def paused(web, group):
    return [task["name"] for task in web.get("/api/tasks", group=group) if task["paused"]]


def test_a_maintenance_window_leaves_an_earlier_pause_as_it_was(web, page):
    web.add_all({f"window/{name}.sh": ("@schedule manual", "") for name in "ab"})
    log_in_as(web, page, "ops")
    button(page, "Pause: window/a.sh").click()
    page.keyboard.type("bad <b>data</b>/j")
    page.get_by_label("For", exact=True).press_sequentially("soon\n")
    expect(page.get_by_role("dialog")).to_contain_text("'soon' is not a duration")
    page.get_by_label("For", exact=True).fill("2h")
    page.keyboard.press("Enter")
    row = page.locator("li", has_text="window/a.sh")
    expect(row).to_contain_text(re.compile("Paused by ops since .* until .*: bad <b>data</b>/j"))
    earlier = row.locator(".remark").text_content()

    button(page, "Pause all: all tasks").click()
    page.keyboard.type("new disks\n")
    notice = page.locator(".notice", has_text="All tasks are paused by ops")
    expect(notice).to_contain_text("new disks")
    assert paused(web, "window") == ["window/a.sh", "window/b.sh"]
    notice.get_by_role("button", name="Resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(notice).to_be_hidden()
    assert paused(web, "window") == ["window/a.sh"] and row.locator(".remark").text_content() == earlier

    row.locator("[data-row]").click()
    entries = [r"ops\s+resume all tasks", r"ops\s+pause all tasks\s+new disks", r"ops\s+pause\s+for 2h: bad"]
    expect(page.locator("#audit tbody tr")).to_contain_text(list(map(re.compile, entries)))


def test_a_groups_buttons_change_only_the_tasks_that_they_named(web, page, visit, questions):
    web.add_all(dict.fromkeys(("Reports/a.sh", "reports/b.sh"), ("@schedule manual", "exec sleep 600")))
    visit("/?q=reports/")
    questions.meanwhile = lambda: web.add("Reports/new.sh", body="exec sleep 600")
    button(page, re.compile("Run all: group Reports")).click()
    expect(page.get_by_role("status")).to_have_text("Starting Reports/a.sh")
    questions.meanwhile = lambda: web.run("Reports/new", "running")
    button(page, re.compile("Stop all: group Reports")).click()
    web.await_runs("Reports/a", "stopped")
    assert questions.asked == [f"{verb} 1 task (Reports/a.sh) of group Reports?" for verb in ("Run", "Stop")]
    assert [run["status"] for run in web.get("/api/runs", task="Reports/new")] == ["running"]
    button(page, re.compile("Pause all: group Reports")).click()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Paused")
    assert paused(web, "reports") == web.get("/api/runs", task="reports/b") == []
    web.post("stop", 202, group="Reports")


def test_a_read_only_token_gets_no_controls(web, page):
    web.add("seen/a.sh", "@queue @retries 0 @input day=1", "exit 1")
    job = web.post("jobs", 201, task="seen/a")["id"]
    (run,) = web.await_runs("seen/a", "failed")
    log_in_as(web, page, "screen", "--read")
    for path in ("/", "/task?name=seen/a", "/start?name=seen/a", f"/runs/{run['id']}", "/queue", f"/queue/{job}"):
        page.goto(web.url + path)
        expect(page.locator("main")).to_contain_text("seen/a.sh")
        assert page.locator("[data-action], [href*='/start'], #inputs").count() == 0, path
    expect(page.locator("footer")).to_contain_text("screen, read-only")
