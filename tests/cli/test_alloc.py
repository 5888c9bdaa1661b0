import sys
import termios

import pytest

from tests.cli.shell import Shell, field, read_until, row
from tests.client.agent import eventually

SCRIPT = "seq 3000; echo trouble >&2; trap 'echo hup' HUP; while :; do sleep 0.1; done"


@pytest.fixture(scope="module")
def allocation(address, tmp_path_factory):
    steppe = Shell(address, tmp_path_factory.mktemp("files"))
    found = steppe.service("shared", SCRIPT)
    eventually(lambda: steppe("logs", "-stderr", found).stdout)
    return found


ENDINGS = {
    "ten lines by default": (["-tail"], "".join(f"{number}\n" for number in range(2991, 3001))),
    "lines": (["-tail", "-n", "2"], "2999\n3000\n"),
    "no lines": (["-n", "0"], ""),
    "more lines than there are": (["-n", "9999"], "".join(f"{number}\n" for number in range(1, 3001))),
    "bytes": (["-tail", "-c", "3"], "00\n"),
}


@pytest.mark.parametrize(("flags", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_tail(steppe, allocation, flags, expected):
    assert steppe("logs", *flags, "-job", "shared").stdout == expected
    assert steppe("alloc", "fs", *flags, allocation, "alloc/logs/work.stdout.0").stdout == expected


def test_folders(steppe, allocation):
    assert "work/" in steppe("alloc", "fs", allocation[:5]).stdout
    assert steppe.json("alloc", "fs", "-stat", allocation, "alloc/logs/work.stderr.0")["Size"] == len("trouble\n")
    assert "nope" in steppe("alloc", "fs", allocation, "nope", status=1).stderr


def test_a_misspelt_task(steppe, allocation):
    assert 'Did you mean "work"?' in steppe("logs", allocation, "wrok", status=1).stderr


def test_status_finds_any_kind_of_id(steppe, allocation):
    whole = steppe.json("status", allocation[:8])
    assert whole["ID"] == allocation
    for key in ("EvalID", "NodeID", "DeploymentID"):
        assert whole[key].startswith(field(steppe("status", whole[key][:9]).stdout, "ID"))
    assert allocation[:8] in steppe.complete(f"steppe alloc status {allocation[:3]}")


def test_exec_carries_input_output_and_status(steppe, allocation):
    text = "".join(f"{number}\n" for number in range(100_000))
    result = steppe("exec", allocation, "sh", "-c", 'cat; echo "$1" >&2; exit 5', "sh", "-task", input=text, status=5)
    assert (result.stdout, result.stderr) == (text, "-task\n")


def test_exec_loses_no_input_while_the_command_takes_none(steppe, allocation):
    text = "0123456789abcde\n" * 1_500_000  # more than all the buffers on the way hold
    assert steppe("exec", allocation, "sh", "-c", "sleep 5; wc -c", input=text).stdout.split() == [str(len(text))]


def test_exec_on_a_terminal(steppe, allocation):
    with steppe.on_terminal("exec", "-job", "shared", "sh", "-c", "echo ready; read x; stty size; exit $x") as terminal:
        terminal.expect("ready")
        terminal.type("6\r")
        terminal.expect("33 111")
        assert terminal.process.wait() == 6
        assert termios.tcgetattr(terminal.device)[3] & termios.ECHO


def test_the_escape_key_hangs_up(steppe, allocation):
    with steppe.on_terminal("exec", allocation, "sh", "-c", "echo ready; exec sleep 600") as terminal:
        terminal.expect("ready")
        terminal.type("~.")
        assert terminal.process.wait() == 1
        assert termios.tcgetattr(terminal.device)[3] & termios.ECHO


def test_following_through_a_signal_a_restart_and_a_stop(steppe, name):
    allocation = steppe.service(name, "trap 'echo hup' HUP; echo up; while :; do sleep 0.1; done")
    with steppe.start("logs", "-f", allocation) as process:
        assert process.stdout.readline() == "up\n"
        steppe("alloc", "signal", "-s", "hup", allocation)
        assert process.stdout.readline() == "hup\n"
        steppe("alloc", "restart", allocation, "work")
        read_until(process.stdout, "up")
        steppe("alloc", "stop", allocation)
        assert process.wait() == 0
    assert eventually(lambda: steppe.running(name))[0]["ID"] != allocation


def test_services_and_checks(steppe, name):
    group = f"""
        network {{
          port "http" {{}}
        }}
        service {{
          name = "{name}"
          provider = "nomad"
          port = "http"
          tags = ["blue"]
          check {{
            name = "open"
            type = "tcp"
            interval = "1s"
            timeout = "1s"
          }}
        }}"""
    allocation = steppe.service(
        name, f"exec {sys.executable} -m http.server -b $NOMAD_IP_http $NOMAD_PORT_http", group=group
    )
    assert row(steppe("alloc", "checks", allocation).stdout, name)[2:4] == ["open", "success"]
    assert row(steppe("service", "list").stdout, name) == [name, "default", "blue"]
    address = row(steppe("alloc", "status", allocation).stdout, "http")[1]
    assert row(steppe("service", "info", name).stdout, address)[1:3] == [name, allocation[:8]]
