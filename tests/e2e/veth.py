"""A container and Linux, across a veth between two namespaces with no route out."""

import shlex
import subprocess

from harness import ENV, wait_until
from oci import Container, EngineTest

GUEST = ("192.0.2.2", "2001:db8::2")
PEER = ("192.0.2.1", "2001:db8::1")
CAPABILITIES = "CHOWN DAC_OVERRIDE KILL NET_BIND_SERVICE SETGID SETUID SYS_CHROOT"


class VethTest(EngineTest):
    """`self.guest` and `self.peer` are prefixes that run a command on each side.

    Both see the directory `self.shared`. `self.under_guest` runs on the host's kernel in the
    container's namespace.
    """

    def setUp(self):
        super().setUp()
        self.inner = inner = self.make_namespace("inner")
        outer = self.make_namespace("outer")
        self.under_guest, self.peer = (["nsenter", f"--net={path}"] for path in (inner, outer))
        self.run_on(self.peer, f"ip link add eth0 type veth peer name eth0 netns {inner}")
        for side, (v4, v6) in ((self.peer, PEER), (self.under_guest, GUEST)):
            self.run_on(side, f"ip address add {v4}/24 dev eth0")
            self.run_on(side, f"ip address add {v6}/64 dev eth0 nodad")
            self.run_on(side, "ip link set eth0 up")
        self.run_on(self.peer, "ip link set lo up")
        self.shared = self.make_dir()
        self.container = self.make_container(inner).create().start()
        self.guest = self.picket_command("exec", self.container.id)

    def make_container(self, network):
        container = Container(self, "exec sleep 3600")
        for directory in ("/usr", "/lib", "/lib64", "/etc"):
            container.bind(directory, directory, "ro")
        container.bind(self.shared, str(self.shared))
        container.process["env"] = [f"PATH={ENV['PATH']}"]
        container.process["rlimits"] = [{"type": "RLIMIT_NOFILE", "hard": 11000, "soft": 11000}]
        capabilities = [f"CAP_{name}" for name in CAPABILITIES.split()]
        sets = ("bounding", "effective", "permitted")
        container.process["capabilities"] = dict.fromkeys(sets, capabilities)
        for namespace in container.linux["namespaces"]:
            if namespace["type"] == "network":
                namespace["path"] = str(network)
        return container

    def make_namespace(self, name):
        path = self.make_file(self.dir / name, "")
        subprocess.run(["unshare", f"--net={path}", "true"], check=True)
        self.addCleanup(subprocess.run, ["umount", path], check=True)
        return path

    def spawn(self, side, command):
        argv = shlex.split(command) if isinstance(command, str) else command
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen([*side, *argv], env=ENV, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        output = process.communicate(timeout=1800)[0]
        self.assertEqual(process.returncode, 0, output)
        return output

    def run_on(self, side, command):
        return self.finish(self.spawn(side, command))

    def serve(self, side, script, *arguments):
        server = self.spawn(side, ["python3", "-c", script, *arguments])
        self.assertEqual(server.stdout.readline(), "ready\n")
        return server

    def directions(self):
        """The serving side, its addresses, and the side that calls."""
        return [(self.guest, GUEST, self.peer), (self.peer, PEER, self.guest)]

    def start_server(self, side, command, port):
        server = self.spawn(side, command)
        wait_until(lambda: self.run_on(side, f"ss -Hltn sport = {port}"), "it listens", 60)
        return server

    def dnsmasq(self, *flags):
        """Its command. It gives its log away to the user nobody, so that must be our own file."""
        plain = "--keep-in-foreground --conf-file=/dev/null --pid-file= --no-resolv --no-hosts"
        log = f"--log-facility={self.shared}/dnsmasq.log"
        return ["dnsmasq", *plain.split(), "--bind-interfaces", log, *flags]
