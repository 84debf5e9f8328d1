"""The dashboard in Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 240_000))

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium")
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def dashboard(browser, url, token=None, **options):
    """The open page. It must raise no error, and ask no other host for anything."""
    page = browser.new_page(**{"viewport": {"width": 1440, "height": 1000}} | options)
    errors, fetched = [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.on("dialog", lambda question: question.accept())
    try:
        page.goto(f"{url}/#token={token}" if token else url)
        yield page
    finally:
        page.unroute_all(behavior="ignoreErrors")
        page.close()
        assert not errors
    assert all(address.startswith(f"{url}/") for address in fetched)


def assert_accessible(page, schemes=("light", "dark")):
    """By every rule of axe-core that is on by default, and WCAG 2.2's on the size of targets."""
    options = {"rules": {"target-size": {"enabled": True}}, "preload": False}
    page.evaluate("scrollTo(0, 0)")  # elsewhere the sticky header may be passing over a button
    for scheme in schemes:
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page, options=options | {"resultTypes": ["violations"]})
        assert not found.violations_count, found.generate_report()


def await_polls(page, count=2):
    for _ in range(count):
        with page.expect_response("**/v1/changes*"):
            pass
