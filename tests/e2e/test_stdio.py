"""The descriptors that the guest inherits: files, pipes, sockets and terminals."""

import os
import pty
import signal
import socket
import termios

from harness import AsOrdinaryUser, SandboxTest


class Stdio(SandboxTest):
    platforms = ("systrap",)

    def pair(self, ends):
        for fd in ends:
            self.addCleanup(os.close, fd)
        return ends

    def fifo(self):
        os.mkfifo(self.dir / "fifo")
        return self.pair([os.open(self.dir / "fifo", os.O_RDWR) for _ in range(2)])

    def test_a_file_shares_its_offset_with_the_caller(self):
        with open(self.dir / "log", "w+b", buffering=0) as log:
            log.write(b"before\n")
            self.shell("echo out; echo err >&2; echo out", stdout=log, stderr=log)
            log.write(b"after\n")
            log.seek(0)
            self.assertEqual(self.shell("read -r line; echo $line", stdin=log), "before\n")
            self.assertEqual(log.read(), b"out\nerr\nout\nafter\n")

    def test_stdio_can_be_reopened_but_only_as_it_was_given(self):
        script = "cat /dev/stdin > /dev/stdout; echo err > /dev/stderr"
        result = self.do("sh", "-c", script, input="in\n")
        self.assertEqual((result.stdout, result.stderr), ("in\n", "err\n"))
        path = self.make_file(self.make_dir() / "input", "kept\n")
        mode = path.stat().st_mode
        with open(path) as given:
            script = "! echo lost > /dev/stdin; chmod 777 /dev/stdin; cat /dev/stdin -"
            self.assertEqual(self.shell(script, stdin=given), "kept\nkept\n")
        self.assertEqual((path.read_text(), path.stat().st_mode), ("kept\n", mode))

    def test_non_blocking_mode_is_the_guests_own(self):
        script = """import os, select
os.set_blocking(0, False)
try:
    os.read(0, 1)
except BlockingIOError:
    print("empty", flush=True)
select.select([0], [], [])
print(os.read(0, 9))"""
        sockets = self.pair([end.detach() for end in socket.socketpair()])
        for theirs, ours in (self.pair(os.pipe()), self.fifo(), sockets):
            guest = self.start("python3", "-c", script, stdin=theirs)
            self.assertEqual(guest.stdout.readline(), "empty\n")
            self.assertTrue(os.get_blocking(theirs))
            os.write(ours, b"data")
            self.assertEqual(guest.stdout.readline(), "b'data'\n")

    def test_a_write_that_nobody_reads_can_be_interrupted(self):
        for _, theirs in (self.pair(os.pipe()), self.fifo(), self.pair(pty.openpty())):
            script = "timeout 0.2 dd if=/dev/zero bs=1M status=none"
            self.assertEqual(self.do("sh", "-c", script, stdout=theirs).returncode, 124)

    def test_a_slow_reader_loses_nothing(self):
        expected = "".join(f"{n}\n" for n in range(1, 100001)).encode()
        for ours, theirs in (self.pair(os.pipe()), self.fifo()):
            self.start("sh", "-c", "seq 100000 > f; cat f", stdout=theirs)
            got = b""
            while len(got) < len(expected):
                got += os.read(ours, 1000)
            self.assertEqual(got, expected)

    def test_a_closed_pipe_raises_sigpipe(self):
        guest = self.start("yes")
        guest.stdout.readline()
        guest.stdout.close()
        self.assertEqual(guest.wait(20), 128 + signal.SIGPIPE)

    def test_a_terminal_shows_its_size_and_takes_no_forged_input(self):
        _, terminal = self.pair(pty.openpty())
        termios.tcsetwinsize(terminal, (31, 97))
        script = """import fcntl, os, termios
print(os.isatty(0), *os.get_terminal_size(0))
try:
    for byte in b"forged\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))
except OSError:
    pass"""
        self.assertEqual(self.output("python3", "-c", script, stdin=terminal), "True 97 31\n")
        os.set_blocking(terminal, False)
        self.assertRaises(BlockingIOError, os.read, terminal, 100)


class StdioAsUser(AsOrdinaryUser, Stdio):
    pass
