"""Containers that share one sandbox, as the members of a Kubernetes pod do."""

import os
import signal
from pathlib import Path

from harness import wait_until
from host import Processes, children_of
from oci import Container, EngineTest

WAITING = "trap 'exit 3' TERM; sleep 1000 & wait"


class Pods(EngineTest):
    platforms = ("systrap", "ptrace")

    def setUp(self):
        super().setUp()
        self.pod = Container(self, WAITING)
        self.pod.config["hostname"] = "pod"
        self.pod.create().start()

    def member(self, script=WAITING, shared=("network", "ipc", "uts"), beside=None):
        """Names namespaces as containerd does, by the pid that `create` gave."""
        container = Container(self, script)
        del container.config["hostname"]
        for namespace in container.linux["namespaces"]:
            if (kind := namespace["type"]) in shared:
                owner = beside if beside and kind == "pid" else self.pod
                namespace["path"] = f"/proc/{owner.pid}/ns/{kind.removesuffix('work')}"
        return container

    def test_members_have_their_own_root_and_pids_in_one_sentry(self):
        first = self.member(f"touch /mine; {WAITING}").create().start()
        second = self.member("echo $$; hostname; ls /mine; pidof sleep || echo alone")
        wait_until((first.root / "mine").exists, "the first has started")
        result = second.run()
        self.assertEqual(result.stdout, "1\npod\nalone\n")
        self.assertIn("No such file", result.stderr)
        self.assertEqual(len(children_of(first.pid)), 1, "a member has a gofer, and no Sentry")

    def test_members_share_the_network_and_ipc(self):
        script = "readlink /proc/self/ns/net; readlink /proc/self/ns/ipc"
        pods = self.pod.exec(script).stdout.split()
        self.assertEqual(self.member(script).run().stdout.split(), pods)
        apart = self.member(script, shared=["network"]).run().stdout.split()
        self.assertEqual((apart[0] == pods[0], apart[1] == pods[1]), (True, False))

    def test_a_member_can_share_anothers_pids(self):
        target = self.member("exec sleep 987").create().start()
        shared = ("network", "ipc", "uts", "pid")
        debugger = self.member("cat /proc/1/comm; sleep 1000 & wait", shared, beside=target)
        wait_until(lambda: "987" in target.exec("ps").stdout, "the target sleeps")
        debugger.create().start()
        wait_until(lambda: debugger.output == "sleep\n", "it sees the target")
        self.picket("kill", debugger.id, "KILL")
        wait_until(lambda: "1000" not in target.exec("ps").stdout, "its processes have gone")
        self.assertEqual(target.status, "running")

    def test_members_come_and_go_without_disturbing_the_others(self):
        def descriptors():
            return len(list(Path(f"/proc/{sentry}/fd").iterdir()))

        steady = self.member().create().start()
        sentry = Processes(self.pod.pid).sentry
        self.member("true").run()
        before = descriptors()
        for ending in ["exit", "kill", "gofer", "unstarted"] * 3:
            member = self.member("exit 42" if ending == "exit" else WAITING).create()
            if ending != "unstarted":
                member.start()
            if ending == "gofer":
                os.kill(*children_of(member.pid), signal.SIGKILL)
            elif ending != "exit":
                self.picket("kill", member.id, "KILL")
            self.assertIn(member.wait(), [42] if ending == "exit" else [137, -signal.SIGKILL])
            self.picket("delete", member.id)
            self.assert_nothing_left(member)
        self.assertEqual(steady.exec("echo alive").stdout, "alive\n")
        wait_until(lambda: descriptors() <= before + 3, "the Sentry lets go of them")

    def test_members_end_with_the_sandbox(self):
        member = self.member().create().start()
        self.picket("kill", self.pod.id, "KILL")
        self.assertEqual((self.pod.wait(), member.wait()), (137, 137))
        self.assert_refused("container not running", "kill", member.id)

    def test_a_member_has_its_own_limits(self):
        hog = "dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null; echo $?"
        member = self.member(hog)
        member.linux["resources"] = {"memory": {"limit": 64 << 20, "swap": 64 << 20}}
        self.assertEqual(member.run().stdout, "137\n")
        self.assertEqual(self.pod.exec(hog).stdout, "0\n")

    def test_pausing_a_member_leaves_the_others_running(self):
        member = self.member("while :; do echo tick; usleep 5000; done").create().start()
        wait_until(lambda: member.output, "it ticks")
        self.picket("pause", member.id)
        self.assertEqual(self.pod.exec("sleep 0.1; echo alive").stdout, "alive\n")
        before = member.output
        self.pod.exec("sleep 0.1")
        self.assertEqual(member.output, before)
        self.picket("resume", member.id)
        wait_until(lambda: member.output != before, "it goes on")

    def test_a_namespace_of_no_container_is_refused(self):
        member = self.member()
        member.linux["namespaces"] = [{"type": "ipc", "path": f"/proc/{os.getpid()}/ns/ipc"}]
        self.assert_refused("namespaces[0].path is not", "create", member.save(), member.id)
