"""Headless Chromium from PATH, kept off the network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATH = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=PATH, args=QUIET)
        yield browser
        browser.close()


def chart_point(page, chart, node):
    """Where on the screen a chart draws a node's marker."""
    page.locator(chart).scroll_into_view_if_needed()
    return page.locator(chart).evaluate(
        """(chart, node) => {
            const drawn = [...chart.querySelectorAll(".point")];
            const box = drawn.find((point) => point.__data__.data === node).getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }""",
        node,
    )
