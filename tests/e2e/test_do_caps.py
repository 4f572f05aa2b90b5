"""--memory, --cpus, --pids and --timeout, with a cgroup (as root) and without."""

import json
import os
import signal
import subprocess
from pathlib import Path

from harness import PICKET, AsOrdinaryUser, SandboxTest, wait_until
from host import Processes, children_of, is_running

FILL = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); time.sleep(float(sys.argv[2]))"
SHARE = """import os, threading, time
held = b'x' * (60 << 20)
for _ in range(4):
    if os.fork() == 0:
        time.sleep(60)
for _ in range(4):
    threading.Thread(target=time.sleep, args=[0.3]).start()"""

# Each fills 400 MiB that no process keeps in its page tables.
UNMAPPED = {
    "System V": """import ctypes
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
for _ in range(20):
    at = libc.shmat(libc.shmget(0, 20 << 20, 0o1600), None, 0)
    ctypes.memset(at, 1, 20 << 20); libc.shmdt(ctypes.c_void_p(at))""",
    "anonymous": """import mmap
m = mmap.mmap(-1, 400 << 20)
for _ in range(400):
    m.write(b'x' * (1 << 20)); m.madvise(mmap.MADV_DONTNEED)""",
    "small and anonymous": """import mmap
held = [mmap.mmap(-1, 512 << 10) for _ in range(800)]
for m in held:
    m.write(b'x' * (512 << 10))""",
    "memfd": """import mmap, os
for _ in range(20):
    fd = os.memfd_create('m'); os.ftruncate(fd, 20 << 20)
    with mmap.mmap(fd, 20 << 20) as m:
        for _ in range(20):
            m.write(b'x' * (1 << 20))""",
}


class Caps(SandboxTest):
    platforms = ("systrap",)

    @property
    def has_cgroup(self):
        command = [*getattr(self, "as_user", [PICKET]), "doctor"]
        return (
            "--cpus is enforced" in subprocess.run(command, capture_output=True, text=True).stdout
        )

    def reported(self, *argv, flags):
        result = self.do(*argv, flags=[*flags, "--report", "report"])
        return result, json.loads((self.dir / "report").read_text())

    def test_passing_the_memory_cap_kills_and_names_it(self):
        result, report = self.reported("python3", "-c", FILL, "300", "60", flags=["--memory=100M"])
        self.assertEqual((result.returncode, report["exit"]["reason"]), (137, "memory"))
        self.assertIn("killed the program for passing --memory 100M\n", result.stderr)
        sampled = report["limits"]["memory_enforced_by"] == "sampling"
        self.assertEqual("enforced by sampling" in result.stderr, sampled)

    def test_the_cap_is_on_all_processes_together(self):
        script = f'for _ in 1 2 3 4; do python3 -c "{FILL}" 50 60 & done; wait -n'
        result = self.do("bash", "-c", script, flags=["--memory", "120M"])
        self.assertEqual(result.returncode, 137)
        self.assertIn("--memory 120M", result.stderr)

    def test_many_small_processes_are_held_to_the_cap_too(self):
        program = """import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
(go, stop), (filled, filling) = os.pipe(), os.pipe()
for _ in range(150):
    if os.fork() == 0:
        os.close(stop); os.read(go, 1); held = b'x' * (4 << 20); os.close(filling); time.sleep(60)
os.close(stop); os.close(filling); os.read(filled, 1); time.sleep(2)
print(sum(name.isdigit() for name in os.listdir('/proc')))"""
        result = self.do("python3", "-c", program, flags=["--memory=256M"])
        self.assertIn(int(result.stdout), range(5, 256 // 4), result.stderr)

    def test_only_the_offender_is_killed_however_much_the_sentry_holds(self):
        script = f"""head -c 60M /dev/urandom >/tmp/kept; sleep 100 &
            for _ in 1 2 3; do python3 -c "{FILL}" 200 60; echo $?; done
            kill $! && stat -c %s /tmp/kept"""
        result, report = self.reported("bash", "-c", script, flags=["--memory=128M"])
        self.assertEqual(result.stdout.split(), ["137", "137", "137", str(60 << 20)], result.stderr)
        self.assertEqual((result.returncode, report["exit"]["reason"]), (0, "exited"))
        self.assertIn("killed a process for passing --memory 128M", result.stderr)

    def test_shared_memory_counts_whether_or_not_it_is_mapped(self):
        for kind, program in UNMAPPED.items():
            with self.subTest(kind):
                program += "\nimport time; time.sleep(20)"
                result, report = self.reported("python3", "-c", program, flags=["--memory=100M"])
                self.assertEqual(report["exit"]["reason"], "memory", result.stderr)
                self.assertGreater(report["peak_memory_bytes"] >> 20, 95)
                self.assertTrue(report["complete"], result.stderr)

    def test_shared_memory_that_an_offender_left_can_be_removed(self):
        script = 'python3 -c "$0"; echo $?; sleep 0.5; ipcrm --all && echo removed'
        result = self.do("sh", "-c", script, UNMAPPED["System V"], flags=["--memory=200M"])
        self.assertEqual(result.stdout, "137\nremoved\n", result.stderr)

    def test_the_sentry_leaves_room_for_shared_memory_that_was_filled_by_mapping(self):
        self.make_file(self.dir / "large", "x" * (70 << 20))
        files = {"anonymous": "-1", "tmpfs": "os.open('/dev/shm/m', os.O_RDWR)"}
        for kind, fd in files.items():
            program = f"""import mmap, os, shutil
open('/dev/shm/m', 'w').truncate(90 << 20); m = mmap.mmap({fd}, 90 << 20)
for _ in range(90): m.write(b'x' * (1 << 20))
for grow in (lambda: os.posix_fallocate(os.memfd_create('f'), 0, 70 << 20),
             lambda: shutil.copyfile('large', '/dev/shm/copy')):
    try: grow()
    except OSError as error: print(error.strerror)"""
            with self.subTest(kind):
                result = self.do("python3", "-c", program, flags=["--memory=128M"])
                self.assertEqual(result.stdout, "No space left on device\n" * 2, result.stderr)

    def test_the_peak_has_mapped_shared_memory_once_and_no_cached_file(self):
        if subprocess.check_output(["stat", "-fc%T", self.dir]) == b"tmpfs\n":
            self.skipTest("a file on a tmpfs is memory, not cache")
        with (self.dir / "large").open("wb") as large:
            large.truncate(200 << 20)
        program = """import mmap, os, time
fd = os.memfd_create('m'); os.ftruncate(fd, 60 << 20); shared = mmap.mmap(fd, 0)
for _ in range(60): shared.write(b'x' * (1 << 20))
file = mmap.mmap(os.open('large', os.O_RDONLY), 0, prot=mmap.PROT_READ)
file[::4096]; time.sleep(1)"""
        for flags in (["--memory=128M"], []):
            result, report = self.reported("python3", "-c", program, flags=flags)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertIn(report["peak_memory_bytes"] >> 20, range(60, 90))

    def test_the_host_prefers_to_kill_the_guest(self):
        own = int(Path("/proc/self/oom_score_adj").read_text())
        for flags in ([], ["--memory=1G", "--timeout=1h"]):
            found = Processes(self.start_script("echo ready; read -r", flags=flags).pid)
            for pid in found.all:
                score = int(Path(f"/proc/{pid}/oom_score_adj").read_text())
                self.assertIn(score, [1000] if pid in found.stubs else [0, own])

    def test_pages_that_threads_and_forks_share_count_once(self):
        result, report = self.reported("python3", "-c", SHARE, flags=["--memory", "0.125GiB"])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn(report["peak_memory_bytes"] >> 20, range(60, 128))

    def test_files_in_memory_count_and_the_guest_sees_the_cap(self):
        script = "grep MemTotal /proc/meminfo; head -c 200M /dev/zero | tr '\\0' x >/dev/shm/f"
        result = self.do("sh", "-c", script, flags=["--memory", "64m"])
        self.assertEqual(result.stdout.split(), ["MemTotal:", "65536", "kB"])
        self.assertRegex(result.stderr, "No space left|--memory 64m")

    def test_cpus_is_a_quota_or_else_a_choice_of_processors(self):
        whole = self.shell("nproc; cat /sys/fs/cgroup/cpu.max", flags=["--cpus", "1"]).split()
        spin = "import time\nend = time.time() + 0.6\nwhile time.time() < end: pass"
        result, report = self.reported("python3", "-c", spin, flags=["--cpus", "0.25"])
        if self.has_cgroup:
            self.assertEqual(whole[1:], ["100000", "100000"])
            seconds = report["seconds"]
            self.assertLess(seconds["user"] + seconds["system"], 0.3 * seconds["wall"] + 0.05)
        else:
            self.assertEqual((whole[0], result.returncode), ("1", 125))
            self.assertIn("give a whole number, or run picket as root", result.stderr)

    def test_pids_counts_processes_and_threads_exactly(self):
        script = """import os, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
for count in range(2, 99):
    try:
        os.fork() or threading.Event().wait()
    except BlockingIOError:
        break
print(count)"""
        result, report = self.reported("python3", "-c", script, flags=["--pids", "5"])
        self.assertEqual(result.stdout, "5\n")
        self.assertEqual(result.stderr.count("--pids"), 1)
        self.assertIn("--pids", report["denials"][0]["remedy"])

    def test_timeout_gives_124_whatever_the_program_does(self):
        for script in ("trap '' TERM; while :; do :; done", "sleep 100", "kill -STOP $$"):
            result, report = self.reported("sh", "-c", script, flags=["--timeout", "0.2"])
            self.assertEqual((result.returncode, report["exit"]["reason"]), (124, "timeout"))
            self.assertEqual(
                result.stderr, "picket: killed the program for passing --timeout 0.2\n"
            )
        self.assertEqual(self.do("sh", "-c", "kill -9 $$", flags=["--timeout=1h"]).returncode, 137)

    def test_timeout_holds_while_picket_is_stopped(self):
        process = self.start("sleep", "100", flags=["--timeout", "1"])
        wait_until(lambda: len(children_of(process.pid)) == 3, "the watchdog has started")
        process.send_signal(signal.SIGSTOP)
        self.assertEqual(process.wait(60), 124)

    def test_timeout_holds_when_the_sentry_has_stopped_reading(self):
        script = "trap '' RTMIN; echo ready; sleep 100"
        process = self.start_script(script, flags=["--timeout", "2"])
        os.kill(Processes(process.pid).sentry, signal.SIGSTOP)
        for _ in range(2000):  # which are passed on until the Sentry's socket is full
            process.send_signal(signal.SIGRTMIN)
        self.assertEqual(process.wait(60), 124)

    @staticmethod
    def cgroups_of(launcher):
        tops = (Path(top) for top, *_ in os.walk("/sys/fs/cgroup"))
        return [top for top in tops if top.name.startswith(f"picket-do-{launcher}-")]

    def test_a_killed_launcher_leaves_no_process_and_no_cgroup(self):
        flags = ["--memory", "64M", "--timeout", "1h"]
        process = self.start_script("echo ready; sleep 100", flags=flags)
        children = children_of(process.pid)
        process.kill()
        process.wait()
        wait_until(lambda: not any(map(is_running, children)), "its children have gone")
        self.assertEqual(self.cgroups_of(process.pid), [])

    def test_a_cgroup_that_was_left_long_ago_is_swept_whoever_has_its_pid(self):
        process = self.start_script("echo ready; read -r", flags=["--memory", "64M"])
        cgroups = self.cgroups_of(process.pid)
        if not cgroups:
            self.skipTest("this user can make no cgroup")
        if cgroups[0].suffix == ".scope":
            self.skipTest("systemd removes a scope")
        left = cgroups[0].with_name(f"picket-do-{os.getpid()}-00000000-1")
        left.mkdir()
        self.output("true", flags=["--memory", "64M"])
        self.assertFalse(left.exists())
        process.communicate("\n", timeout=60)


class CapsWithoutRoot(AsOrdinaryUser, Caps):
    test_a_cgroup_that_was_left_long_ago_is_swept_whoever_has_its_pid = None
