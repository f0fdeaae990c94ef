"""Finding a run: by its cost, its output, its time and its status."""

import re

from playwright.sync_api import expect

from tests.web.browser.user import button, update


def runs_shown(page):
    return page.locator("#history .task")


def test_two_clicks_find_the_run_that_ate_the_memory(web, page, visit):
    web.project.python("hungry.py", "@schedule manual", 'food = b"x" * 200_000_000')
    web.add("modest.sh")
    hungry = web.project.until(lambda: "hungry.py" in web.get("/")) and web.run("hungry")
    web.run("modest")
    visit("/")
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("link", name="Most memory").click()
    expect(page.get_by_label("Since")).to_have_value("24h")
    expect(page.locator("#history tbody tr").first).to_contain_text(re.compile(r"hungry\.py.* 2\d\dMB", re.S))
    visit("/task?name=hungry.py")
    page.locator("#memory rect").click()
    expect(page.locator("h1")).to_contain_text(f"#{hungry['id']}")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"CPU time\d.*Peak memory2\d\dMB", re.S))


def test_a_search_leads_to_the_line_that_mentions_an_order(web, page, visit):
    web.add("ship.sh", body=r"seq 3000; printf 'sent \033[1m<i>A-1042\033[m today\n'; seq 3000")
    run = web.run("ship")["id"]
    visit("/runs")
    page.get_by_label("Output mentions").press_sequentially("<i>A-1042\n")
    expect(runs_shown(page)).to_have_text(["ship.sh"])
    page.get_by_role("link", name="sent <i>A-1042 today").click()
    expect(page.locator("h1")).to_contain_text(f"#{run}")
    expect(page.locator(".output mark")).to_be_in_viewport()


def test_failed_takes_in_timeouts_and_the_filters_combine(web, page, visit):
    web.add_all({"sad/slow.sh": ("@schedule manual @timeout 100ms", "sleep 9"), "sad/bad.sh": ("@queue", "exit 1")})
    web.run("sad/slow", "timed_out")
    web.run("sad/bad", "failed")
    visit("/runs?group=sad")
    page.get_by_role("link", name="Failed", exact=True).click()
    expect(runs_shown(page)).to_have_text(["sad/bad.sh", "sad/slow.sh"])
    page.get_by_label("Until").press_sequentially("teatime\n")
    expect(page.locator("#refusal")).to_contain_text("Until:")
    page.get_by_label("Until").fill("1h")
    update(page)
    button(page, "Search").click()
    expect(page.locator(".empty")).to_contain_text("No run matches")
    assert "status=failed" in page.url and "group=sad" in page.url
