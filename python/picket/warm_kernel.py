"""Runs inside a sandbox: `wait MODULE...` imports, and becomes a kernel when `follow` is run.

A snapshot is taken between the two. The kernel is then no command's child, so `follow` stands for
it: it passes on signals, and ends when the kernel does.
"""

import importlib
import os
import select
import signal
import sys

FIFO, CONNECTION_FILE = "/tmp/kernel.fifo", "/tmp/kernel.json"


def wait(modules: list[str]) -> None:
    for name in (*modules, "ipykernel.kernelapp"):
        importlib.import_module(name)
    os.mkfifo(FIFO)
    if os.fork():
        return
    os.setsid()
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    with open(FIFO, "w") as fifo:
        fifo.write(str(os.getpid()))
    for generator in ("random", "numpy.random"):  # or every copy would draw the same numbers
        if generator in sys.modules:
            sys.modules[generator].seed()
    sys.modules["ipykernel.kernelapp"].launch_new_instance(["-f", CONNECTION_FILE])


def follow() -> None:
    with open(FIFO) as fifo:
        pid = int(fifo.read())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.killpg(pid, number))
    select.select([os.pidfd_open(pid)], [], [])


if __name__ == "__main__":
    wait(sys.argv[2:]) if sys.argv[1] == "wait" else follow()
