"""The editor of job files, and that its Run does what the page says."""

import pytest
from playwright.sync_api import expect

from tests.agent import Agent
from tests.client.agent import eventually, job_text
from tests.ui.visitor import running, submit


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("agent")) as agent:
        yield agent.start()


def service(name, **options):
    return "# As I wrote it\n" + job_text(name, "exec sleep 600", kind="service", **options)


def rolled_out(agent, name):
    eventually(lambda: (agent.get(f"/v1/job/{name}/deployment") or {}).get("Status") == "successful")


def plan_and_run(visitor, name):
    visitor.page.get_by_role("button", name="Plan").click()
    visitor.act("Run", "#plan")
    visitor.page.wait_for_url(f"**/ui/jobs/{name}@*")


def test_a_job_that_was_scaled_and_stopped_starts_again_with_its_file_and_its_count(agent, visitor):
    page, text = visitor.page, service("scaled")
    submit(agent, text)
    rolled_out(agent, "scaled")
    visitor.open("jobs/scaled")
    visitor.act("Scale", Count=3)
    visitor.act("Stop")
    page.get_by_role("link", name="Start again").click()
    expect(page.locator("[name=Source]")).to_have_value(text)
    visitor.sees("keeps its count of 3, though the file says 1", "#plan")
    visitor.act("Run", "#plan")
    eventually(lambda: len(running(agent, "scaled")) == 3 and not agent.get("/v1/job/scaled")["Stop"])
    assert agent.get("/v1/job/scaled/submission")["Source"] == text

    visitor.open("jobs/run?job=scaled")
    page.get_by_label("Keep the counts").uncheck()
    page.get_by_role("button", name="Plan").click()
    visitor.sees("Count: 3 → 1", "#plan")
    page.get_by_label("Keep the counts").check()
    page.locator("[name=Source]").fill(service("scaled", count=2))
    plan_and_run(visitor, "scaled")
    assert agent.get("/v1/job/scaled")["TaskGroups"][0]["Count"] == 2


def test_a_stopped_job_that_has_no_file_starts_again(agent, visitor):
    job = agent.cluster.request("POST", "/v1/jobs/parse", {"JobHCL": service("fileless")})
    agent.cluster.request("PUT", "/v1/jobs", {"Job": job | {"Stop": True}})
    visitor.open("jobs/fileless")
    visitor.page.get_by_role("link", name="Start again").click()
    plan_and_run(visitor, "fileless")
    eventually(lambda: running(agent, "fileless"))


def test_a_file_outlasts_a_scale_of_a_stopped_job_and_a_retry_with_more_memory(agent):
    submit(agent, text := job_text("resized", "exit 1"))
    job = agent.cluster.job("resized")
    eventually(lambda: job.info()["Outcome"])
    job.retry(memory="64M")
    job.stop()
    job.scale(2)
    job.start()
    assert agent.get("/v1/job/resized/submission")["Source"] == text


def test_the_servers_warnings_stay_until_they_are_dismissed(agent, visitor):
    submit(agent, job_text("once", "true"))
    eventually(lambda: agent.get("/v1/job/once")["Outcome"])
    visitor.open("jobs/run?job=once")
    plan_and_run(visitor, "once")
    visitor.sees("nothing runs again", "#warnings")
    visitor.page.get_by_role("button", name="Dismiss").click()
    expect(visitor.page.locator("#warnings")).to_be_hidden()

    visitor.open("jobs/run?job=once")
    visitor.page.get_by_role("button", name="Plan").click()
    visitor.begin("Run", "#plan")
    visitor.page.get_by_label("Run it anew").check()
    visitor.confirm()
    eventually(lambda: len(agent.get("/v1/job/once/allocations")) == 2)


def test_what_flags_set_stays_and_can_be_changed(agent, visitor, tmp_path):
    declared = 'variable "word" { default = "unset" }\n'
    text = declared + job_text("flagged", "true", job="meta { word = var.word }")
    (tmp_path / "job.hcl").write_text(text)
    (tmp_path / "vars.hcl").write_text('word = "filed"\n')
    agent.put_namespace("team")
    flags = ("-namespace", "team", "-var", "word=flagged", "-var-file", tmp_path / "vars.hcl")
    agent.cli("job", "run", "-detach", *map(str, flags), str(tmp_path / "job.hcl"))
    page = visitor.page

    def word_after(edit):
        visitor.open("jobs/run?job=flagged@team")
        edit()
        plan_and_run(visitor, "flagged")
        return agent.get("/v1/job/flagged", namespace="team")["Meta"]["word"]

    assert word_after(lambda: None) == "flagged"
    assert word_after(lambda: page.get_by_label("was set by a flag").fill("changed")) == "changed"
    assert word_after(lambda: page.locator("[name=Variables]").fill('word = "written"')) == "written"
    assert agent.get("/v1/jobs", prefix="flagged") == []


def test_text_that_is_typed_while_a_plan_is_on_its_way_is_what_runs(agent, visitor):
    page, held = visitor.page, []
    visitor.open("jobs/run")
    page.route(
        "**/ui/jobs/run",
        lambda route: route.fallback() if held or route.request.method != "PUT" else held.append(route),
    )
    page.locator("[name=Source]").fill(job_text("older", "true"))
    page.get_by_role("button", name="Plan").click()
    eventually(lambda: page.evaluate("true") and held)
    page.locator("[name=Source]").fill(job_text("newer", "true"))
    held[0].continue_()
    visitor.act("Run", "#plan")
    page.wait_for_url("**/ui/jobs/newer@default")
    assert agent.get("/v1/jobs", prefix="older") == []


def test_the_editor_numbers_its_lines_marks_a_mistake_and_keeps_its_text(agent, visitor):
    page, text = visitor.page, 'job "draft" {\n\n  tpye = "batch"\n}'
    source = page.locator("[name=Source]")
    visitor.open("jobs/run")
    example = source.input_value()
    source.fill(text)
    page.reload()
    expect(source).to_have_value(text)
    assert page.locator("#gutter").inner_text().split() == ["1", "2", "3", "4"]

    page.get_by_role("button", name="Plan").click()
    page.get_by_role("button", name="Line 3").click()
    expect(page.locator("#gutter mark")).to_have_text("3")
    assert source.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)") == '  tpye = "batch"'

    page.get_by_role("button", name="Discard them").click()
    expect(source).to_have_value(example)
    source.fill(job_text("draft", "true"))
    plan_and_run(visitor, "draft")
    visitor.open("jobs/run")
    expect(source).to_have_value(example)


@pytest.mark.parametrize("name", [".", ".."])
def test_a_job_that_no_url_could_name_is_refused(agent, visitor, name):
    visitor.open("jobs/run")
    visitor.page.locator("[name=Source]").fill(job_text(name, "true"))
    visitor.page.get_by_role("button", name="Plan").click()
    visitor.sees("no browser could name it", "#plan")


def test_jobs_whose_names_look_like_paths_can_be_stopped(agent, visitor):
    for name in ("a/../b", "../up", "%2e%2e", "a/versions", "run", "a@b", "a\\\\..\\\\b"):
        submit(agent, job_text(name, "true", job="held = true"))
        visitor.open("jobs?sort=newest")
        visitor.page.locator("#jobs td.name a").first.click()
        visitor.act("Stop")
        visitor.sees("stopped", ".heading")
