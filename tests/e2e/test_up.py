"""Sandboxes that stay up: their start and end, and the commands that act on a whole one."""

import json
import os
import select
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ENV, AsOrdinaryUser, wait_until
from live import LiveTest

ECHO = """import socket
server = socket.create_server(("", 80))
print("ready", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(client.recv(99).upper())"""


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Life(LiveTest):
    platforms = ("systrap",)

    def watch_processes(self, name="box"):
        """Gives a function that tells whether all of its host processes have exited."""
        launcher = self.state(name)["pid"]
        pidfds = [os.pidfd_open(pid) for pid in (launcher, *children_of(launcher))]
        for pidfd in pidfds:
            self.addCleanup(os.close, pidfd)
        return lambda: len(select.select(pidfds, [], [], 0)[0]) == len(pidfds)

    def test_files_and_processes_stay_until_down_saves_them(self):
        layer = self.make_dir() / "layer"
        said = self.up("--keep", layer)
        self.assertEqual(said, {"name": "box", "ports": [], "cwd": str(self.dir)})
        have_exited = self.watch_processes()
        self.run_in("echo one >file; mkfifo /tmp/f")
        script = "trap 'echo two >>file; exit' TERM; echo >/tmp/f; while :; do sleep 0.05; done"
        self.run_in(f'sh -c "{script}" >/dev/null 2>&1 & cat /tmp/f')
        self.succeed("down", "--grace=100", "box")
        self.assertTrue(have_exited())
        self.assertEqual(os.listdir(self.root) + os.listdir(self.dir), [])
        self.assertEqual(self.output("cat", "file", flags=["--layer", layer]), "one\ntwo\n")

    def test_down_kills_after_the_grace_and_says_what_it_dropped(self):
        self.up()
        deaf = self.spawn("trap '' TERM; echo >file; echo ready; exec sleep 1000")
        result = self.picket("down", "box", "--grace", "50ms")
        self.assertEqual((result.returncode, deaf.wait()), (0, 137))
        self.assertIn("dropped 1 change", result.stderr)
        self.assertIn("does not exist", self.picket("down", "box").stderr)

    def test_nothing_that_the_guest_kills_ends_it(self):
        self.up("--", "sleep", "1000")
        self.assertEqual(self.commands(), ["sleep 1000"])
        self.assertEqual(self.sh("kill -9 1 -1; kill -STOP 1; kill -9 $$").returncode, 137)
        wait_until(lambda: self.commands() == [], "all have gone")
        self.assertEqual(self.run_in("echo alive"), "alive\n")

    def test_a_failed_start_names_the_cause_and_leaves_nothing(self):
        cases = {
            ("--", "absent"): (127, "absent: command not found"),
            ("--", "/etc"): (126, "Permission denied"),
            ("--cwd", "/absent"): (125, "cannot enter /absent"),
            ("--owner-fd", "9"): (125, "not open"),
            ("--idle-timeout", "soon"): (125, "--idle-timeout"),
            ("--name", "other"): (125, "no --name"),
        }
        for flags, (status, cause) in cases.items():
            result = self.picket("up", "box", *flags)
            self.assertEqual((result.returncode, cause in result.stderr), (status, True), result)
            self.assertEqual(self.names(), [])
        self.assertIn("needs a name", self.picket("up", "--", "true").stderr)
        self.up()
        self.assertIn("it is taken", self.picket("up", "box").stderr)
        self.run_in("true")

    def test_it_keeps_none_of_its_callers_descriptors_and_ends_with_its_owner(self):
        reading, writing = os.pipe()
        with open(writing) as owner:
            self.up("--owner-fd", str(reading), pass_fds=[reading, writing])
            os.close(reading)
            have_exited = self.watch_processes()
            self.run_in("true")
            owner.close()
        wait_until(have_exited, "it has ended")
        self.assertEqual(self.names(), [])

    def test_it_ends_when_idle_but_not_while_a_command_runs(self):
        self.up("--idle-timeout", "100ms", name="forgotten")
        wait_until(lambda: self.names() == [], "it has ended")
        for seconds in (0.5, 5, 50):  # until the command is quick enough to find it
            self.up("--idle-timeout", str(seconds))
            result = self.sh(f"sleep {seconds * 1.5}; echo done")
            if result.returncode == 0:
                break
            wait_until(lambda: self.names() == [], "it has ended")
        self.assertEqual(result.stdout, "done\n")
        wait_until(lambda: self.names() == [], "it has ended", timeout=100)

    def test_sigterm_takes_it_down_and_sigkill_leaves_its_name_free(self):
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.up()
            have_exited = self.watch_processes()
            os.kill(self.state()["pid"], number)
            wait_until(have_exited, "it has ended")
        self.assertIn("had been killed", self.picket("down", "box").stderr)
        self.assertEqual(self.names(), [])

    def test_an_endless_log_does_not_hold_a_command(self):
        self.up()
        process = self.spawn("echo ready; read x; echo $x")
        os.truncate(self.root / "box/log", 1 << 42)
        self.assertEqual(process.communicate("done\n", timeout=60), ("done\n", ""))
        os.truncate(self.root / "box/log", 0)

    def test_callers_that_are_not_served_do_not_block_the_launcher(self):
        self.up()
        self.succeed("pause", "box")
        for _ in range(900):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as caller:
                caller.connect(str(self.root / "box/control"))
        for _ in range(3):
            self.succeed("update", "box", "--no-net", timeout=30)
        self.succeed("resume", "box")
        self.assertEqual(self.run_in("echo served"), "served\n")

    def test_a_run_without_a_name_is_kept_from_the_states(self):
        self.root = self.dir / "state"
        self.succeed("do", "--rw=.", "sh", "-c", "! mkdir state")
        self.up()
        script = "ls -A state; ! mkdir state/planted"
        for flag in ("--rw=.", "--ro=."):
            self.assertEqual(self.succeed("do", flag, "sh", "-c", script), "")
        self.assertIn("its --root", self.picket("do", "--rw=state/box", "true").stderr)
        options = {"env": ENV | {"XDG_RUNTIME_DIR": str(self.dir)}}
        self.succeed("do", "--rw=.", "sh", "-c", "! mkdir picket", **options)
        (self.dir / "picket/other").mkdir(parents=True)
        self.assertEqual(self.succeed("do", "--ro=.", "ls", "-A", "picket", **options), "")

    def test_ports_are_chosen_or_put_on_a_unix_socket(self):
        path = self.dir / ("long" * 20) / "Web.sock"
        path.parent.mkdir()
        os.chown(path.parent, self.uid, -1)
        chosen, named = self.up("--rw", ".", "-p", "0:80", "-p", f"{path}:80")["ports"]
        self.assertEqual(self.state()["ports"], [chosen, named])
        self.assertEqual((chosen["guest"], chosen["address"]), (80, "127.0.0.1"))
        self.assertEqual((named["path"], path.stat().st_mode & 0o777), (str(path), 0o600))
        self.spawn(f"exec python3 -c '{ECHO}'", "--user=0")
        self.assertNotEqual(self.sh(f"rm {path}").returncode, 0)
        directory = os.open(path.parent, os.O_PATH)
        self.addCleanup(os.close, directory)
        places = {socket.AF_INET: ("127.0.0.1", chosen["host"])}
        places[socket.AF_UNIX] = f"/proc/self/fd/{directory}/Web.sock"
        for family, place in places.items():
            with socket.socket(family) as client:
                client.connect(place)
                client.sendall(b"word")
                self.assertEqual(client.recv(99), b"WORD")
        self.succeed("down", "box")
        self.assertFalse(path.exists())
        said = self.do("true", flags=["-p", "0:53/udp"]).stderr
        self.assertRegex(said, r"port 53/udp is published on 127.0.0.1:[1-9]\d+\n")

    def test_limits_change_and_stats_follow(self):
        self.up()
        hog = "python3 -c \"data = b'x' * (150 << 20); print('ready', flush=True); input()\""
        process = self.spawn(f"exec {hog}")
        data = json.loads(self.succeed("stats", "box"))["data"]
        self.assertTrue(150 << 20 < data["memory"]["usage"]["usage"] < 250 << 20, data)
        self.assertGreater(data["cpu"]["usage"]["total"], 0)
        self.assertEqual(data["pids"], {"current": 1, "limit": 8192})
        self.succeed("update", "box", "--memory", "100M", "--pids", "3", "--cpus", "1")
        self.assertEqual(process.wait(), 137)
        self.assertIn("for passing the sandbox's --memory", process.stderr.read())
        seen = self.run_in("cd /sys/fs/cgroup; cat memory.max pids.max")
        self.assertEqual(seen.split(), [str(100 << 20), "3"])
        for child in children_of(self.state()["pid"]):
            if Path(f"/proc/{child}/comm").read_text() == "picket-sentry\n":
                self.assertEqual(len(os.sched_getaffinity(child)), 1)
        self.assertEqual(self.state()["limits"]["pids"], 3)
        for _ in range(2):
            result = self.sh("exec >&- 2>&-; sleep 1000 & sleep 1000 & sleep 1000 &")
            self.assertIn("a higher --pids", result.stderr)
            self.succeed("kill", "box")
            wait_until(lambda: self.commands() == [], "all have gone")
        self.succeed("update", "box", "--memory", "-1")
        self.run_in(hog, input="\n")
        self.assertIn("a whole number", self.picket("update", "box", "--cpus=0.5").stderr)
        self.assertIn("only the limits", self.picket("update", "box", "--cpu-share=5").stderr)

    def test_many_sandboxes_run_many_commands_at_once(self):
        """PICKET_FULL_SIZE=1 makes it 200 sandboxes of 50 commands."""
        boxes, commands = (200, 50) if os.environ.get("PICKET_FULL_SIZE") else (4, 10)
        names = [f"box{number}" for number in range(boxes)]

        def use(name):
            self.up("-e", f"BOX={name}", name=name)
            for number in range(commands):
                script = f"read x; echo $BOX $x; echo {number} >&2; >/tmp/{number}; exit {number}"
                result = self.sh(script, name=name, input=f"in{number}\n", timeout=600)
                seen = (result.returncode, result.stdout, result.stderr)
                self.assertEqual(seen, (number, f"{name} in{number}\n", f"{number}\n"))
            self.assertEqual(self.run_in("ls /tmp | grep -c ^[0-9]", name=name), f"{commands}\n")
            self.assertEqual(self.commands(name), [])

        with ThreadPoolExecutor(boxes) as pool:
            list(pool.map(use, names))
            waiting = [
                self.spawn("echo ready; read x; echo $x", name=names[0]) for _ in range(commands)
            ]
            for number, process in enumerate(waiting):
                self.assertEqual(process.communicate(f"{number}\n"), (f"{number}\n", ""))
            pids = [self.state(name)["pid"] for name in names]
            pids += [child for pid in pids for child in children_of(pid)]
            list(pool.map(lambda name: self.succeed("down", name), names))
        self.assertEqual(os.listdir(self.root), [])
        alive = subprocess.run(["ps", "-o", "stat=,comm=", *map(str, pids)], capture_output=True)
        self.assertNotRegex(alive.stdout, rb"(?m)^[^Z].* picket")


class LifeWithoutRoot(AsOrdinaryUser, Life):
    def test_names_need_no_runtime_directory(self):
        script = """mount -t tmpfs none /tmp; cd /; cp /proc/self/fd/0 /tmp/p; chmod +x /tmp/p
            picket() { setpriv --reuid=$0 --regid=$0 --clear-groups /tmp/p "$@"; }
            picket up box --ro /tmp; trap 'picket down box' EXIT
            picket exec box ls -A /tmp/picket-$0; XDG_RUNTIME_DIR=/root picket list -q
            picket down box; trap - EXIT; chown 0 /tmp/picket-$0; picket up box"""
        with open(self.binary) as binary:
            command = ["unshare", "--mount", "sh", "-ec", script, str(self.uid)]
            result = subprocess.run(command, stdin=binary, env=ENV, capture_output=True, text=True)
        self.assertEqual(result.stdout, "box\n", result.stderr)
        self.assertIn("not a directory that is yours alone", result.stderr)


class Pausing(AsOrdinaryUser, LiveTest):
    def test_nothing_runs_until_it_is_resumed(self):
        self.up("--rw", ".")
        busy = self.spawn("echo ready; while :; do /bin/echo >>count; done & while :; do :; done")
        count = self.dir / "count"
        for _ in range(3):
            size = count.stat().st_size if count.exists() else 0
            wait_until(lambda was=size: count.exists() and count.stat().st_size > was, "it counts")
            self.succeed("pause", "box")
            before = (count.stat().st_size, json.loads(self.succeed("stats", "box"))["data"]["cpu"])
            self.assertEqual(self.state()["status"], "paused")
            self.assertIn("paused", self.sh("true").stderr)
            after = (count.stat().st_size, json.loads(self.succeed("stats", "box"))["data"]["cpu"])
            self.assertEqual(after[0], before[0])
            self.assertLessEqual(after[1]["usage"]["total"], before[1]["usage"]["total"] + 6e7)
            self.succeed("resume", "box")
        self.assertIsNone(busy.poll())
        self.succeed("pause", "box")
        self.succeed("down", "box")
        self.assertEqual(busy.wait(), 143)
