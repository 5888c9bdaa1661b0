import pytest
from msgspec.structs import replace

from steppe.jobspec.changes import needs_new_processes, same_spec
from steppe.jobspec.decode import decode_job
from steppe.jobspec.diff import diff_jobs
from tests.jobspec.samples import BEFORE, CHANGES, EVERYTHING, check, decoded, recorded, service, serving

OLD = decode_job(BEFORE)[0]

# Changes that Steppe shows in its own way. Nomad leaves out spreads, `stagger` and a task's restart policy, shows an
# edited network as one deleted and one added, lists the constraints and identities that it adds, and marks some tasks
# with a kind of update that it does not make.
OWN_WAY = {
    "update",
    "restart",
    "spread",
    "port",
    "service",
    "task name",
    "render_templates",
    "kill_signal",
    "shutdown_delay",
    "leader",
    "log size",
}


def lines(diff, path=""):
    """Each change as "Type path old->new [annotations]"."""
    name = f"{path}/{diff.get('Name', '')}".lstrip("/")
    if diff["Type"] != "None" and ("Old" in diff or diff.get("Annotations")):
        values = f" {diff['Old']}->{diff['New']}" if "Old" in diff else ""
        yield f"{diff['Type']} {name}{values} {diff['Annotations'] or ''}".rstrip()
    for key in ("Fields", "Objects", "TaskGroups", "Tasks"):
        for part in diff.get(key) or ():
            yield from lines(part, name)


def destructive(old, new):
    return needs_new_processes(old, old.groups[0], new, new.groups[0])


@pytest.mark.parametrize("name", CHANGES)
def test_processes_are_replaced_when_nomad_replaces_them(name):
    updates = recorded("diffs")[name]["TaskGroups"][0]["Updates"]
    assert destructive(OLD, decode_job(CHANGES[name])[0]) == ("create/destroy update" in updates)


@pytest.mark.parametrize("name", [name for name in CHANGES if name not in OWN_WAY])
def test_the_diff_is_nomads(name):
    nomads = recorded("diffs")[name]
    updates = {"app": nomads["TaskGroups"][0]["Updates"] | {"migrate": 0}}
    assert diff_jobs(OLD, decode_job(CHANGES[name])[0], contextual=True, updates=updates) == nomads


def test_a_lifecycle_change_replaces_processes():
    assert destructive(decoded(), decoded(task={"Lifecycle": {"Hook": "prestart"}}))


def test_meta_that_the_task_overrides_does_not_replace_it():
    old, new = (decoded({"Meta": {"a": value}}, task={"Meta": {"a": "own"}}) for value in "12")
    assert not destructive(old, new)


def test_same_spec_ignores_only_what_registration_sets():
    registered = replace(OLD, version=3, create_index=4, modify_index=5, submit_time_ns=6)
    assert same_spec(registered, OLD)
    assert not same_spec(registered, replace(OLD, stop=True))
    assert diff_jobs(registered, OLD, contextual=True)["Type"] == "None"


def script(*args):
    return decoded(group=serving(service(check(Name="c", Type="script", Command="ok", Args=args), TaskName="main")))


IN_PLACE, REPLACED = "['forces in-place update']", "['forces create/destroy update']"
DIFFS = {
    "a task's annotation says what really happens": (
        decoded(),
        decoded(task={"Leader": True}),
        [f"Edited app/main {IN_PLACE}", "Edited app/main/Leader false->true"],
    ),
    "an empty variable is a variable": (
        decoded(),
        decoded(task={"Env": {"A": ""}}),
        [f"Edited app/main {REPLACED}", "Added app/main/Env[A] ->"],
    ),
    "scaling in": (decoded(group={"Count": 2}), decoded(), ["Edited app/Count 2->1 ['forces destroy']"]),
    "a port is edited": (OLD, decode_job(CHANGES["port"])[0], ["Added app/Network/Dynamic Port/To ->80"]),
    "a service is paired by its name": (
        decoded(group=serving(service(Tags=["a", "b"]))),
        decoded(group=serving(service(Tags=["b", "c"]))),
        ["Added app/Service/Tags/Tags ->c", "Deleted app/Service/Tags/Tags a->"],
    ),
    "arguments change places": (
        script("a", "b"),
        script("b", "a"),
        ["Edited app/Service/Check/Args/Args[0] a->b", "Edited app/Service/Check/Args/Args[1] b->a"],
    ),
    "an argument is repeated": (script("a"), script("a", "a"), ["Added app/Service/Check/Args/Args[1] ->a"]),
}


@pytest.mark.parametrize(("old", "new", "expected"), DIFFS.values(), ids=DIFFS)
def test_diff(old, new, expected):
    assert list(lines(diff_jobs(old, new, contextual=False))) == expected


def test_context_adds_a_blocks_unchanged_fields():
    def shown(contextual):
        diff = diff_jobs(decoded(), decoded(group={"EphemeralDisk": {"SizeMB": 400}}), contextual=contextual)
        return [field["Name"] for field in diff["TaskGroups"][0]["Objects"][0]["Fields"]]

    assert (shown(False), shown(True)) == (["SizeMB"], ["Migrate", "SizeMB", "Sticky"])


def test_everything_in_a_new_job_is_added():
    diff = diff_jobs(None, decode_job(EVERYTHING)[0], contextual=True)
    changes = list(lines(diff))
    assert diff["Type"] == "Added" and all(line.startswith("Added") for line in changes)
    assert {"Added app/Count ->2 ['forces create']", "Added app/main ['forces create']"} <= set(changes)
    assert "Added app/Scaling/Policy/check[0][load][0][target] ->0.5" in changes


def test_a_renamed_group_is_one_destroyed_and_one_created():
    changes = set(lines(diff_jobs(decoded(), decoded(group={"Name": "new"}), contextual=False)))
    assert {"Deleted app/main ['forces destroy']", "Added new/main ['forces create']"} <= changes
