"""Asks a server for a trifle fifty times a second, from a process of its own, and notes each long wait."""

import contextlib
import http.client
import sys
import time

_PAUSE_SECONDS, _NOTABLE_SECONDS = 0.02, 0.02


def main(port: int, path: str) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with open(path, "a", buffering=1) as notes:  # noqa: PTH123
        while True:
            began = time.monotonic()
            with contextlib.suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/v1/regions")
                connection.getresponse().read()
                if (seconds := time.monotonic() - began) > _NOTABLE_SECONDS:
                    print(seconds, file=notes)
                time.sleep(_PAUSE_SECONDS)
                continue
            return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
