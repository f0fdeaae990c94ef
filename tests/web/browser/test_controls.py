"""Controls stay where they are, and do what they say."""

from playwright.sync_api import expect

from tests.web.browser.user import button, update
from tests.web.served import gate


def test_a_button_keeps_its_place_and_meaning_when_a_run_starts(web, page, visit):
    web.add("steady/a.sh", body=gate("steady"))
    visit("/?group=steady")
    places = [each.bounding_box() for each in page.locator("main button").all()]
    button(page, "Pause: steady/a.sh").focus()
    web.run("steady/a", "running")
    update(page)
    expect(button(page, "Stop: steady/a.sh")).to_be_enabled()
    assert [each.bounding_box() for each in page.locator("main button").all()] == places
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Pause steady/a.sh?")
    page.keyboard.press("Enter")
    expect(button(page, "Pause: steady/a.sh")).to_be_disabled()
    expect(button(page, "Pause: steady/a.sh")).to_be_focused()
    web.open_gate("steady")
    assert web.get("/api/tasks/steady/a")["paused"] and len(web.get("/api/runs", task="steady/a")) == 1


def test_rows_do_not_move_under_the_pointer(web, page, visit):
    web.add("rows/a.sh")
    web.add("rows/b.sh", body="exit 1")
    visit("/?group=rows")
    pause = button(page, "Pause: rows/a.sh")
    pause.hover()
    place = pause.bounding_box()
    web.run("rows/b", "failed")
    update(page)
    expect(page.locator("#held")).to_contain_text("until the pointer moves away")
    assert pause.bounding_box() == place
    page.mouse.move(0, 0)
    update(page)
    expect(page.locator("#trouble")).to_contain_text("rows/b.sh")
    expect(page.locator("#held")).to_be_hidden()


def test_the_timer_does_not_hold_back_the_update_after_an_action(web, page, visit):
    web.add("owed/a.sh")
    visit("/?group=owed")
    button(page, "Pause all: group owed").hover()
    web.post("pause", group="owed")
    page.evaluate("Promise.all([refresh(true), refresh()])")
    assert button(page, "Resume: owed/a.sh").is_enabled()
    web.post("resume", group="owed")


def test_the_keyboard_reaches_the_timelines_bars_and_their_reasons(web, page, visit):
    web.add("bars.sh", body="echo disk full >&2; exit 1")
    run = web.run("bars", "failed")
    visit("/timeline?q=bars.sh")
    page.keyboard.press("j")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("status")).to_contain_text("disk full")
    expect(page.get_by_role("link", name="disk full")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(f"Run #{run['id']}")


def test_run_now_shows_that_a_run_waits_or_is_skipped(web, page, visit):
    for name in "ab":
        web.add(f"shown/{name}.sh", "@schedule manual @lock shown", "exec sleep 600")
    visit("/?group=shown")
    for name, text in (("a", "Starting shown/a.sh"), ("b", "waits for the lock shown")):
        page.get_by_role("button", name=f"Run now: shown/{name}.sh").click()
        expect(page.get_by_role("status")).to_contain_text(text)
    page.reload()
    page.get_by_role("button", name="Run now: shown/b.sh").click()
    expect(page.get_by_role("status")).to_contain_text("Skipped shown/b.sh (overlap")


def test_a_loop_says_that_it_is_outdated_or_removed(web, page, visit):
    web.add("daemon.sh", "@sleepAfter 1h", "echo one; exec sleep 600")
    web.await_runs("daemon", "running")
    script = web.project.shell("daemon.sh", "@sleepAfter 1h", "echo two; exec sleep 600")
    web.project.until(lambda: web.get("/api/tasks/daemon.sh")["outdated"])
    visit("/task?name=daemon.sh")
    expect(page.locator("h1")).to_contain_text("runs an old version")
    button(page, "Restart").click()
    page.mouse.move(0, 0)
    web.await_runs("daemon", "stopped")
    web.await_runs("daemon", "running")
    update(page)
    expect(page.locator(".output")).to_have_text("two")
    expect(page.locator("h1")).not_to_contain_text("old version")
    script.unlink()
    web.project.until(lambda: "its file is gone" in web.get("/", q="daemon"))
    update(page)
    expect(page.locator("h1")).to_contain_text("its file is gone")
    assert [each.inner_text() for each in page.locator("main button:not([aria-disabled])").all()] == ["Stop"]
    assert "daemon.sh" in web.get("/timeline")
    button(page, "Stop").click()
    web.project.until(lambda: "no longer in the task folder" in web.get("/task", name="daemon.sh"))
