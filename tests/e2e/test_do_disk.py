"""What a program writes is held on the host's disk, within --disk."""

import os
import resource
import signal
import subprocess
from pathlib import Path

from harness import ENV, AsOrdinaryUser, SandboxTest, wait_until
from host import signal_all

# Changes files at random, and compares each with a copy in its own memory.
SHUFFLE = """
import mmap, os, random
random.seed(1)
model = {}
for step in range(6000):
    name = random.choice([".", "/tmp"]) + f"/f{random.randrange(500)}"
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    data = model.setdefault(name, bytearray())
    at = random.choice([0, len(data), len(data), random.randrange(20000)])
    new = random.randbytes(random.choice([1, 300, 4096, 9000] * 20 + [300000]))
    kind = random.randrange(40)
    if kind < 28:
        assert os.pwrite(fd, new, at) == len(new)
        data += bytes(max(at - len(data), 0))
        data[at : at + len(new)] = new
    elif kind < 32:
        os.ftruncate(fd, at)
        data[:] = data[:at].ljust(at, bytes(1))
    elif kind < 34:
        os.posix_fallocate(fd, at, len(new))
        data += bytes(max(at + len(new) - len(data), 0))
    elif kind < 35 and data:
        with mmap.mmap(fd, 0) as view:
            view[-1] = data[-1] = 7
    elif kind < 37:
        os.unlink(name)
        del model[name]
    assert os.pread(fd, len(data) + 9000, 0) == data, step
    os.close(fd)
for name, data in model.items():
    assert open(name, "rb").read() == data
    os.unlink(name)
space = os.statvfs(".")
print(space.f_blocks - space.f_bfree)
"""

MANY_MAPPINGS = """
import ctypes, os
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
views = []
for i in range(1500):
    fd = os.open(f"f{i}", os.O_RDWR | os.O_CREAT)
    os.write(fd, b"x")
    views.append(libc.mmap(None, 4096, 1, 1, fd, 0))
    os.close(fd)
for i, view in enumerate(views):
    with open(f"f{i}", "w") as file:
        file.write(str(i))
    assert ctypes.string_at(view) == b"%d" % i
"""


class Disk(SandboxTest):
    platforms = ("systrap",)

    def test_writes_are_not_bounded_by_memory(self):
        script = """for d in . /tmp /var/tmp; do head -c 70M /dev/zero >$d/big; done
            head -c 70M /dev/zero | split -a 4 -b 20K; cat big /tmp/big /var/tmp/big x* | wc -c"""
        self.assertEqual(self.shell(script, flags=["--memory=64M"]), f"{280 << 20}\n")

    def test_files_keep_their_bytes_wherever_they_lie_and_give_their_room_back(self):
        used = self.output("python3", "-c", SHUFFLE, flags=["--memory=64M"])
        self.assertLess(int(used), 4)  # the blank /etc/shadow and /etc/sudoers

    def test_one_limit_covers_all_places_and_a_full_disk_loses_nothing(self):
        script = """seq 100000 >/tmp/first; yes >big || true; du -cm big /tmp/first | tail -1
            echo x >/var/tmp/more || true; echo 1 | dd of=/tmp/first conv=notrunc status=none
            seq 100000 | cmp - /tmp/first; rm big; head -c 7M /dev/zero >/tmp/again"""
        result = self.do("bash", "-ec", script, flags=["--disk=8M"])
        self.assertEqual((result.returncode, result.stdout), (0, "8\ttotal\n"), result.stderr)
        self.assertEqual(result.stderr.count("No space left on device"), 2)

    def test_a_mapping_cannot_pass_the_limit(self):
        script = """import mmap, os
f = os.open("f", os.O_RDWR | os.O_CREAT); os.write(f, bytes(1 << 20)); os.ftruncate(f, 6 << 20)
view = mmap.mmap(f, 0)
for grow in (lambda: os.ftruncate(f, 9 << 20), lambda: os.pwrite(f, b"x", 9 << 20),
             lambda: os.posix_fallocate(os.open("g", os.O_RDWR | os.O_CREAT), 0, 3 << 20)):
    try: grow()
    except OSError as error: print(error.errno)"""
        self.assertEqual(self.output("python3", "-c", script, flags=["--disk=8M"]), "28\n" * 3)

    def test_a_sparse_file_larger_than_the_disk_can_be_mapped(self):
        script = """import mmap, os
f = os.open("f", os.O_RDWR | os.O_CREAT); os.ftruncate(f, 1 << 40)
mmap.mmap(f, 0)[-1] = 65; print(os.pread(f, 1, (1 << 40) - 1))"""
        self.assertEqual(self.output("python3", "-c", script, flags=["--disk=8M"]), "b'A'\n")

    def test_such_a_file_may_hold_data_already(self):
        self.make_file(self.dir / "old", "abc" * 400000)
        script = """import mmap, os
open("/tmp/new", "wb").write(b"abc" * 400000)
for name in "old", "/tmp/new":
    f = os.open(name, os.O_RDWR); os.pwrite(f, b"far", 1 << 33); os.ftruncate(f, 1 << 40)
    with mmap.mmap(f, 0) as m:
        m[-1] = 65
        assert m[:1200001] == b"abc" * 400000 + bytes(1)
    print(os.pread(f, 4, 1 << 33), os.pread(f, 1, (1 << 40) - 1))
    os.close(f); os.unlink(name)
room = os.statvfs("/tmp"); print(room.f_blocks - room.f_bfree)"""
        self.assertEqual(
            self.output("python3", "-c", script, flags=["--disk=8M"]),
            "b'far\\x00' b'A'\n" * 2 + "0\n",
        )

    def test_room_reserved_past_the_end_does_not_pay_for_mapped_holes(self):
        script = """import ctypes, mmap, os
size = 3 << 20
f = os.open("f", os.O_RDWR | os.O_CREAT); os.ftruncate(f, size); m = mmap.mmap(f, 0)
assert ctypes.CDLL(None).fallocate(f, 1, ctypes.c_long(size), ctypes.c_long(size)) == 0
print(os.write(os.open("g", os.O_WRONLY | os.O_CREAT), bytes(size)) <= 2 << 20)"""
        self.assertEqual(self.output("python3", "-c", script, flags=["--disk=8M"]), "True\n")

    def test_a_mapped_file_takes_no_descriptor(self):
        def lower_limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))

        self.output("python3", "-c", MANY_MAPPINGS, preexec_fn=lower_limit)

    def test_a_directory_that_cannot_be_used_is_named(self):
        result = self.do("true", flags=["--disk-dir=/proc"])
        self.assertEqual(result.returncode, 125)
        self.assertIn("--disk-dir /proc: ", result.stderr)


class DiskAsUser(AsOrdinaryUser, Disk):
    pass


class CopyUp(SandboxTest):
    def test_holes_stay_holes(self):
        with open(self.dir / "image", "wb") as image:
            for at in (5 << 30, 100 << 30):
                os.pwrite(image.fileno(), b"data", at)
            image.truncate(200 << 30)
        script = """echo x | dd of=image conv=notrunc status=none; stat -c %s image
            du -k image; dd if=image bs=1 skip=100G count=4 status=none"""
        size, used, _, data = self.shell(script, flags=["--disk=1M"]).split()
        self.assertEqual((int(size), data), (200 << 30, "data"))
        self.assertLess(int(used), 32)

    def test_it_waits_for_a_write(self):
        (self.dir / "f").write_bytes(b"x" * (2 << 20))
        script = """import mmap, os
f = os.open("f", os.O_RDWR); os.write(f, b""); os.fchmod(f, 0o600); os.link("f", "g")
mmap.mmap(f, 0, mmap.MAP_PRIVATE, mmap.PROT_READ); mmap.mmap(os.open("f", 0), 0, prot=1)
try: os.write(f, b"y")
except OSError as error: print(error.errno, os.read(f, 1), os.fstat(f).st_size)"""
        seen = self.output("python3", "-c", script, flags=["--disk=1M"])
        self.assertEqual(seen, f"28 b'x' {2 << 20}\n")

    def test_mappings_follow_in_processes_that_run_or_sleep(self):
        (self.dir / "f").write_bytes(b"old" * 4096)
        script = """import mmap, os, select, time
f = os.open("f", os.O_RDONLY); told, tell = os.pipe()
shared, private, own = (mmap.mmap(f, 0, *how) for how in ((1, 1), (2, 1), (2, 3)))
own[0] = 79
if not os.fork():
    while shared[:3] != b"new": pass
    os._exit(0)
if not os.fork():
    select.select([told], [], []); os._exit(shared[:3] != b"new")
time.sleep(.2); os.write(os.open("f", os.O_WRONLY), b"new"); os.write(tell, b"x")
print(shared[:3], private[:3], own[:3], os.wait()[1], os.wait()[1])"""
        seen = self.output("python3", "-c", script, flags=["--timeout=60"])
        self.assertEqual(seen, "b'new' b'new' b'Old' 0 0\n")


class SmallHostDisk(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("only root can mount a small filesystem")
        super().setUp()
        self.disk = self.make_dir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40M", "none", self.disk], check=True)
        self.addCleanup(subprocess.run, ["umount", "-l", self.disk], check=True)
        self.flags = [f"--disk-dir={self.disk}"]

    def free_mib(self):
        return os.statvfs(self.disk).f_bavail / 256

    def test_the_host_keeps_its_reserve_and_gets_all_back_after_sigkill(self):
        picket = self.start_script("yes >big; echo ready; sleep 99", flags=self.flags)
        self.assertAlmostEqual(self.free_mib(), 2, delta=0.1)
        children = Path(f"/proc/{picket.pid}/task/{picket.pid}/children").read_text().split()
        for sent in (signal.SIGSTOP, signal.SIGKILL):
            signal_all((*children, picket.pid), sent)
        wait_until(lambda: self.free_mib() == 40, "the disk is empty")
        self.assertEqual(list(self.disk.glob("*/*")), [])

    def test_a_host_that_fills_up_gives_enospc_and_loses_nothing(self):
        script = "seq 9999 >small; yes >big; yes >>small; seq 9999 | cmp - <(head -9999 small)"
        result = self.do("bash", "-c", script, flags=[*self.flags, "--disk=1G"])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stderr.count("No space left on device"), 2)

    def test_a_host_without_a_disk_says_so(self):
        def run(*flags):
            script = """exec 9<"$1"; shift  # the build may lie in either
                mount -t tmpfs none /var/tmp; mount -B -o noexec /tmp /tmp; exec /dev/fd/9 "$@" """
            command = self.command("sh", "-c", "echo x >/tmp/f; cat /tmp/f", flags=flags)
            command = ["unshare", "-m", "sh", "-ec", script, "sh", *command]
            env = ENV | {"HOME": "/nowhere"}
            return subprocess.run(command, cwd="/", env=env, capture_output=True, text=True)

        self.assertEqual(run().stdout, "x\n")
        self.assertIn("writes are held in memory", run().stderr)
        self.assertEqual(run("--disk=1G").returncode, 125)
