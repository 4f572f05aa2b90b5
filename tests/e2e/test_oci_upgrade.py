"""Sandboxes that another binary started, which $PICKET_OLDER may name."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import ENV, PICKET, AsOrdinaryUser, SandboxTest, wait_until
from oci import WAITING, Container, EngineTest


class Upgrade(EngineTest):
    binary = PICKET

    def picket_command(self, *arguments):
        return [self.binary, *super().picket_command(*arguments)[1:]]

    def setUp(self):
        super().setUp()
        self.binary = Path(shutil.copy(os.environ.get("PICKET_OLDER", PICKET), self.dir / "old"))
        self.pod = Container(self, WAITING).create().start().until_ready()
        self.binary.unlink()
        self.binary = PICKET

    def assert_is_old(self, pid):
        self.assertEqual(os.readlink(f"/proc/{pid}/exe"), f"{self.dir}/old (deleted)")

    def test_its_own_binary_takes_each_request(self):
        settings = self.make_file(self.dir / "picket.conf", "pod-flags=debug\n")
        env = ENV | {"PICKET_CONFIG": str(settings)}
        self.assertEqual(self.pod.exec("cat", input="echoed", env=env).stdout, "echoed")
        pid_file = self.dir / "pid"
        self.pod.exec("exec sleep 1000", "-d", f"--pid-file={pid_file}", stdout=None, stderr=None)
        self.assert_is_old(int(pid_file.read_text()))
        self.picket("update", "-r", "-", self.pod.id, input='{"pids": {"limit": 77}}')
        self.picket("kill", self.pod.id, "TERM")
        os.waitpid(int(pid_file.read_text()), 0)
        self.assertEqual(self.pod.wait(), 3)
        self.picket("delete", self.pod.id)
        self.assert_nothing_left(self.pod)

    def test_its_own_binary_creates_a_member(self):
        member = Container(self, WAITING)
        member.linux["namespaces"] = [{"type": "network", "path": f"/proc/{self.pod.pid}/ns/net"}]
        self.assert_is_old(member.create().start().pid)
        wait_until(lambda: "ready" in member.output, "the member runs")
        for container in (member, self.pod):
            self.picket("delete", "--force", container.id)
            self.assert_nothing_left(container)


class UpgradeWithoutRoot(AsOrdinaryUser, SandboxTest):
    platforms = ("systrap",)

    def test_only_its_owner_runs_a_sandboxs_binary(self):
        root, old = f"--root={self.make_dir()}", shutil.copy(PICKET, self.make_dir() / "old")

        def picket(*arguments, binary=self.binary, **options):
            command = [*self.as_user[:-1], binary, root, *arguments]
            return subprocess.run(command, cwd=self.dir, env=ENV, check=True, **options)

        picket("up", "box", binary=old)
        self.addCleanup(picket, "down", "box")
        for user, expected in ((self.as_user[:-1], old), ([], self.binary)):
            command = [*user, self.binary, root, "exec", "box", "cat"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, env=ENV, bufsize=0, **pipes) as cat:
                cat.stdin.write(b"x")
                self.assertEqual(cat.stdout.read(1), b"x")
                self.assertEqual(os.readlink(f"/proc/{cat.pid}/exe"), str(expected))
