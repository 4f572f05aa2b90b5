"""Appends, locks and closes, where the guest shares a file with programs on the host."""

import fcntl
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

from harness import ENV, AsOrdinaryUser, SandboxTest
from oci import Container, EngineTest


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
        self.assertEqual(
            self.output("python3", "-c", script, flags=[*self.rw, "--memory=80M"]), "40\n"
        )
        self.assertEqual(os.path.getsize(self.dir / "log"), 40 << 20)


def is_free(path, how):
    """Whether the host can take a flock."""
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(fd)
    return True


class Locks(SharingTest):
    def hold(self, path, how):
        fd = os.open(path, os.O_RDONLY)
        self.addCleanup(os.close, fd)
        fcntl.flock(fd, how)
        return fd

    def step(self, guest):
        """Lets a script go past its next `read`, and gives the line that it prints."""
        print(file=guest.stdin, flush=True)
        return guest.stdout.readline()

    def test_a_flock_on_a_directory_holds_against_the_host(self):
        script = (
            "exec 3<.; flock 3; echo ready; read; flock -s 3; echo; read; exec 3<&-; echo; read"
        )
        guest = self.start_script(script, flags=self.rw)
        self.assertFalse(is_free(self.dir, fcntl.LOCK_SH))
        self.step(guest)
        self.assertTrue(is_free(self.dir, fcntl.LOCK_SH))
        self.assertFalse(is_free(self.dir, fcntl.LOCK_EX))
        self.step(guest)
        self.assertTrue(is_free(self.dir, fcntl.LOCK_EX))

    def test_a_guest_waits_for_the_hosts_flock_on_a_directory(self):
        for flags in (self.rw, []):
            ours = self.hold(self.dir, fcntl.LOCK_EX)
            guest = self.start_script(
                "flock -n . true || echo ready; flock . echo got", flags=flags
            )
            fcntl.flock(ours, fcntl.LOCK_UN)
            self.assertEqual(guest.communicate(), ("got\n", ""))

    def test_a_killed_holder_lets_go_of_a_directory(self):
        script = "flock -F . sh -c 'kill -9 $$'; echo ready; read"
        self.start_script(script, flags=self.rw)
        self.assertTrue(is_free(self.dir, fcntl.LOCK_EX))

    def test_where_writes_are_dropped_a_lock_keeps_out_only_the_hosts_writers(self):
        file = self.make_file(self.dir / "f", "old")
        script = "exec 3<. 4<f; flock 3; flock 4; ! flock -ns f true && echo ready; read"
        guest = self.start_script(
            script + "; echo new >>f; exec 4<&-; flock f sh -c 'echo; read x'"
        )
        for path in (self.dir, file):
            self.assertTrue(is_free(path, fcntl.LOCK_SH))
            self.assertFalse(is_free(path, fcntl.LOCK_EX))
        self.step(guest)
        self.assertTrue(is_free(file, fcntl.LOCK_EX))

    def test_a_directory_that_a_layer_adds_to_is_still_the_hosts(self):
        layer = self.make_dir() / "layer"
        self.output("touch", "new", flags=["--keep", layer])
        self.start_script("exec 3<.; flock 3 && echo ready; read", flags=["--layer", layer])
        self.assertFalse(is_free(self.dir, fcntl.LOCK_EX))

    def test_sqlite_in_the_working_directory_and_on_the_host_wait_for_each_other(self):
        ours = sqlite3.connect(self.make_file(self.dir / "db", ""), 0, isolation_level=None)
        self.addCleanup(ours.close)
        ours.executescript("create table t(n); insert into t values(1); begin exclusive")
        script = """import sqlite3
db = sqlite3.connect("db", 0, isolation_level=None)
for line in ("select * from t", "begin; select * from t", "update t set n = 2; commit"):
    input()
    try:
        print([db.execute(part).fetchall() for part in line.split(";")][-1], flush=True)
    except sqlite3.Error as error:
        print(error, flush=True)
input()"""
        guest = self.start("python3", "-c", script)
        self.assertEqual(self.step(guest), "database is locked\n")
        ours.execute("commit")
        self.assertEqual(self.step(guest), "[(1,)]\n")
        self.assertRaisesRegex(sqlite3.Error, "locked", ours.execute, "begin exclusive")
        self.assertEqual(self.step(guest), "[]\n")
        self.assertEqual(ours.execute("update t set n = n returning n").fetchall(), [(1,)])

    def test_a_lock_on_stdin_holds_against_the_host(self):
        file = self.make_file(self.dir / "f", "")
        self.hold(file, fcntl.LOCK_SH)
        with open(file) as given:
            self.assertEqual(self.shell("flock -n 0 || echo busy", stdin=given), "busy\n")

    def test_locks_in_the_systems_directories_stay_in_the_sandbox(self):
        script = "exec 3</usr/share 4</usr/bin/flock; flock 3 && flock 4 && echo ready; read"
        self.start_script(script)
        self.assertTrue(is_free("/usr/share", fcntl.LOCK_EX))
        self.assertTrue(is_free("/usr/bin/flock", fcntl.LOCK_EX))


class LocksAsUser(AsOrdinaryUser, Locks):
    pass


class LocksOnARoot(EngineTest):
    def test_they_hold_against_the_host(self):
        container = Container(self, "").with_python("""
            import fcntl, os, time
            for path in ("/etc", "/etc/passwd"):
                fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
            print("ready")
            time.sleep(1000)""")
        container.create().start().until_ready()
        for path in ("etc", "etc/passwd"):
            self.assertFalse(is_free(container.root / path, fcntl.LOCK_SH))


class LateErrors(EngineTest):
    def on_fuse(self, command, point=None):
        """Runs a host command while `point` is a filesystem whose closes fail."""
        if not os.path.exists("/dev/fuse"):
            self.skipTest("the host has no FUSE")
        point = point or self.dir / "full"
        point.mkdir(exist_ok=True)
        server = [sys.executable, Path(__file__).with_name("late_errors.py"), point]
        options = {"cwd": self.dir, "env": ENV, "text": True, "timeout": 60}
        return subprocess.run(
            ["unshare", "-m", *server, *command],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            **options,
        )

    def in_sandbox(self, *argv):
        return self.on_fuse(self.command(*argv, flags=["--rw", self.dir]))

    def test_mv_keeps_its_source(self):
        source = self.make_file(self.dir / "source", "precious")
        for run in (lambda *argv: self.on_fuse(argv), self.in_sandbox):
            self.assertIn("quota exceeded", run("mv", "source", "full/target").stderr)
            self.assertTrue(source.exists())

    def test_each_close_reports_what_was_written_before_it(self):
        script = """import errno, os
def close(fd):
    try:
        os.close(fd)
    except OSError as error:
        return errno.errorcode[error.errno]
for i in range(200):
    fd = os.open(f"full/{i}", os.O_CREAT | os.O_WRONLY)
    os.write(fd, b"x")
    print(close(os.dup(fd)), close(fd), close(fd))"""
        self.assertEqual(
            self.in_sandbox("python3", "-c", script).stdout, "EDQUOT None EBADF\n" * 200
        )

    def test_closing_stdout_reports_it(self):
        result = self.on_fuse(["sh", "-c", '"$@" >full/out', "-", *self.command("seq", "3")])
        self.assertIn("quota exceeded", result.stderr)

    def test_a_close_on_a_containers_root_reports_it(self):
        container = Container(self, "cp /etc/passwd /tmp/copy")
        command = self.picket_command("run", container.save(), container.id)
        self.assertIn("quota exceeded", self.on_fuse(command, container.root / "tmp").stderr)

    def test_a_lock_that_the_host_refuses_fails(self):
        script = """import errno, fcntl
file = open("full/f", "w")
for lock in (fcntl.flock, fcntl.lockf, lambda file, _: fcntl.fcntl(file, fcntl.F_GETLK, bytes(32))):
    try:
        lock(file, fcntl.LOCK_EX)
    except OSError as error:
        print(errno.errorcode[error.errno])"""
        self.assertEqual(self.in_sandbox("python3", "-c", script).stdout, "ENOLCK\n" * 3)
