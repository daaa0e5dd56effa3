"""Pages in Chromium, with the network off. A console message or a request fails the test."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.browser.reader import Reader


@pytest.fixture(scope="module")  # No wider: Playwright holds the thread's event loop.
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        give_up = pytest.fail if os.environ.get("TILEPAD_NEEDS_BROWSER") else pytest.skip
        give_up("the browser tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens what has `save_html`, or some HTML."""
    context = browser.new_context(offline=True, viewport={"width": 1000, "height": 900})
    context.set_default_timeout(20_000)
    page, troubles = context.new_page(), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error.stack))
    page.on("request", lambda it: it.url.startswith("file:") or troubles.append(it.url))

    def open_page(subject, **options):
        path = tmp_path / "page.html"
        if isinstance(subject, str):
            path.write_text(subject, "utf-8")
        else:
            subject.save_html(path, **options)
        page.goto(path.as_uri())
        return Reader(page.frames[-1])

    yield open_page
    context.close()
    assert not troubles
