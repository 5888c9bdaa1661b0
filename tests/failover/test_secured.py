"""Several servers with TLS and access control."""

import pytest

import steppe
from tests.agent import Agent
from tests.client.agent import eventually, job_text
from tests.postgres import Postgres


def test_a_standby_forwards_over_tls_and_tokens_outlive_the_leader(tmp_path):
    with (
        Postgres() as store,
        Agent(tmp_path / "a") as first,
        Agent(tmp_path / "b") as second,
        Agent(tmp_path / "n") as node,
    ):
        tls, url = tmp_path / "tls", store.new_database()
        first.cli("tls", "create", "-dir", tls)
        trust = {"ca_cert": str(tls / "ca.pem")}
        for server in (first, second):
            server.address = server.address.replace("http:", "https:")
            server.cluster = steppe.connect(server.address, **trust)
            server.start("--store", url, "--acl", "--tls", tls, "--node", server.folder.name, role="--server")

        secret = second.cluster.request("PUT", "/v1/acl/bootstrap")["SecretID"]
        with pytest.raises(steppe.Forbidden):
            second.get("/v1/jobs", stale=True)
        with steppe.connect(second.address, token=secret, **trust) as admin:
            join = admin.request("PUT", "/v1/acl/token", {"Type": "join"})["SecretID"]
            raw_exec = 'plugin "raw_exec" { config { enabled = true } }'
            node.launch(
                "--servers", second.address, "--tls", tls, role="--client", settings=raw_exec, STEPPE_JOIN_TOKEN=join
            )
            eventually(lambda: admin.request("GET", "/v1/nodes"))
            first.kill()
            eventually(lambda: "Joined the server" in node.log.partition("No link")[2])
            (tmp_path / "job.hcl").write_text(job_text("after", "echo done"))
            job = admin.run(tmp_path / "job.hcl")
            job.wait(timeout=60)
            assert job.logs() == "done\n"
