import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(chromium):
    """One for a whole file of tests. It may not outlive them, since Playwright holds the thread's event loop."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
