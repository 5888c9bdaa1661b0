import os
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from steppe.client import liveness
from steppe.client.liveness import WatchedSocket
from steppe.client.tls import WatchedTlsSocket
from tests.certificates import Authority
from tests.client.agent import eventually


@pytest.fixture(params=["plain", "tls"])
def ends(request, monkeypatch, tmp_path):
    """The client's, not yet watched, and the server's."""
    monkeypatch.setattr(liveness, "QUIET_SECONDS", 0.02)
    near, far = socket.socketpair()
    if request.param == "tls":
        authority, server = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issued, client = authority.issue("server"), ssl.create_default_context(cafile=authority.certificate)
        server.load_cert_chain(issued.certificate, issued.key)
        server.num_tickets, client.sslsocket_class = 0, WatchedTlsSocket
        with ThreadPoolExecutor() as threads:
            accepting = threads.submit(server.wrap_socket, far, server_side=True)
            near, far = client.wrap_socket(near, server_hostname="127.0.0.1"), accepting.result()
    else:
        near = WatchedSocket(fileno=near.detach())
    with near, far:
        yield near, far


def receive(end, count):
    with end.makefile("rb") as file:
        return file.read(count)


def test_much_goes_both_ways_at_once(ends):
    near, far = ends
    near.watch(None, None)
    sent = os.urandom(64 << 20)

    def echo():
        while data := far.recv(1 << 16):
            far.sendall(data)

    with ThreadPoolExecutor() as threads:
        threads.submit(echo), threads.submit(near.sendall, sent)
        try:
            assert hash(receive(near, len(sent))) == hash(sent)
        finally:
            near.shutdown(socket.SHUT_RDWR)


def test_what_is_sent_after_a_shutdown_is_still_encrypted(ends):
    near, far = ends
    near.watch(None, None)
    near.shutdown(socket.SHUT_RD)
    near.sendall(b"secret")
    assert receive(far, 6) == b"secret"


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
        assert receive(far, len(sent)) == sent
        sending.result()


def test_a_timeout_is_waited_out_whole(ends):
    near, _ = ends
    asked, began = [], time.monotonic()
    near.watch(lambda: asked.append(1), 0.5)
    with pytest.raises(TimeoutError, match="timed out"):
        near.recv_into(bytearray(1))
    assert time.monotonic() - began >= 0.5
    assert asked


def test_a_frozen_server_ends_a_wait_that_has_no_timeout(ends):
    near, _ = ends
    near.watch(lambda: True, None)
    with pytest.raises(TimeoutError, match="stopped answering"):
        near.recv_into(bytearray(1))


def test_an_answer_that_came_while_the_server_seemed_frozen_is_read(ends):
    near, far = ends
    near.watch(lambda: far.send(b"x") > 0, None)
    assert near.recv_into(bytearray(1)) == 1
