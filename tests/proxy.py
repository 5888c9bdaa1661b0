"""A TCP proxy between two loopback ports, which can lose what passes through it as a broken network does."""

import contextlib
import socket
import threading

from steppe.journal.url import parse_store


class Proxy:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._flowing = threading.Event()
        self._flowing.set()
        self.lost = self._losses = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Nothing passes and nothing is refused. What was sent meanwhile arrives after `mend`, however late."""
        self._flowing.clear()

    def mend(self):
        self._flowing.set()

    def lose_next_answer(self):
        """Its connection is dropped instead."""
        self._losses += 1

    def close(self):
        for each in self._sockets:
            _hang_up(each)
            each.close()
        self._flowing.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for source, target in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, target, source is far), daemon=True).start()

    def _carry(self, source, target, is_answer):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self._flowing.wait():
                if is_answer and self._losses:
                    self.lost, self._losses = self.lost + 1, self._losses - 1
                    break
                target.sendall(data)
        self._flowing.wait()
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _hang_up(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def through_proxies(url, stack):
    """A store's URL with a proxy in the place of each host, and the proxies."""
    hosts = parse_store(url).hosts
    proxies = [stack.enter_context(contextlib.closing(Proxy(int(each.rpartition(":")[2])))) for each in hosts]
    return url.replace(",".join(hosts), ",".join(f"127.0.0.1:{each.port}" for each in proxies)), proxies
