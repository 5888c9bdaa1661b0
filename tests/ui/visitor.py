"""Someone at a browser."""

import json
from contextlib import contextmanager, nullcontext, suppress

from playwright.sync_api import Error, expect


class Visitor:
    def __init__(self, page):
        self.page, self.errors, self.tolerated = page, [], ()
        self._leads_away = False
        page.on("console", self._hear)
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def _hear(self, message):
        if message.type in ("error", "warning") and not any(each in message.text for each in self.tolerated):
            self.errors.append(f"{self.page.url}: {message.text}")

    def open(self, path):
        return self.page.goto(f"/ui/{path}").status

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def begin(self, button, within="#page", **fields):
        """Press a button and fill in its dialog. Returns what that says will happen."""
        pressed = self.page.locator(within).get_by_role("button", name=button, exact=True)
        self._leads_away = bool(json.loads(pressed.get_attribute("data-action")).get("then"))
        pressed.click()
        for label, value in fields.items():
            self.page.locator("#confirm").get_by_label(label).fill(str(value))
        return self.page.locator("#confirm-effect").inner_text()

    def act(self, button, within="#page", **fields):
        effect = self.begin(button, within, **fields)
        self.confirm()
        return effect

    def confirm(self):
        with self.page.expect_navigation() if self._leads_away else nullcontext():  # two at once can hang Chromium
            self.page.locator("#confirm-go").click()
        expect(self.page.locator("#confirm")).to_be_hidden()


@contextmanager
def visiting(browser, address, secret=None):
    """Any error in the browser's console fails the test, unless the test has called for it."""
    with browser.new_context(base_url=address) as context:
        context.set_default_timeout(60_000)
        if secret:
            assert context.request.put("/ui/sign-in", data={"Secret": secret}).ok
        visitor = Visitor(context.new_page())
        yield visitor
        errors = list(visitor.errors)
        for page in context.pages:  # closing can hang for good while a page is being loaded
            with suppress(Error):
                page.goto("about:blank")
            page.wait_for_load_state()
    assert errors == []


def submit(agent, text, **params):
    job = agent.cluster.request("POST", "/v1/jobs/parse", {"JobHCL": text})
    return agent.cluster.request("PUT", "/v1/jobs", {"Job": job, "Submission": {"Source": text}}, **params)["EvalID"]


def running(agent, job):
    return [each for each in agent.get(f"/v1/job/{job}/allocations") if each["ClientStatus"] == "running"]
