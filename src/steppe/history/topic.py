"""What history must know about a kind of object."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar, cast

import msgspec

from steppe.model.allocation import DETACHED
from steppe.model.job import Job, JobKey
from steppe.model.node import Node
from steppe.model.permissions import Caller, Permission
from steppe.model.run import RunBatch
from steppe.state.effects import Effects, Revision
from steppe.state.state import State

T = TypeVar("T")
JobEncoder = Callable[[Job], msgspec.Raw]
QueueLookup = Callable[[JobKey], str]  # empty for a job that is not known


class Belonging(msgspec.Struct, frozen=True, gc=False):
    """Where an object belongs. This never changes, and the first two tell it from the others of its topic."""

    key: str
    namespace: str = ""  # empty for what belongs to the cluster
    job: str = ""
    node: str = ""


class Topic(ABC, Generic[T]):
    """Names of topics and of their events' types are stored, and are Nomad's wherever it has one."""

    name: str
    needs: Permission  # to see its events, in the object's namespace
    of_jobs: ClassVar[bool] = False  # whether each object belongs to a job
    shows_node: ClassVar[bool] = False  # whether its shape draws on its node
    has_random_ids: ClassVar[bool] = False  # then an object's `create_index` never changes, and helps to find it
    # What can be asked of an object without reading its state. Each is a column of the `objects` table.
    constant_columns: ClassVar[tuple[str, ...]] = ()
    fact_columns: ClassVar[tuple[str, ...]] = ()
    kind: type[T]
    table: str  # its name in `Effects.tables` and, by default, its attribute on `State` and on `Effects`
    shown: Callable[[T], object]  # as the API shows it; a topic that needs more for that overrides `shape`

    def revisions(self, effects: Effects) -> Sequence[Revision[T]]:
        revisions: Sequence[Revision[T]] = getattr(effects, self.table)
        return revisions

    def present(self, state: State) -> Iterable[T]:
        return cast("Iterable[T]", getattr(state, self.table).values())

    def views(self, batch: RunBatch, numbers: range) -> Iterable[T]:
        """What the API shows of runs that are still rows."""
        return ()

    @abstractmethod
    def place(self, subject: T) -> Belonging: ...

    @property
    def identity(self) -> Callable[[Any], Hashable]:
        """Tells its objects apart."""
        return self.place

    def shape(self, subject: T, node: Node | None, encoded: JobEncoder) -> object:
        return self.shown(subject)

    @abstractmethod
    def put(self, state: State, subject: T, /) -> None:
        """Add it to a state of the past."""

    def is_shown_to(self, caller: Caller, namespace: str, key: str) -> bool:
        return caller.may(self.needs, namespace, key)

    def change(self, before: T | None, after: T) -> str:
        return f"{self.name}Upserted"

    @property
    def removal(self) -> str:
        return f"{self.name}Deleted"

    def without_secrets(self, subject: T) -> T:
        """Its job versions are redacted apart."""
        return subject

    def erased(self, subject: T, /) -> T:
        """What stays once its job is forgotten. Its job versions are erased apart."""
        return subject

    def jobs(self, subject: T) -> Sequence[Job]:
        """The job versions that it holds, which are stored once for all that hold them."""
        return ()

    def with_jobs(self, subject: T, swap: Callable[[Job], Job]) -> T:
        return subject

    def detached(self, subjects: list[T]) -> list[T]:
        """As they are stored: without secrets, and without the job versions, which are stored beside them."""
        return [self.with_jobs(self.without_secrets(each), lambda _: DETACHED) for each in subjects]

    def attached(self, subjects: list[T], jobs: Sequence[Job]) -> list[T]:
        """The reverse, for subjects that have just been decoded."""
        return subjects

    def likeness(self, subject: T) -> object:
        """Equal for objects that have the same job, job versions and birth, and so can share a strip."""
        return id(subject)

    def addresses(self, subjects: list[T]) -> tuple[list[str], list[str]]:
        """Their keys, and their nodes."""
        places = list(map(self.place, subjects))
        return [each.key for each in places], [each.node for each in places]

    def queue(self, subject: T, queue_of: QueueLookup) -> str:
        return ""

    def related(self, subject: T) -> tuple[str, ...]:
        """What else selects it in the stream, besides its place."""
        return ()

    def constants(self, subjects: list[T], nodes: Mapping[str, Node]) -> list[tuple[object, ...]]:
        """The values of `constant_columns`, for each object of a strip."""
        return [()] * len(subjects)

    def facts(self, subject: T) -> tuple[object, ...]:
        """The values of `fact_columns`. Those that are left off the end are null."""
        return ()
