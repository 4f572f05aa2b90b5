"""`picket do` and the cgroup that it is started in."""

import json
import os
import secrets
import shlex
import subprocess

from harness import AsOrdinaryUser, SandboxTest, wait_until
from host import Processes, is_running
from oci import CGROUP_TOP, HOG, UNIFIED, cgroup_file

TASK_FILES = ("cat", "/sys/fs/cgroup/pids.max", "/sys/fs/cgroup/pids.current")


class TaskCeiling(SandboxTest):
    platforms = ("systrap",)

    def started_under(self, limit):
        """Options that start picket in a cgroup with that limit on tasks."""
        if os.geteuid() != 0:
            self.skipTest("needs root, to make a cgroup")
        cgroup = CGROUP_TOP / ("" if UNIFIED else "pids") / f"picket-test-{secrets.token_hex(6)}"
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        (cgroup / "pids.max").write_text(limit)
        return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}

    def test_it_is_8192_or_what_was_typed(self):
        options = self.started_under("max")
        for flags, shown in (([], 8192), (["--pids=1"], 1), (["--pids=32767"], 32767)):
            self.assertEqual(self.output(*TASK_FILES, flags=flags, **options), f"{shown}\n1\n")

    def test_a_lower_limit_of_the_callers_holds(self):
        options = self.started_under("300")
        for flags, shown in (([], 300), (["--pids=500"], 300), (["--pids=50"], 50)):
            self.assertEqual(self.output(*TASK_FILES, flags=flags, **options), f"{shown}\n1\n")


class TaskCeilingWithoutRoot(AsOrdinaryUser, TaskCeiling):
    pass


FLAGS = ("--memory=500M", "--cpus=0.9")
PROPERTIES = ("MemoryMax=400M", "MemoryHigh=300M", "MemorySwapMax=0", "CPUQuota=95%", "TasksMax=99")
CALLERS = {"memory.max": {f"{400 << 20}"}, "memory.high": {f"{300 << 20}"}, "pids.max": {"99"}}
CALLERS |= {"memory.swap.max": {"0"}, "cpu.max": {"95000 100000"}}
ASKED = {"memory.max": {f"{500 << 20}"}, "cpu.max": {"90000 100000"}}


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", *arguments], text=True).strip()


def cgroup_of(pid):
    return cgroup_file(pid, "cgroup.procs").parent


class InService:
    """Goes before a SandboxTest. Each test starts picket in a service that has limits."""

    platforms = ("systrap",)

    def setUp(self):
        if not os.environ.get("PICKET_IN_VM") or not UNIFIED:
            self.skipTest("would make units on this machine; tests/run-in-vm runs it")
        super().setUp()
        self.unit = f"caller{secrets.token_hex(4)}.service"

    def ask(self, *arguments):
        """Of the manager that the caller's unit has."""
        return systemctl(*arguments)

    def systemd_run(self):
        return ["systemd-run"]

    def command_in_service(self, *argv, flags):
        return self.command(*argv, flags=flags)

    def serve(self, *properties, before="", flags=FLAGS):
        """`before` is the start of a shell command that ends with picket's."""
        properties = (*PROPERTIES, f"WorkingDirectory={self.dir}", *properties)
        command = self.command_in_service("sh", "-c", "echo ready; exec sleep 1000", flags=flags)
        script = f"{before or 'exec'} {shlex.join(map(str, command))} >output 2>&1"
        options = [f"--unit={self.unit}", "--quiet", *(f"--property={p}" for p in properties)]
        # In a file, as systemd 252 mangles a command's quotes if it is reloaded just then.
        start = self.make_file(self.dir / "start", script)
        subprocess.run([*self.systemd_run(), *options, "sh", start], check=True)
        output = self.dir / "output"
        wait_until(lambda: output.exists() and output.read_text(), "it prints")
        wait_until(lambda: "ready" in output.read_text(), f"it runs: {output.read_text()!r}")
        self.printed = output.read_text()
        self.processes = Processes(int(self.ask("show", "-P", "MainPID", self.unit)))
        self.addCleanup(self.assert_stopping_leaves_nothing, self.processes.all)

    def assert_stopping_leaves_nothing(self, pids):
        self.ask("stop", self.unit)
        wait_until(lambda: not any(map(is_running, pids)), "the sandbox has gone")
        wait_until(lambda: not self.scopes(), "the scope has gone")
        self.assertEqual(list(CGROUP_TOP.rglob("picket-do-*")), [])

    def scopes(self):
        return systemctl("list-units", "--all", "--no-legend", "picket-do-*")

    def reload(self):
        systemctl("daemon-reload")

    def assert_held_by(self, *limits):
        own = cgroup_of(self.processes.sentry)
        self.assertEqual({cgroup_of(stub) for stub in self.processes.stubs}, {own})
        for name, values in (item for limit in limits for item in limit.items()):
            files = (cgroup / name for cgroup in (own, *own.parents))
            self.assertLessEqual(values, {f.read_text().strip() for f in files if f.exists()}, name)

    def assert_it_samples_and_stays(self):
        self.assertIn("enforced by sampling", self.printed)
        self.assertEqual(cgroup_of(self.processes.sentry), cgroup_of(self.processes.launcher))

    def test_it_has_a_scope_with_its_own_limits_and_its_callers(self):
        self.serve()
        self.assertEqual(self.printed, "ready\n")
        self.assertIn("picket-do-", self.scopes())
        self.reload()
        self.assert_held_by(ASKED, CALLERS)
        self.assertEqual(cgroup_of(self.processes.launcher).name, self.unit)

    def test_passing_the_memory_limit_kills_one_process_and_loses_nothing(self):
        script = f"echo kept >file; {HOG}"
        flags = ["--memory=32M", "--keep=layer", "--report=report"]
        options = ["--wait", "--quiet", f"--working-directory={self.dir}"]
        options += [f"--property=StandardOutput=file:{self.dir}/output"]
        command = self.command_in_service("sh", "-c", script, flags=flags)
        subprocess.run([*self.systemd_run(), *options, *command], check=True)
        self.assertIn("137\n", (self.dir / "output").read_text())
        report = json.loads((self.dir / "report").read_text())
        self.assertEqual(report["limits"]["memory_enforced_by"], "cgroup")
        self.assertIn(report["peak_memory_bytes"] >> 20, range(30, 33))
        self.assertEqual(self.output("cat", "file", flags=["--layer=layer"]), "kept\n")
        wait_until(lambda: not self.scopes(), "the scope has gone")

    def test_a_unit_that_is_killed_takes_the_sandbox_with_it(self):
        self.serve("KillSignal=SIGKILL")
        self.assertIn("picket-do-", self.scopes())


class Version2AsRoot(InService, SandboxTest):
    def test_the_scope_is_in_the_callers_slice_and_has_its_cpuset(self):
        self.serve("Slice=outer-inner.slice", "AllowedCPUs=0", "AllowedMemoryNodes=0")
        self.assert_held_by({"cpuset.cpus": {"0"}, "cpuset.mems": {"0"}})
        slice_ = cgroup_of(self.processes.launcher).parent
        self.assertIn(slice_, cgroup_of(self.processes.sentry).parents)

    def descend(self):
        """Moves the shell to a cgroup `work` in the unit's, with a limit of its own."""
        return f"""cd {CGROUP_TOP}/system.slice/{self.unit}; mkdir work; echo 0 >work/cgroup.procs
            echo +pids >cgroup.subtree_control; echo 88 >work/pids.max; cd {self.dir};"""

    def test_in_a_delegated_unit_it_stays_there(self):
        self.serve("Delegate=yes", before=f"{self.descend()} exec")
        self.reload()
        self.assert_held_by(ASKED, CALLERS, {"pids.max": {"88"}})
        self.assertEqual(cgroup_of(self.processes.sentry).parents[1].name, self.unit)

    def in_container(self, script=":"):
        mounts = f"mount -t tmpfs run /run; umount {CGROUP_TOP}; mount -t cgroup2 c {CGROUP_TOP}"
        return f"""exec unshare -Cm sh -c '{mounts}; {script}; exec "$@"' sh"""

    def test_in_a_container_it_goes_beside_its_caller(self):
        script = f"""mkdir {CGROUP_TOP}/work; echo 0 >{CGROUP_TOP}/work/cgroup.procs
            echo +pids >{CGROUP_TOP}/cgroup.subtree_control; echo 88 >{CGROUP_TOP}/work/pids.max"""
        self.serve("Delegate=yes", before=self.in_container(script))
        self.assert_held_by(ASKED, CALLERS, {"pids.max": {"88"}})

    def test_at_the_top_of_a_container_it_samples_and_changes_nothing(self):
        self.serve("Delegate=yes", before=self.in_container(), flags=["--memory=500M", "--cpus=1"])
        self.assert_it_samples_and_stays()
        self.assertEqual(cgroup_file(self.processes.sentry, "cgroup.type").read_text(), "domain\n")

    def test_without_the_bus_it_samples(self):
        absent = f"Environment=DBUS_SYSTEM_BUS_ADDRESS=unix:path={self.dir}/absent"
        self.serve(absent, flags=["--memory=500M"])
        self.assert_it_samples_and_stays()


class Version2InALoginSession(InService, AsOrdinaryUser, SandboxTest):
    """The caller's unit is the system's, outside the tree of the user's manager."""

    def setUp(self):
        super().setUp()
        systemctl("start", f"user@{self.uid}.service")
        self.runtime_directory = f"XDG_RUNTIME_DIR=/run/user/{self.uid}"
        self.as_manager = [*self.as_user[:-1], "env", self.runtime_directory]

    def systemd_run(self):
        return ["systemd-run", f"--setenv={self.runtime_directory}"]

    def ask_user(self, *arguments):
        command = [*self.as_manager, "systemctl", "--user", *arguments]
        return subprocess.check_output(command, text=True).strip()

    def scopes(self):
        return self.ask_user("list-units", "--all", "--no-legend", "picket-do-*")

    def reload(self):
        super().reload()
        self.ask_user("daemon-reload")

    def test_a_limit_that_the_user_cannot_copy_keeps_it_where_it_is(self):
        self.serve("AllowedCPUs=0", flags=["--memory=500M"])
        self.assert_it_samples_and_stays()


class Version2OnADesktop(Version2InALoginSession):
    """The caller's unit is one of the user's manager."""

    test_a_limit_that_the_user_cannot_copy_keeps_it_where_it_is = None

    def ask(self, *arguments):
        return self.ask_user(*arguments)

    def systemd_run(self):
        return [*self.as_manager, "systemd-run", "--user"]

    def command_in_service(self, *argv, flags):
        return self.command(*argv, flags=flags)[len(self.as_user) - 1 :]
