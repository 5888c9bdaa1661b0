"""The start of every command, and how its failures reach the user."""

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from steppe.model.errors import Refusal
from steppe.slurm.flags import Answered
from steppe.slurm.processes import own_environment

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
_INTERRUPTED, _READER_GONE = 130, 141


def main(command: str) -> NoReturn:
    gc.set_threshold(100_000)  # imports make many objects, and no garbage
    _load_http_without_ssl()
    if "LC_CTYPE" not in own_environment():
        os.environ.pop("LC_CTYPE", None)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        try:
            code = import_module(f"steppe.slurm.commands.{command}").run(sys.argv[1:])
        except Answered as answer:
            print(answer)
            code = 0
        sys.stdout.flush()
    except Refusal as refusal:
        sys.stdout.flush()
        print(f"{command}: error: {refusal}", file=sys.stderr)
        code = 1
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        code = _READER_GONE
    sys.stderr.flush()
    os._exit(code)  # tidying up the interpreter would take a tenth of a query's time


def _load_http_without_ssl() -> None:
    """`http.client` loads `ssl`, a tenth of a command's time, for a class that the SDK does not use."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]
        import_module("http.client")
        del sys.modules["ssl"]
