"""A host terminal on stdio: picket as a job of an interactive shell, with real programs in it."""

import os
import pty
import re
import select
import shlex
import signal
import subprocess
import termios

from harness import ENV, SandboxTest, wait_until

INNER_BASH = ("env", "PS1=inner> ", "bash", "--norc")


class Terminal(SandboxTest):
    """Each test types into an interactive bash on the host."""

    def setUp(self):
        super().setUp()
        shell, self.master = pty.fork()
        if not shell:
            for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE):
                signal.signal(number, signal.SIG_DFL)
            os.chdir(self.dir)
            names = {"PS1": "outer> ", "TERM": "xterm", "HISTFILE": ""}
            os.execve("/bin/bash", ["bash", "--norc", "-b"], ENV | names)
        self.addCleanup(os.waitpid, shell, 0)
        self.addCleanup(os.close, self.master)
        termios.tcsetwinsize(self.master, (24, 200))
        self.unread = ""
        self.expect("outer> ")

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Reads up to a match. What was typed is echoed, so a pattern should not match that."""
        while not (found := re.search(pattern, self.unread)):
            if not select.select([self.master], [], [], 30)[0]:
                self.fail(f"no {pattern!r} in {self.unread!r}")
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        self.unread = self.unread[found.end() :]
        return found

    def line(self, *argv):
        return shlex.join(map(str, self.command(*argv)))

    def enter(self, *argv, then=""):
        self.type(f"{self.line(*argv)} {then}\n")

    def use_job_control(self):
        self.expect(r"\ninner> |hinner> ")
        self.type("sh -c 'echo $((6*7)); exec cat'\n")
        self.expect("42")
        self.type("\x1a")
        self.expect("Stopped.*\n.*inner> ")
        self.type("bg; wait %1; echo status=$?\n")
        self.expect(f"status={128 + signal.SIGTTIN}")
        self.type("fg\n")
        self.expect("exec cat.*\n")
        self.type("hello\n")
        self.expect("hello\r\nhello")
        self.type("\x03")
        self.expect("inner> ")
        self.type("exit\n")

    def test_the_terminal_has_a_name_and_controls_the_session(self):
        self.enter("sh", "-c", "tty; ps -o tty=,stat= $$; echo $((6*7)) >/dev/tty")
        self.expect(r"/dev/pts/0\r\npts/0 +S\+\r\n42")

    def test_a_shell_that_was_saved_goes_on_at_the_terminal(self):
        picket = shlex.join(map(str, [*self.command()[:-3], "--root", self.make_dir()]))
        flags, saved = f"--platform={self.platform}", self.make_dir()
        self.type(f"{picket} do {flags} --name=box {shlex.join(INNER_BASH)}; echo status=$?\n")
        self.expect(r"\ninner> |hinner> ")
        self.type("stty -ixon; sh -c 'echo $((6*7)); read line; echo got $line'\n")
        self.expect("42")
        subprocess.run(f"{picket} snapshot --down box {saved}", shell=True, env=ENV, check=True)
        self.expect(r"status=\d")
        self.type(f"{picket} do {flags} --from {saved} </dev/null 2>&1 | cat\n")
        self.expect("had a terminal(?s:.*)outer> ")
        self.type(f"{picket} do {flags} --from {saved}; echo status=$?\nline\n")
        self.expect("got line(?s:.*)inner> ")
        self.type("stty -a > /dev/stdout\n")
        self.expect(" -ixon")
        self.use_job_control()
        self.expect(f"status={128 + signal.SIGINT}")

    def test_a_shell_in_the_sandbox_controls_its_jobs(self):
        self.enter(*INNER_BASH, then="; echo status=$?")
        self.use_job_control()
        self.expect(f"status={128 + signal.SIGINT}")

    def test_keys_for_the_guests_jobs_spare_a_calling_script(self):
        self.make_file(self.dir / "script", f"{self.line(*INNER_BASH)}\nread x; echo got $x\n")
        self.type("sh script\n")
        self.use_job_control()
        self.type("this\n")
        self.expect("got this")

    def test_picket_stops_and_goes_on_as_one_job(self):
        self.enter("sh", "-c", "echo $((6*7)); read x; echo got $x; read x")
        self.expect("42")
        self.type("\x1a")
        self.expect("Stopped")
        self.type("fg\nthis\n")
        self.expect("got this")
        self.type("\x03")
        self.expect("outer> ")

    def test_in_the_background_it_stops_rather_than_read(self):
        self.enter("sh", "-c", "read x; echo got $x", then="& wait $!; echo status=$?")
        self.expect(f"status={128 + signal.SIGTTIN}")
        self.type("fg\nthis\n")
        self.expect("got this")

    def test_in_the_background_no_new_session_can_read_either(self):
        script = "echo $((6*7)); timeout 1 cat; echo status=$?"
        self.enter("setsid", "-w", "sh", "-c", script, then="& wait; read x; echo got $x")
        self.expect("42")
        self.type("secret\n")
        self.expect("status=124")
        self.expect("got secret")

    def test_what_is_typed_ahead_stays_for_the_next_reader(self):
        self.enter("sh", "-c", "echo $((6*7)); sleep 0.2", then="; read x; echo got $x")
        self.expect("42")
        self.type("this\n")
        self.expect("got this")

    def test_the_guests_modes_are_undone(self):
        change = self.line("sh", "-c", "stty raw -echo; stty; kill -9 $$")
        script = f'old=$(stty -g); {change}; [ "$old" = "$(stty -g)" ]; echo same=$?'
        self.make_file(self.dir / "script", script)
        self.type("sh script\n")
        self.expect("-icanon")
        self.assertEqual(self.expect(r"same=(\d)")[1], "0")

    def test_a_resize_reaches_the_guest_and_not_the_reverse(self):
        script = "trap 'stty size' WINCH; stty cols 50; echo $((6*7)); while sleep 0.05; do :; done"
        self.enter("bash", "-c", script)
        self.expect("24 50\r\n42")
        self.assertEqual(termios.tcgetwinsize(self.master), (24, 200))
        termios.tcsetwinsize(self.master, (30, 90))
        self.expect("30 90")

    def test_a_read_can_time_out(self):
        self.enter("sh", "-c", "stty -icanon min 0 time 1; cat; echo status=$?")
        self.expect("status=0")

    def test_vim_edits_a_file_across_a_suspension(self):
        self.need("vim")
        path = self.make_file(self.dir / "file", "first\n")
        command = self.command("vim", "-n", "-u", "NONE", "file", flags=("--rw", self.dir))
        self.type(shlex.join(map(str, command)) + "\n")
        self.expect("first")
        self.type("osecond\x1b:suspend\r")
        self.expect("Stopped")
        self.type("fg\n")
        self.expect("second")
        self.type(":wq\r")
        wait_until(lambda: path.read_text() == "first\nsecond\n", "vim has saved")

    def test_tmux_runs_a_shell_and_attaches_again(self):
        self.need("tmux")
        script = "tmux -f /dev/null new env 'PS1=inner> ' bash --norc; tmux attach"
        self.enter("sh", "-c", script, then="; echo status=$?")
        self.expect(r"\[0\]")
        self.type("echo $((6*7))x $(tty)\r")
        self.expect("42x /dev/pts/1")
        self.type("\x02d")
        self.expect("detached")
        self.expect("42x")
        self.type("exit\r")
        self.expect("status=0")


class Pty(SandboxTest):
    def test_a_signal_ends_a_long_run_of_editing_keys(self):
        script = """import os, signal, termios
master, slave = os.openpty()
modes = termios.tcgetattr(slave)
modes[0] |= 0o40000  # IUTF8, under which each erase scans the whole line
termios.tcsetattr(slave, termios.TCSANOW, modes)
keys = b"\\x80" * 4000 + b"\\x7f" * (64 << 20)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
print(0 < os.write(master, keys) < len(keys), flush=True)
os._exit(0)"""
        self.assertEqual(self.output("python3", "-c", script), "True\n")
