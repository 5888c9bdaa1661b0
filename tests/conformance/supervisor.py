"""`python supervisor.py COMMAND...` runs the command and acts as init for it, so that no descendant is left behind.

When standard input closes, which it does however pytest ends, the command gets SIGTERM and later SIGKILL. Once it has
gone, so does whatever it left running. Only Linux lets a process adopt orphans; elsewhere they are out of reach.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 15


def stop_when_input_closes(child):
    while os.read(0, 1):
        pass
    with contextlib.suppress(psutil.NoSuchProcess):
        child.terminate()
        time.sleep(GRACE_SECONDS)
        child.kill()


def supervise(command):
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error}")
    threading.Thread(target=stop_when_input_closes, args=(psutil.Process(child.pid),), daemon=True).start()
    pid = status = 0
    while pid != child.pid:
        pid, status = os.wait()

    while orphans := psutil.Process().children():  # the children of each one killed become ours in turn
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan.pid, signal.SIGKILL)
                os.waitpid(orphan.pid, 0)
    return abs(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
