"""The way through the pages: logging in, finding a task, and acting on it."""

import re

from playwright.sync_api import expect

from tests.web.browser.user import button, update

MARKUP = "<img src=x onerror=boom()>"


def test_logging_in_returns_to_the_page_that_was_asked_for(web, page):
    page.goto(f"{web.url}/queue?status=failed")
    for token, heading in (("wrong", "Log in to scriptrunner"), (web.token, "Queue")):
        page.get_by_label("Token").fill(token)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(heading)
    assert page.url == f"{web.url}/queue?status=failed"
    button(page, "Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_overview_puts_trouble_first_and_updates_by_itself(web, page, visit):
    web.add("shop/a.sh")
    web.add("shop/typo.sh", "@shedule hourly")
    web.add("shop/z.sh", body="echo no space left >&2; exit 3")
    visit("/?group=shop")
    expect(page.locator("[data-row]")).to_have_text([re.compile(name) for name in ("typo", "a", "z")])
    expect(page.locator("#trouble")).to_contain_text("did you mean @schedule?")
    page.locator("[data-row]").last.focus()
    web.run("shop/z", "failed")
    first = page.locator("#trouble li").first
    expect(first).to_contain_text("no space left")
    expect(first.locator("[data-row]")).to_be_focused()
    expect(page).to_have_title(re.compile("1 failing"))
    first.locator(".strip .failed").click()
    expect(page.locator(".output")).to_have_text("no space left")


def test_buttons_run_stop_pause_and_resume(web, page, visit):
    web.add("jobs/long.sh", body='echo progress=40 >> "$TASK_REPORT"; sleep 600')
    web.add("jobs/other.sh")
    visit("/?group=jobs")
    button(page, "Run now: jobs/long.sh").dblclick()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "40.0")
    button(page, "Stop: jobs/long.sh").click()
    expect(page.locator(".last").first).to_contain_text("Stopped")
    assert len(web.get("/api/runs", task="jobs/long")) == 1
    button(page, "Pause all: group jobs").click()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Paused 2 tasks")
    button(page, "Resume: jobs/other.sh").click()
    expect(page.locator("li", has_text="other.sh")).to_contain_text("exempt from a pause")
    assert [task["paused"] for task in web.get("/api/tasks", group="jobs")] == [True, False]
    visit("/task?name=jobs/long.sh")
    expect(page.locator("code", has_text="scriptrunner resume")).to_be_visible()
    web.post("resume", group="jobs")


def test_search_and_the_keyboard_lead_to_a_task(web, page, visit):
    web.add("find/one.sh", '"Needle one" @schedule 0 3 * * *')
    web.add("find/two.sh", '"Needle two" @schedule 0 3 1 1 *')
    web.add("find/hay.sh")
    web.run("find/two")
    visit("/")
    page.keyboard.type("/needle FIND")
    expect(page.locator("[data-row]")).to_have_text(["Needle one", "Needle two"])
    for key in ("ArrowDown", "j", "k", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Needle two")
    expect(page.locator("#schedule")).to_contain_text("At 03:00")
    expect(page.locator("#why")).to_contain_text("succeeded")
    expect(page.locator("#duration rect")).to_have_count(1)
    visit("/timeline?q=needle")
    expect(page.locator(".lane", has_text="Needle one").locator("rect.due")).to_have_count(1)
    page.locator(".lane", has_text="Needle two").locator("rect.succeeded").click()
    with page.expect_navigation():
        button(page, "Run again").click()
    assert page.url.endswith(f"/runs/{web.await_runs('find/two', 'succeeded', 2)[0]['id']}")


def test_every_page_keeps_text_as_text_and_fits_a_dark_phone(web, page, visit, requests):
    name = f"{MARKUP}/\"'&#?%{'long' * 30}.sh"
    web.add(name, f"{MARKUP} @description {MARKUP} @queue @retries 0", f"echo '{MARKUP}' >&2; exit 1")
    job = web.post("jobs", 201, task=name, payload=MARKUP, name=MARKUP)["id"]
    run = web.await_runs(name, "failed")[0]["id"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit("/?q=boom()>/")  # Another test's task has the same markup in its name, without the slash.
    task = page.locator("[data-row]").get_attribute("href")
    for path in (
        "/",
        task,
        "/timeline",
        "/runs",
        f"/runs/{run}",
        "/queue",
        f"/queue/{job}",
        "/audit",
        f"/task?name=no{MARKUP}",
    ):
        visit(path)
        for part in ("main", *[".output"] * page.locator(".output").count()):
            expect(page.locator(part)).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    assert all(url.startswith(f"{web.url}/") for url in requests)


def test_an_empty_runner_under_a_path_explains_itself_and_its_absence(project, serve, page):
    project.write("scriptrunner.toml", 'web_url = "http://localhost/ops/cron"')
    web = serve()
    page.goto(f"{web.url}/ops/cron/login?token={web.token}")
    for tab, words in (("Timeline", "Nothing to"), ("Runs", "No runs"), ("Queue", "is empty"), ("Tasks", "No tasks")):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator(".empty")).to_contain_text(words)
    web.add("new.sh", body="echo it ran")
    page.goto(f"{web.url}/ops/cron/task?name=new.sh")
    button(page, "Run now").click()
    expect(page.locator(".output")).to_have_text("it ran")
    web.runner.stop()
    update(page)
    expect(page.get_by_role("alert")).to_contain_text("The runner does not answer")
