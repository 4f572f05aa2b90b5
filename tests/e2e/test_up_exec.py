"""`picket exec` in a sandbox that stays up."""

import contextlib
import fcntl
import json
import os
import pty
import select
import shlex
import signal
import socket
import struct
import subprocess
import termios

from harness import ENV, AsOrdinaryUser, wait_until
from live import LiveTest
from relay_network import FETCH, RelayNetwork

# It leaves the session, the group and its parent, as a daemon does.
DAEMON = "(setsid sleep 1000 >/dev/null 2>&1 &)"
LOOP = "while :; do sleep 0.05; done"  # in which a shell misses no signal


class Trees(AsOrdinaryUser, LiveTest):
    def setUp(self):
        super().setUp()
        self.up()
        self.run_in("(setsid sleep 2000 >/dev/null 2>&1 &)")
        wait_until(lambda: self.commands() == ["sleep 2000"], "the bystander runs")

    def test_a_timeout_ends_the_whole_tree_and_no_more(self):
        result = self.sh(f"{DAEMON}; while :; do sleep 1000 & sleep 0.05; done", "--timeout=0.5")
        self.assertEqual(result.returncode, 124)
        self.assertEqual(result.stderr, "picket: killed the program for passing --timeout 0.5\n")
        wait_until(lambda: self.commands() == ["sleep 2000"], "only the bystander is left")

    def test_so_does_the_end_of_the_client(self):
        for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143)):
            client = self.spawn(f"{DAEMON}; echo ready; sleep 1000")
            client.send_signal(number)
            self.assertEqual(client.wait(), status)
            wait_until(lambda: self.commands() == ["sleep 2000"], "only the bystander is left")

    def test_a_signal_that_the_command_handles_ends_nothing_else(self):
        client = self.spawn(f"trap 'exit 3' TERM; {DAEMON}; echo ready; {LOOP}", "--timeout=1h")
        client.terminate()
        self.assertEqual(client.wait(), 3)
        wait_until(lambda: self.commands() == ["sleep 1000", "sleep 2000"], "both run")


class Commands(LiveTest):
    platforms = ("systrap",)

    def report_of(self, script, *flags):
        path = self.make_dir() / "report.json"
        self.sh(script, "--report", path, *flags)
        return json.loads(path.read_text())

    def test_statuses_and_messages_are_those_of_do(self):
        self.up()
        hidden = self.make_file(self.make_dir() / "tool", "")
        hidden.chmod(0o755)
        for argv in (["absent"], ["/etc"], [hidden], ["sh", "-c", "kill -ABRT $$"], ["false"]):
            ours, theirs = self.picket("exec", "box", *argv), self.do(*argv)
            self.assertEqual((ours.returncode, ours.stderr), (theirs.returncode, theirs.stderr))
        result = self.sh("true", "--cwd", "absent")
        self.assertEqual((result.returncode, "cannot enter" in result.stderr), (125, True))

    def test_variables_users_and_directories(self):
        secrets = self.enterContext(open(self.make_file(self.make_dir() / "env", "A=1\n2\0B=x")))
        from_file = {"pass_fds": [secrets.fileno()]}
        self.up("--user=77", "--env-fd", str(secrets.fileno()), "-e", "B=up", **from_file)
        env = ENV | {"C": "passed", "D": "kept"}
        script = 'echo "$A" $B $C $D $E'
        self.assertEqual(self.run_in(script, "-ie", "C", "-e", "E", env=env), "1\n2 up passed\n")
        self.assertEqual(self.run_in("echo $B", "--env-fd=0", input="B=exec\0"), "exec\n")
        self.assertEqual(self.run_in("id -u; mkdir /new sub; id -u", "-u", "root"), "0\n0\n")
        self.assertEqual(self.run_in("id -u; pwd", "--cwd", "sub"), f"77\n{self.dir}/sub\n")

    def test_a_report_has_only_what_its_command_did(self):
        self.up("--rw", "out", "--pids=50")
        self.run_in("touch old changed gone out/old; rm /etc/hostname || :")
        report = self.report_of("echo >changed; echo >new; rm gone; echo >out/old; exit 3")
        ending = {"status": 3, "reason": "exited", "signal": None, "error": None}
        self.assertEqual((report["exit"], report["limits"]), (ending, {"pids": 50}))
        self.assertEqual(report["files"]["host"], {f"{self.dir}/out/old": "written"})
        files = report["files"]["sandbox"]
        files.pop(str(self.dir), None)
        states = {"changed": "written", "new": "written", "gone": "removed"}
        self.assertEqual(files, {f"{self.dir}/{name}": state for name, state in states.items()})
        self.assertTrue(report["complete"])
        report = self.report_of("sleep 1000", "--timeout=0.1")
        self.assertEqual(report["exit"]["reason"], "timeout")
        self.assertEqual(report["files"], {"host": {}, "sandbox": {}})
        for words in (["exec", "--report=report", "box"], ["do", "--report=report"]):
            self.picket(*words, "/etc")
            other = json.loads((self.dir / "report").read_text())
            self.assertEqual((other.keys(), other["exit"]["error"]), (report.keys(), "EACCES"))

    def test_later_commands_follow_no_symlink_that_it_left_under_rw(self):
        out, other = self.make_dir(), self.make_dir()
        self.up("--rw", out)
        self.run_in(f"ln -s {other} {out}/link; echo >file")
        target = out / "link/file"
        for words in (["exec", "--report", target, "box", "true"], ["cp", "box:file", target]):
            self.assertIn("the symlink", self.picket(*words).stderr)
        self.assertEqual(os.listdir(other), [])

    def test_a_memory_kill_is_told_to_its_own_command_alone(self):
        self.up("--memory=100M")
        bystander = self.spawn("echo ready; read x")
        hog = "python3 -c \"import time; data = b'x' * (300 << 20); time.sleep(1000)\""
        self.assertEqual(self.report_of(f"exec {hog}")["exit"]["reason"], "memory")
        result = self.sh(f"{hog}; exit 0")
        self.assertEqual(result.returncode, 0)
        self.assertIn("killed a process for passing the sandbox's --memory", result.stderr)
        self.assertEqual(bystander.communicate("\n"), ("", ""))

    def test_a_detached_command_runs_on(self):
        self.up()
        pid_file = self.make_dir() / "pid"
        words = ["exec", "-d", "--pid-file", pid_file, "box", "sleep", "1000"]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self.assertEqual(self.picket(*words, capture_output=False, **quiet).returncode, 0)
        wait_until(lambda: self.commands() == ["sleep 1000"], "it runs")
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
        wait_until(lambda: self.commands() == [], "it has ended")

    def terminal(self):
        master, slave = pty.openpty()
        self.addCleanup(os.close, slave)
        return self.enterContext(open(master, "r+b", buffering=0)), slave

    def read_until(self, master, text):
        seen = b""
        while text not in seen:
            self.assertTrue(select.select([master], [], [], 60)[0], seen)
            seen += master.read(999)

    def test_a_terminal_has_its_keys_and_its_size(self):
        self.up()
        master, slave = self.terminal()
        script = f"trap 'stty size' WINCH; echo $TERM $(tty); {LOOP}"
        argv = ["setsid", "--ctty", "env", "--default-signal"]
        argv += self.argv("exec", "-it", "box", "sh", "-c", script)
        stdio = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        client = self.enterContext(subprocess.Popen(argv, env=ENV | {"TERM": "vt52"}, **stdio))
        self.addCleanup(client.kill)
        self.read_until(master, b"vt52 /dev/pts/")
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 11, 22, 0, 0))
        self.read_until(master, b"11 22")
        master.write(b"\3")
        self.assertEqual(client.wait(), 130)

    def test_it_is_a_job_of_the_callers_shell(self):
        self.up()
        master, slave = self.terminal()
        command = shlex.join(map(str, self.argv("exec", "box", "sed", "s/^/got /")))
        script = f"{command}; echo stopped $?; fg; echo ended $?"
        argv = ["setsid", "--ctty", "env", "--default-signal", "bash", "-mc", script]
        stdio = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.addCleanup(self.enterContext(subprocess.Popen(argv, env=ENV, **stdio)).kill)
        steps = {b"a\n": b"got a", b"\x1a": b"stopped 148", b"b\n": b"got b", b"\4": b"ended 0"}
        for keys, answer in steps.items():
            master.write(keys)
            self.read_until(master, answer)

    def request(self, server, *words, stdio=None):
        """Gives the link and, unless `stdio` is given, a socket that is the command's stdio."""
        (link, their_link), (ours, theirs) = socket.socketpair(), socket.socketpair()
        with their_link, theirs, open(os.memfd_create("words"), "wb", buffering=0) as file:
            file.write("".join(f"{word}\0" for word in words).encode())
            fds = [their_link.fileno(), file.fileno(), *[stdio or theirs.fileno()] * 3]
            socket.send_fds(server, [b"\1"], fds)
        files = (self.enterContext(end.makefile("rwb", buffering=0)) for end in (link, ours))
        with link, ours:
            return tuple(files)

    def test_a_server_refuses_a_socket_that_is_not_connected(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as lone:
            command = self.argv("exec", "--serve=0")
            result = subprocess.run(command, stdin=lone, capture_output=True, timeout=60)
        self.assertEqual(result.returncode, 125)
        self.assertIn(b"connected", result.stderr)

    def serve(self):
        server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = subprocess.Popen(self.argv("exec", "--serve=0"), stdin=theirs, env=ENV)
        self.enterContext(process)
        return self.enterContext(server), process

    def test_a_server_takes_commands_until_its_socket_closes(self):
        self.up()
        server, process = self.serve()
        large = ["x" * 100000] * 11
        cases = {
            ("box", "sh", "-c", "echo $#; exit 3", *large): (3, "exited", b"10\n"),
            ("--timeout=0.1", "box", "sleep", "1000"): (124, "timeout", b"--timeout"),
            ("box", "absent"): (127, "not_started", b"command not found"),
            ("-eA=b", "box", "sh", "-c", "echo $A."): (0, "exited", b"b.\n"),
            ("box", "sh", "-c", "echo =$A."): (0, "exited", b"=.\n"),
        }
        held = set()
        for words, (status, reason, text) in cases.items():
            link, output = self.request(server, *words)
            *notices, ending = map(json.loads, link.readlines())
            self.assertEqual((ending["status"], ending["reason"]), (status, reason))
            self.assertTrue(ending["takes_more"])
            self.assertIn(text, output.read() + str(notices).encode())
            held.add(len(os.listdir(f"/proc/{process.pid}/fd")))
        self.assertEqual(len(held), 1)
        link, output = self.request(server, "box", "cat")
        output.write(b"ready\n")
        self.assertEqual(output.readline(), b"ready\n")
        link.write(bytes([signal.SIGINT]))
        self.assertEqual(json.loads(link.readline())["signal"], signal.SIGINT)
        server.close()
        self.assertEqual(process.wait(), 0)

    def test_a_server_ends_with_a_request_that_it_cannot_run(self):
        self.up()
        cases = {
            ("--report=/dev/fd/1", "box", "absent"): b"socket",
            ("--bad", "box", "true"): b"unknown flag --bad",
            ("other", "true"): b"does not exist",
        }
        for words, text in cases.items():
            server, process = self.serve()
            *notices, ending = map(json.loads, self.request(server, *words)[0].readlines())
            self.assertEqual((ending["reason"], ending["takes_more"]), ("picket_failed", False))
            self.assertIn(text, str(notices).encode())
            self.assertEqual(process.wait(), 125)

    def test_a_served_command_has_its_terminal_and_ends_with_its_link(self):
        self.up()
        master, slave = self.terminal()
        script = f"trap 'stty size' WINCH; echo ready; {LOOP}"
        link, _ = self.request(self.serve()[0], "box", "sh", "-c", script, stdio=slave)
        self.read_until(master, b"ready")
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 11, 22, 0, 0))
        link.write(bytes([signal.SIGWINCH]))
        self.read_until(master, b"11 22")
        link.close()
        wait_until(lambda: self.commands() == [], "it has ended")


class CommandsWithoutRoot(AsOrdinaryUser, Commands):
    pass


HOLD = """import socket, sys
held = [socket.create_connection((host, 82)) for host in sys.argv[1:]]
print("ready", flush=True)
while sys.stdin.readline():
    for one in held:
        try:
            print("open" if one.recv(1) else "cut", end=" ")
        except OSError:
            print("cut", end=" ")
    print(flush=True)"""


class Network(AsOrdinaryUser, LiveTest, RelayNetwork):
    platforms = ("systrap",)

    def fetch(self, *places, flags=()):
        return self.picket("exec", *flags, "box", "python3", "-c", FETCH, *places)

    def test_rules_change_and_each_command_hears_of_its_own_denials(self):
        hosts = self.make_file(self.make_dir() / "hosts", "198.51.100.9 listed.test\n")
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
        self.up()
        bystander = self.spawn("echo ready; read x")
        places = ("index.test:80", "198.51.100.2:80", "listed.test:80")
        for _ in range(2):
            result = self.fetch(*places)
            self.assertEqual(result.stdout, "unknown\nrefused\nrefused\n")
            self.assertRegex(result.stderr, "denied a lookup of index.test; .* with --net\n")
            self.assertIn("denied TCP to 198.51.100.2:80", result.stderr)
        self.succeed("update", "box", "--allow-net", "index.test", "--allow-net=listed.test:80")
        path = self.make_dir() / "report"
        seen = self.fetch(*places, flags=["--report", path]).stdout.split("\n")
        self.assertEqual([line == "refused" for line in seen[:3]], [False, True, False])
        report = json.loads(path.read_text())
        self.assertEqual(
            [one["name"] for one in report["connections"]], ["index.test", "listed.test"]
        )
        self.assertEqual([one["what"] for one in report["denials"]], ["TCP to 198.51.100.2:80"])
        self.succeed("update", "box", "--no-net")
        self.assertEqual(self.fetch(*places).stdout, "unknown\nrefused\nrefused\n")
        self.assertEqual(bystander.communicate("\n"), ("", ""))

    def test_a_cut_ends_the_flows_that_it_no_longer_admits(self):
        server = self.enterContext(socket.create_server(("", 82)))
        self.up("--allow-net", "index.test,198.51.100.2,198.51.100.3")
        holder = self.spawn(f"exec python3 -c '{HOLD}' index.test 198.51.100.2 198.51.100.3")
        peers = [self.enterContext(server.accept()[0]) for _ in range(3)]
        steps = {
            "--allow-net=index.test,other.test,198.51.100.2": "open open cut",
            "--allow-net=neighbour.test,198.51.100.2": "cut open cut",
            "--no-net": "cut cut cut",
        }
        for flag, expected in steps.items():
            self.succeed("update", "box", flag)
            for peer in peers:
                with contextlib.suppress(OSError):
                    peer.sendall(b"x")
            print(file=holder.stdin, flush=True)
            self.assertEqual(holder.stdout.readline().strip(), expected)

    def test_network_none_is_for_good(self):
        self.up("--network=none")
        self.assertIn("without a network", self.picket("update", "box", "--net").stderr)
        self.assertIn("contradicts", self.picket("update", "box", "--net", "--no-net").stderr)

    def test_do_names_the_flag_when_the_program_misses_the_network(self):
        for place, what in (("index.test:80", "a lookup"), ("198.51.100.2:80", "a connection")):
            said = self.do("python3", "-c", FETCH, place, place).stderr
            self.assertRegex(said, rf"\Apicket: denied {what}, .* --net or --allow-net HOST\n\Z")
        self.assertEqual(self.do("python3", "-c", FETCH, "127.0.0.1:9").stderr, "")
