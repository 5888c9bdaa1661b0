"""Retention moves a horizon forward. Behind it only the last state of each object that still existed there is kept.

So the state at the horizon, and at any index after it, can always be read whole.
"""

from steppe.history.store.database import Database, Session
from steppe.history.store.progress import read_progress

EVENTS_PER_STEP = 5000
_ENTRIES_PER_STEP = 5000
_SUPERSEDED = """
    DELETE FROM events WHERE id IN (
        SELECT old.id
        FROM (SELECT object, max(id) AS newest FROM events WHERE id > ? AND id <= ? GROUP BY object) step
        CROSS JOIN events old WHERE old.object = step.object AND old.id < step.newest
    )
"""


async def prune(database: Database, before_ns: int, max_bytes: int | None) -> bool:
    """Remove some of what is older than a time, or the oldest if there is too much. False once there was none."""
    async with database.transaction() as session:
        await session.query("UPDATE progress SET layout = layout")  # takes the lock
        progress = await read_progress(session)
        entries = await session.query(
            "SELECT idx, time_ns, last_event, bytes FROM entries WHERE idx >= ? ORDER BY idx LIMIT ?",
            progress.horizon,
            _ENTRIES_PER_STEP,
        )
        start = entries[0] if progress.horizon else (0, 0, 0, 0)
        horizon, _, last_event, behind_bytes = start
        for index, time_ns, event, written_bytes in entries[bool(progress.horizon) :]:
            too_big = max_bytes is not None and progress.bytes - behind_bytes > max_bytes
            if not (too_big or time_ns < before_ns) or last_event - start[2] >= EVENTS_PER_STEP:
                break
            horizon, last_event, behind_bytes = index, event, written_bytes
        if horizon > progress.horizon:
            await session.query(_SUPERSEDED, start[2], last_event)
            await _move_horizon(session, horizon)
        return bool(horizon > progress.horizon)


async def _move_horizon(session: Session, horizon: int) -> None:
    for statement in (
        "DELETE FROM events WHERE object IN (SELECT id FROM objects WHERE removed_index <= ?)",
        "DELETE FROM objects WHERE removed_index <= ?",
        "DELETE FROM versions WHERE retired_index <= ?",
        "DELETE FROM entries WHERE idx < ?",
        "DELETE FROM gaps WHERE last_index <= ?",
        "UPDATE progress SET horizon = ?",
    ):
        await session.query(statement, horizon)
