"""However `picket do` ends, it ends, and --keep and --report are written."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from harness import ENV, PICKET, AsOrdinaryUser, SandboxTest, wait_until
from host import Processes, children_of, signal_all, status_of

WORK = "echo work >/var/result; echo more >here; chmod 600 old; mv /etc/skel /etc/moved"


class Endings(SandboxTest):
    def setUp(self):
        super().setUp()
        self.outside = self.make_dir()
        self.layer, self.report = self.outside / "layer", self.outside / "report"
        self.root = f"--root={self.outside}/state"
        self.flags = ["--user=0", self.root, f"--keep={self.layer}", f"--report={self.report}"]
        self.make_file(self.dir / "old", "old\n")

    def working(self, *flags, then="sleep 1000", **options):
        script = f"{WORK}; echo ready; {then}"
        return self.start_script(script, flags=[*self.flags, *flags], **options)

    def picket(self, *argv):
        command = [*getattr(self, "as_user", [PICKET]), self.root, *argv]
        subprocess.run(command, check=True, timeout=60)

    def assert_saved(self, status, reason):
        report = json.loads(self.report.read_text())
        self.assertEqual((report["exit"]["status"], report["exit"]["reason"]), (status, reason))
        self.assertEqual(report["files"]["sandbox"]["/var/result"], "written")
        seen = self.output("cat", "/var/result", "here", flags=["--layer", self.layer])
        self.assertEqual(seen, "work\nmore\n")

    def test_kill_returns_once_all_is_saved(self):
        process = self.working("--name=job")
        self.picket("kill", "job", "KILL")
        self.assert_saved(137, "signal")
        self.assertEqual(process.wait(60), 137)

    def test_delete_force_saves_even_if_picket_is_stopped(self):
        process = self.working("--name=job")
        process.send_signal(signal.SIGSTOP)
        self.picket("delete", "--force", "job")
        self.assert_saved(137, "signal")
        self.assertEqual(list(self.outside.glob("state/*")), [])

    def test_a_signal_to_every_host_process_runs_the_guests_handler(self):
        then = "trap 'echo handled; exit 3' TERM; trap '' HUP; echo trapped; sleep 1000 & wait"
        process = self.working("--timeout=1h", "--memory=1G", then=then)
        self.assertEqual(process.stdout.readline(), "trapped\n")
        pids = Processes(process.pid).all
        for number in (signal.SIGHUP, signal.SIGCONT, signal.SIGTERM):
            signal_all(reversed(pids), number)
        self.assertEqual((process.wait(60), process.stdout.read()), (3, "handled\n"))
        self.assert_saved(3, "exited")

    def test_more_signals_do_not_cut_the_saving_short(self):
        process = self.working(then="head -c 50M /dev/urandom >large; echo full; exec sleep 1000")
        self.assertEqual(process.stdout.readline(), "full\n")
        wait_until(lambda: process.terminate() or process.poll() is not None, "it has ended")
        self.assert_saved(143, "signal")

    def test_timeout_holds_when_nobody_reads_stderr(self):
        for flags, then in (([], "yes >&2"), (["--strace"], "while :; do cd .; done")):
            with self.subTest(flags):
                self.setUp()
                process = self.working("--timeout=3", *flags, then=then, stderr=self.full_later())
                self.assertEqual(process.wait(60), 124)
                self.assert_saved(124, "timeout")

    def full_later(self):
        read_end, write_end = os.pipe()
        self.addCleanup(os.close, read_end)
        self.addCleanup(os.close, write_end)
        return write_end

    def test_timeout_holds_when_a_helper_is_killed(self):
        process = self.working("--timeout=3", "--memory=1G")
        for pid in children_of(process.pid):
            if status_of(pid)["Name"] not in ("picket-sentry", "picket-gofer"):
                os.kill(pid, signal.SIGKILL)
        self.assertEqual(process.wait(60), 124)
        self.assert_saved(124, "timeout")

    def test_timeout_and_kill_hold_and_lose_nothing_when_the_helpers_are_stopped(self):
        for flag, ending in (("--timeout=3", (124, "timeout")), ("--name=job", (137, "signal"))):
            with self.subTest(flag):
                self.setUp()
                process = self.working(flag)
                gofer = Processes(process.pid).gofer
                for pid in set(children_of(process.pid)) - {gofer}:
                    os.kill(pid, signal.SIGSTOP)
                if flag == "--name=job":
                    self.picket("kill", "job", "KILL")
                self.assertEqual(process.wait(60), ending[0])
                self.assert_saved(*ending)

    def test_timeout_holds_when_nobody_reads_the_report(self):
        os.mkfifo(self.report)
        os.chown(self.report, self.uid, -1)
        fifo = os.open(self.report, os.O_RDWR | os.O_NONBLOCK)
        self.addCleanup(os.close, fifo)
        os.write(fifo, bytes(1 << 20))
        result = self.do("sleep", "100", flags=[*self.flags, "--timeout=0.2"])
        self.assertEqual(result.returncode, 124)
        self.assertIn(f"--report {self.report}:", result.stderr)

    def test_a_killed_program_does_not_wait_for_a_peer_that_reads_nothing(self):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        serve = "import socket; s = socket.create_server(('', 8080)); print(flush=True)\n"
        serve += "s.accept()[0].sendall(bytes(50 << 20))"
        process = self.start("python3", "-c", serve, flags=["--timeout=3", "-p", f"{port}:8080"])
        process.stdout.readline()
        with socket.create_connection(("127.0.0.1", port)) as peer:
            self.assertEqual(process.wait(60), 124)
            self.assertNotIn("reset 1 of", process.stderr.read())  # said when the relay gives up
            with self.assertRaises(ConnectionResetError):
                while peer.recv(1 << 20):
                    pass

    def test_a_signal_before_the_program_has_started_is_no_failure_to_start(self):
        process = self.start("sleep", "100", flags=self.flags)
        while not (self.layer / "layer.tar").exists():  # signals are blocked by then
            self.assertIsNone(process.poll())
        process.terminate()
        self.assertEqual((process.wait(60), process.stderr.read()), (143, ""))
        self.assertEqual(json.loads(self.report.read_text())["exit"]["reason"], "signal")
        self.assertTrue((self.layer / "layer.json").exists())

    def test_the_death_of_the_gofer_or_the_template_ends_the_run_and_loses_no_write(self):
        for name in ("gofer", "stub template"):
            with self.subTest(name):
                self.setUp()
                process = self.working()
                found = Processes(process.pid)
                stubs = Path(f"/proc/{found.sentry}/task/{found.sentry}/children").read_text()
                os.kill(found.gofer if name == "gofer" else int(stubs.split()[0]), signal.SIGKILL)
                self.assertEqual(process.wait(60), 125)
                self.assertIn(f"the {name} was killed", process.stderr.read())
                self.assert_saved(125, "picket_failed")

    def test_the_death_of_the_sentry_is_reported(self):
        process = self.working()
        os.kill(Processes(process.pid).sentry, signal.SIGKILL)
        self.assertEqual(process.wait(60), 125)
        self.assertIn("no layer was saved", process.stderr.read())
        self.assertFalse(json.loads(self.report.read_text())["complete"])

    def test_a_moved_directory_that_cannot_be_read_loses_nothing_else(self):
        (self.dir / "tree/closed").mkdir(0o700, parents=True)
        (self.dir / "tree/closed/secret").touch()
        self.output("sh", "-c", f"mv tree moved; {WORK}", flags=self.flags)
        self.assert_saved(0, "exited")

    def test_the_memory_limit_loses_no_write(self):
        hog = "head -c 60M /dev/urandom >large; python3 -c 'b\"x\" * (200 << 20)'"
        result = self.do("sh", "-c", f"{WORK}; {hog}", flags=[*self.flags, "--memory=128M"])
        self.assertEqual(result.returncode, 137, result.stderr)
        self.assert_saved(137, json.loads(self.report.read_text())["exit"]["reason"])
        self.assertGreater((self.layer / "layer.tar").stat().st_size, 60 << 20)


class EndingsWithoutRoot(AsOrdinaryUser, Endings):
    platforms = ("systrap",)


class DroppedWrites(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.home = self.make_dir()
        self.inbox = self.dir / "inbox"
        self.shell("mkdir inbox; echo only copy >inbox/f; echo old >old", flags=["--rw=."])

    def notice(self, script, *flags):
        flags = ["--env=HOME=/home/guest", *flags]
        result = self.do("sh", "-ec", script, flags=flags, env=ENV | {"HOME": str(self.home)})
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stderr

    def test_one_line_counts_them_and_names_the_flags(self):
        self.assertEqual(
            self.notice("echo >a; mkdir d; echo >d/b; rm old; echo >gone; rm gone; echo >~/c"),
            f"picket: dropped 4 changes under {self.dir}; keep them with --rw PATH or --keep DIR\n",
        )
        self.assertIn("dropped 1 change under", self.notice("echo >>old"))
        self.assertIn("1 change under /home/guest;", self.notice("echo >a", "--cwd=/home/guest"))

    def test_nothing_is_said_if_nothing_there_is_dropped(self):
        self.assertEqual(self.notice("cat old; echo >/tmp/a; echo >~/a; echo >a; rm a"), "")
        self.assertEqual(self.notice("echo >a", "--quiet"), "")
        self.assertEqual(self.notice("echo >inbox/a; rm inbox/f", "--rw=inbox"), "")
        self.assertEqual(self.notice("echo >a", f"--keep={self.home}/layer"), "")
        self.assertEqual(self.notice("cat a", f"--layer={self.home}/layer"), "")

    def test_a_file_that_is_moved_off_the_host_is_saved(self):
        for target, flags in (("done", []), ("/home/guest/done", ["--quiet"])):
            with self.subTest(target):
                self.make_file(self.inbox / "f", "only copy\n")
                script = f"mkdir {target}; mv inbox/f {target}/"
                (layer,) = re.findall(r"--layer (.*)\n", self.notice(script, "--rw=inbox", *flags))
                self.assertEqual(Path(layer).parent, self.home / ".local/state/picket/saved")
                self.assertEqual(list(self.inbox.iterdir()), [])
                saved = self.output("cat", f"{target}/f", flags=["--layer", layer])
                self.assertEqual(saved, "only copy\n")

    def test_so_is_one_that_is_copied_and_then_replaced(self):
        script = "cp inbox/f backup; echo new >inbox/t; mv inbox/t inbox/f"
        (layer,) = re.findall(r"--layer (.*)\n", self.notice(script, "--rw=inbox"))
        self.assertEqual(self.output("cat", "backup", flags=["--layer", layer]), "only copy\n")

    def test_so_is_one_that_is_moved_to_a_temporary_directory(self):
        places = ("/tmp", "/var/tmp", "/run/lock", "/dev/shm", "/scratch/a/b")
        for place in places:
            with self.subTest(place):
                self.make_file(self.inbox / "f", "only copy\n")
                script = f"mkdir -p {place}; mv inbox/f {place}/g; echo unlike >{place}/other"
                notice = self.notice(script, "--rw=inbox", "--tmpfs=/scratch", "--quiet")
                self.assertIn("1 temporary file under /picket-saved;", notice)
                (layer,) = re.findall(r"--layer (.*)\n", notice)
                saved = self.output("grep", "-r", "", "/picket-saved", flags=["--layer", layer])
                self.assertEqual(saved, f"/picket-saved{place}/g:only copy\n")

    def test_keep_takes_such_a_file_too_even_if_it_has_grown(self):
        layer = self.home / "layer"
        script = "mv inbox/f /tmp; echo more >>/tmp/f; ln /tmp/f /tmp/g; echo a >a"
        self.assertIn("/picket-saved", self.notice(script, "--rw=inbox", f"--keep={layer}"))
        saved = self.output("cat", "a", "/picket-saved/tmp/f", flags=["--layer", layer])
        self.assertEqual(saved, "a\nonly copy\nmore\n")

    def test_a_tree_too_deep_to_record_loses_no_other_copy(self):
        deep = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"
        script = f'mv inbox/f /tmp; cd /tmp; python3 -c "{deep}"'
        (layer,) = re.findall(r"--layer (.*)\n", self.notice(script, "--rw=inbox"))
        saved = self.output("cat", "/picket-saved/tmp/f", flags=["--layer", layer])
        self.assertEqual(saved, "only copy\n")

    def test_ordinary_temporary_files_are_not_saved(self):
        self.assertEqual(self.notice("cp inbox/f /tmp", "--rw=inbox"), "")
        self.assertEqual(self.notice("rm inbox/f; echo unlike >/tmp/a; >/tmp/f", "--rw=inbox"), "")
        self.assertEqual(list(self.home.iterdir()), [])

    def test_a_symlink_left_in_the_state_directory_is_not_followed(self):
        outside, state = self.make_dir(), self.home / ".local"
        script = f"ln -s {outside} {state}/state; mv inbox/f moved"
        (layer,) = re.findall(r"--layer (.*)\n", self.notice(script, "--rw=inbox", f"--rw={state}"))
        self.addCleanup(shutil.rmtree, layer)
        self.assertEqual(list(outside.iterdir()), [])
        self.assertEqual(self.output("cat", "moved", flags=["--layer", layer]), "only copy\n")

    def test_removing_its_own_temporary_files_saves_nothing(self):
        notice = self.notice("echo >inbox/t; rm inbox/t; echo >a", "--rw=inbox")
        self.assertIn("dropped 1 change", notice)
        self.assertEqual(list(self.home.iterdir()), [])


class DroppedWritesWithoutRoot(AsOrdinaryUser, DroppedWrites):
    pass
