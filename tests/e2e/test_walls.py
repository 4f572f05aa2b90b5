"""The walls, seen from inside the guest and from the host."""

import ctypes
import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from canaries import Canaries
from harness import ENV, PICKET, AsOrdinaryUser, SandboxTest, wait_until
from host import ARCH_I386, NEVER_ALLOWED, X32_BIT, Processes, allowed_calls, filters_of, status_of
from veth import GUEST, VethTest

SOCKET = 41
SERVER = """import signal, socket
listener = socket.create_server(("", 7000))
print("ready", flush=True)
signal.pause()"""
WAITING = "echo ready; read -r line"

# Runs its arguments under a filter that answers landlock_create_ruleset with ENOSYS.
WITHOUT_LANDLOCK = """import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
assert libc.syscall(444, 0, 0, 1) == -1
os.execvp(sys.argv[1], sys.argv[1:])"""


def snapshot(directory):
    def describe(path):
        status = path.lstat()
        content = path.read_bytes() if path.is_file() else None
        return status.st_mode, status.st_uid, status.st_mtime_ns, status.st_nlink, content

    return {path: describe(path) for path in [directory, *directory.rglob("*")]}


class FromInside(SandboxTest):
    def assert_all_refused(self, attempts, **options):
        script = "".join(f"if ({attempt}); then echo '{attempt}'; fi\n" for attempt in attempts)
        self.assertEqual(self.output("bash", "-c", script, **options), "")

    def test_a_read_only_path_cannot_be_changed(self):
        outer = self.make_dir()
        shown = outer / "shown"
        shown.mkdir()
        os.chown(shown, self.uid, -1)
        file = self.make_file(shown / "file", "original\n")
        before = snapshot(shown)
        flags = ["--ro", shown, "--rw", outer]
        self.assertEqual(self.output("cat", file, flags=flags), "original\n")
        attempts = [
            f"echo x >{file}",
            f"echo x >>{file}",
            f"truncate -s 0 {file}",
            f"chmod 777 {file}",
            f"touch {file}",
            f"touch {shown}/new",
            f"mkdir {shown}/new",
            f"rm -f {file}",
            f"mv {file} {outer}",
            f"ln {file} {outer}/link && echo x >{outer}/link",
            f"exec 5<{file}; echo x >/proc/self/fd/5",
            f"exec 5<{file}; chmod 777 /proc/self/fd/5",
            f"mount -o remount,rw,bind {shown}; echo x >{file}",
            f"umount {shown}; echo x >{file}",
        ]
        self.assert_all_refused(attempts, flags=flags)
        self.assertEqual(snapshot(shown), before)

    def test_a_read_only_path_cannot_be_replaced_by_moving_its_parents(self):
        self.shell("mkdir -p a/b/shown a/other spare", flags=["--rw", "."])
        flags = ["--rw", ".", "--ro", "a/b/shown"]
        exchange = "import ctypes; exit(ctypes.CDLL(None).renameat2(-100, b'spare', -100, b'a', 2))"
        attempts = ["mv a away", "mv a/b a/away", f'python3 -c "{exchange}"']
        self.assert_all_refused(attempts, flags=flags)
        self.shell("mv a/other spare", flags=flags)
        found = {str(path.relative_to(self.dir)) for path in self.dir.rglob("*")}
        self.assertEqual(found, {"a", "a/b", "a/b/shown", "spare", "spare/other"})

    def test_nothing_outside_the_mounts_can_be_read(self):
        secret = self.make_file(self.make_dir() / "secret", "secret\n")
        shared = self.make_dir()
        for directory in (self.dir, shared):
            (directory / "absolute").symlink_to(secret)
            (directory / "relative").symlink_to(f"../{secret.parent.name}/secret")
        paths = [secret, f"../{secret.parent.name}/secret", f"/usr/../../..{secret}"]
        paths += ["absolute", "relative", shared / "absolute", shared / "relative"]
        paths += [f"/proc/{pid}/root{secret}" for pid in ("self", 1, os.getpid())]
        attempts = [f"cat {path}" for path in paths]
        attempts += [f"umount -l /tmp; cat {secret}", "ls /dev/?da /dev/kmsg /boot"]
        self.assert_all_refused(attempts, flags=["--rw", shared])

    def test_showing_the_root_does_not_show_the_hosts_kernel(self):
        paths = {"/proc": "version", "/sys": "kernel/uevent_seqnum", "/dev": "pts/ptmx"}
        attempts = [f"umount -l {top} && test -e {top}/{file}" for top, file in paths.items()]
        self.assert_all_refused(attempts, flags=["--ro", "/"])

    def test_the_callers_other_descriptors_are_not_passed_on(self):
        with open(self.make_file(self.make_dir() / "secret", "secret\n")) as secret:
            fd = secret.fileno()
            self.assert_all_refused([f"cat <&{fd}"], pass_fds=[fd])

    def test_host_processes_cannot_be_seen_or_signalled(self):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=self.uid) as bystander:
            self.assertEqual(self.shell("echo /proc/[0-9]*"), "/proc/1 /proc/2\n")
            self.assert_all_refused([f"kill {bystander.pid}", f"ls /proc/{bystander.pid}"])
            self.assertIsNone(bystander.poll())

    def test_host_sockets_cannot_be_reached_even_where_their_names_are_shown(self):
        canaries = Canaries(self)
        shared = self.make_dir()
        os.link(canaries.stream.getsockname(), shared / "socket")
        targets = [("AF_UNIX", "SOCK_STREAM", f"{shared}/socket")]
        targets.append(("AF_UNIX", "SOCK_DGRAM", canaries.abstract.getsockname()))
        targets.append(("AF_INET", "SOCK_STREAM", canaries.tcp.getsockname()))
        script = "from socket import *\n"
        script += "".join(
            f"print(socket({f}, {kind}).connect_ex({to!r}))\n" for f, kind, to in targets
        )
        for network in ([], ["--net"]):
            output = self.output("python3", "-c", script, flags=["--rw", shared, *network])
            self.assertEqual(output, f"{errno.ECONNREFUSED}\n" * 3)

    def test_no_other_abi_reaches_the_host(self):
        program = self.program("foreign_abi")
        refused = (0, f"{-errno.ENOSYS}\n")
        result = self.do(program, "x32")
        self.assertEqual((result.returncode, result.stdout), refused)
        # A host without 32-bit support faults on the instruction itself.
        result = self.do(program, "int80")
        self.assertIn((result.returncode, result.stdout), [refused, (128 + signal.SIGSEGV, "")])


class FromTheHost(SandboxTest):
    def test_the_sentry_and_its_stubs_hold_no_rights(self):
        processes = Processes(self.start_script(WAITING).pid)
        self.assertTrue(processes.stubs)
        for pid in (processes.sentry, *processes.stubs):
            status = status_of(pid)
            self.assertNotIn("0", status["Uid"].split() + status["Gid"].split())
            for capabilities in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
                self.assertEqual(int(status[capabilities], 16), 0)
            self.assertEqual((status["NoNewPrivs"], status["Seccomp"]), ("1", "2"))
            for kind in ("user", "mnt", "pid", "ipc", "uts", "net"):
                ours, theirs = (os.readlink(f"/proc/{of}/ns/{kind}") for of in ("self", pid))
                self.assertNotEqual(ours, theirs)
            self.assertEqual(os.listdir(f"/proc/{pid}/root"), [])
            self.assertEqual(len(Path(f"/proc/{pid}/mountinfo").read_text().splitlines()), 1)
        self.assertEqual(status_of(processes.gofer)["Seccomp"], "2")

    def test_the_sentry_and_the_gofer_keep_nothing_of_their_callers(self):
        with open(self.make_file(self.make_dir() / "stray", "")) as stray:
            options = {"pass_fds": [stray.fileno()], "env": ENV | {"SECRET": "hunter2"}}
            processes = Processes(self.start_script(WAITING, **options).pid)
        for pid in (processes.sentry, processes.gofer):
            self.assertNotIn(b"hunter2", Path(f"/proc/{pid}/environ").read_bytes())
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                self.assertNotIn("stray", os.readlink(fd))
        for fd in Path(f"/proc/{processes.sentry}/fd").iterdir():
            self.assertFalse(fd.is_dir(), os.readlink(fd))


class LacksLandlock:
    platforms = ("systrap",)

    def command(self, *argv, flags=()):
        return [sys.executable, "-c", WITHOUT_LANDLOCK, *super().command(*argv, flags=flags)]

    def test_a_gofer_has_no_way_to_another_sandbox(self):
        ours, theirs = (Processes(self.start_script(WAITING).pid) for _ in range(2))
        proc = Path(f"/proc/{ours.gofer}/root/proc")
        self.assertEqual(sorted(os.listdir(proc)), ["others", "self"])
        self.assertEqual(sorted(os.listdir(proc / "self")), ["fd", "fdinfo"])
        if self.uid == 0:
            shown = {os.readlink(path) for path in proc.glob("others/[0-9]*/ns/pid")}
            self.assertEqual(shown, {os.readlink(f"/proc/{ours.sentry}/ns/pid")})
        else:
            others = [os.getpid(), ours.sentry, *theirs.all]
            outside = {os.readlink(f"/proc/{pid}/ns/user") for pid in others}
            self.assertNotIn(os.readlink(f"/proc/{ours.gofer}/ns/user"), outside)

    def test_the_gofer_still_tells_the_size_of_a_process(self):
        script = "held = b'x' * (20 << 20); print(open('/proc/self/status').read())"
        size = re.search(r"RssAnon:\s*(\d+)", self.output("python3", "-c", script))
        self.assertGreater(int(size[1]), 20 << 10)


class WithoutLandlock(LacksLandlock, SandboxTest):
    def test_a_proc_below_a_shown_path_is_covered_for_roots_gofer(self):
        if self.uid != 0:
            self.skipTest("mounting needs root")
        below = self.dir / "a proc"
        below.mkdir()
        subprocess.run(["mount", "-t", "proc", "proc", below], check=True)
        self.addCleanup(subprocess.run, ["umount", below], check=True)
        gofer = Processes(self.start_script(WAITING).pid).gofer
        self.assertEqual(os.listdir(f"/proc/{gofer}/root{below}"), [])
        gofer = Processes(self.start_script(WAITING, flags=["--ro", below]).pid).gofer
        self.assertEqual(list(Path(f"/proc/{gofer}/root").glob(".[0-9]*/self")), [])


class WithoutLandlockOrRoot(LacksLandlock, AsOrdinaryUser, SandboxTest):
    pass


class Launchers(SandboxTest):
    platforms = ("systrap",)

    def run_under(self, *wrapper):
        if os.geteuid() != 0:
            self.skipTest("changing ids needs root")
        command = [*wrapper, shutil.copy(PICKET, self.dir), "do", "true"]
        return subprocess.run(command, cwd=self.dir, capture_output=True, text=True, timeout=60)

    def test_a_launcher_that_cannot_leave_host_root_is_refused(self):
        cases = {
            ("unshare", "--map-user=1000", "--map-group=1000"): "host's root",
            ("unshare", "--map-user=65534", "--map-group=65534"): "host's root",
            ("unshare", "--map-root-user"): "host's root",
            ("setpriv", "--euid=1000"): "set-uid",
            ("setpriv", "--ruid=1000"): "set-uid",
        }
        for wrapper, message in cases.items():
            with self.subTest(wrapper):
                result = self.run_under(*wrapper)
                self.assertEqual(result.returncode, 125)
                self.assertIn(message, result.stderr)

    def test_an_ordinary_user_may_seem_to_be_root_or_nobody(self):
        user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        for depth in range(3):
            result = self.run_under(*user, *["unshare", "--map-root-user"] * depth)
            self.assertEqual((result.returncode, result.stderr), (0, ""))


class WithAMaskedProc(SandboxTest):
    """As root of a user namespace that may not mount a new /proc, as in most containers."""

    platforms = ("systrap",)
    SCRIPT = """import os, re
os.makedirs("a/b"); os.rename("a/b", "b"); os.removedirs("a"); os.removedirs("b")
held = b"x" * (20 << 20)
print(int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) > 20 << 10)"""

    def run_under(self, *wrapper):
        if os.geteuid() != 0:
            self.skipTest("masking needs root")
        os.chown(self.dir, 65534, 65534)
        command = [
            "unshare",
            "-m",
            "sh",
            "-c",
            'mount --bind /dev/null /proc/version && "$@"',
            "sh",
        ]
        command += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *wrapper]
        command += ["unshare", "--map-root-user", shutil.copy(PICKET, self.dir), "do", "--rw=."]
        command += ["--platform=systrap", "python3", "-c", self.SCRIPT]
        return subprocess.run(
            command, cwd=self.dir, env=ENV, capture_output=True, text=True, timeout=120
        )

    def assert_works(self, *wrapper):
        if ctypes.CDLL(None).syscall(444, 0, 0, 1) < 2:
            self.skipTest("the host has no Landlock")
        result = self.run_under(*wrapper)
        self.assertEqual((result.stdout, result.stderr), ("True\n", ""))

    def test_picket_starts(self):
        self.assert_works()

    def test_picket_starts_with_the_landlock_of_linux_6_1(self):
        version = "--inject=landlock_create_ruleset:retval=2:when=1"
        self.assert_works("strace", "-fo/dev/null", version)

    def test_without_landlock_it_is_refused_by_name(self):
        result = self.run_under("python3", "-c", WITHOUT_LANDLOCK)
        self.assertEqual((result.returncode, result.stdout), (125, ""))
        self.assertIn("refuses a new /proc and lacks Landlock", result.stderr)


class FromInsideWithoutRoot(AsOrdinaryUser, FromInside):
    platforms = ("systrap",)


class FromTheHostWithoutRoot(AsOrdinaryUser, FromTheHost):
    pass


class ReadsFilters:
    def read_back(self, pid):
        try:
            programs = filters_of(pid)
        except PermissionError:
            self.skipTest("reading a filter back needs CAP_SYS_ADMIN, and no filter on the reader")
        self.assertEqual(allowed_calls(programs, ARCH_I386), set())
        self.assertEqual(allowed_calls(programs, base=X32_BIT), set())
        return allowed_calls(programs)

    def check_limits(self, processes):
        """Gives the calls that the gofer may make."""
        sentry = self.read_back(processes.sentry)

        # All stubs have the template's filter. One that a tracer holds, or that waits for the
        # Sentry's approval, cannot be stopped to read it.
        def stoppable():
            statuses = {pid: status_of(pid) for pid in processes.stubs}
            return [p for p, s in statuses.items() if (s["TracerPid"], s["State"][0]) == ("0", "S")]

        stub = self.read_back(max(wait_until(stoppable, "a stub sleeps")))
        self.assertLessEqual(len(stub), 12)
        self.assertEqual((sentry | stub) & NEVER_ALLOWED, set())

        listing = subprocess.check_output([PICKET, "filters", "--platform", self.platform])
        self.assertLessEqual(len(sentry | stub), 70)
        self.assertIn(f"== The Sentry: {len(sentry)} syscalls", listing.decode())
        gofer = self.read_back(processes.gofer)
        listed = re.findall(
            r"^ *(\d+) ", listing.decode().partition("== The gofer")[2], re.MULTILINE
        )
        self.assertLessEqual(gofer, set(map(int, listed)))
        return gofer


class Filters(ReadsFilters, SandboxTest):
    def test_the_installed_filters_keep_to_the_limits(self):
        gofer = self.check_limits(Processes(self.start_script(WAITING).pid))
        self.assertNotIn(SOCKET, gofer)

    def test_the_limits_hold_with_every_feature_of_do(self):
        shared, out = self.make_dir(), self.make_dir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = ["--rw", shared, "--ro", self.make_dir(), "--net", "--allow-net", "name.test"]
        flags += ["-p", f"{port}:80", "-p", f"{port}:80/udp", "--strace", "--profile"]
        self.shell("touch kept", flags=["--keep", out / "layer"])
        flags += ["--layer", out / "layer", "--keep", out / "next", "--report", out / "report"]
        flags += ["--hide", self.make_file(shared / "secret", ""), "--tmpfs", "/scratch"]
        flags += ["--memory", "256M", "--cpus", "1", "--pids", "50", "--timeout", "10m"]
        terminal = os.openpty()
        for end in terminal:
            self.addCleanup(os.close, end)
        script = f"cd {shared}; flock file sync file; sync; {WAITING}"
        with open(out / "log", "w") as log:
            sandbox = self.start_script(script, flags=flags, stdin=terminal[1], stderr=log)
        self.assertIn(SOCKET, self.check_limits(Processes(sandbox.pid)))


class FiltersOfAPod(ReadsFilters, VethTest):
    platforms = ("systrap", "ptrace")

    def test_the_limits_hold_with_a_link_an_exec_and_a_second_member(self):
        member = self.make_container(f"/proc/{self.container.pid}/ns/net")
        member.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW"}
        member.linux["resources"] = {"memory": {"limit": 64 << 20}, "pids": {"limit": 20}}
        member.create().start()
        self.serve(self.guest, SERVER)
        self.run_on(self.peer, ["bash", "-c", f"exec 3<>/dev/tcp/{GUEST[0]}/7000"])
        self.check_limits(Processes(self.container.pid))


class Traced(SandboxTest):
    platforms = ("systrap",)  # a stub cannot have both strace and the Sentry as its tracer

    def test_the_sentry_opens_nothing(self):
        self.make_file(self.dir / "canary", "bird\n")
        trace = self.make_dir() / "trace"
        guest = self.command("sh", "-c", "cat canary; cp canary copy; ls /usr /proc >/dev/null")
        command = ["strace", "-f", "--decode-pids=comm", "-o", trace, *guest]
        output = subprocess.check_output(command, cwd=self.dir, env=ENV, timeout=120)
        self.assertEqual(output, b"bird\n")

        calls = re.findall(r"^\d+<([^>]*)> (\w+)\((.*)", trace.read_text(), re.MULTILINE)
        by_sentry = {call for name, call, _ in calls if name == "picket-sentry"}
        self.assertLessEqual({"pivot_root", "seccomp", "recvmsg"}, by_sentry)
        self.assertEqual(by_sentry & {"open", "openat", "openat2", "creat", "socket"}, set())
        openers = {name for name, call, rest in calls if "open" in call and "canary" in rest}
        self.assertIn("picket-gofer", openers)  # strace also shows the guest's own, which trapped
