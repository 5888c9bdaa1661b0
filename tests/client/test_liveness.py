import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from steppe.client import liveness
from steppe.client.liveness import WatchedSocket
from tests.client.agent import eventually


@pytest.fixture
def ends(monkeypatch):
    monkeypatch.setattr(liveness, "QUIET_SECONDS", 0.02)
    near, far = socket.socketpair()
    with WatchedSocket(fileno=near.detach()) as watched, far:
        yield watched, far


def test_a_send_and_a_receive_wait_side_by_side(ends):
    near, far = ends
    asked, sent, answer = [], bytes(range(256)) * 40_000, bytearray(4)
    near.watch(lambda: asked.append(1), None)
    with ThreadPoolExecutor() as threads:
        receiving = threads.submit(near.recv_into, answer)
        eventually(lambda: asked)
        sending = threads.submit(near.sendall, sent)
        eventually(lambda: len(asked) > 20 or sending.done())
        far.sendall(b"done")
        assert (receiving.result(), answer) == (4, b"done")
        assert not sending.done()
        assert far.recv(len(sent), socket.MSG_WAITALL) == sent
        sending.result()


def test_a_timeout_is_waited_out_whole(ends):
    near, _ = ends
    asked, began = [], time.monotonic()
    near.watch(lambda: asked.append(1), 0.09)
    with pytest.raises(TimeoutError, match="timed out"):
        near.recv_into(bytearray(1))
    assert time.monotonic() - began >= 0.09
    assert len(asked) == 4


def test_a_frozen_server_ends_a_wait_that_has_no_timeout(ends):
    near, _ = ends
    near.watch(lambda: True, None)
    with pytest.raises(TimeoutError, match="stopped answering"):
        near.recv_into(bytearray(1))


def test_an_answer_that_came_while_the_server_seemed_frozen_is_read(ends):
    near, far = ends
    near.watch(lambda: far.send(b"x") > 0, None)
    assert near.recv_into(bytearray(1)) == 1
