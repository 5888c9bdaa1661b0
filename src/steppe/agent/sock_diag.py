"""Asking Linux who owns the other end of a TCP connection, by sock_diag(7).

The socket is looked up by its addresses, in the kernel's hash table, so the cost does not depend on how many are open.
"""

import errno
import ipaddress
import itertools
import os
import socket
import struct
from functools import lru_cache
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLMSG_ERROR = 4, 20, 1, 2
_INET_DIAG_CGROUP_ID = 21
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2, _CLOSE_WAIT = 1, 4, 5, 8
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBBxI4s16s16sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xB2x4s56xII")  # of inet_diag_msg: the state, the ports, the uid and the inode
_ATTRIBUTE = struct.Struct("=HH")  # rtattr


class SocketOwner(NamedTuple):
    uid: int
    inode: int
    cgroup_id: int  # in the version 2 hierarchy; 0 before Linux 5.8


class SockDiag:
    def __init__(self) -> None:
        """Raises `OSError` where there is no sock_diag."""
        if not hasattr(socket, "AF_NETLINK"):
            raise OSError(errno.ENOSYS, "this is not Linux")
        self._netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        self._netlink.setblocking(False)  # the kernel has answered by the time that `send` returns
        self._sequence = itertools.cycle(range(1, 1 << 8))

    def close(self) -> None:
        self._netlink.close()

    def peer_of(self, accepted: socket.socket) -> SocketOwner | None:
        """None if the peer is on another machine or in another network namespace, or has closed its socket."""
        peer, own = accepted.getpeername(), accepted.getsockname()
        ports = struct.pack("!HH", peer[1], own[1])
        source, target = _packed(peer[0]), _packed(own[0])
        family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
        interface = peer[3] if family == socket.AF_INET6 else 0
        request = _REQUEST.pack(
            family, socket.IPPROTO_TCP, 0, _ALL_STATES, ports, source, target, interface, _NO_COOKIE
        )
        if (answer := self._ask(request)) is None:
            return None
        state, found_ports, uid, inode = _ANSWER.unpack_from(answer)
        # Without a match the kernel offers a listener on that port. A closed socket has no inode, and may show uid 0.
        if found_ports != ports or not inode or state not in (_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2):
            return None
        # After a reset, the same addresses may already belong to another user's connection.
        if accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] not in (_ESTABLISHED, _CLOSE_WAIT):
            return None
        return SocketOwner(uid, inode, _cgroup_id(answer))

    def _ask(self, request: bytes) -> bytes | None:
        sequence = next(self._sequence)
        header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, sequence, 0)
        self._netlink.sendto(header + request, (0, 0))
        while True:
            message, (sender, _) = self._netlink.recvfrom(8192)
            length, kind, _, answered, _ = _HEADER.unpack_from(message)
            if sender == 0 and answered == sequence:  # 0 is the kernel
                break
        if kind != _NLMSG_ERROR:
            return message[_HEADER.size : length]
        if (number := -struct.unpack_from("=i", message, _HEADER.size)[0]) != errno.ENOENT:
            raise OSError(number, os.strerror(number))
        return None


@lru_cache(maxsize=1024)
def _packed(host: str) -> bytes:
    """A listener on `::` sees an IPv4 peer at a mapped address, and the kernel files that socket under IPv4."""
    address = ipaddress.ip_address(host.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).packed


def _cgroup_id(answer: bytes) -> int:
    at = _ANSWER.size
    while at + _ATTRIBUTE.size <= len(answer):
        length, kind = _ATTRIBUTE.unpack_from(answer, at)
        if kind == _INET_DIAG_CGROUP_ID:
            return int(struct.unpack_from("=Q", answer, at + _ATTRIBUTE.size)[0])
        at += (max(length, _ATTRIBUTE.size) + 3) & ~3
    return 0
