"""What a stub answers alone of the host's files follows the rule for the host's changes."""

import mmap
import os
import re
import shutil
import subprocess

from harness import ENV, SandboxTest, has_sanitizer, wait_until
from host import Processes, status_of
from oci import Container, EngineTest


def plant(top):
    (top / "dir").mkdir()
    (top / "dir/file").write_text("text")
    (top / "dir/file").chmod(0o644)


def changes(top):
    """Makes each change, and yields what the guest is to see after it."""
    file = top / "dir/file"
    yield "644 4 'text' 0 72"
    with open(file, "r+b", buffering=0) as out:
        out.write(b"n")
        yield "644 4 'next' 0 72"
        with mmap.mmap(out.fileno(), 0) as mapped:
            for letter in "abc":
                mapped[:1] = letter.encode()
                yield f"644 4 '{letter}ext' 0 72"
    os.truncate(file, 1)
    yield "644 1 'c' 0 72"
    file.chmod(0o755)
    yield "755 1 'c' 0 72"
    (top / "dir/new").mkdir()
    yield "755 1 'c' 1 96"
    (top / "other").write_text("other")
    (top / "other").chmod(0o644)
    (top / "other").rename(file)
    yield "644 5 'other' 1 96"
    file.unlink()
    yield "0 0 '' 1 72"
    (top / "dir").rename(top / "old")
    (top / "dir").mkdir()
    yield "0 0 '' 0 48"


class HostChanges(SandboxTest):
    platforms = ("systrap",)

    def guest(self, mode, *flags):
        shutil.rmtree(self.dir / "old", ignore_errors=True)
        shutil.rmtree(self.dir / "dir", ignore_errors=True)
        plant(self.dir)
        return self.start(self.program("published_files"), mode, flags=flags)

    def test_each_shows_after_word_through_a_pipe(self):
        for flags in ((), ("--ro", "."), ("--rw", ".")):
            guest = self.guest("pipe", *flags)
            for n, expected in enumerate(changes(self.dir)):
                if n:
                    print(file=guest.stdin, flush=True)
                self.assertEqual(guest.stdout.readline().strip(), expected, flags)
            guest.communicate()

    def test_each_shows_after_a_brief_sleep(self):
        ways = {
            "sleep": (),
            "futex": ("--ro", "."),
            "deadline": ("--platform=ptrace",),
            "overdue": ("--fast-path=off",),
        }
        for how, flags in ways.items():
            with open(self.dir / "turn", "wb", buffering=0) as turn:
                turn.write(b"\0")
                guest = self.guest(how, *flags)
                for n, expected in enumerate(changes(self.dir)):
                    os.pwrite(turn.fileno(), bytes([n]), 0)
                    self.assertEqual(guest.stdout.readline().strip(), expected, how)
            guest.kill()
            guest.communicate()

    def test_each_shows_to_a_program_that_only_polls(self):
        for flags in ((), ("--ro", ".")):
            guest = self.guest("poll", *flags)
            for expected in changes(self.dir):
                while (seen := guest.stdout.readline().strip()) != expected:
                    self.assertTrue(seen, f"it ended before it saw {expected}")
            guest.kill()
            guest.communicate()

    def test_a_file_that_grows_long_is_read_to_its_end(self):
        self.make_file(self.dir / "file", "text")
        script = """import os, sys
for _ in sys.stdin:
    print({len(os.read(os.open("file", os.O_RDONLY), 1 << 17)) for _ in range(20)})"""
        guest = self.start("python3", "-uc", script)
        for size in (4, 100_000):
            os.truncate(self.dir / "file", size)
            print(file=guest.stdin, flush=True)
            self.assertEqual(guest.stdout.readline(), f"{ {size} }\n")
        guest.communicate()

    def test_a_file_that_is_not_read_keeps_its_access_time(self):
        for n in range(40):
            os.utime(self.make_file(self.dir / str(n), "text"), (1, 2))
        script = """import os
for name in os.listdir() * 3:
    if int(name) % 4:
        fd = os.open(name, os.O_RDONLY)
        os.read(fd, 4) if int(name) % 2 else None
        os.close(fd)"""
        self.output("python3", "-Ic", script, flags=("--rw", "."))
        times = {(self.dir / str(n)).stat().st_atime for n in range(0, 40, 2)}
        self.assertEqual(times, {1})

    def test_a_lock_file_on_a_volume_gives_word(self):
        guest = self.guest("lock", "--rw", ".")
        guest.stdout.readline()
        (self.dir / "lock").touch()
        for n in range(10, 40):
            print(file=guest.stdin, flush=True)
            guest.stdout.readline()
            (self.dir / "next").write_text(str(n))
            (self.dir / "next").rename(self.dir / "dir/file")
            (self.dir / "lock").unlink()
            self.assertIn(f"'{n}'", guest.stdout.readline())
        guest.communicate()


class Aging(SandboxTest):
    platforms = ("systrap",)

    def test_a_quiet_sandbox_gives_back_the_names_that_it_looked_up(self):
        script = """import os
os.chdir("/dev/shm")
open("kept", "w").write("text")
input("ready\\n")
print(any(os.path.exists(f"{n:0200}") for n in range(40000)))
input()
print(open("kept").read(), os.path.exists(f"{0:0200}"))"""
        guest = self.start("python3", "-uc", script, bufsize=1)
        self.assertEqual(guest.stdout.readline(), "ready\n")
        sentry = Processes(guest.pid).sentry

        def heap_mib():
            return int(status_of(sentry)["RssAnon"].split()[0]) / 1024

        before = heap_mib()
        guest.stdin.write("\n")
        self.assertEqual(guest.stdout.readline(), "False\n")
        if not has_sanitizer():  # whose heap keeps what is freed
            wait_until(lambda: heap_mib() < before + 6, "the 25 MiB of names are given back")
        self.assertEqual(guest.communicate("\n")[0], "text False\n")


class TwoMounts(EngineTest):
    platforms = ("systrap",)

    def test_a_change_through_one_shows_at_once_through_the_other(self):
        volume = self.make_dir()
        plant(volume)
        container = Container(self, "").with_python("")  # for the host's libraries
        container.process |= {"args": ["/program", "twice", "/two"], "cwd": "/one"}
        container.bind(self.program("published_files"), "/program")
        container.bind(volume, "/one")
        container.bind(volume, "/two")
        self.assertEqual(container.run().stdout, "same\n")


class OnANoatimeHost(SandboxTest):
    platforms = ("systrap",)

    def test_a_file_that_was_never_read_is_served(self):
        if os.geteuid() != 0:
            self.skipTest("it needs root, to mount")
        reads = """import os
for _ in range(5000):
    fd = os.open("file", os.O_RDONLY)
    assert os.read(fd, 9) == b"text\\n"
    os.close(fd)"""
        script = 'mount -t tmpfs -o noatime none "$PWD"; cd "$PWD"; echo text >file; exec "$@"'
        command = self.command("/usr/bin/python3", "-Sc", reads, flags=["--rw=.", "--profile"])
        command = ["unshare", "-m", "sh", "-ec", script, "sh", *command]
        result = subprocess.run(command, cwd=self.dir, env=ENV, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertLess(int(re.findall(r"(\d+) crossings", result.stderr)[-1]), 5000)
