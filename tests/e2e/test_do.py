"""`picket do`: its flags, what the guest inherits, exit statuses, and how a sandbox ends."""

import os
import shutil
import signal
import subprocess
import unittest

from harness import ENV, PICKET, AsOrdinaryUser, SandboxTest, wait_until
from host import Processes, is_running, signal_all, status_of


class CommandLine(unittest.TestCase):
    def picket(self, *arguments):
        return subprocess.run([PICKET, *arguments], capture_output=True, text=True, timeout=60)

    def test_help_and_version(self):
        self.assertIn("picket do", self.picket("--help").stdout)
        self.assertIn("--rw SRC[:DST]", self.picket("do", "--help").stdout)
        self.assertRegex(self.picket("--version").stdout, r"^picket version \d+\.\d+\.\d+\n")

    def test_syscalls_says_how_much_of_each_is_served(self):
        rows = self.picket("syscalls").stdout.splitlines()
        self.assertIn("39\tgetpid\tfull\t", rows)
        self.assertIn("319\tmemfd_create\tpartial\tno MFD_HUGETLB", rows)
        self.assertIn("175\tinit_module\tmissing\t", rows)

    def test_a_mistake_is_named_and_gives_125(self):
        mistakes = {
            (): "no command",
            ("frobnicate",): "frobnicate",
            ("do",): "needs a command",
            ("do", "--frobnicate", "true"): "--frobnicate",
            ("do", "-z", "true"): "-z",
            ("do", "--ro"): "--ro needs a value",
            ("do", "--platform=xen", "true"): "'xen'",
            ("do", "--env", "=x", "true"): "--env",
            ("do", "--user", "1:2:3", "true"): "--user",
            ("do", "--user", "-1", "true"): "--user",
            ("do", "--rw", "/no/such/path", "true"): "/no/such/path: No such file",
            ("do", "--ro", "/proc/1", "true"): "/proc/1",
            ("do", "--ro", "/dev/null", "true"): "/dev/null",
            ("do", "--profile=yes", "true"): "--profile",
            ("do", "--net=yes", "true"): "--net",
            ("do", "--strace=read,raed", "true"): "'raed'",
            ("doctor", "who"): "no argument",
        }
        bad_values = {
            "--hide": ["/etc/passwd/x", "/", "/proc/1", ""],
            "--tmpfs": ["/etc/passwd", "/", "/dev/x", "/no/../such", ""],
            "--rootfs": ["/no/such", "/etc/passwd", "/"],
            "--layer": ["/no/such", "/usr"],
            "--keep": ["/etc/passwd", "/proc/new", ""],
            "--report": ["/no/such/file", "/usr"],
            "--memory": ["", "512", "1X", "-1G", "1e9", "nan", "1,5G", "9999999T"],
            "--cpus": ["0", "two", "0,5", "2000"],
            "--pids": ["0", "1.5", "-1", "99999"],
            "--timeout": ["0", "1y", "inf", " 1", "1.2.3"],
            "--allow-net": ["a b", "host:99999"],
        }
        for flag, values in bad_values.items():
            mistakes |= {("do", flag, value, "true"): flag for value in values}
        mistakes["do", "--publish", "80:", "true"] = "-p 80:"
        mistakes["do", "--name", "a/b", "true"] = "'a/b'"
        mistakes["do", "--cwd", "/no/such", "true"] = "cannot enter /no/such"
        for arguments, message in mistakes.items():
            with self.subTest(arguments):
                result = self.picket(*arguments)
                self.assertEqual((result.returncode, result.stdout), (125, ""))
                self.assertRegex(result.stderr, r"\Apicket: .*\n\Z")
                self.assertIn(message, result.stderr)

    def test_flags_go_before_or_after_do_and_end_at_the_command(self):
        for arguments in (["--strace", "do"], ["do", "--strace"]):
            result = self.picket(*arguments, "/bin/echo", "--debug")
            self.assertEqual(result.stdout, "--debug\n")
            self.assertRegex(result.stderr, r'write\(1, "--debug\\n", 8\) = 8')
        self.assertIn("Sentry", self.picket("--debug", "do", "true").stderr)
        self.assertEqual(self.picket("do", "true").stderr, "")


class TightLimits(SandboxTest):
    platforms = ("systrap",)

    def run_under(self, *wrapper, **options):
        command = [*wrapper, shutil.copy(PICKET, self.dir), "do", "echo", "ran"]
        return subprocess.run(
            command, cwd=self.dir, capture_output=True, text=True, timeout=60, **options
        )

    def test_a_limit_on_file_size_only_costs_speed(self):
        result = self.run_under("prlimit", f"--fsize={10 << 20}")
        self.assertEqual((result.returncode, result.stdout), (0, "ran\n"))
        self.assertIn("ulimit -f", result.stderr)

    def test_too_few_processes_are_never_a_silent_failure(self):
        if os.geteuid() != 0:
            self.skipTest("it needs a user who has no other process")
        user = 0x60000000 + os.getpid()
        for count in range(1, 9):
            result = self.run_under("prlimit", f"--nproc={count}", user=user)
            self.assertTrue(result.stdout or "picket: " in result.stderr, count)

    def test_a_directory_as_stdin_is_named(self):
        directory = os.open(self.dir, os.O_RDONLY)
        self.addCleanup(os.close, directory)
        result = self.run_under(stdin=directory)
        self.assertEqual(result.returncode, 125)
        self.assertIn("descriptor 0: Is a directory", result.stderr)


class Files(SandboxTest):
    def test_writes_to_the_working_directory_are_seen_inside_and_then_dropped(self):
        self.make_file(self.dir / "changed", "old\n")
        self.make_file(self.dir / "removed", "old\n")
        output = self.shell("pwd; echo new >>changed; rm removed; mkdir made; cat changed; ls")
        self.assertEqual(output, f"{self.dir}\nold\nnew\nchanged\nmade\n")
        kept = {path.name: path.read_text() for path in self.dir.iterdir()}
        self.assertEqual(kept, {"changed": "old\n", "removed": "old\n"})

    def test_rw_writes_through_as_the_caller(self):
        shared = self.make_dir()
        self.shell(f"mkdir {shared}/d; echo kept >{shared}/d/file", flags=["--rw", shared])
        self.assertEqual((shared / "d/file").read_text(), "kept\n")
        self.assertEqual((shared / "d/file").stat().st_uid, self.uid)

    def test_rw_takes_a_relative_path_or_a_single_file(self):
        file = self.make_file(self.make_dir() / "file", "")
        self.shell(f"echo one >here; echo two >{file}", flags=["--rw", ".", "--rw", file])
        self.assertEqual((self.dir / "here").read_text() + file.read_text(), "one\ntwo\n")

    def test_a_path_is_found_by_the_symlink_that_named_it(self):
        target, link = self.make_dir(), self.make_dir() / "link"
        self.make_file(target / "file", "found\n")
        link.symlink_to(target)
        self.assertEqual(self.output("cat", link / "file", flags=["--ro", link]), "found\n")

    def test_writes_are_kept_however_the_symlink_was_spelt(self):
        target, link = self.make_dir(), self.make_dir() / "link"
        link.symlink_to(target)
        spellings = [f"{link}/", f"{link}/.", f"{link}//", os.path.relpath(link, self.dir)]
        for number, path in enumerate(spellings):
            self.output("touch", f"{path}/{number}", flags=["--rw", path])
            self.assertTrue((target / str(number)).exists(), path)

    def test_home_may_end_in_a_slash(self):
        self.shell("touch ~/file", flags=["--env", "HOME=/home/someone/"])

    def test_the_root_as_working_directory_shows_no_more_than_usual(self):
        self.assertEqual(self.shell(f"pwd; test ! -e {self.dir}", cwd="/"), "/\n")

    def test_home_and_the_temporary_directories_are_empty_and_writable(self):
        script = "for d in ~ /var/tmp /dev/shm; do ls -A $d; touch $d/file; done; touch /tmp/file"
        self.assertEqual(self.shell(script, flags=["--env", "HOME=/home/someone"]), "")


class Inheritance(SandboxTest):
    def test_the_guest_has_the_callers_uid_and_umask(self):
        self.assertEqual(self.shell("id -u; umask", umask=0o027), f"{self.uid}\n0027\n")

    def test_user_chooses_the_ids_and_with_them_the_rights(self):
        script = "id -u; id -G; touch /etc/new 2>/dev/null || echo refused"
        self.assertEqual(self.shell(script, flags=["--user", "7:8"]), "7\n8\nrefused\n")
        self.assertEqual(self.shell(script, flags=["--user", "0"]), "0\n0\n")

    def test_the_host_name_is_the_one_that_etc_describes(self):
        self.assertEqual(self.output("uname", "-n"), f"{os.uname().nodename}\n")

    def test_only_harmless_and_named_variables_pass(self):
        env = ENV | {"SECRET": "1", "PASSED": "2"}
        flags = ["--env", "PASSED", "--env", "HOME=/x", "--env", "UNSET"]
        seen = dict(line.split("=") for line in self.output("env", env=env, flags=flags).split())
        self.assertEqual(seen, ENV | {"PASSED": "2", "HOME": "/x"})

    def test_stdin_stdout_and_stderr_are_the_callers(self):
        result = self.do("sh", "-c", "cat; echo problem >&2", input="text\n" * 100000)
        self.assertEqual((result.stdout, result.stderr), ("text\n" * 100000, "problem\n"))

    def test_closing_stdout_reaches_the_reader_at_once(self):
        process = self.start("sh", "-c", "echo last; exec >&-; read -r line")
        self.assertEqual(process.stdout.read(), "last\n")
        self.assertIsNone(process.poll())

    def test_a_closed_descriptor_stays_closed(self):
        self.assertEqual(self.shell("test ! -e /dev/stdin", preexec_fn=lambda: os.close(0)), "")
        result = self.do("/bin/echo", "lost", preexec_fn=lambda: os.close(1))
        self.assertEqual(result.returncode, 1)
        self.assertIn("Bad file descriptor", result.stderr)
        self.assertEqual(self.shell("echo fine", preexec_fn=lambda: os.close(2)), "fine\n")

    def test_an_ignored_signal_stays_ignored(self):
        def ignore():
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)

        self.assertEqual(self.shell("kill -HUP $$; echo alive", preexec_fn=ignore), "alive\n")


class Ending(SandboxTest):
    def test_the_exit_status_is_the_guests(self):
        for script, status in {"exit 42": 42, "kill -TERM $$": 143, "kill -KILL $$": 137}.items():
            result = self.do("sh", "-c", script)
            self.assertEqual((result.returncode, result.stderr), (status, ""))

    def test_a_command_that_cannot_run_gives_127_or_126(self):
        self.make_file(self.dir / "data", "")
        hidden = self.make_file(self.make_dir() / "hidden", "")
        cases = [
            ("no-such-command", 127, "command not found"),
            ("./missing", 127, "No such file"),
            (str(hidden), 127, f"--ro {hidden.parent}"),
            ("./data", 126, "Permission denied"),
            ("/usr", 126, "Permission denied"),
        ]
        for command, status, message in cases:
            result = self.do(command)
            self.assertEqual(result.returncode, status, result.stderr)
            self.assertRegex(result.stderr, rf"\Apicket: {command}: .*{message}.*\n\Z")

    def test_signals_to_picket_reach_the_guest(self):
        process = self.start_script("trap 'echo caught' USR1; echo ready; while :; do :; done")
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.stdout.readline(), "caught\n")
        process.terminate()
        self.assertEqual(process.wait(20), 143)

    def test_stopping_picket_stops_the_guest(self):
        process = self.start_script("trap 'exit 7' CONT; echo ready; while :; do :; done")
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: status_of(process.pid)["State"][0] == "T", "picket stops")
        process.send_signal(signal.SIGCONT)
        self.assertEqual(process.wait(20), 7)

    def test_the_guests_other_processes_end_with_it(self):
        process = self.start_script("setsid sleep 1000 & echo ready; read -r line")
        processes = Processes(process.pid)
        process.communicate("\n", timeout=20)
        self.assertEqual(process.returncode, 0)
        self.assertEqual([pid for pid in processes.all if status_of(pid)], [])

    def kill_and_wait(self, victims):
        process = self.start_script("while :; do :; done & echo ready; read -r line")
        processes = Processes(process.pid)
        signal_all(victims(processes), signal.SIGKILL)
        status = process.wait(20)
        wait_until(lambda: not any(map(is_running, processes.all)), "every process has gone")
        return status, process.stderr.read()

    def test_nothing_outlives_a_killed_launcher(self):
        self.assertEqual(self.kill_and_wait(lambda all: [all.launcher])[0], -signal.SIGKILL)

    def test_nothing_outlives_a_killed_sentry(self):
        status, message = self.kill_and_wait(lambda all: [all.sentry])
        self.assertEqual(status, 125)
        self.assertIn("Sentry was killed", message)

    def test_nothing_outlives_a_killed_gofer(self):
        status, message = self.kill_and_wait(lambda all: [all.gofer])
        self.assertEqual(status, 125)
        self.assertIn("gofer was killed", message)

    def test_nothing_outlives_killed_stubs(self):
        def stubs(processes):
            os.kill(processes.sentry, signal.SIGSTOP)  # so that it reaps none meanwhile
            yield from processes.stubs
            os.kill(processes.sentry, signal.SIGCONT)

        self.assertIn(self.kill_and_wait(stubs)[0], (125, 137))


class FilesWithoutRoot(AsOrdinaryUser, Files):
    pass


class InheritanceWithoutRoot(AsOrdinaryUser, Inheritance):
    platforms = ("systrap",)


class EndingWithoutRoot(AsOrdinaryUser, Ending):
    platforms = ("systrap",)
