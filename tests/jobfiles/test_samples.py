import sys
from pathlib import Path

import pytest

from tests.conformance.programs import nomad_binary
from tests.jobfiles.check import STEPPE, check, find_jobs

HERE = Path(__file__).parent
SAMPLES = {str(job.relative_to(HERE)): job for job in find_jobs(HERE)}

WRONG_PARSERS = {
    "another job": ("valid/minimal", """print('{"Job": {"ID": "other"}}')""", "Nomad has"),
    "a mistake let through": ("invalid/unknown-block", "pass", "ours accepts it"),
    "a traceback": ("invalid/unknown-block", "raise KeyError", "ours crashes"),
    "no line number": ("invalid/unknown-block", "raise SystemExit('wrong')", "does not name line"),
}


@pytest.mark.parametrize("job", SAMPLES.values(), ids=SAMPLES)
def test_steppe_reads_the_file_as_nomad_does(job):
    assert check([nomad_binary()], STEPPE, job) is None


@pytest.mark.parametrize(("sample", "program", "complaint"), WRONG_PARSERS.values(), ids=WRONG_PARSERS)
def test_the_check_notices(sample, program, complaint):
    assert complaint in check([nomad_binary()], [sys.executable, "-c", program], SAMPLES[f"{sample}.nomad.hcl"])
