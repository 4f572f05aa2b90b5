"""The cgroup of a Sentry that works for several containers."""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from host import Processes
from oci import UNIFIED, WAITING, Container, EngineTest, SystemdDriver, cgroup_file

WEIGHT = "cpu.weight" if UNIFIED else "cpu.shares"
QUOTA, NO_QUOTA = ("cpu.max", "max") if UNIFIED else ("cpu.cfs_quota_us", "-1")
MEMORY = "memory.max" if UNIFIED else "memory.limit_in_bytes"


def value(pid, name):
    return cgroup_file(pid, name).read_text().split()[0]


class SharedSentry(EngineTest):
    def setUp(self):
        super().setUp()
        self.pod = f"picket{secrets.token_hex(6)}"
        self.addCleanup(self.remove_pod)

    def path_in_pod(self, container):
        return f"{self.pod}/{container.id}"

    def remove_pod(self):
        """It fails if anything is left inside."""
        for place in getattr(self, "pod_directories", ()):
            place.rmdir()

    def container(self, script=WAITING, first=None, **resources):
        container = Container(self, script)
        container.linux |= {"resources": resources, "cgroupsPath": self.path_in_pod(container)}
        for namespace in container.linux["namespaces"]:
            if first and namespace["type"] == "network":
                namespace["path"] = f"/proc/{first.pid}/ns/net"
        return container

    def first(self, **resources):
        first = self.container(**resources).create().start()
        helpers = Processes(first.pid)
        self.sentry, self.gofer = helpers.sentry, helpers.gofer
        controllers = ("memory", "cpu", "cpuacct", "cpuset", "pids", "freezer", "blkio")
        files = (cgroup_file(first.pid, f"{controller}.") for controller in controllers)
        self.pod_directories = {file.resolve().parents[1] for file in files}
        return first

    def member(self, first, **resources):
        return self.container(first=first, **resources).create().start()

    def assert_weight_of(self, *containers):
        weight = sum(int(value(container.pid, WEIGHT)) for container in containers)
        # The cgroup that competes with the containers' is the one directly in the pod's.
        own = cgroup_file(self.sentry, WEIGHT)
        (rival,) = (at for at in own.parents if at.parent.name.startswith(self.pod))
        self.assertEqual(int((rival / WEIGHT).read_text()), weight)

    def test_its_weight_follows_members_that_come_are_updated_and_go(self):
        pause = self.first(cpu={"shares": 2})
        self.assertEqual(cgroup_file(self.sentry, WEIGHT), cgroup_file(pause.pid, WEIGHT))
        small = self.member(pause, cpu={"shares": 512})
        self.assert_weight_of(pause, small)
        plain = self.member(pause)
        self.assert_weight_of(pause, small, plain)
        self.picket("update", "--cpu-share=4096", small.id)
        self.assert_weight_of(pause, small, plain)
        self.picket("update", "--cpu-share=300", pause.id)
        self.assert_weight_of(pause, small, plain)
        small.clean_up()
        self.assert_weight_of(pause, plain)
        self.assertEqual(*(cgroup_file(pid, WEIGHT) for pid in (self.sentry, self.gofer)))

    def test_it_has_their_limits_together_and_none_that_one_of_them_lacks(self):
        def limits(quota, period, tasks, mebibytes):
            cpu = {"quota": quota, "period": period, "cpus": str(cpus[0]), "shares": 262144}
            return {"cpu": cpu, "pids": {"limit": tasks}, "memory": {"limit": mebibytes << 20}}

        def assert_limited():
            seen = [value(self.sentry, name) for name in (QUOTA, "cpuset.cpus")]
            self.assertEqual(seen, ["140000", str(cpus[0])])
            # These two are on top of what it has already.
            self.assertIn(int(value(self.sentry, "pids.max")) - 2 * (10 + 20 + 24), range(30))
            self.assertIn(int(value(self.sentry, MEMORY)) >> 20, range(160, 176))

        cpus = sorted(os.sched_getaffinity(0))
        first = self.first(**limits(90000, 100000, 10, 64))
        self.member(first, **limits(25000, 50000, 20, 96))
        assert_limited()
        free = self.member(first)
        self.assertEqual([value(self.sentry, n) for n in (QUOTA, "pids.max")], [NO_QUOTA, "max"])
        self.assertRegex(value(self.sentry, MEMORY), r"max|\d{19}")
        effective = "cpuset.cpus.effective" if UNIFIED else "cpuset.cpus"
        self.assertEqual(value(self.sentry, effective), value(free.pid, effective))
        free.clean_up()
        assert_limited()

    def test_a_quota_above_the_pods_is_no_error(self):
        cpu = {"quota": 80000, "period": 100000}
        first = self.first(cpu=cpu)
        pod = next(at for at in cgroup_file(first.pid, QUOTA).parents if self.pod in at.name)
        (pod / QUOTA).write_text("100000")
        self.member(first, cpu=cpu)
        self.assertIn(pod, cgroup_file(self.sentry, QUOTA).parents)

    def test_the_first_ones_limits_on_tasks_and_memory_do_not_bind_a_member(self):
        first = self.first(pids={"limit": 5}, memory={"limit": 32 << 20})
        script = "head -c 48000000 /dev/zero >/dev/shm/a && for i in $(seq 40); do sleep 99 & done"
        result = self.container(f"{script}; cat /sys/fs/cgroup/pids.current; :", first).run()
        self.assertEqual((result.stdout, result.stderr), ("42\n", ""))
        self.assertEqual(first.exec("echo alive").stdout, "alive\n")

    def test_a_member_pays_for_the_sentrys_work(self):
        def seconds(pid):
            if UNIFIED:
                return int(cgroup_file(pid, "cpu.stat").read_text().split()[1]) / 1e6
            return int(value(pid, "cpuacct.usage")) / 1e9

        def reading():
            return time.monotonic(), seconds(member.pid), seconds(self.sentry)

        # Making random bytes is all the Sentry's work.
        script = "dd if=/dev/urandom of=/dev/null bs=64k & echo ready; wait"
        member = self.container(script, self.first(), cpu={"quota": 10000, "period": 100000})
        member.create().start().until_ready()
        start = reading()
        wait_until(lambda: sum(reading()[1:]) > sum(start[1:]) + 0.25, "it has worked", 60)
        elapsed, own, shared = (now - then for now, then in zip(reading(), start, strict=True))
        # A busy host only makes it use less. It may be a few periods ahead.
        self.assertLess(own + shared, 0.1 * elapsed + 0.1)
        if not UNIFIED:
            self.assertGreater(own, 3 * shared)
        self.picket("update", "--cpu-quota=-1", member.id)
        self.assertEqual(member.exec("echo alive").stdout, "alive\n")

    def test_pausing_the_first_stops_no_other(self):
        first = self.first()
        member = self.member(first)
        self.picket("pause", first.id)
        self.assertEqual(member.exec("echo alive | cat").stdout, "alive\n")
        late = self.container(first=member)
        self.assert_refused(f"{first.id}: it is paused", "run", late.save(), late.id)
        self.picket("kill", member.id, "KILL")
        self.picket("delete", member.id)
        self.picket("resume", first.id)
        self.assertEqual(first.exec("echo alive").stdout, "alive\n")

    def test_all_can_be_deleted_at_once(self):
        first = self.first()
        containers = [*(self.member(first) for _ in range(3)), first]
        own = cgroup_file(self.sentry, WEIGHT).parent
        with ThreadPoolExecutor(len(containers)) as pool:
            list(pool.map(Container.clean_up, containers))
        self.assertFalse(own.exists())


class SharedSentryUnderSystemd(SystemdDriver, SharedSentry):
    def path_in_pod(self, container):
        return f"{self.pod}.slice:engine:{container.id}"

    def remove_pod(self):
        self.assertEqual(self.systemctl("list-units", "--all", "--no-legend", "picket-*"), "")
        self.systemctl("stop", f"{self.pod}.slice")

    def assert_weight_of(self, *containers):
        self.systemctl("daemon-reload")
        super().assert_weight_of(*containers)
