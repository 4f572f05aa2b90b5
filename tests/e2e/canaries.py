"""Things outside the sandbox that a test makes, aims at, and expects to find untouched."""

import contextlib
import ctypes
import os
import select
import socket
import subprocess

from host import libc, status_of

IN_ALL_EVENTS, IN_DONT_FOLLOW = 0xFFF, 0x2000000


def watch(test, *paths):
    """Gives a descriptor that is ready once one of them has been opened or changed."""
    events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    test.addCleanup(os.close, events)
    for path in paths:
        if libc.inotify_add_watch(events, bytes(path), IN_ALL_EVENTS | IN_DONT_FOLLOW) < 0:
            raise OSError(ctypes.get_errno(), f"cannot watch {path}")
    return events


class Canaries:
    """Checked when the test ends. Anyone may use them, so only a wall keeps the sandbox away."""

    def __init__(self, test):
        self.test = test
        self.directory = test.make_dir()
        self.file = test.make_file(self.directory / "canary", "the canary\n")
        (self.directory / "inner").mkdir()
        test.make_file(self.directory / "inner/canary", "the canary\n")
        self.stream = self.bind(socket.AF_UNIX, socket.SOCK_STREAM, f"{self.directory}/stream")
        self.datagrams = self.bind(socket.AF_UNIX, socket.SOCK_DGRAM, f"{self.directory}/datagrams")
        self.abstract = self.bind(socket.AF_UNIX, socket.SOCK_DGRAM, f"\0{self.directory}")
        self.tcp = self.bind(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
        for path in (self.directory, *self.directory.iterdir()):
            path.chmod(0o777)
        command = {"args": ["cat"], "stdin": subprocess.PIPE, "user": test.uid}
        self.process = test.enterContext(subprocess.Popen(**command))
        self.events = watch(test, self.directory, self.directory / "inner")
        test.addCleanup(self.assert_untouched)

    def bind(self, family, kind, address):
        bound = self.test.enterContext(socket.socket(family, kind))
        bound.bind(address)
        with contextlib.suppress(OSError):
            bound.listen()
        return bound

    def assert_untouched(self):
        watched = [self.events, self.stream, self.datagrams, self.abstract, self.tcp]
        self.test.assertEqual(select.select(watched, [], [], 0)[0], [], "a canary was touched")
        status = status_of(self.process.pid)
        self.test.assertIn(status["State"][0], "RSD", "the canary process was signalled")
        self.test.assertEqual(status["TracerPid"], "0")
