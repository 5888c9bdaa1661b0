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


IDLE_SCRIPT = """
import asyncio, gc, time
from steppe.garbage import collect_when_idle

class Cycle:
    def __del__(self):
        print("collected")

async def main():
    gc.set_threshold(10**9)
    task = asyncio.create_task(collect_when_idle())
    await asyncio.sleep(0)
    cycle = Cycle()
    cycle.own = cycle
    gc.collect(1)
    del cycle
    readings = [0, 1, 1, 2, 2, 2]

    def process_time():
        print(reading := readings.pop(0))
        return reading

    time.process_time = process_time
    while readings:
        await asyncio.sleep(0.01)
    print("over")

asyncio.run(main())
"""


def test_old_garbage_is_collected_once_the_process_is_idle_and_no_sooner():
    said = subprocess.check_output([sys.executable, "-c", IDLE_SCRIPT], text=True, timeout=60).split()
    assert said == ["0", "1", "1", "2", "2", "2", "collected", "over"]
