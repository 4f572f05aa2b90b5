"""Seeing inside `picket do`: --strace, --profile, --report, missing syscalls, and --name."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from harness import ENV, PICKET, AsOrdinaryUser, SandboxTest, wait_until
from host import Processes

MISSING = """import ctypes
for nr in (175, 175, 324, 1000, 1001):
    ctypes.CDLL(None).syscall(nr, 0, 0, 0)"""


class Tracing(SandboxTest):
    def calls(self, selection):
        log = self.do("sh", "-c", "cat /dev/null | cat", flags=[f"--strace={selection}"]).stderr
        return set(re.findall(r"^\[\d+\] (\w+)\(", log, re.MULTILINE))

    def test_arguments_are_decoded(self):
        script = """import os, socket
os.writev(os.open("new", os.O_WRONLY | os.O_CREAT, 0o640), [b"a\\n", b"\\33"]); os.stat("new")
socket.socket().connect_ex(("127.0.0.1", 9)); socket.socket(socket.AF_UNIX).bind("\\0name")"""
        log = self.do("python3", "-c", script, flags=["--strace"]).stderr
        lines = [
            '[2] openat(AT_FDCWD, "new", O_WRONLY|O_CREAT|O_CLOEXEC, 0640) = 3',
            '[2] writev(3, ["a\\n", "\\x1b"], 2) = 3',
            '"new", {S_IFREG|0640, 3 bytes}, 0) = 0',
            "socket(AF_INET, SOCK_STREAM|SOCK_CLOEXEC, 0) = 4",
            "connect(4, 127.0.0.1:9, 16) = -1 ECONNREFUSED",
            'bind(4, "\\x00name", 7) = 0',
            "PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0)",
        ]
        for line in lines:
            self.assertIn(line, log)

    def test_a_filter_selects_by_name_and_class_or_excludes(self):
        self.assertEqual(self.calls("pipe2,execve"), {"pipe2", "execve"})
        self.assertEqual(self.calls("%memory") - {"munmap"}, {"brk", "mmap", "mprotect"})
        self.assertEqual(self.calls("!%file,brk") & {"openat", "brk", "close"}, {"close"})

    def test_the_profile_counts_calls_and_tells_work_from_waiting(self):
        script = "import os, time\nfor _ in range(500): os.access('x', 0)\ntime.sleep(0.3)"
        _, *rows, summary = self.do(
            "python3", "-c", script, flags=["--profile", "--fast-path=off"]
        ).stderr.splitlines()
        table = {name: list(map(float, rest)) for name, *rest in map(str.split, rows)}
        self.assertIn(table["access"][0], range(500, 510))
        self.assertGreaterEqual(table["access"][1], 500)
        self.assertLess(table["clock_nanosleep"][2], 0.1)
        self.assertGreater(table["clock_nanosleep"][4], 0.25)
        self.assertRegex(summary, r"worked on \d+ calls for [\d.]+ s, \d+% of the run's")
        self.assertRegex(summary, r"with [1-9]\d* requests for the host's files")
        self.assertGreaterEqual(int(summary.split()[-2]), table["clock_nanosleep"][0])

    def test_with_the_fast_path_off_every_call_crosses(self):
        script = "import os; print({os.getppid() for _ in range(5000)})"
        on, off = (
            self.do("python3", "-c", script, flags=["--profile", f"--fast-path={setting}"])
            for setting in ("on", "off")
        )
        self.assertEqual(on.stdout, off.stdout)
        self.assertRegex(off.stderr, r"getppid +5000 ")
        if self.platform == "systrap":
            self.assertNotRegex(on.stderr, r"getppid +\d{3}")

    def test_the_host_sees_the_guests_mappings_under_their_own_names(self):
        program = shutil.copy("/bin/bash", self.dir)  # perf finds symbols by these names
        process = self.start(program, "-c", "echo ready; read -r")
        process.stdout.readline()
        maps = "".join(
            Path(f"/proc/{pid}/maps").read_text() for pid in Processes(process.pid).stubs
        )
        self.assertIn(f" {program}\n", maps)
        self.assertRegex(maps, r" /usr/lib/\S*/libc\.so")

    def test_a_missing_syscall_is_named_once_unless_libraries_probe_for_it(self):
        result = self.do("python3", "-c", MISSING, flags=["--report", "report"])
        self.assertEqual(
            re.findall(r"syscall (\w+) is", result.stderr), ["init_module", "syscall_1000"]
        )
        missing = json.loads((self.dir / "report").read_text())["missing_syscalls"]
        self.assertLessEqual({"init_module", "syscall_1000"}, set(missing))


class Report(SandboxTest):
    platforms = ("systrap",)

    def report(self, *argv, flags=()):
        result = self.do(*argv, flags=[*flags, "--report", "report"], errors="replace")
        report = json.loads((self.dir / "report").read_text())
        self.assertEqual((report["version"], report["exit"]["status"]), (1, result.returncode))
        return report

    def test_each_ending_has_its_reason(self):
        endings = {"exit 137": ("exited", None), "kill -SEGV $$": ("signal", 11)}
        for script, expected in endings.items():
            ending = self.report("sh", "-c", script)["exit"]
            self.assertEqual((ending["reason"], ending["signal"]), expected)
        self.assertEqual(self.report("no-such-command")["exit"]["reason"], "not_started")
        failed = self.report("true", flags=["--cwd", "/no/such"])
        self.assertEqual((failed["exit"]["reason"], failed["complete"]), ("picket_failed", False))

    def test_cpu_time_and_peak_memory_include_children(self):
        work = "import time; b'x' * (80 << 20)\nwhile time.process_time() < 0.3: pass"
        report = self.report("sh", "-c", f'python3 -c "{work}"; true')
        seconds = report["seconds"]
        self.assertGreater(seconds["user"] + seconds["system"], 0.29)
        self.assertGreater(min(seconds["wall"] - 0.29, seconds["sandbox"]), 0)
        self.assertIn(report["peak_memory_bytes"] >> 20, range(80, 130))

    def test_changes_on_the_host_are_told_from_those_that_are_dropped(self):
        shared = self.make_dir()
        for top in (shared, self.dir):
            for name in ("read", "old", "gone", "from", "held", "mode"):
                self.make_file(top / name, "")
        script = f"""for top in . {shared}; do cd $top; cat read; echo >>old; rm gone; mv from to
            exec 3<held 4<mode; echo >>held; chmod 600 mode
            touch $'new\\33\\xff\\xed\\xa0\\x80'; done; touch /tmp/scratch"""
        report = self.report(
            "bash", "-c", script, flags=["--rw", shared, "--keep", self.make_dir()]
        )
        changes = {"old": "written", "gone": "removed", "from": "removed", "to": "written"}
        changes |= {"held": "written", "mode": "written"}
        changes[r"new\x1b\xff\xed\xa0\x80"] = "written"
        for place, top in {"host": shared, "sandbox": self.dir}.items():
            expected = {f"{top}/{name}": change for name, change in changes.items()}
            self.assertEqual(report["files"][place], expected)
        self.assertTrue(report["complete"])

    def test_different_names_get_different_keys(self):
        script = r"touch $'\1' '\x01' '\x5cx01' $'\\\1' 'a\b'"
        keys = self.report("bash", "-c", script)["files"]["sandbox"]
        expected = {r"\x01", r"\x5cx01", r"\x5cx5cx01", r"\\x01", r"a\b"}
        self.assertEqual({key.removeprefix(f"{self.dir}/") for key in keys}, expected)

    def test_host_paths_are_right_when_all_of_the_host_is_shown(self):
        self.make_file(self.dir / "held", "")
        script = "exec 3<held; echo >>held"
        flags = ["--ro", "/", "--rw", self.dir]
        changes = self.report("sh", "-c", script, flags=flags)["files"]["host"]
        self.assertEqual(changes, {f"{self.dir}/held": "written"})

    def test_the_guest_cannot_forge_it(self):
        script = "echo forged >report; rm report; echo forged >other; mv other report"
        self.assertEqual(self.report("sh", "-c", script, flags=["--rw", "."])["command"][0], "sh")


class Names(SandboxTest):
    def setUp(self):
        super().setUp()
        self.root = ["--root", self.make_dir()]

    def picket(self, *arguments, **options):
        command = [*getattr(self, "as_user", [PICKET]), *self.root, *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env=ENV, timeout=60, **options
        )

    def start_named(self):
        flags = [*self.root, "--name", "job", "--env", "WORD=passed"]
        return self.start_script("echo inside >/tmp/file; echo ready; read -r; exit 3", flags=flags)

    def test_exec_and_ps_reach_a_running_sandbox(self):
        process = self.start_named()
        script = "cat /tmp/file -; id -u; pwd; echo $WORD; exit 5"
        result = self.picket("exec", "job", "sh", "-c", script, input="given\n")
        expected = f"inside\ngiven\n{self.uid}\n{self.dir}\npassed\n"
        self.assertEqual((result.returncode, result.stdout), (5, expected), result.stderr)
        self.assertRegex(self.picket("ps").stdout, rf"\njob +{process.pid} +running")
        self.assertRegex(
            self.picket("ps", "job").stdout, rf"\n +2 +1 +{self.uid} \w .* bash -c echo"
        )
        process.communicate("\n")
        self.assertEqual((process.returncode, self.picket("list", "-q").stdout), (3, ""))
        self.assertIn("does not exist", self.picket("exec", "job", "true").stderr)

    def test_the_program_cannot_reach_its_own_state(self):
        flags = ["--root", self.dir / "state", "--name", "job", "--rw", "."]
        self.assertEqual(self.shell("ls -A state; ! mkdir state/other", flags=flags), "")

    def test_a_name_is_taken_only_while_its_sandbox_runs(self):
        process = self.start_named()
        self.assertIn("it is taken", self.do("true", flags=[*self.root, "--name=job"]).stderr)
        process.kill()
        process.wait()
        process = self.start_named()
        self.picket("kill", "job")
        self.assertEqual(process.wait(60), 143)
        process = self.start_named()
        self.assertEqual(self.picket("delete", "--force", "job").stderr, "")
        wait_until(lambda: process.poll() is not None, "it has ended")
        self.assertEqual(self.picket("list", "-q").stdout, "")


class ReportWithoutRoot(AsOrdinaryUser, Report):
    pass


class NamesWithoutRoot(AsOrdinaryUser, Names):
    platforms = ("systrap",)
