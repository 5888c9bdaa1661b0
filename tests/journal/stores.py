"""What the journals' tests share."""

import asyncio
import contextlib
import functools

from steppe.journal.base import Batch
from steppe.journal.location import open_shared
from steppe.journal.shared import Lease

PASSWORD = "p@ss/w,rd?#"


def synchronous(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


def batch(first, last=None, data=None):
    return Batch(first, last or first, data or f"entry {first}".encode())


async def parts_of(*parts):
    for part in parts:
        yield part


async def read_all(journal, after=0):
    found = []
    while batches := await journal.read(after):
        found, after = found + batches, batches[-1].last
    return found


async def take_lease(journal, holder):
    seen = await journal.survey()
    journal.lease = Lease(seen.lease.epoch + 1, holder, f"http://{holder}", 10**9)
    assert await journal.seize(seen, journal.lease)


@contextlib.asynccontextmanager
async def opened(url, holder=None, patience_seconds=20):
    journal = open_shared(url, patience_seconds)
    try:
        await journal.prepare()
        if holder:
            await take_lease(journal, holder)
        yield journal
    finally:
        await journal.close()
