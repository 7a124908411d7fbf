import pytest
from playwright.sync_api import sync_playwright

NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]  # or one is emulated, which is slow


@pytest.fixture(scope="module")
def browser(chromium):
    """One for a whole file of tests. It may not outlive them, since Playwright holds the thread's event loop."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_GPU)


@pytest.fixture(scope="module")
def tab(browser):
    """A new tab costs more than a page does, and one that is kept need not compile plotly again."""
    with browser.new_page(timezone_id="Asia/Tokyo") as page:
        yield page
