"""A journal entry: changes that happen together or not at all, and the level of the format that they are in."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from steppe.model.access import Token
from steppe.model.errors import Conflict, Refusal
from steppe.model.job import Job
from steppe.model.node import USUAL_MAX_KILL_TIMEOUT_NS, Fingerprint
from steppe.model.queue import NOTHING, Queue
from steppe.state import changes
from steppe.state.changes import Change
from steppe.state.tables import NAMESPACES, QUEUES, TABLES

# Raise the format level with any change that an older server would misread, be it a new kind of change or a new field.
FORMAT_LEVEL = 2
# The level that a change needs, for each kind that is new since level 1 or has gained a field. The leader's own work
# must look at `Draft.level` before it makes such a change; a user's request is simply refused.
LEVELS: dict[object, Callable[[Any], int]] = {
    changes.ForgetJob: lambda _: 2,
    changes.IdentifyCluster: lambda _: 2,
    changes.NoteAgentStart: lambda _: 2,
    changes.RecoverAllocations: lambda _: 2,
    changes.ShiftDeadlines: lambda _: 2,
    NAMESPACES.put: lambda change: 2 if change.namespace.capabilities else 1,
    QUEUES.put: lambda change: _level_of_queue(change.queue),
    changes.PutVariable: lambda change: 2 if change.sets_lock else 1,
    changes.DeleteService: lambda _: 2,
    changes.SetQuarantine: lambda _: 2,
    changes.MoveAllocations: lambda _: 2,
    changes.SubmitRuns: lambda _: 2,
    changes.PutEnvironment: lambda _: 2,
    changes.SettleSlots: lambda _: 2,
    changes.RecordStep: lambda _: 2,
    changes.RegisterJob: lambda change: _level_of_job(change.job),
    changes.MarkAllocations: lambda change: 2 if change.requeued else 1,
    changes.PutGrant: lambda change: _level_of_token(change.grant) if isinstance(change.grant, Token) else 1,
    changes.Collect: lambda change: 2 if change.settles else 1,
    changes.ReviseJob: lambda change: 2 if change.continues else 1,
    changes.LaunchChild: lambda change: 2 if change.owner else 1,
    changes.RegisterNode: lambda change: 1 if change.fingerprint == at_level_1(change.fingerprint) else 2,
    changes.RemoveNodes: lambda change: 2 if change.purged else 1,
    changes.SetDrain: lambda change: 2 if change.drain.left_behind else 1,
    changes.ReportAllocations: lambda change: (
        2 if any(each.disk_copy or each.usage or each.output for each in change.reports) else 1
    ),
}
for _table in TABLES:
    if _table.level > 1:
        LEVELS[_table.put] = LEVELS[_table.delete] = lambda _, level=_table.level: level  # type: ignore[misc]

if TYPE_CHECKING:
    AnyChange = Change
else:
    AnyChange = reduce(or_, Change.__subclasses__())  # the decoder picks among them by tag


class UnreadableData(Refusal):
    """Stored data is damaged, or is newer than this program."""


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    level: int
    index: int
    time_ns: int
    actor: str  # who caused the entry
    changes: tuple[AnyChange, ...]


class _Envelope(msgspec.Struct, array_like=True):
    """The part of an entry that keeps its meaning at every level."""

    level: int


encode_entry = msgspec.msgpack.Encoder().encode
_entries = msgspec.msgpack.Decoder(list[Entry])
_envelopes = msgspec.msgpack.Decoder(list[_Envelope])


def _level_of_queue(queue: Queue) -> int:
    return 2 if queue.half_life_ns or queue.max_priority or queue.max_per_owner != NOTHING else 1


def _level_of_token(token: Token) -> int:
    return 2 if token.unix_user or token.auth_method or token.sealed else 1


def _level_of_job(job: Job) -> int:
    if job.owner or job.continued_versions or job.held or job.start_after or job.unix_user:
        return 2
    if any(each.status == "start" for each in job.after):
        return 2
    is_new = any(
        group.indexes
        or group.max_requeues
        or group.exclusive
        or any(volume.sticky or volume.access_mode for volume in group.volumes)
        or any(task.checkpoint or task.output or task.actions for task in group.tasks)
        or any(task.vault or task.secrets or group.identities_of(task) for task in group.tasks)
        for group in job.groups
    )
    return 2 if is_new else 1


def at_level_1(machine: Fingerprint) -> Fingerprint:
    """Without what a server of that level would drop."""
    devices = tuple(replace(group, unhealthy={}) for group in machine.devices)
    return replace(machine, trouble="", devices=devices, max_kill_timeout_ns=USUAL_MAX_KILL_TIMEOUT_NS)


def require_readable(level: int) -> None:
    if level > FORMAT_LEVEL:
        raise UnreadableData(
            f"This data is in format level {level}, and this Steppe reads up to level {FORMAT_LEVEL}. "
            "Upgrade Steppe to the version that wrote it, or a later one."
        )


def level_of(drafted: Iterable[Change]) -> int:
    """The lowest format level that holds these changes, so that older servers can follow until a new one is used."""
    level = 1
    for each in drafted:
        if needed := LEVELS.get(type(each)):
            level = max(level, needed(each))
    return level


def require_writable(level: int, common_level: int) -> None:
    if level > common_level:
        raise Conflict(
            f"This needs format level {level}, and not every server reads more than level {common_level}. "
            "Upgrade those that `steppe server members` shows at that level, or remove any that is gone for good "
            "with `steppe server force-leave`."
        )


def join_entries(encoded: Sequence[bytes]) -> bytes:
    return encode_entry([msgspec.Raw(each) for each in encoded])


def decode_entries(batch: bytes) -> list[Entry]:
    try:
        require_readable(max(envelope.level for envelope in _envelopes.decode(batch)))
        return _entries.decode(batch)
    except (msgspec.DecodeError, ValueError) as error:
        raise UnreadableData(f"A journal entry is damaged ({error}). Restore the data folder from a backup.") from error
