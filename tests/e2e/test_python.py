"""The Python library, from the source tree, on the built program."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from harness import PICKET, ROOT, SandboxTest, wait_until

sys.path.insert(0, str(ROOT / "python"))
import picket  # noqa: E402


def is_up(name):
    return name in subprocess.check_output([PICKET, "list", "--quiet"], text=True).split()


class LibraryTest(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.enterContext(patch.dict(os.environ, PICKET_BINARY=str(PICKET)))

    def sandbox(self, **options):
        return self.enterContext(picket.Sandbox(workdir=self.dir, **options))

    def assert_nothing_runs(self, box, program):
        wait_until(lambda: box.run(["pgrep", "-x", program]).status == 1, f"no {program} is left")


class Commands(LibraryTest):
    def setUp(self):
        super().setUp()
        self.box = self.sandbox(env={"A": "of the sandbox"})

    def test_a_result_has_the_status_and_both_streams(self):
        result = self.box.run("echo $A $B; echo é >&2; exit 3", env={"B": "of the\ncommand"})
        self.assertEqual((result.status, result.reason), (3, "exited"))
        self.assertEqual((result.stdout, result.stderr), ("of the sandbox of the command\n", "é\n"))
        with self.assertRaisesRegex(picket.CommandFailed, "status 3.*é") as caught:
            result.check()
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).result, result)

    def test_each_ending_has_its_reason(self):
        def ending(command, **options):
            result = self.box.run(command, **options)
            return result.status, result.reason, result.error

        self.assertEqual(ending("exit 124", timeout=600), (124, "exited", None))
        self.assertEqual(ending("exit 125"), (125, "exited", None))
        self.assertEqual(ending("setsid sleep 99 & sleep 99", timeout=0.2), (124, "timeout", None))
        self.assert_nothing_runs(self.box, "sleep")
        self.assertEqual(ending("kill -TERM $$"), (143, "signal", None))
        self.assertEqual(ending(["absent"]), (127, "not_started", "ENOENT"))
        self.assertEqual(ending(["/etc/passwd"]), (126, "not_started", "EACCES"))

    def test_notices_are_apart_from_the_output(self):
        with self.assertLogs("picket") as logs:
            result = self.box.run(["bash", "-c", "exec 2>/dev/null; : <>/dev/tcp/198.51.100.7/81"])
        self.assertEqual((result.stderr, len(result.notices)), ("", 1))
        self.assertIn("--net", result.explained(""))
        self.assertIn("--net", logs.output[0])

    def test_users_are_the_sandboxs_own(self):
        add = "echo late:x:4321:4322::/: >>/etc/passwd; echo more:x:77:late >>/etc/group"
        self.box.run(add, user="root").check()
        self.assertEqual(self.box.run("id -u; id -G", user="late").stdout, "4321\n4322 77\n")
        self.box.files.write("/tmp/file", "", user="late")
        self.assertEqual(self.box.run("stat -c %u /tmp/file").stdout, "4321\n")

    def test_a_list_is_no_script(self):
        words = ["$A;", "", "--timeout=1", "x" * 100_000]
        self.assertEqual(self.box.run(["printf", "%s|", *words]).stdout, "|".join([*words, ""]))

    def test_input_and_output_of_any_size_do_not_block_each_other(self):
        data = os.urandom(3 << 20)
        self.assertEqual(self.box.run("cat", input=data).stdout_bytes, data)
        self.assertEqual(self.box.run("true", input=data).status, 0)
        self.assertEqual(self.box.run("cat").stdout, "")

    def test_the_cap_keeps_the_end_and_the_callback_gets_all(self):
        pieces = []
        result = self.box.run("yes é | head -n 99999", max_output=6, on_output=pieces.append)
        self.assertEqual((result.stdout, result.truncated), ("é\né\n", True))
        self.assertEqual("".join(pieces), "é\n" * 99999)

    def test_an_error_in_the_callback_ends_the_command(self):
        with self.assertRaises(ZeroDivisionError):
            self.box.run("echo; sleep 99", on_output=lambda _: 1 / 0)
        self.assert_nothing_runs(self.box, "sleep")

    def test_what_is_left_running_holds_nothing_up_and_can_still_print(self):
        self.box.run("(until [ -e go ]; do echo; done; seq 99999 && touch done) &").check()
        self.box.files.write("go", "")
        wait_until(lambda: self.box.run("test -e done").status == 0, "it has printed all")

    def test_a_background_process_takes_input_and_signals(self):
        script = "trap 'echo caught' USR1; while read -r x || [ $? -gt 128 ]; do echo got $x; done"
        shell = self.box.start(["bash", "-c", script])
        shell.write("one\n")
        shell.wait_for("got one", 60)
        self.assertRaises(TimeoutError, shell.wait, 0.01)
        shell.send_signal(signal.SIGUSR1)
        wait_until(lambda: shell.write("more\n") or "caught" in shell.stdout, "it is caught")
        shell.close_stdin()
        self.assertEqual(shell.wait(60).status, 0)
        self.assertRaises(BrokenPipeError, shell.write, "late")
        self.assertRaises(picket.CommandFailed, shell.wait_for, "never")

    def test_kill_ends_its_tree_and_no_other(self):
        other, doomed = self.box.start("cat"), self.box.start("setsid sleep 99 & echo up; wait")
        doomed.wait_for("up", 60)
        doomed.kill()
        self.assertEqual(doomed.wait(60).status, 137)
        self.assert_nothing_runs(self.box, "sleep")
        self.assertIsNone(other.poll())

    def test_a_terminal_has_a_size_and_ctrl_c(self):
        shell = self.box.start("stty size; while read x; do stty size; done", terminal=(30, 99))
        shell.wait_for("30 99", 60)
        shell.resize(40, 111)
        wait_until(lambda: shell.write("\n") or "40 111" in shell.stdout, "it has the new size")
        shell.write("\x03")
        self.assertEqual(shell.wait(60).status, 130)

    def test_threads_get_their_own_results_and_leave_no_descriptor(self):
        self.box.run("true")
        picket.binary.exec_servers.forget()
        before = len(os.listdir("/proc/self/fd"))
        with ThreadPoolExecutor(16) as pool:
            results = pool.map(lambda n: self.box.run("cat", input=str(n)).stdout, range(200))
            self.assertEqual(list(results), [str(n) for n in range(200)])
        picket.binary.exec_servers.forget()
        wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before, "all are closed")

    def test_commands_go_on_past_the_life_of_one_server(self):
        for n in range(6):
            result = self.box.run(["sh", "-c", f"echo {n} $#", *["x" * 100000] * 11])
            self.assertEqual(result.stdout, f"{n} 10\n")

    def test_mistakes_are_named(self):
        self.assertRaisesRegex(TypeError, "timeot", self.box.run, "true", timeot=1)
        self.assertRaisesRegex(ValueError, "A=B", self.box.run, "true", env={"A=B": ""})
        self.assertRaisesRegex(ValueError, "null", self.box.run, "a\0b")
        self.assertRaisesRegex(TypeError, "memroy", picket.Sandbox, memroy="1G")
        self.assertRaisesRegex(picket.PicketError, "memory.*lots", picket.Sandbox, memory="lots")
        self.box.close()
        self.assertRaisesRegex(picket.PicketError, self.box.name, self.box.run, "true")


class FilesAndChanges(LibraryTest):
    def test_files_fail_as_open_does(self):
        files = self.sandbox(user=1000).files
        files.write("/tmp/a/b:c", "é\r\n")
        self.assertEqual(files.read("/tmp/a/b:c"), "é\r\n")
        self.assertRaisesRegex(FileNotFoundError, "absent", files.read, "absent")
        self.assertRaises(IsADirectoryError, files.read, "/tmp/a")
        self.assertRaises(PermissionError, files.write, "/etc/passwd", "")
        self.assertRaises(picket.FileTooLarge, files.read, "/tmp/a/b:c", max_size=3)

    def test_trees_go_in_and_out(self):
        box, source, target = self.sandbox(), self.make_dir(), self.make_dir()
        self.make_file(source / "file", "text")
        box.files.upload(source, "/tmp/tree")
        box.files.download("/tmp/tree", target / "a:b")
        self.assertEqual((target / "a:b/file").read_text(), "text")

    def test_only_what_was_reviewed_is_applied(self):
        file = self.make_file(self.dir / "a.py", "old\n")
        box = self.sandbox(cow={".": "/src"})
        self.assertFalse(box.diff())
        box.files.write("/src/a.py", "new\n")
        diff = box.diff()
        self.assertEqual([(c.path, c.status) for c in diff.changes], [("a.py", "modified")])
        self.assertIn("-old\n+new\n", diff.patch)
        box.run("echo more >>a.py").check()
        self.assertRaises(picket.PicketError, box.apply, reviewed=diff)
        self.assertEqual(file.read_text(), "old\n")
        box.apply()
        self.assertEqual(file.read_text(), "new\nmore\n")


class Life(LibraryTest):
    def owner(self, then):
        """Another Python, which has made a sandbox."""
        code = f"import os, sys, picket\nwith picket.Sandbox() as box:\n    {then}"
        environment, pipe = os.environ | {"PYTHONPATH": str(ROOT / "python")}, subprocess.PIPE
        process = subprocess.Popen(
            [sys.executable, "-uBc", code], cwd=self.dir, env=environment, stdin=pipe, stdout=pipe
        )
        self.enterContext(process)
        return process, process.stdout.readline().decode().strip()

    def test_it_ends_with_its_process_though_a_fork_lives_on(self):
        process, name = self.owner(
            "box.start('sleep 99'); os.fork() and print(box.name); os.read(0, 1)"
        )
        self.assertTrue(is_up(name))
        process.kill()
        wait_until(lambda: not is_up(name), "it is down")

    def test_a_fork_can_use_it_and_does_not_end_it(self):
        then = "os.fork() or sys.exit(box.run('exit 7').status); print(os.wait()[1] >> 8,"
        self.assertEqual(self.owner(f"{then} box.run('echo up').stdout)")[1], "7 up")

    def test_signals_that_the_caller_ignores_reach_a_command(self):
        then = (
            "import signal; signal.signal(2, signal.SIG_IGN); print(box.run('kill -2 $$').status)"
        )
        self.assertEqual(self.owner(then)[1], "130")

    def test_a_detached_one_stays_and_is_found_by_name(self):
        with picket.Sandbox(workdir=self.dir, detach=True) as box:
            self.addCleanup(box.close)
            box.files.write("note", "kept")
        with picket.Sandbox.attach(box.name) as again:
            self.assertEqual(again.files.read("note"), "kept")
        box.close()
        self.assertRaisesRegex(picket.PicketError, box.name, picket.Sandbox.attach, box.name)

    def test_variables_are_on_no_command_line(self):
        secret = os.urandom(8).hex()
        box = self.sandbox(env={"KEY": secret})
        box.start("echo $KEY$MORE; cat", env={"MORE": secret}).wait_for(secret * 2, 60)
        self.assertEqual(subprocess.run(["pgrep", "-f", secret]).returncode, 1)

    def test_a_port_is_published_on_a_free_one(self):
        self.make_file(self.dir / "page", "served")
        box = self.sandbox(publish=8000)
        box.start("python3 -um http.server").wait_for("Serving", 60)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.assertEqual(opener.open(f"http://127.0.0.1:{box.port(8000)}/page").read(), b"served")
        self.assertRaisesRegex(picket.PicketError, "publish=81", box.port, 81)

    def test_limits_and_pauses_reach_it(self):
        box = self.sandbox()
        box.set_limits(memory="100M")
        result = box.run(["python3", "-c", "x = b'x' * (400 << 20); import time; time.sleep(99)"])
        self.assertEqual((result.status, result.reason), (137, "memory"))
        box.set_network()
        box.pause()
        self.assertEqual(box.state()["status"], "paused")
        self.assertRaisesRegex(picket.PicketError, "paused", box.run, "true", user="root")
        box.resume()
        self.assertTrue(box.stats())


class Snapshots(LibraryTest):
    def test_copies_go_their_own_ways_and_a_rollback_goes_back(self):
        box = self.sandbox(cow={".": "/src"})
        box.run("echo first >note; sleep 999 >/dev/null 2>&1 &").check()
        saved = box.snapshot()
        one, two = (self.enterContext(copy) for copy in box.fork(2))
        one.files.write("note", "one\n")
        box.run("rm note; pkill sleep").check()
        box.rollback(saved)
        again = self.sandbox(cow={".": "/src"}, snapshot=saved)
        seen = [each.run("cat note; pgrep -c sleep").stdout for each in (one, two, box, again)]
        self.assertEqual(seen, ["one\n1\n", *["first\n1\n"] * 3])
        one.close()
        self.assertEqual((is_up(one.name), is_up(two.name)), (False, True))


class Asyncio(LibraryTest):
    def test_commands_run_side_by_side_and_call_back_on_the_loop(self):
        async def main():
            async with picket.AsyncSandbox(workdir=self.dir) as box:
                loops = set()
                script = "touch $N; until set -- *; [ $# = 40 ]; do sleep 0.5; done; echo $N"
                runs = [
                    box.run(
                        script,
                        env={"N": str(n)},
                        timeout=100,
                        on_output=lambda _: loops.add(asyncio.get_running_loop()),
                    )
                    for n in range(40)
                ]
                results = await asyncio.gather(*runs)
                self.assertEqual([int(result.stdout) for result in results], list(range(40)))
                self.assertEqual(loops, {asyncio.get_running_loop()})
                self.assertEqual(len((await box.diff()).changes), 40)
                return box.name

        self.assertFalse(is_up(asyncio.run(main())))

    def test_cancelling_kills_the_command(self):
        box = self.sandbox()

        async def main():
            started = asyncio.Event()
            run = picket.AsyncSandbox.of(box).run(
                "echo; sleep 99", on_output=lambda _: started.set()
            )
            task = asyncio.create_task(run)
            await started.wait()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

        asyncio.run(main())
        self.assert_nothing_runs(box, "sleep")
