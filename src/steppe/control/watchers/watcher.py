"""What the leader needs of each watcher."""

from typing import Protocol

from steppe.control.draft import Draft
from steppe.state.effects import Effects


class Watcher(Protocol):
    """It starts from the state alone, so a new leader carries on where the last one stopped."""

    actor: str
    entries_per_step: int

    def follow(self, effects: Effects) -> None:
        """Note what needs attention. This runs for every entry, so it must be quick."""

    @property
    def next_step_ns(self) -> int:
        """When `step` next has something to do."""

    def step(self, draft: Draft) -> None:
        """Do one entry's worth of it."""
