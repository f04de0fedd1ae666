"""Debian's Chromium, driven headless."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import needs

PATIENCE_MS = 60_000
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Any name under .test then leads to this machine, as a name does once its owner has rebound it. No other resolves.
_NAMES = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs("chromium"), args=[*_QUIET, _NAMES])
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def new_page(browser, width=1280, height=800, **options):
    """Fails if a script of the page does."""
    with contextlib.closing(browser.new_context(viewport={"width": width, "height": height}, **options)) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors, [error.stack or error.message for error in errors]
