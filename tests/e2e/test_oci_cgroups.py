"""A container's cgroup, in the host's version, and with systemd as the driver where it runs."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from harness import wait_until
from host import Processes
from oci import (
    CGROUP_TOP,
    HOG,
    UNIFIED,
    WAITING,
    Container,
    EngineTest,
    SystemdDriver,
    cgroup_file,
    running,
)


class Cgroups(EngineTest):
    def test_limits_reach_the_hosts_files_and_the_guests_view(self):
        def assert_limits(memory, quota, period, tasks):
            files = {"cpuset.cpus": 0, "pids.max": 2 * tasks + 24}
            if UNIFIED:
                files |= {"memory.max": memory, "cpu.max": f"{quota} {period}"}
                files |= {"cpu.weight": 59, "memory.low": 1 << 20}
            else:
                files |= {"memory.limit_in_bytes": memory, "cpu.cfs_quota_us": quota}
                files |= {"cpu.shares": 512}
            for name, value in files.items():
                self.assertEqual(cgroup_file(container.pid, name).read_text(), f"{value}\n", name)
            seen = container.exec("cd /sys/fs/cgroup; cat memory.max cpu.max pids.max").stdout
            self.assertEqual(seen, f"{memory}\n{quota} {period}\n{tasks}\n")

        container = Container(self, WAITING)
        container.linux["resources"] = {
            "memory": {"limit": 64 << 20, "reservation": 1 << 20},
            "cpu": {"shares": 512, "quota": 90000, "period": 100000, "cpus": "0"},
            "pids": {"limit": 50},
        }
        container.create().start()
        assert_limits(64 << 20, 90000, 100000, 50)
        self.picket("update", "--memory=96M", "--cpu-period=95000", "--pids-limit=60", container.id)
        assert_limits(96 << 20, 90000, 95000, 60)
        self.assert_refused("takes a number", "update", "--memory=lots", container.id)

    def test_passing_the_memory_limit_kills_only_the_offender(self):
        container = Container(self, WAITING).limit_memory(64).create().start()
        self.assertEqual(container.exec(HOG).stdout, "137\n")
        self.assertIn("65536 kB", container.exec("grep MemTotal /proc/meminfo").stdout)
        more = json.dumps({"memory": {"limit": 512 << 20, "swap": 512 << 20}})
        self.picket("update", "--resources", "-", container.id, input=more)
        self.assertEqual(container.exec(HOG).stdout, "0\n")

    def test_the_sandbox_survives_offenders_that_are_smaller_than_the_sentry(self):
        self.assert_survives(Container(self, "exec sleep 1000").limit_memory(64).create().start())

    def test_it_survives_them_under_a_limit_that_came_later(self):
        container = Container(self, "exec sleep 1000").create().start()
        self.picket("update", "--memory=64M", "--memory-swap=64M", container.id)
        self.assert_survives(container)

    def assert_survives(self, container):
        container.exec("head -c 32000000 /dev/zero >/dev/shm/kept-by-the-sentry")
        script = "for i in 1 2 3 4 5 6; do dd if=/dev/zero bs=8M count=1 | sleep 2 & done; wait"
        with self.events(container) as events:
            container.exec(script)
            self.assertIn("oom", (json.loads(line)["type"] for line in events.stdout))
            self.assertEqual(container.exec("echo alive").stdout, "alive\n")
            events.kill()

    def events(self, container):
        """Returns once the first has come."""
        command = self.picket_command("events", "--interval=100ms", container.id)
        events = subprocess.Popen(["timeout", "300", *command], stdout=subprocess.PIPE, text=True)
        self.addCleanup(events.terminate)
        self.assertEqual(json.loads(events.stdout.readline())["type"], "stats")
        return events

    def test_events_tells_usage_and_each_death_until_the_container_ends(self):
        container = Container(self, WAITING).limit_memory(64).create().start().until_ready()
        event = json.loads(self.picket("events", "--stats", container.id).stdout)
        data = event["data"]
        self.assertEqual((event["id"], data["memory"]["usage"]["limit"]), (container.id, 64 << 20))
        for used in (data["memory"]["usage"]["usage"], data["cpu"]["usage"]["total"]):
            self.assertGreater(used, 100000)
        with self.events(container) as events:
            container.exec(f"{HOG}; {HOG}")
            self.picket("kill", container.id)
            kinds = [json.loads(line)["type"] for line in events.stdout]
        self.assertEqual((kinds.count("oom"), events.returncode), (2, 0))
        self.assert_refused("not running", "events", container.id)

    def test_the_task_limit_is_exact(self):
        container = Container(self, "for i in 2 3 4 5 6 7; do sleep 100 & echo $i; done")
        container.linux["resources"] = {"pids": {"limit": 5}}
        result = container.run(check=False)
        self.assertEqual(result.stdout.split(), ["2", "3", "4", "5"])
        self.assertIn("can't fork", result.stderr)

    def test_ps_lists_host_pids(self):
        container = running(self)
        pids = json.loads(self.picket("ps", "--format", "json", container.id).stdout)
        self.assertIn(container.pid, pids)
        self.assertIn(Processes(container.pid).sentry, pids)
        self.assertIn(f"picket-{container.id}", Path(f"/proc/{container.pid}/cgroup").read_text())
        self.assertNotIn(os.getpid(), pids)

    def test_the_host_shows_each_programs_own_command_line(self):
        container = running(self, "echo ready; exec sleep 999")

        def titles():
            for pid in json.loads(self.picket("ps", "--format", "json", container.id).stdout):
                with suppress(OSError):
                    yield Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0")

        wait_until(lambda: "sleep 999" in titles(), "its title is the new program's alone")

    def test_pause_stops_the_guest_until_resume(self):
        container = running(self, "echo ready; while :; do echo tick; usleep 5000; done")
        self.picket("pause", container.id)
        before = container.output
        self.assertEqual(container.status, "paused")
        self.assert_refused("paused", "exec", container.id, "true")
        self.picket("update", "--pids-limit=77", container.id)
        time.sleep(0.1)
        self.assertEqual(container.output, before)
        self.picket("resume", container.id)
        wait_until(lambda: container.output != before, "it goes on")
        wait_until(
            lambda: container.exec("cat /sys/fs/cgroup/pids.max").stdout == "77\n", "it knows"
        )
        self.picket("pause", container.id)
        self.picket("kill", container.id, "KILL")
        self.assertEqual(container.wait(), 137)

    def test_the_highest_pids_limit_is_taken(self):
        container = Container(self, "cat /sys/fs/cgroup/pids.max")
        container.linux["resources"] = {"pids": {"limit": 1 << 22}}
        self.assertEqual(container.run().stdout, f"{1 << 22}\n")

    def test_block_io_limits_reach_the_host_and_keep_members_out(self):
        disks = sorted(Path("/sys/block").glob("*/dev"))
        if not disks or not (UNIFIED or (CGROUP_TOP / "blkio").exists()):
            self.skipTest("needs a block device and the host's I/O controller")
        device = disks[0].read_text().strip()
        limit = dict(zip(("major", "minor"), map(int, device.split(":")), strict=True))
        io = {"throttleReadBpsDevice": [limit | {"rate": 1 << 30}]}
        container = Container(self, WAITING)
        container.linux["resources"] = {"blockIO": io}
        container.create().start()
        file = cgroup_file(container.pid, "io.max" if UNIFIED else "blkio.throttle.read_bps_device")
        self.assertRegex(file.read_text(), f"^{device} (rbps=)?{1 << 30}")
        member = Container(self, "true")
        member.linux["namespaces"] = [{"type": "network", "path": f"/proc/{container.pid}/ns/net"}]
        self.assert_refused("block I/O limits cannot hold", "run", member.save(), member.id)
        first = running(self)
        member.linux["namespaces"][0]["path"] = f"/proc/{first.pid}/ns/net"
        limits = self.make_file(self.dir / "limits", json.dumps({"blockIO": io}))
        for one in (member.create(), first):
            self.assert_refused("limits cannot hold", "update", "-r", limits, one.id)

    def test_another_containers_cgroup_is_refused_and_left_alone(self):
        first, second = running(self), Container(self, "true")
        second.linux["cgroupsPath"] = (
            f":picket:{first.id}" if isinstance(self, Systemd) else f"picket-{first.id}"
        )
        self.assert_refused(f"picket-{first.id}", "run", second.save(), second.id)
        self.assert_nothing_left(second)
        self.assertEqual(first.exec("echo alive").stdout, "alive\n")

    def test_named_files_are_for_version_2(self):
        container = Container(self, "true")
        container.linux["resources"] = {"unified": {"memory.high": "8388608"}}
        if UNIFIED:
            self.assertEqual(
                cgroup_file(container.create().pid, "memory.high").read_text(), "8388608\n"
            )
        else:
            self.assert_refused("cgroup version 2", "run", container.save(), container.id)


class Systemd(SystemdDriver, Cgroups):
    def test_the_scope_stands_in_its_slice_outlasts_a_reload_and_goes_on_delete(self):
        container = Container(self, WAITING).limit_memory(64)
        container.linux["resources"]["cpu"] = {"shares": 512}
        container.linux["cgroupsPath"] = f"a-b.slice:engine:{container.id}"
        unit = f"engine-{container.id}.scope"
        for _ in range(2):  # a restart has the same name
            limit = cgroup_file(
                container.create().pid, "memory.max" if UNIFIED else "memory.limit_in_bytes"
            )
            self.assertEqual(limit.parts[-5:-1], ("a.slice", "a-b.slice", unit, "container"))
            self.systemctl("daemon-reload")
            self.assertEqual(int(limit.read_text()), 64 << 20)
            weight = cgroup_file(container.pid, "cpu.weight" if UNIFIED else "cpu.shares")
            self.assertEqual((weight.parents[1] / weight.name).read_text(), weight.read_text())
            container.clean_up()
            self.assertEqual(list(CGROUP_TOP.rglob(unit)), [])
        self.assertNotIn(unit, self.systemctl("list-units", "--all"))

    def test_the_scope_carries_the_limits(self):
        def assert_limits(mebibytes, quota, tasks):
            self.systemctl("daemon-reload")
            names = ("memory.max", "cpu.max")
            names = names if UNIFIED else ("memory.limit_in_bytes", "cpu.cfs_quota_us")
            files = [cgroup_file(container.pid, name) for name in (*names, "pids.max")]
            seen = [int((at.parents[1] / at.name).read_text().split()[0]) for at in files]
            self.assertEqual(seen, [mebibytes << 20, quota, 2 * tasks + 24])

        container = Container(self, WAITING).limit_memory(64)
        container.linux["resources"] |= {"cpu": {"quota": 50000}, "pids": {"limit": 10}}
        container.create()
        assert_limits(64, 50000, 10)
        for mebibytes, quota, tasks in ((128, 150000, 30), (48, 20000, 20)):
            memory = (f"--memory={mebibytes}M", f"--memory-swap={mebibytes}M")
            self.picket(
                "update", *memory, f"--cpu-quota={quota}", f"--pids-limit={tasks}", container.id
            )
            assert_limits(mebibytes, quota, tasks)


class WithoutSystemd(EngineTest):
    def test_root_of_a_user_namespace_in_a_users_service_asks_that_users_manager(self):
        container = Container(self, "true")
        self.make_file(self.dir / "busctl", '#!/bin/sh\necho "$@"; exit 1').chmod(0o755)
        own = cgroup_file(os.getpid(), "pids.max").parent
        service = (CGROUP_TOP if UNIFIED else own) / f"user@{container.id}.service"
        service.mkdir()
        self.addCleanup(service.rmdir)
        script = f'echo $$ >{service}/cgroup.procs; PATH={self.dir}:$PATH exec unshare -Ur "$@"'
        command = self.picket_command("--systemd-cgroup", "run", container.save(), container.id)
        result = subprocess.run(
            ["sh", "-c", script, "sh", *command], capture_output=True, text=True
        )
        self.assertRegex(result.stderr, "--user call .* Slice s user.slice")

    def test_the_driver_names_what_is_wrong_and_leaves_nothing(self):
        container = Container(self, "true")
        flags = ("--systemd-cgroup", "run", container.save(), container.id)
        env = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self.dir}/absent"}
        self.assertIn("busctl failed", self.picket(*flags, env=env, check=False).stderr)
        self.assert_nothing_left(container)
        container.linux["cgroupsPath"] = "/a/b"
        container.save()
        self.assert_refused("cgroupsPath must be SLICE:PREFIX:NAME", *flags)
