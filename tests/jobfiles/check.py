"""Compare a job file parser with real Nomad. See README.md beside this file."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from tests.conformance.programs import find_nomad

JOB_SUFFIXES = (".nomad", ".nomad.hcl", ".nomad.json")
EXPECTED_ERROR = re.compile(r"# error: line (\d+): (.+)")
RANDOM_FUNCTION = re.compile(r"\b(?:uuidv4|bcrypt)\s*\(")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
TRACEBACK = "Traceback (most recent call last)"
UNUSED_ADDRESS = "http://127.0.0.1:16100"  # -output contacts no server
TIMEOUT_SECONDS = 60
STEPPE = [sys.executable, "-m", "steppe"]

Result = subprocess.CompletedProcess[str]


class Mismatch(Exception):
    """Why one file does not count as a match."""


def args_file(job: Path) -> Path:
    return job.with_name(job.name + ".args")


def find_jobs(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*") if file.is_file())
    return [f for f in files if f.name.endswith(JOB_SUFFIXES) or args_file(f).exists()]


def run(command: list[str], job: Path) -> Result:
    extra = args_file(job)
    words = shlex.split(extra.read_text("utf-8")) if extra.exists() else []
    assignments = list(takewhile(ASSIGNMENT.match, words))
    env = {name: value for name, value in os.environ.items() if not name.startswith("NOMAD_")}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        env[name] = value
    env["NOMAD_ADDR"] = UNUSED_ADDRESS
    try:
        return subprocess.run(
            [*command, "job", "run", "-output", *words[len(assignments) :], job.name],
            cwd=job.parent,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Mismatch(f"{Path(command[0]).name} took over {TIMEOUT_SECONDS} s") from None


def shorten(text: str, limit: int = 240) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def message(result: Result) -> str:
    return " ".join((result.stderr + " " + result.stdout).split())


def prune(value: object) -> object:
    """Make null, missing and empty containers the same thing: None."""
    if isinstance(value, dict):
        pairs = ((key, prune(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not None} or None
    if isinstance(value, list):
        return [prune(item) for item in value] or None
    return value


def parsed(result: Result, who: str) -> object:
    if result.returncode:
        raise Mismatch(f"{who} exits {result.returncode}: {shorten(message(result))}")
    try:
        return prune(json.loads(result.stdout))
    except ValueError:
        raise Mismatch(f"{who} prints no JSON: {shorten(repr(result.stdout))}") from None


def differences(want: object, got: object, at: str = "") -> Iterator[tuple[str, object, object]]:
    if isinstance(want, dict) and isinstance(got, dict):
        for key in want | got:
            yield from differences(want.get(key), got.get(key), f"{at}.{key}")
    elif isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        for index, (left, right) in enumerate(zip(want, got, strict=True)):
            yield from differences(left, right, f"{at}[{index}]")
    elif want != got or isinstance(want, bool) != isinstance(got, bool):
        yield at, want, got


def describe(want: object, got: object) -> str:
    if isinstance(want, list) and isinstance(got, list):
        return f"Nomad has {len(want)} items, ours {len(got)}"
    where = ""
    if isinstance(want, str) and isinstance(got, str):
        start = len(os.path.commonprefix([want, got])) - 30  # noqa: RUF071  (these are not paths)
        if start > 0:
            want, got, where = want[start:], got[start:], f"from character {start}, "
    left, right = (shorten(json.dumps(value), 100) for value in (want, got))
    return f"{where}Nomad has {left}, ours {right}"


def check_valid(nomad: list[str], steppe: list[str], job: Path, source: str) -> None:
    want = parsed(run(nomad, job), "Nomad")
    random: set[str] = set()
    if RANDOM_FUNCTION.search(source):
        random = {at for at, _, _ in differences(want, parsed(run(nomad, job), "Nomad"))}
    for at, left, right in differences(want, parsed(run(steppe, job), "ours")):
        alike = isinstance(left, str) and isinstance(right, str) and len(left) == len(right)
        if not (at in random and alike):
            raise Mismatch(f"{at.lstrip('.') or 'output'}: {describe(left, right)}")


def check_invalid(nomad: list[str], steppe: list[str], job: Path, line: str, word: str) -> None:
    if run(nomad, job).returncode == 0:
        raise Mismatch("marked as an error, but Nomad accepts it")
    result = run(steppe, job)
    text = message(result)
    if result.returncode == 0:
        raise Mismatch("ours accepts it; Nomad does not")
    if result.returncode < 0 or TRACEBACK in text:
        raise Mismatch(f"ours crashes (exit {result.returncode}): {text[-160:]}")
    if not re.search(rf"(?:\bline |{re.escape(job.name)}:){line}\b", text, re.IGNORECASE):
        raise Mismatch(f"the message does not name line {line}: {shorten(text)}")
    if word.lower() not in text.replace(job.name, "").lower():
        raise Mismatch(f"the message does not say {word!r}: {shorten(text)}")


def check(nomad: list[str], steppe: list[str], job: Path) -> str | None:
    """Return the first difference, or None for a match."""
    source = job.read_text("utf-8-sig", errors="replace")
    try:
        if expected := EXPECTED_ERROR.match(source):
            check_invalid(nomad, steppe, job, expected[1], expected[2].strip())
        else:
            check_valid(nomad, steppe, job, source)
    except Mismatch as mismatch:
        return str(mismatch)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steppe", default=shlex.join(STEPPE), metavar="CMD", help="the command under test")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="files checked at once")
    parser.add_argument("--min-share", type=float, default=1.0, metavar="F", help="share that must match, 0 to 1")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="job files or folders")
    options = parser.parse_args()

    if options.jobs < 1 or not 0 <= options.min_share <= 1:
        parser.error("--jobs must be at least 1 and --min-share from 0 to 1")
    steppe = shlex.split(options.steppe)
    program = shutil.which(steppe[0]) if steppe else None
    if program is None:
        parser.error(f"command not found: {options.steppe}")
    steppe[0] = str(Path(program).absolute())  # it runs in each job's folder
    jobs: list[Path] = []
    for path in options.paths:
        found = find_jobs(path) if path.exists() else []
        if not found:
            parser.error(f"no job files at {path}")
        jobs += found

    nomad = find_nomad()
    if nomad is None:
        parser.error("needs the nomad CLI, which is fetched with micromamba; install micromamba")
    matches = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda job: check([nomad], steppe, job), jobs)
        for job, difference in zip(jobs, outcomes, strict=True):
            if difference is None:
                matches += 1
            else:
                print(f"{job}: {difference}", flush=True)
    print(f"{matches} of {len(jobs)} match")
    return 0 if matches / len(jobs) >= options.min_share else 1


if __name__ == "__main__":
    sys.exit(main())
