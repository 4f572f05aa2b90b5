"""For tests that drive picket as a container engine does."""

import ctypes
import json
import os
import secrets
import shutil
import subprocess
import textwrap
from pathlib import Path

from harness import ENV, PICKET, SandboxTest, wait_until

PR_SET_CHILD_SUBREAPER = 36
CGROUP_TOP = Path("/sys/fs/cgroup")
UNIFIED = (CGROUP_TOP / "cgroup.controllers").exists()
WAITING = "trap 'echo term; exit 3' TERM; echo ready; sleep 1000 & wait"
HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null; echo $?"


def make_root(path):
    """A root filesystem that holds busybox."""
    for directory in ("bin", "etc", "tmp"):
        (path / directory).mkdir(parents=True)
    (path / "tmp").chmod(0o1777)
    shutil.copy("/bin/busybox", path / "bin")
    for applet in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        if applet != "busybox":
            (path / "bin" / applet).symlink_to("busybox")
    (path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nu:x:1000:1000::/home/u:/bin/sh\n")


def cgroups_named(name):
    """Where a cgroup of that name stands, at the top of a hierarchy or beside our own."""
    own = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    places = [CGROUP_TOP / controllers / path.lstrip("/") for _, controllers, path in own]
    places += [place.parent for place in places]
    return sorted({place / name for place in places if (place / name).is_dir()})


def cgroup_file(pid, name):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if UNIFIED or name.split(".")[0] in controllers.split(","):
            return CGROUP_TOP / controllers / path.lstrip("/") / name
    raise AssertionError(f"no hierarchy has {name}")


class Container:
    """A bundle, with its config.json as a dictionary that is saved when it is used."""

    def __init__(self, test, script):
        self.test = test
        self.id = f"test-{secrets.token_hex(6)}"
        self.bundle = test.make_dir()
        self.root = self.bundle / "rootfs"
        make_root(self.root)
        test.picket("spec", "--bundle", self.bundle)
        self.config = json.loads((self.bundle / "config.json").read_text())
        self.config["root"]["readonly"] = False
        self.process, self.linux = self.config["process"], self.config["linux"]
        self.process |= {"terminal": False, "args": ["sh", "-c", script]}
        self.pid = None
        test.addCleanup(self.clean_up)

    def clean_up(self):
        self.test.picket("delete", "--force", self.id)
        if self.pid:
            self.wait()

    def bind(self, source, destination, *options):
        mount = {"destination": destination, "type": "bind", "source": str(source)}
        self.config["mounts"].append(mount | {"options": ["rbind", *options]})

    def with_python(self, source):
        """Runs that instead of the script, on the host's Python."""
        self.bind("/usr", "/usr", "ro")
        for name in ("lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        self.process["args"] = ["/usr/bin/python3", "-uISc", textwrap.dedent(source)]
        return self

    def limit_memory(self, mebibytes):
        memory = {"limit": mebibytes << 20, "swap": mebibytes << 20}
        self.linux.setdefault("resources", {})["memory"] = memory
        return self

    def save(self):
        (self.bundle / "config.json").write_text(json.dumps(self.config))
        return f"--bundle={self.bundle}"

    def run(self, **options):
        return self.test.picket("run", self.save(), self.id, **options)

    def create(self, *flags, **options):
        """The container's stdout and stderr go to a file, which `output` reads."""
        pid_file = self.bundle / "pid"
        with open(self.bundle / "output", "a") as output:
            options = {"stdout": output, "stderr": output, "check": False} | options
            flags = (self.save(), f"--pid-file={pid_file}", *flags)
            result = self.test.picket("create", *flags, self.id, **options)
        self.test.assertEqual(result.returncode, 0, self.output)
        self.pid = int(pid_file.read_text())
        return self

    def start(self):
        self.test.picket("start", self.id)
        return self

    def until_ready(self):
        wait_until(lambda: self.output, "the container prints")
        wait_until(lambda: "ready" in self.output, f"it is ready; it printed {self.output!r}")
        return self

    def exec(self, script, *flags, **options):
        return self.test.picket("exec", *flags, self.id, "sh", "-c", script, **options)

    def wait(self):
        """Reaps the stand-in, as a shim does, and gives its exit status."""
        pid, self.pid = self.pid, None
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    @property
    def output(self):
        return (self.bundle / "output").read_text()

    @property
    def state(self):
        return json.loads(self.test.picket("state", self.id).stdout)

    @property
    def status(self):
        return self.state["status"]


def running(test, script=WAITING):
    return Container(test, script).create().start().until_ready()


class EngineTest(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("needs root, for cgroups and network namespaces")
        super().setUp()
        self.state_root = self.dir / "state"
        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.addCleanup(prctl, PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def picket_command(self, *arguments):
        return [PICKET, f"--platform={self.platform}", "--root", self.state_root, *arguments]

    def picket(self, *arguments, check=True, **options):
        defaults = {"env": ENV, "text": True, "timeout": 60}
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        result = subprocess.run(self.picket_command(*arguments), **defaults | options)
        if check:
            self.assertEqual(result.returncode, 0, f"\n{result.stdout}\n{result.stderr}")
        return result

    def assert_refused(self, message, *arguments):
        result = self.picket(*arguments, check=False)
        self.assertEqual(result.returncode, 125)
        self.assertIn(message, result.stderr)

    def assert_nothing_left(self, container):
        self.assertFalse((self.state_root / container.id).exists())
        self.assertEqual(cgroups_named(f"picket-{container.id}"), [])


class SystemdDriver:
    """Goes before an EngineTest among a class's bases, to run its tests with systemd's cgroups."""

    def setUp(self):
        if not os.environ.keys() & {"PICKET_IN_VM", "PICKET_OWN_SYSTEMD"}:
            self.skipTest("would make units on this machine; test_engines.Systemd runs it")
        super().setUp()

    def picket_command(self, *arguments):
        return super().picket_command("--systemd-cgroup", *arguments)

    def systemctl(self, *arguments):
        return subprocess.check_output(["systemctl", *arguments], text=True)
