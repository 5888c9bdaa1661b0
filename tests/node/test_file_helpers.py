"""The shim's children that open users' files, each of which serves many tasks."""

import asyncio
import contextlib
import os
import signal

import psutil
import pytest

from steppe.model.errors import Invalid
from steppe.node.process.shim import ShimClient
from steppe.node.shim.protocol import FileRequest, MeasureFile, OpenFiles
from tests.link.fake_server import eventually, in_loop


@contextlib.asynccontextmanager
async def running_shim(folder):
    shim = ShimClient(folder / "shim", lambda pid: None)
    try:
        yield shim
    finally:
        await shim.close()


def helpers(shim):
    return psutil.Process(shim.pid).children()


async def make(shim, file, umask=None, user=None):
    command = OpenFiles(os.fsencode(file.parent), [FileRequest(os.fsencode(file.name), "replace")], umask)
    (descriptor,) = await shim.files.open(user, command)
    os.close(descriptor)
    return file.stat()


@in_loop
async def test_one_helper_serves_task_after_task_keeps_nothing_of_them_and_then_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("steppe.node.process.file_helpers._IDLE_SECONDS", 3600)
    async with running_shim(tmp_path) as shim:
        usual = (await make(shim, tmp_path / "first")).st_mode
        (helper,) = helpers(shim)
        assert (await make(shim, tmp_path / "private", umask=0o277)).st_mode & 0o777 == 0o400
        with pytest.raises(Invalid, match=r"Cannot enter .*missing"):
            await make(shim, tmp_path / "missing" / "out")
        assert (await make(shim, tmp_path / "last")).st_mode == usual
        assert helpers(shim) == [helper]
        await eventually(lambda: (helper.cwd(), helper.num_fds()) == ("/", 4))
        shim.files.close()
        await eventually(lambda: not helpers(shim))


@in_loop
async def test_an_idle_helper_ends_by_itself(tmp_path):
    async with running_shim(tmp_path) as shim:
        await make(shim, tmp_path / "out")
        await eventually(lambda: not helpers(shim))


@in_loop
async def test_a_helper_that_hangs_or_is_killed_holds_up_no_other_task(tmp_path, monkeypatch):
    monkeypatch.setattr("steppe.node.process.file_helpers._IDLE_SECONDS", 3600)
    async with running_shim(tmp_path) as shim:
        await make(shim, tmp_path / "first")
        (helper,) = helpers(shim)
        helper.send_signal(signal.SIGSTOP)
        await eventually(lambda: helper.status() == psutil.STATUS_STOPPED)
        held = asyncio.create_task(make(shim, tmp_path / "held"))
        await asyncio.sleep(0)
        await make(shim, tmp_path / "other")
        assert not held.done()
        helper.kill()
        await held
        assert (tmp_path / "held").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
@in_loop
async def test_a_helper_is_never_lent_to_another_user(tmp_path):
    async with running_shim(tmp_path) as shim:
        found, nobody = await make(shim, tmp_path / "roots", umask=0o077), (65534, 65534, (65534,))
        with pytest.raises(Invalid, match="Permission denied"):
            await shim.files.measure(nobody, MeasureFile(os.fsencode(tmp_path / "roots"), found.st_ino, 0))
        assert (await make(shim, tmp_path / "again")).st_uid == 0
