"""Who may do what, on a cluster with ACLs; and variables."""

from tests.conformance.harness import (
    FAILURE,
    IDLE,
    UNKNOWN_ID,
    api_job,
    block,
    consistently,
    group,
    ids,
    job,
    table_row,
    task,
)


def namespace(label, *children, **attributes):
    return block(f'namespace "{label}"', *children, **attributes)


def test_bootstrap_happens_once_and_strangers_are_refused(admin, acl_cluster, name):
    assert (acl_cluster.bootstrap["Type"], acl_cluster.bootstrap["Global"]) == ("management", True)
    assert table_row(admin.cli("acl", "token", "self").stdout, "Accessor", acl_cluster.bootstrap["AccessorID"])
    admin.register(api_job(name, count=0))

    anonymous = admin.using(token=None)
    anonymous.cli("acl", "bootstrap", code=FAILURE)
    for stranger in (anonymous, admin.using(token=UNKNOWN_ID)):
        for path in ["jobs", f"job/{name}", "nodes", "acl/tokens", "operator/snapshot", "agent/members"]:
            assert stranger.status("GET", f"/v1/{path}") == 403, path
        assert stranger.status("PUT", "/v1/jobs", {"Job": api_job(f"{name}-x")}) == 403
        stranger.cli("job", "stop", name, code=FAILURE)
    assert admin.job(name)["Stop"] is False
    assert anonymous.status("GET", "/v1/status/leader") == 200
    assert anonymous.status("GET", f"/v1/job/{name}", headers={"Authorization": f"Bearer {admin.token}"}) == 200


def test_policy_and_token_changes_take_effect_at_once(admin, name):
    admin.cli("acl", "policy", "apply", name, "-", stdin=namespace("default", policy="supreme"), code=FAILURE)
    user = admin.grant(name, namespace("default", policy="read"))
    assert name in {policy["Name"] for policy in admin.cli_json("acl", "policy", "list", "-json")}
    assert '"read"' in admin.cli("acl", "policy", "info", name).stdout
    token = user.get("/v1/acl/token/self")
    assert (token["Type"], token["Policies"]) == ("client", [name])
    listing = admin.cli("acl", "token", "list", "-json").stdout
    assert token["AccessorID"] in listing and user.token not in listing

    spec = job(name, group(task(), count=0))
    user.submit(spec, code=FAILURE)
    user.cli("acl", "token", "create", "-type=management", code=FAILURE)
    admin.cli("acl", "policy", "apply", name, "-", stdin=namespace("default", policy="write"))
    user.submit(spec)

    admin.cli("acl", "token", "delete", token["AccessorID"])
    assert user.status("GET", f"/v1/job/{name}") == 403
    admin.cli("acl", "policy", "delete", name)
    assert admin.status("GET", f"/v1/acl/policy/{name}") == 404


def test_a_token_is_confined_to_its_namespace(admin, name):
    admin.create_namespace(name)
    admin.register(api_job(f"{name}-private", count=0))
    team = admin.grant(name, namespace(name, policy="write")).using(namespace=name)

    team.submit(job(name, group(task())))
    team.running(name)
    assert ids(team.get("/v1/jobs", namespace="*")) == {name}
    assert {entry["Namespace"] for entry in team.get("/v1/evaluations", namespace="*")} == {name}
    assert [entry["Name"] for entry in team.get("/v1/namespaces")] == [name]

    assert team.status("GET", f"/v1/job/{name}-private", namespace="default") == 403
    assert team.status("DELETE", f"/v1/job/{name}-private", namespace="default") == 403
    assert team.status("PUT", "/v1/jobs", {"Job": api_job(name)}, namespace="default") == 403
    assert team.status("GET", "/v1/nodes") == 403
    assert team.status("PUT", "/v1/system/gc") == 403
    team.cli("operator", "scheduler", "set-config", "-pause-eval-broker=true", code=FAILURE)


def test_logs_files_and_exec_each_need_their_own_capability(admin, name):
    alloc = admin.start(name, task(f"echo on disk > local/file; echo in the log; {IDLE}"))
    admin.await_log(alloc, "in the log")
    reader = admin.grant(f"{name}-read", namespace("default", policy="read"))
    support = admin.grant(f"{name}-logs", namespace("default", policy="read", capabilities=["read-logs"]))

    assert table_row(reader.cli("job", "status", name).stdout, alloc["ID"][:8], "running")
    assert reader.status("GET", f"/v1/client/fs/logs/{alloc['ID']}", task="main", type="stdout") >= 400
    assert "in the log" not in reader.cli("alloc", "logs", alloc["ID"], code=FAILURE).stdout
    assert support.logs(alloc) == "in the log\n"

    assert "on disk" not in support.request("GET", f"/v1/client/fs/cat/{alloc['ID']}", path="main/local/file").text
    support.cli("alloc", "fs", alloc["ID"], "main/local/file", code=FAILURE)
    support.cli("alloc", "restart", alloc["ID"], code=FAILURE)
    touch = ["/bin/sh", "-c", 'echo changed > "$NOMAD_TASK_DIR/file"']
    support.cli("alloc", "exec", "-i=false", "-t=false", alloc["ID"], *touch, code=FAILURE)
    assert admin.read(alloc, "main/local/file") == "on disk\n"


def test_event_stream_shows_only_what_the_token_may_read(admin, name):
    team_admin = admin.create_namespace(name)
    user = admin.grant(name, namespace(name, policy="read"))

    # A refusal may be a 403 or a stream that stays silent.
    refused = [
        admin.using(token=None).events("Job", accept=(200, 403)),
        user.events("Job", namespace="default", accept=(200, 403)),
        user.events("ACLToken", namespace=name, accept=(200, 403)),
    ]
    allowed, everything = user.events("Job", namespace=name), admin.events("*", namespace="*")
    accessor = admin.put("/v1/acl/token", {"Type": "client", "Policies": [name]})["AccessorID"]
    admin.register(api_job(f"{name}-private", count=0))
    team_admin.register(api_job(name, count=0))

    everything.until(lambda event: event["Key"] == accessor)
    everything.until(lambda event: event["Key"] == f"{name}-private")
    allowed.until(lambda event: event["Key"] == name)
    assert {event["Namespace"] for event in allowed.seen} == {name}
    consistently(lambda: not any(stream.seen for stream in refused), 0.5)


def test_variables_put_get_list_purge_and_check_and_set(admin, name):
    path = f"{name}/db"
    first = admin.cli_json("var", "put", "-out=json", path, "user=app", "password=s3cr=t")
    admin.cli("var", "put", f"{name}/cache", "size=10")
    assert admin.cli_json("var", "get", "-out=json", path)["Items"] == {"user": "app", "password": "s3cr=t"}
    assert admin.cli("var", "get", "-item=user", path).stdout.strip() == "app"
    listing = admin.cli_json("var", "list", "-out=json", name)
    assert [entry["Path"] for entry in listing] == [f"{name}/cache", path]
    assert "s3cr=t" not in admin.ok("GET", "/v1/vars", prefix=name).text

    admin.cli("var", "put", path, "user=clobber", code=FAILURE)  # neither -force nor an index
    second = admin.cli_json("var", "put", "-out=json", f"-check-index={first['ModifyIndex']}", path, "user=new")
    conflict = admin.request("PUT", f"/v1/var/{path}", {"Items": {"user": "late"}}, cas=first["ModifyIndex"])
    assert (conflict.status_code, conflict.json()["ModifyIndex"]) == (409, second["ModifyIndex"])
    admin.cli("var", "purge", f"-check-index={first['ModifyIndex']}", path, code=FAILURE)
    assert admin.get(f"/v1/var/{path}")["Items"] == {"user": "new"}

    admin.cli("var", "purge", path)
    admin.cli("var", "get", path, code=FAILURE)


def test_variable_access_follows_path_rules(admin, name):
    for area in ("app", "billing"):
        admin.cli("var", "put", f"{name}/{area}/config", f"owner={area}")
    rules = block("variables", block(f'path "{name}/app/*"', capabilities=["read", "list", "write"]))
    user = admin.grant(name, namespace("default", rules))

    assert user.get(f"/v1/var/{name}/app/config")["Items"] == {"owner": "app"}
    user.cli("var", "put", f"{name}/app/more", "key=value")
    assert {entry["Path"] for entry in user.get("/v1/vars", prefix=name)} == {f"{name}/app/config", f"{name}/app/more"}
    assert user.status("GET", f"/v1/var/{name}/billing/config") == 403
    assert user.status("PUT", f"/v1/var/{name}/billing/config", {"Items": {"owner": "me"}}) == 403
    assert user.status("DELETE", f"/v1/var/{name}/app/config") == 403
