"""The one row that says how far the store has got."""

from typing import NamedTuple

from steppe.history.store.database import Database, Session
from steppe.history.store.schema import require_layout


class Progress(NamedTuple):
    last_index: int
    last_time_ns: int  # 0 after a baseline, which has no time that the journal could confirm
    last_event: int
    bytes: int  # an estimate of all that was ever written
    with_state: int  # 0 if the latest events lack their states
    horizon: int  # retention has removed the events up to this index, but for each object's last


async def read_progress(source: Database | Session) -> Progress:
    ((layout, *rest),) = await source.query(f"SELECT layout, {', '.join(Progress._fields)} FROM progress")
    require_layout(layout)
    return Progress(*rest)
