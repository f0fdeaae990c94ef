import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.served import served_project


@pytest.fixture(scope="package")
def web(tmp_path_factory):
    """One runner for all these tests. Each brings tasks of its own."""
    with served_project(tmp_path_factory.mktemp("browser")) as served:
        yield served


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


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
def page(browser, questions):
    """It fails the test on a script error or a breach of the page's policy."""
    with browser.new_context(ignore_https_errors=True) as context:
        page, faults = context.new_page(), []
        page.on("dialog", questions.answer)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        assert not faults


@pytest.fixture
def visit(web, page):
    page.request.get(web.link, max_redirects=0)
    return lambda path: page.goto(web.url + path)
