import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.tools import missing

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        missing("the page tests need Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, NO_NAMES])


@pytest.fixture
def page(browser):
    """Any script error, dialog, or request to another host fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        own = ("http://127.0.0.1:", "file:", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield page
    assert faults == []
