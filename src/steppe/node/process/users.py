"""The user that a task runs as."""

import os
import pwd
import time
from functools import lru_cache

import msgspec

from steppe.drivers.spec import DriverSpec
from steppe.model.errors import Invalid
from steppe.node.shim.protocol import Credentials


class UnixUser(msgspec.Struct, frozen=True):
    name: str
    home: str
    uid: int
    gid: int
    groups: tuple[int, ...]


def credentials(account: UnixUser | None) -> Credentials | None:
    return (account.uid, account.gid, account.groups) if account else None


def find_account(user: str) -> UnixUser | None:
    """The account to change to, by name or number, or None if the agent's own will do."""
    return _look_up(user, os.geteuid(), int(time.monotonic())) if user else None


@lru_cache(maxsize=64)
def _look_up(user: str, own_uid: int, second: int) -> UnixUser | None:
    """An answer is kept for that second, since one start asks several times, and it may come from a directory."""
    try:
        entry = pwd.getpwuid(int(user)) if user.isascii() and user.isdigit() else pwd.getpwnam(user)
    except (KeyError, ValueError, OverflowError):
        raise Invalid(f'This node has no user "{user}". Create it there, or run the task as another.') from None
    if entry.pw_uid == own_uid:
        return None
    if own_uid != 0:
        raise Invalid(
            f'Only an agent that runs as root can run a task as "{user}". '
            "Start this node's agent as root, or run the task as the agent's own user."
        )
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return UnixUser(entry.pw_name, entry.pw_dir, entry.pw_uid, entry.pw_gid, groups)


def account_of(driver: DriverSpec, user: str) -> UnixUser | None:
    """The host's account that a task's processes have. A container's user is the image's, and not the host's."""
    if driver.default_user is None:
        return None
    if not driver.default_user or os.geteuid() != 0:
        return find_account(user)
    return find_account(user or driver.default_user) or UnixUser("root", "/", 0, 0, (0,))
