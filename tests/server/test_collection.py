"""The cycle collector leaves alone what once made it slow."""

import subprocess
import sys

SCRIPT = """
import gc, itertools, time
from steppe.garbage import keep_collections_short

gc.disable()
keep_collections_short()
time.thread_time = itertools.count(step={seconds}).__next__
table = {{("default", "job"): []}}
gc.collect(0)
print(any(each is table for each in gc.get_objects()))
"""


def is_walked_again(seconds):
    return subprocess.check_output([sys.executable, "-c", SCRIPT.format(seconds=seconds)], text=True) == "True\n"


def test_what_survives_a_slow_young_collection_is_not_walked_again():
    assert is_walked_again(seconds=0.001)
    assert not is_walked_again(seconds=1)
