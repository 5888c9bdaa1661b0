"""The broker, nodes, allocations and the past, in a browser."""

from urllib.parse import quote

from playwright.sync_api import expect

import steppe
from tests.client.agent import eventually, job_text
from tests.ui.visitor import running, submit

MARKUP = "<img/src=x/onerror=alert(1)>\"'`<b>&amp;`?#%"


def test_evaluations_are_paused_forced_reprioritized_deleted_and_purged(agent, visitor):
    agent.start()
    visitor.open("evaluations")
    assert "until you resume" in visitor.act("Pause")
    rows = {
        name: "#evaluation-" + submit(agent, job_text(name, "exec sleep 600"))
        for name in ("first", "second", "third", "spare-a", "spare-b")
    }
    jobs = visitor.page.locator("#evaluations td.name")

    visitor.act("Priority", rows["second"], Priority=90)
    visitor.act("Force", rows["third"])
    expect(jobs).to_have_text(["third", "second", "first", "spare-a", "spare-b"])
    assert "until it is evaluated again" in visitor.act("Delete", rows["first"])
    visitor.page.get_by_role("searchbox").fill("spare")
    assert "2 just now" in visitor.act("Purge 2")
    visitor.open("evaluations")
    expect(jobs).to_have_text(["third", "second"])

    for path in ("", "jobs", "nodes", "queues", "history", "jobs/run", "jobs/first"):
        visitor.open(path)
        visitor.sees("The broker is paused", "#paused-banner")
    visitor.sees("An operator deleted its evaluation", "#why")
    visitor.act("Resume")
    expect(visitor.page.locator("#paused-banner")).to_have_count(0)
    eventually(lambda: running(agent, "second") and running(agent, "third"))
    assert agent.get("/v1/job/first/allocations") == []


def test_a_purged_job_is_found_in_history_and_shown_as_it_was(agent, visitor):
    agent.start()
    submit(agent, job_text("gone", "exit 3"))
    visitor.open("jobs/gone")
    visitor.sees("failed", ".heading")
    visitor.act("Purge")
    visitor.sees("There are no jobs")

    page = visitor.page
    page.get_by_label("Sections").get_by_role("link", name="History").click()
    page.get_by_role("searchbox").fill("gon")
    visitor.sees("removed", "#runs")
    page.get_by_role("link", name="gone").click()
    visitor.sees("read-only", "#past-banner")
    visitor.sees("failed", "#allocations")
    expect(page.locator("[data-action]")).to_have_count(0)
    page.locator("#allocations a.id").click()
    visitor.sees("Exit Code: 3", "#task-work")

    visitor.open("history/allocations")
    expect(page.locator(".gantt rect.bad")).to_have_count(1)


def test_the_time_control_goes_back_and_returns(agent, visitor):
    agent.start()
    submit(agent, job_text("early", "true"))
    page = visitor.page
    visitor.open("jobs")
    page.wait_for_timeout(1100)  # the control counts in seconds
    between = page.evaluate("new Date().toLocaleString('sv').replace(' ', 'T').replace(/:00$/, '')")
    submit(agent, job_text("late", "true"))
    visitor.sees("late", "#jobs")

    page.get_by_text("Look back in time").click()
    page.locator("[name=moment]").fill(between)
    page.get_by_role("button", name="Go").click()
    expect(page.locator("#past-banner")).to_be_visible()
    expect(page.locator("#jobs td.name")).to_have_text(["early"])
    page.get_by_role("link", name="Back to now").click()
    visitor.sees("late", "#jobs")


def test_markup_in_names_metadata_and_logs_stays_text(agent, visitor):
    agent.start()
    job = agent.cluster.request("POST", "/v1/jobs/parse", {"JobHCL": job_text("x", 'echo "$NOMAD_JOB_ID"; sleep 600')})
    job |= {"ID": MARKUP, "Name": MARKUP, "Meta": {"note": MARKUP}}
    job["UI"] = {"Description": MARKUP, "Links": [{"Label": MARKUP, "Url": "javascript:alert(1)"}]}
    agent.cluster.request("PUT", "/v1/jobs", {"Job": job})
    (allocation,) = eventually(lambda: running(agent, quote(MARKUP, safe="")))
    page, home = visitor.page, f"jobs/{quote(MARKUP, safe='')}@default"
    paths = ["", "jobs", "history", "evaluations?status=finished", f"nodes/{allocation['NodeID']}"]
    paths += [f"{home}/{tab}" for tab in ("versions", "timeline", "definition", "evaluations")]
    for path in [*paths, f"allocations/{allocation['ID']}/logs"]:
        assert visitor.open(path) == 200
        visitor.sees(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
    visitor.sees(MARKUP, "#log")

    visitor.open("jobs")
    page.locator("#jobs td.name a").click()
    expect(page.locator("main img, main b, a[href^=javascript]")).to_have_count(0)
    visitor.begin("Stop")
    expect(page.locator("#confirm-title")).to_have_text(f"Stop “{MARKUP}”?")
    page.keyboard.press("Escape")
    visitor.act("Stop")
    visitor.sees("stopped", ".heading")


def test_an_update_keeps_scroll_focus_and_typed_text(agent, visitor):
    agent.start()
    agent.cluster.request("PUT", "/v1/operator/broker/pause")
    for number in range(40):
        submit(agent, job_text(f"job-{number}", "true"))
    page = visitor.page
    visitor.open("jobs")
    page.keyboard.press("/")
    page.keyboard.type("job-")
    page.wait_for_url("**/ui/jobs?search=job-")
    page.evaluate("scrollTo(0, 300)")

    submit(agent, job_text("job-new", "true"))
    visitor.sees("job-new", "#jobs")
    assert page.evaluate("[scrollY, document.activeElement.value]") == [300, "job-"]
    page.keyboard.type("new")
    expect(page.locator("#jobs tbody tr")).to_have_count(1)


def test_logs_are_live_and_an_allocation_is_browsed_restarted_and_drained(agent, visitor):
    agent.start()
    script = "echo kept > local/note; echo begun; until [ -e local/go ]; do sleep 0.05; done; echo went; sleep 600"
    submit(agent, job_text("web", script, kind="service"))
    (allocation,) = eventually(lambda: running(agent, "web"))
    page = visitor.page
    visitor.open(f"allocations/{allocation['ID']}/logs")
    visitor.sees("begun", "#log")
    (agent.data.parent / "node" / "allocations" / allocation["ID"] / "work" / "local" / "go").touch()
    visitor.sees("begun\nwent", "#log")

    for name in ("Files", "work/", "local/", "note"):
        page.get_by_role("link", name=name, exact=True).click()
    visitor.sees("kept", "pre")

    visitor.open(f"allocations/{allocation['ID']}")
    visitor.act("Restart")
    visitor.sees("1 restart", "#task-work")

    visitor.open(f"clients/{allocation['NodeID']}")
    visitor.act("Make ineligible")
    visitor.sees("ineligible", ".heading")
    visitor.act("Drain", Deadline=5)
    assert agent.get(f"/v1/node/{allocation['NodeID']}")["LastDrain"]
    visitor.sees("stopped", "#allocations")


def test_a_job_is_dispatched_with_its_meta_and_payload(agent, visitor):
    agent.start()
    parameters = {"job": 'parameterized { meta_required = ["who"] }', "task": 'dispatch_payload { file = "in" }'}
    submit(agent, job_text("greet", "cat local/in; echo $NOMAD_META_who", **parameters))
    visitor.open("jobs/greet")
    visitor.act("Dispatch", who="Aigerim", Payload="Сәлем, ")
    visitor.sees("succeeded", "#jobs")
    (child,) = agent.get("/v1/jobs", prefix="greet/")
    assert agent.cluster.job(child["ID"]).logs() == "Сәлем, Aigerim\n"


def test_signing_in_gives_a_cookie_that_no_script_reads_and_the_tokens_rights(agent, visitor):
    secret = agent.start("--acl").cluster.request("PUT", "/v1/acl/bootstrap")["SecretID"]
    agent.cluster = steppe.connect(agent.address, token=secret)
    submit(agent, job_text("web", "exec sleep 600", kind="service"))
    agent.cluster.request("PUT", "/v1/acl/policy/read", {"Rules": 'namespace "default" { policy = "read" }'})
    reader = agent.cluster.request("PUT", "/v1/acl/token", {"Name": "ann", "Policies": ["read"]})["SecretID"]
    page, visitor.tolerated = visitor.page, ("status of 403",)

    def sign_in(secret):
        page.get_by_label("secret").fill(secret)
        page.get_by_role("button", name="Sign in").click()

    assert visitor.open("jobs/web") == 403
    page.locator("main").get_by_role("link", name="Sign in").click()
    sign_in("guessed")
    visitor.sees("ACL token not found")
    sign_in(reader)
    visitor.sees("running", "#allocations")
    expect(page.locator("[data-action]")).to_have_count(0)
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], page.evaluate("document.cookie")) == (True, "Strict", "")

    page.get_by_role("link", name="ann").click()
    sign_in(secret)
    page.wait_for_url("**/ui/")
    visitor.open("jobs/web")
    visitor.act("Stop")
    visitor.sees("stopped", ".heading")
    visitor.open("sign-in")
    visitor.act("Sign out")
    visitor.sees("Sign in", ".account")
    assert visitor.open("jobs/web") == 403
