"""Appends, locks and closes, where the guest shares a file with programs on the host."""

import os

from harness import AsOrdinaryUser, SandboxTest


class SharingTest(SandboxTest):
    platforms = ("systrap",)

    @property
    def rw(self):
        return ["--rw", str(self.dir)]


class Appends(SharingTest):
    SCRIPT = """import os, sys
log = os.open("log", os.O_RDWR | os.O_APPEND) if sys.argv[1] == "opened" else 1
print("ready", file=sys.stderr, flush=True)
ends = []
for _ in range(8):
    assert os.writev(log, [b"g" * 1000000, b"g" * 2000000]) == 3000000
    ends.append(os.lseek(log, 0, os.SEEK_CUR))
print(*ends, file=sys.stderr)"""

    def race(self, how):
        """Gives the log, to which the host has appended dots all along, and the guest's offsets."""
        path = self.make_file(self.dir / "log", "")
        with open(path, "ab", 0) as ours, open(path, "ab") as theirs:
            guest = self.start("python3", "-c", self.SCRIPT, how, flags=self.rw, stdout=theirs)
            self.assertEqual(guest.stderr.readline(), "ready\n")
            while guest.poll() is None:
                ours.write(b".")
        log, ends = path.read_bytes(), guest.stderr.read()
        self.assertEqual({len(run) % 3000000 for run in log.split(b".")}, {0})
        self.assertEqual(log.count(b"g"), 8 * 3000000, ends)
        return log, map(int, ends.split())

    def test_a_large_one_is_whole_and_leaves_the_offset_at_its_end(self):
        log, ends = self.race("opened")
        for end in ends:
            self.assertEqual(log.count(b"g", end - 3000000, end), 3000000)

    def test_a_large_one_to_stdout_is_whole(self):
        self.race("inherited")

    def test_one_that_memory_cannot_hold_twice_is_still_written(self):
        script = "import os; print(os.write(os.open('log', 0o2101), b'g' * (40 << 20)) >> 20)"
        self.assertEqual(self.output("python3", "-c", script, flags=[*self.rw, "--memory=80M"]), "40\n")
        self.assertEqual(os.path.getsize(self.dir / "log"), 40 << 20)
