"""Jobs as the API takes them. `record.py` asks real Nomad about the ones in the tables."""

import copy
import json
from functools import cache
from pathlib import Path

from steppe.jobspec.decode import decode_job
from steppe.model.base import HOUR, MINUTE, SECOND

RECORDED = Path(__file__).with_name("recorded")


@cache
def recorded(name):
    """What Nomad 1.11.3 answered."""
    return json.loads((RECORDED / f"{name}.json").read_text())


def api_job(job=None, group=None, task=None):
    """A job of one group and one task, with these keys laid over each."""
    main = {"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["600"]}, **(task or {})}
    app = {"Name": "app", "Tasks": [main], **(group or {})}
    return copy.deepcopy({"ID": "sample", "TaskGroups": [app], **(job or {})})


def decoded(job=None, group=None, task=None):
    return decode_job(api_job(job, group, task))[0]


def rule(attribute, operator, value=""):
    return {"LTarget": attribute, "Operand": operator, "RTarget": value}


def service(*checks, **keys):
    return {"Provider": "nomad", "Name": "web", "PortLabel": "http", "Checks": list(checks), **keys}


def check(**keys):
    return {"Type": "tcp", "Interval": 5 * SECOND, "Timeout": SECOND, **keys}


def serving(*services):
    return HTTP | {"Services": list(services)}


BATCH = {"Type": "batch"}
HTTP = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
LINUX = rule("${attr.kernel.name}", "=", "linux")
SPREAD = {"Attribute": "${node.datacenter}", "SpreadTarget": [{"Value": "dc1", "Percent": 60}]}

EVERYTHING = api_job(
    {
        "Name": "shop",
        "Priority": 70,
        "AllAtOnce": True,
        "Datacenters": ["eu-*", "us-1"],
        "NodePool": "all",
        "Meta": {"owner": "ops"},
        "UI": {"Description": "The shop", "Links": [{"Label": "Runbook", "URL": "https://example.com"}]},
        "Constraints": [LINUX, rule("", "distinct_hosts", "true"), rule("${meta.rack}", "distinct_property", "2")],
        "Affinities": [rule("${meta.disk}", "regexp", "^ssd")],
        "Spreads": [SPREAD],
        "Update": {"MaxParallel": 2, "Canary": 1, "Stagger": 5 * SECOND},
    },
    {
        "Count": 2,
        "Meta": {"tier": "web"},
        "Constraints": [rule("${attr.kernel.version}", "version", ">= 5, < 7")],
        "Affinities": [LINUX | {"Weight": -20}],
        "Spreads": [{"Attribute": "${meta.rack}", "Weight": 10}],
        "EphemeralDisk": {"SizeMB": 500},
        "ShutdownDelay": 2 * SECOND,
        "Networks": [
            {
                "Mode": "host",
                "DynamicPorts": [{"Label": "http", "To": 80}],
                "ReservedPorts": [{"Label": "s", "Value": 81}],
            }
        ],
        "Update": {"AutoRevert": True, "AutoPromote": True, "HealthCheck": "task_states"},
        "Disconnect": {"LostAfter": MINUTE},
        "Scaling": {"Max": 5, "Policy": {"cooldown": "1m", "check": [{"load": [{"target": 0.5}]}]}},
        "Services": [
            service(
                check(Type="http", Path="/up", Method="POST", Body="x", Header={"A": ["b", "c"]}, Protocol="https"),
                Tags=["a"],
                CanaryTags=["b"],
                Meta={"c": "d"},
                CanaryMeta={"e": "f"},
            )
        ],
    },
    {
        "User": "nobody",
        "Env": {"MODE": "live"},
        "Meta": {"role": "main"},
        "Leader": True,
        "KillSignal": "SIGINT",
        "KillTimeout": 20 * SECOND,
        "ShutdownDelay": SECOND,
        "Constraints": [rule("${meta.gpu}", "is_set")],
        "LogConfig": {"MaxFiles": 2},
        "Services": [service(check(), Name="inner", Address="example.com")],
        "Resources": {
            "CPU": 250,
            "Devices": [{"Name": "nvidia/gpu", "Constraints": [rule("${device.attr.memory}", ">=", "2 GiB")]}],
        },
    },
)

ACCEPTED = {
    "a bare service": api_job(),
    "a bare batch job": api_job(BATCH),
    "a bare system job": api_job({"Type": "system"}),
    "a bare sysbatch job": api_job({"Type": "sysbatch"}),
    "every feature": EVERYTHING,
    "zeros that mean the default": api_job({"Priority": 0, "Datacenters": [], "NodePool": ""}, task={"KillTimeout": 0}),
    "a stopped job with no allocations": api_job({"Stop": True}, {"Count": 0}),
    "keys in any case": {
        "id": "sample",
        "taskgroups": [{"NAME": "app", "tasks": [{"name": "t", "driver": "raw_exec", "config": {"command": "a"}}]}],
    },
    "updates turned off by the job": api_job({"Update": {"MaxParallel": 0}}),
    "updates turned off by the group": api_job(group={"Update": {"MaxParallel": 0}}),
    "a system job's update": api_job({"Type": "system", "Update": {"MaxParallel": 3, "MinHealthyTime": SECOND}}),
    "the group's migrate and reschedule over the job's": api_job(
        {"Migrate": {"MaxParallel": 2}, "Reschedule": {"Delay": 7 * SECOND, "MaxDelay": HOUR}},
        {"Migrate": {"HealthCheck": "task_states"}, "ReschedulePolicy": {"MaxDelay": MINUTE}},
    ),
    "the task's restart over the group's": api_job(
        BATCH, {"RestartPolicy": {"Attempts": 5, "Mode": "delay"}}, {"RestartPolicy": {"Attempts": 1}}
    ),
    "rescheduling turned off": api_job(group={"ReschedulePolicy": {"Attempts": 0, "Unlimited": False, "Delay": 0}}),
    "limited attempts with growing delays": api_job(
        group={"ReschedulePolicy": {"Attempts": 3, "Interval": 5 * MINUTE, "Unlimited": False}}
    ),
    "count from scaling": api_job(group={"Scaling": {"Min": 2, "Max": 3}}),
    "scaling from count": api_job(group={"Count": 2, "Scaling": {"Max": 3, "Enabled": False}}),
    "an empty disconnect": api_job(group={"Disconnect": {}}),
    "a sidecar": api_job(task={"Lifecycle": {"Hook": "prestart", "Sidecar": True}}),
    "default service names": api_job({"Name": "shop"}, serving(service(Name="")), {"Services": [service(Name="")]}),
    "names in service names": api_job(
        {"Name": "shop"},
        serving(service(check(), Name="${JOB}-${TASKGROUP}-${TASK}-${BASE}-${meta.x}")),
        {"Services": [service(check(Name="${JOB}"), Name="${TASK}-${BASE}")]},
    ),
    "checks inherit from their service": api_job(
        group=serving(
            service(
                check(Name="a"),
                check(Name="b", CheckRestart={"Grace": 0}),
                check(Name="c", CheckRestart={"Limit": 5}),
                CheckRestart={"Limit": 2, "Grace": MINUTE},
                TaskName="main",
            ),
            service(check(), Name="lax", OnUpdate="ignore"),
        )
    ),
    "two checks with no names": api_job(group=serving(service(check(), check(Type="http", Path="/")))),
    "a container": api_job(
        group={
            "Networks": [{"Mode": "bridge", "Hostname": "a", "DNS": {"Servers": ["192.0.2.1"]}, **HTTP["Networks"][0]}]
        },
        task={"Driver": "docker", "Config": {"image": "a:1", "ports": ["http"], "labels": [{"a": "b"}]}},
    ),
    "templates": api_job(
        task={
            "Templates": [
                {"DestPath": "local/a", "EmbeddedTmpl": "a", "ChangeMode": "signal"},
                {"DestPath": "b", "SourcePath": "local/b", "Envvars": True, "Uid": 5, "Wait": {"Min": 1, "Max": 2}},
                {
                    "DestPath": "c",
                    "EmbeddedTmpl": "c",
                    "ChangeMode": "script",
                    "ChangeScript": {"Command": "a", "Args": ["b"]},
                },
            ]
        }
    ),
    "artifacts": api_job(
        task={
            "Artifacts": [
                {"GetterSource": "https://example.com/a.zip", "GetterHeaders": {"A": "b"}},
                {"GetterSource": "git::https://example.com/a", "GetterOptions": {"ref": "v1"}, "RelativeDest": "b"},
            ]
        }
    ),
    "volumes": api_job(
        group={
            "Volumes": {"data": {"Name": "data", "Type": "host", "Source": "disk", "ReadOnly": True}},
            "EphemeralDisk": {"Sticky": True},
        },
        task={"Driver": "exec", "VolumeMounts": [{"Volume": "data", "Destination": "/data"}]},
    ),
    "cores": api_job(task={"Resources": {"Cores": 2}}),
    "a task's own network": api_job(task={"Resources": HTTP, "Services": [service()]}),
    "a host network": api_job(group={"Networks": [{"DynamicPorts": [{"Label": "a", "HostNetwork": "lan"}]}]}),
    "periodic": api_job(BATCH | {"Periodic": {"Specs": ["0 0 29 2 *"], "TimeZone": "Asia/Tokyo"}}),
    "periodic and off": api_job(BATCH | {"Periodic": {"Enabled": False, "ProhibitOverlap": True}}),
    "parameterized": api_job(
        BATCH | {"ParameterizedJob": {"MetaRequired": ["day"]}}, task={"DispatchPayload": {"File": "in/put.json"}}
    ),
    "periodic and parameterized": api_job(BATCH | {"Periodic": {"Specs": ["@daily"]}, "ParameterizedJob": {}}),
}

# Changes to BEFORE, each planned while it runs.
BEFORE = api_job(group=HTTP)
CHANGES = {
    name: api_job(job, HTTP | group, task)
    for name, (job, group, task) in {
        "job meta": ({"Meta": {"a": "b"}}, {}, {}),
        "priority": ({"Priority": 60}, {}, {}),
        "datacenters": ({"Datacenters": ["*", "dc1"]}, {}, {}),
        "job constraint": ({"Constraints": [LINUX]}, {}, {}),
        "job affinity": ({"Affinities": [LINUX]}, {}, {}),
        "update": ({"Update": {"MaxParallel": 2}}, {}, {}),
        "count up": ({}, {"Count": 3}, {}),
        "group meta": ({}, {"Meta": {"a": "b"}}, {}),
        "spread": ({}, {"Spreads": [SPREAD]}, {}),
        "disk": ({}, {"EphemeralDisk": {"SizeMB": 400}}, {}),
        "port": ({}, {"Networks": [{"DynamicPorts": [{"Label": "http", "To": 80}]}]}, {}),
        "restart": ({}, {"RestartPolicy": {"Attempts": 1}}, {}),
        "render_templates": ({}, {"RestartPolicy": {"RenderTemplates": True}}, {}),
        "reschedule": ({}, {"ReschedulePolicy": {"Delay": MINUTE}}, {}),
        "service": ({}, serving(service(check())), {}),
        "config": ({}, {}, {"Config": {"command": "/bin/sh", "args": ["600", "1"]}}),
        "user": ({}, {}, {"User": "nobody"}),
        "env": ({}, {}, {"Env": {"A": "b"}}),
        "task meta": ({}, {}, {"Meta": {"a": "b"}}),
        "cpu": ({}, {}, {"Resources": {"CPU": 101}}),
        "kill_timeout": ({}, {}, {"KillTimeout": SECOND}),
        "kill_signal": ({}, {}, {"KillSignal": "SIGINT"}),
        "shutdown_delay": ({}, {}, {"ShutdownDelay": SECOND}),
        "leader": ({}, {}, {"Leader": True}),
        "log size": ({}, {}, {"LogConfig": {"MaxFiles": 2}}),
        "logs off": ({}, {}, {"LogConfig": {"Disabled": True}}),
        "task name": ({}, {}, {"Name": "other"}),
    }.items()
}

JOB_FILES = {
    "service": """
job "shop" {
  update { max_parallel = 2 }
  migrate { max_parallel = 3 }
  spread { attribute = "${meta.rack}" }
  group "web" {
    network {
      port "http" {}
    }
    restart { attempts = 1 }
    disconnect { lost_after = "1m" }
    scaling {
      min = 2
      max = 3
    }
    service {
      provider = "nomad"
      port     = "http"
      check_restart { limit = 2 }
      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "1s"
      }
    }
    task "main" {
      driver = "raw_exec"
      config { command = "web" }
      restart { delay = "1s" }
      template {
        data        = "a"
        destination = "local/a"
      }
      artifact { source = "https://example.com/a" }
      service {
        provider = "nomad"
        name     = "${JOB}-admin"
      }
      resources {
        device "gpu" {}
      }
    }
  }
}
""",
    "batch": """
job "report" {
  type = "batch"
  periodic { crons = ["@daily"] }
  parameterized {}
  task "main" {
    driver = "raw_exec"
    config { command = "report" }
  }
}
""",
    "system": """
job "agent" {
  type = "system"
  task "main" {
    driver = "raw_exec"
    config { command = "agent" }
  }
}
""",
}
