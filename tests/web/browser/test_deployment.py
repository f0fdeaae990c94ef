"""Two hosts on PostgreSQL, behind a proxy with TLS and a path, on a day when the clocks go back."""

import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.harness import Project
from tests.web.browser.tls_proxy import tls_proxy
from tests.web.browser.user import button, update
from tests.web.served import Served

HOUR_S = 3600


def zone_that_goes_back_at(moment):
    """A POSIX rule. Its summer time, SUM, is an hour ahead of UTC, and its winter time, WIN, is UTC."""

    def day(when):
        return f"M{when.month}.{(when.day - 1) // 7 + 1}.{when.isoweekday() % 7}"

    return f"WIN0SUM,{day(moment - timedelta(days=100))},{day(moment)}/{moment.hour + 1}"


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("site")
    shared = {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": uuid.uuid4().hex}
    # The next 03:00 or 15:00 UTC that is at least two hours away.
    change = datetime.fromtimestamp((time.time() + 11 * HOUR_S) // (12 * HOUR_S) * 12 * HOUR_S + 3 * HOUR_S, UTC)
    with Project(folder / "front") as front, Project(folder / "back") as back, tls_proxy(folder) as proxy:
        url = f"https://localhost:{proxy.server_address[1]}/ops"
        for project in (front, back):
            project.env |= shared | {"TZ": zone_that_goes_back_at(change)}
            project.write("scriptrunner.toml", f'host = "{project.root.name}"\nweb_url = "{url}"')
            project.shell("each.sh", "@schedule manual @host each", f"echo from {project.root.name}")
            project.shell("hourly.sh", "@schedule 30 * * * *")
        back.shell("far.sh", "@schedule manual @input word", 'echo "$INPUT_WORD"; exec sleep 600')
        back.watch()
        with closing(Served(front)) as web:
            proxy.backend_port = web.port
            yield SimpleNamespace(web=web, url=url, back=back, change=change)


@pytest.fixture(autouse=True)
def back_is_up(site):
    """One test stops that host's runner, and the tests may come in any order."""
    if site.back.runners[-1].process.poll() is not None:
        site.back.watch()


def test_the_timeline_keeps_real_hours_across_a_clock_change(site, page):
    page.goto(site.web.link)
    page.goto(f"{site.url}/timeline?q=hourly")
    hour = site.change.hour
    expect(page.locator("#clock-change")).to_contain_text(f"{hour + 1:02}:00 becomes {hour:02}:00 WIN")
    bars = page.locator("rect.due").evaluate_all(
        "bars => bars.map(bar => [parseFloat(bar.getAttribute('x')), bar.parentNode.textContent.trim()])"
    )
    one_hour = 50 / 24
    assert len(bars) == 24
    assert [x for x, _ in bars] == pytest.approx([bars[0][0] + n * one_hour for n in range(24)], abs=0.03)
    first, second = [(x, words) for x, words in bars if f" {hour:02}:30" in words]
    assert (first[1][-3:], second[1][-3:]) == ("SUM", "WIN")
    line = float(page.locator("line.change").get_attribute("x1").removesuffix("%"))
    assert line == pytest.approx((first[0] + second[0]) / 2, abs=0.03)
    grid = page.locator(".grid line:not([class])").evaluate_all(
        "all => all.map(it => parseFloat(it.getAttribute('x1')))"
    )
    before, after = max(x for x in grid if x < line), min(x for x in grid if x > line)
    assert after - before == pytest.approx(7 * one_hour, abs=0.03)


def test_run_again_goes_to_the_host_of_the_run(site, page):
    site.back.cli("run", "each")
    (run,) = [run for run in site.web.await_runs("each", "succeeded") if run["host"] == "back"]
    page.goto(site.web.link)
    page.goto(f"{site.url}/runs/{run['id']}")
    with page.expect_navigation():
        button(page, "Run again").click()
    assert not page.url.endswith(f"/{run['id']}")
    expect(page.locator(".output")).to_have_text("from back")


def test_a_run_on_the_other_host_is_started_watched_and_stopped_over_tls(site, page, requests):
    page.goto(f"{site.url}/start?name=far.sh")
    page.get_by_label("Token").fill(site.web.token)
    page.keyboard.press("Enter")
    page.get_by_label("word").fill("from afar")
    page.keyboard.press("Enter")
    expect(page.locator(".output")).to_have_text("from afar")
    expect(page.locator("#facts")).to_contain_text("Hostback")
    button(page, "Stop").click()
    expect(page.locator("h1")).to_contain_text("stopped")
    assert [(cookie["secure"], cookie["path"]) for cookie in page.context.cookies()] == [(True, "/ops")]
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("link", name="Hosts").click()
    expect(page.locator("tr", has_text="back")).to_contain_text("Up")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    site.back.runners[-1].stop()
    update(page)
    expect(page.locator("tr", has_text="back")).to_contain_text("Down")
    button(page, "Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert all(url.startswith(f"{site.url}/") for url in requests)
