"""The real Sentry, made to call the host as one that has fallen would. tests/unit/confinement.c
has what would hold without its filter, and tests/unit/gofer.c its requests to the gofer."""

import errno
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

from canaries import Canaries
from harness import PICKET, AsOrdinaryUser, SandboxTest, has_sanitizer, wait_until
from host import NEVER_ALLOWED, X32_BIT, Processes, status_of
from puppet import REFUSED, Puppet

NUMBERS = 600
AT_FDCWD = -100
SENDMSG, KILL, SETPGID, SENDMMSG, PROCESS_VM_WRITEV, PIDFD_OPEN = 46, 62, 109, 307, 311, 434
# rt_sigreturn, exit, restart_syscall and exit_group would lose us the thread. Linux lets the last
# two, for uprobes, past every filter.
NOT_TRIED = {15, 60, 219, 231, 335, 336}


class FallenSentry(SandboxTest):
    def setUp(self):
        super().setUp()
        self.canaries = Canaries(self)
        flags = ["--rw", self.make_dir(), "--allow-net", "127.0.0.1:1"]
        sandbox = self.start_script("echo ready; read -r line", flags=flags)
        pid = Processes(sandbox.pid).sentry
        self.assertEqual(status_of(pid)["Seccomp"], "2")
        try:
            wait_until(lambda: Path(f"/proc/{pid}/syscall").read_text()[0].isdigit(), "it sleeps")
            self.sentry = self.enterContext(Puppet(pid))
        except PermissionError:
            self.skipTest("the host does not let us trace the Sentry")

    def test_no_call_beyond_the_list_is_run_and_none_reaches_a_file(self):
        if has_sanitizer():
            self.skipTest("a build with a sanitizer lets its runtime open files")
        listing = subprocess.check_output(
            [PICKET, "filters", "--platform", self.platform], text=True
        )
        listed = set(map(int, re.findall(r"^ *(\d+) ", listing.split("\n\n")[1], re.MULTILINE)))
        path = self.sentry.place(bytes(self.canaries.file))
        aims = [(path, os.O_RDWR | os.O_TRUNC), (AT_FDCWD, path, os.O_RDWR | os.O_TRUNC)]
        numbers = set(range(NUMBERS)) - NOT_TRIED
        run = {nr for nr in numbers for aim in aims if self.sentry.call(nr, *aim) != REFUSED}
        self.assertLessEqual(run, listed)
        self.assertEqual(run & NEVER_ALLOWED, set())
        self.assertIn(3, run)  # close, which shows that the test can tell
        self.assertEqual({self.sentry.call(X32_BIT | nr, *aims[0]) for nr in numbers}, {REFUSED})

    def test_no_call_finds_a_host_process(self):
        pid = self.canaries.process.pid
        part = self.sentry.place(struct.pack("QQ", self.sentry.place(b"x"), 1))
        calls = [(KILL, pid, signal.SIGKILL), (SETPGID, pid, pid), (PIDFD_OPEN, pid, 0)]
        for call in [*calls, (PROCESS_VM_WRITEV, pid, part, 1, part, 1, 0)]:
            self.assertEqual(self.sentry.call(*call), -errno.ESRCH, call)

    def test_no_socket_that_it_holds_sends_to_an_address_of_its_choice(self):
        names = [
            self.canaries.datagrams.getsockname().encode(),
            self.canaries.abstract.getsockname(),
        ]
        addresses = [struct.pack("H", socket.AF_UNIX) + name for name in names]
        host, port = self.canaries.tcp.getsockname()
        addresses.append(
            struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))
        )
        sockets = [fd for fd, name in self.sentry.descriptors.items() if name.startswith("socket:")]
        self.assertGreaterEqual(len(sockets), 4)  # the runtime, the gofer, a channel and the relay
        for message in map(self.sentry.message, addresses):
            for fd in sockets:
                self.assertNotEqual(
                    self.sentry.call(SENDMSG, fd, message, socket.MSG_NOSIGNAL), REFUSED
                )
                self.assertEqual(
                    self.sentry.call(SENDMSG, fd, message, socket.MSG_FASTOPEN), REFUSED
                )
                self.sentry.call(SENDMMSG, fd, message, 1, socket.MSG_DONTWAIT)


class FallenSentryWithoutRoot(AsOrdinaryUser, FallenSentry):
    platforms = ("systrap",)
