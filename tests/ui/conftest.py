import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.agent import Agent
from tests.ui.visitor import Visitor

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def agent(tmp_path):
    with Agent(tmp_path) as agent:
        yield agent


@pytest.fixture
def visitor(browser, agent):
    """Any error in the browser's console fails the test, unless the test has called for it."""
    with browser.new_context(base_url=agent.address) as context:
        context.set_default_timeout(60_000)
        visitor = Visitor(context.new_page())
        yield visitor
    assert visitor.errors == []
