"""Record real Nomad's answers about the samples: `python -m tests.jobspec.record ADDRESS`.

It needs a throwaway Nomad with one Linux client that can run `raw_exec`, and leaves jobs behind in it.
"""

import json
import sys
import time

import httpx

from tests.jobspec.samples import ACCEPTED, BEFORE, CHANGES, JOB_FILES, RECORDED, api_job, recorded, rule


def call(nomad, method, path, body=None, **params):
    response = nomad.request(method, f"/v1/{path}", json=body, params=params)
    assert response.status_code == 200, (path, response.text)
    return response.json()


def registered(nomad, job):
    call(nomad, "PUT", "jobs", {"Job": job})
    return call(nomad, "GET", "job/sample")


def plans(nomad):
    version = registered(nomad, BEFORE)["Version"]
    while not any(
        (alloc["JobVersion"], alloc["ClientStatus"]) == (version, "running")
        for alloc in call(nomad, "GET", "job/sample/allocations")
    ):
        time.sleep(0.2)
    return {
        name: call(nomad, "PUT", "job/sample/plan", {"Job": job, "Diff": True})["Diff"] for name, job in CHANGES.items()
    }


def verdict(nomad, left, operator, right):
    """Whether the constraint holds, or None if Nomad refuses it."""
    sides = ["${meta.absent}" if side is None else side for side in (left, right)]
    job = api_job({"ID": "probe", "Constraints": [rule(sides[0], operator, sides[1])]})
    response = nomad.put("/v1/job/probe/plan", json={"Job": job})
    return not response.json()["FailedTGAllocs"] if response.status_code == 200 else None


def write(name, answers):
    """One answer to a line, so that a new recording is easy to compare with the old."""
    if isinstance(answers, dict):
        lines, brackets = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items()], "{}"
    else:
        lines, brackets = [json.dumps(answer) for answer in answers], "[]"
    (RECORDED / f"{name}.json").write_text("\n".join([brackets[0], ",\n".join(lines), brackets[1], ""]))


def main(address):
    with httpx.Client(base_url=address, trust_env=False) as nomad:
        write("operators", [[*case[:3], verdict(nomad, *case[:3])] for case in recorded("operators")])
        write("diffs", plans(nomad))
        jobs = {}
        for name, job in ACCEPTED.items():
            # A job cannot change its type, so each has a namespace to itself.
            namespace = f"sample-{len(jobs)}"
            nomad.put("/v1/namespace", json={"Name": namespace}).raise_for_status()
            call(nomad, "PUT", "jobs", {"Job": job}, namespace=namespace)
            jobs[name] = call(nomad, "GET", "job/sample", namespace=namespace)
        write("jobs", jobs)
        parsed = {
            name: [call(nomad, "PUT", "jobs/parse", {"JobHCL": text, "Canonicalize": each}) for each in (False, True)]
            for name, text in JOB_FILES.items()
        }
        write("parsed", parsed)


if __name__ == "__main__":
    main(sys.argv[1])
