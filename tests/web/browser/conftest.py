import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.served import served_project

DESKTOP = {"width": 1280, "height": 720}
# These spare the processor: one process for the whole browser, which keeps its frame from one page to the next.
LIGHTER = ["--single-process", "--disable-features=RenderDocument,BackForwardCache,PaintHolding,OptimizationHints"]


@pytest.fixture(scope="package")
def web(tmp_path_factory):
    """One runner for all these tests. Each brings tasks of its own."""
    with served_project(tmp_path_factory.mktemp("browser")) as served:
        yield served


@pytest.fixture(scope="package")
def tab():
    """One for all these tests, since opening another costs more than most of them do."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=LIGHTER)
        yield browser.new_context(ignore_https_errors=True, reduced_motion="reduce").new_page()


class Questions:
    """Says yes to each question of the page, after calling `meanwhile`."""

    def __init__(self):
        self.asked, self.meanwhile = [], lambda: None

    def answer(self, dialog):
        self.asked.append(dialog.message)
        self.meanwhile()
        dialog.accept()


@pytest.fixture
def questions():
    return Questions()


@pytest.fixture
def page(tab, questions):
    """Blank and logged out. It fails the test on a script error or a breach of the page's policy."""
    faults = []
    listeners = {
        "dialog": questions.answer,
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.context.clear_cookies()
    tab.mouse.move(0, 0)
    tab.emulate_media(color_scheme="light")
    if tab.viewport_size != DESKTOP:
        tab.set_viewport_size(DESKTOP)
    assert not faults


@pytest.fixture
def visit(web, page):
    # A kept connection could be used again just as the server closes it.
    page.request.get(web.link, max_redirects=0, headers={"connection": "close"})
    return lambda path: page.goto(web.url + path)


@pytest.fixture
def requests(page):
    """The address of each request that the page makes."""
    urls = []

    def note(request):
        urls.append(request.url)

    page.on("request", note)
    yield urls
    page.remove_listener("request", note)
