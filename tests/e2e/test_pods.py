"""Containers that share one sandbox, as the members of a Kubernetes pod do."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from harness import wait_until
from host import Processes, children_of
from oci import HOG, Container, EngineTest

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
            """But for the files of slots, of which it keeps a few for later processes."""
            count = 0
            for fd in Path(f"/proc/{sentry}/fd").iterdir():
                with suppress(FileNotFoundError):
                    count += "memfd:slots" not in os.readlink(fd)
            return count

        steady = self.member().create().start()
        sentry = Processes(self.pod.pid).sentry
        self.member("true").run()
        before = descriptors()
        for ending in ["exit", "kill", "gofer", "stand-in", "unstarted"] * 2:
            member = self.member("exit 42" if ending == "exit" else WAITING).create()
            if ending != "unstarted":
                member.start()
            if ending == "gofer":
                os.kill(*children_of(member.pid), signal.SIGKILL)
            elif ending == "stand-in":
                os.kill(member.pid, signal.SIGKILL)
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

    def test_members_can_be_deleted_after_the_sandbox_is_killed_in_any_way(self):
        for victim in ("launcher", "sentry", "gofer"):
            member = self.member().create().start()
            os.kill(getattr(Processes(self.pod.pid), victim), signal.SIGKILL)
            self.pod.wait()
            self.assertEqual((member.wait(), member.status), (137, "stopped"))
            for container in (member, self.pod):
                self.picket("delete", container.id)
                self.assert_nothing_left(container)
            self.pod.create().start()

    def test_a_member_has_its_own_limits(self):
        self.assertEqual(self.member(HOG).limit_memory(64).run().stdout, "137\n")
        self.assertEqual(self.pod.exec(HOG).stdout, "0\n")

    def test_each_member_sees_its_own_limits_and_use(self):
        script = "head -1 /proc/meminfo; cd /sys/fs/cgroup; cat cpu.max pids.max pids.current"
        shared, members = ("network", "ipc", "uts", "pid"), {}
        for size in (64, 96):
            members[size] = self.member("exec sleep 1000", shared).limit_memory(size)
            limits = {"cpu": {"quota": size * 1000, "period": 100000}, "pids": {"limit": size}}
            members[size].linux["resources"] |= limits
            members[size].create().start()
        for size, member in members.items():
            expected = f"MemTotal: {size << 10} kB {size * 1000} 100000 {size} 2"
            self.assertEqual(member.exec(script).stdout.split(), expected.split())

    def test_a_member_sees_a_name_that_the_host_adds_to_its_root(self):
        fifo = self.make_dir() / "fifo"
        os.mkfifo(fifo)
        member = self.member("ls /late; echo ready; read _ </volume/fifo; ls /late")
        waker = self.member("echo >/volume/fifo")
        for container in (member, waker):
            container.bind(fifo.parent, "/volume")
        member.create().start().until_ready()
        (member.root / "late").touch()
        waker.run()
        self.assertEqual((member.wait(), member.output.count("No such file")), (0, 1))

    def test_a_volume_shares_mappings_locks_fifos_and_sockets(self):
        common = """
            import fcntl, mmap, os, socket, time
            os.chdir(os.environ["VOLUME"])
            data, flocked = (os.open(name, os.O_RDWR | os.O_CREAT) for name in ("data", "lock"))
            os.ftruncate(data, 4096)
            memory, endpoint = mmap.mmap(data, 4096), socket.socket(socket.AF_UNIX)
            lockers = (lambda how: fcntl.lockf(data, how), lambda how: fcntl.flock(flocked, how))
        """
        first = """
            for lock in lockers:
                lock(fcntl.LOCK_EX)
            memory[:5] = b"first"
            os.mkfifo("fifo")
            endpoint.bind("socket")
            endpoint.listen()
            print("ready")
            print(endpoint.accept()[0].recv(9).decode(), open("fifo").read(), memory[:6].decode())
        """
        second = """
            print(memory[:5].decode())
            for lock in lockers:
                try:
                    lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    print("held")
            memory[:6] = b"second"
            endpoint.connect("socket")
            endpoint.send(b"socket")
            with open("fifo", "w") as fifo:
                fifo.write("fifo")
            for lock in lockers:
                lock(fcntl.LOCK_EX)
            print("taken")
        """
        volume, members = self.make_dir(), []
        for source, place in ((first, "/one"), (second, "/two")):
            members.append(self.member().with_python(common + source))
            members[-1].bind(volume, place)
            members[-1].process["env"].append(f"VOLUME={place}")
        members[0].create().start().until_ready()
        self.assertEqual(members[1].run().stdout.split(), ["first", "held", "held", "taken"])
        self.assertEqual((members[0].wait(), members[0].output), (0, "ready\nsocket fifo second\n"))

    def test_a_config_map_update_reaches_inotify(self):
        def publish(version, colour):
            """As kubelet does."""
            (volume / version).mkdir()
            (volume / version / "colour").write_text(colour)
            (volume / "..data_tmp").symlink_to(version)
            (volume / "..data_tmp").rename(volume / "..data")

        volume = self.make_dir()
        publish("..1", "red")
        (volume / "colour").symlink_to("..data/colour")
        member = self.member().with_python("""
            import ctypes, os
            libc, IN_MOVED_TO, IN_DELETE_SELF = ctypes.CDLL(None), 0x80, 0x400
            directory, file = libc.inotify_init(), libc.inotify_init()
            libc.inotify_add_watch(directory, b"/settings", IN_MOVED_TO)
            libc.inotify_add_watch(file, b"/settings/colour", IN_DELETE_SELF)
            print(open("/settings/colour").read(), "ready")
            print(os.read(directory, 999)[16:].strip(bytes(1)).decode())
            print(open("/settings/colour").read(), hex(os.read(file, 16)[5] << 8))
        """)
        member.bind(volume, "/settings", "ro")
        member.create().start().until_ready()
        publish("..2", "blue")
        shutil.rmtree(volume / "..1")
        wait_until(lambda: member.status == "stopped", "it has seen both events")
        self.assertEqual(member.output.split(), ["red", "ready", "..data", "blue", "0x400"])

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
