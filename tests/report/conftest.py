import shutil

import pytest

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 664}}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, request):
    """A tab with storage of its own, on a desktop unless a test names one of SCREENS."""
    screen = getattr(request, "param", "desktop")
    context = browser.new_context(viewport=SCREENS[screen], has_touch=screen == "phone")
    yield context.new_page()
    context.close()
