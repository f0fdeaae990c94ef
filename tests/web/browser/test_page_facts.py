"""What the pages say is complete and unambiguous."""

import re

from playwright.sync_api import expect


def test_times_name_their_zone_where_a_task_has_its_own(web, page, visit):
    web.add("tokyo.sh", "@schedule 51 9 1 1 * @timezone Asia/Tokyo")
    visit("/task?name=tokyo.sh")
    here = page.locator("footer span").first.inner_text().removeprefix("Times are in ")
    expect(page.locator("#why")).to_contain_text(re.compile("times in Asia/Tokyo.*09:51", re.S))
    for card in ("#history", "#schedule"):
        expect(page.locator(card)).to_contain_text(f"times in {here}")
    visit("/?q=tokyo")
    expect(page.locator(".who")).to_contain_text("in Asia/Tokyo")
    expect(page.locator(".next")).to_contain_text(here)


def test_a_group_has_buttons_even_with_no_rows_of_its_own(web):
    web.add("outer/inner/a.sh", body="exit 1")
    web.run("outer/inner/a", "failed")
    for asked, groups in (("outer", ["outer", "outer/inner"]), ("outer/inner", ["outer/inner"])):
        assert re.findall('"Pause all: group (.*?)"', web.get("/", group=asked)) == groups


def test_a_failure_stays_in_view_after_a_stop_and_on_a_phone(web, page, visit):
    web.add("sick.sh", body='[ -e "$OUT/sick" ] && sleep 600; echo disk full >&2; exit 1')
    web.run("sick", "failed")
    web.open_gate("sick")
    web.post("stop", 202, run=web.run("sick", "running")["id"])
    web.await_runs("sick", "stopped")
    page.set_viewport_size({"width": 360, "height": 700})
    visit("/?q=sick")
    expect(page.locator(".cause")).to_contain_text("disk full")
    visit("/task?name=sick.sh")
    expect(page.locator("#failure")).to_contain_text("disk full")
    for words in ("Failed", "disk full"):
        expect(page.locator("#history").get_by_text(words)).to_be_visible()
    page.locator("#failure").select_text()
    page.evaluate("refresh()")
    expect(page.locator("#held")).to_contain_text("until the selection is cleared")


def test_a_stuck_run_needs_attention(web, page, visit):
    web.add("hung.sh", "@schedule every 200ms", "exec sleep 600")
    web.project.until(lambda: any(run["stuck"] for run in web.get("/api/runs", task="hung")))
    visit("/?q=hung.sh")
    expect(page.locator("#trouble .badge")).to_have_text("stuck")
    page.locator(".last a").click()
    expect(page.locator("#reason")).to_have_text("stuck")
    web.post("pause", task="hung")
    web.post("stop", 202, task="hung")
