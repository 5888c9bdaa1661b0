"""What is peculiar to etcd: its quota, its old revisions and its tokens."""

import json
import re

import pytest

from steppe.journal.base import JournalError
from steppe.journal.etcd.journal import RENEWALS_PER_SWEEP
from steppe.state.entry import UnreadableData
from tests.etcd import USER, Etcd
from tests.journal.stores import PASSWORD, batch, opened, parts_of, synchronous

MEBIBYTE = bytes(1 << 20)


@synchronous
async def test_compaction_keeps_it_under_its_quota_and_a_full_one_says_what_to_do():
    with Etcd(options=["--quota-backend-bytes", str(32 << 20)]) as etcd:
        async with opened(etcd.new_database(), "leader") as journal:
            for index in range(2, 70):
                await journal.append(batch(index, data=MEBIBYTE))
                if index % 3 == 0:
                    await journal.write_snapshot(index, parts_of(b"state"))
                    await journal.compact(index)
            with pytest.raises(JournalError, match=r"over its quota.*alarm disarm"):
                await journal.write_snapshot(69, parts_of(*[MEBIBYTE] * 100))


@synchronous
async def test_an_idle_leader_lets_old_revisions_go(etcd):
    async with opened(etcd.new_database(), "leader") as journal:
        revision = json.loads(etcd.control("get", "/", "-w", "json"))["header"]["revision"]
        for _ in range(RENEWALS_PER_SWEEP):
            await journal.renew()
    with pytest.raises(AssertionError, match="has been compacted"):
        etcd.control("get", "/", "--rev", str(revision))


@synchronous
async def test_a_token_that_is_no_longer_good_is_replaced(etcd, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n")
    url = re.sub(r":[^:@/]+@", "@", etcd.new_database()) + f"&password_file={tmp_path / 'password'}"
    async with opened(url, "leader") as journal:
        etcd.control("user", "passwd", USER, "--interactive=false", text=PASSWORD + "\n")  # which revokes its tokens
        await journal.append(batch(2))
        assert await journal.read(0) == [batch(2)]


@synchronous
async def test_a_later_layout_is_refused(etcd):
    url = etcd.new_database()
    etcd.control("put", re.search(r"/db\d+", url)[0] + "/layout", "2")
    with pytest.raises(UnreadableData, match="a later Steppe"):
        async with opened(url):
            pass
