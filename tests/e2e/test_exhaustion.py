"""A guest that takes all it can of one thing gets an errno or is killed, and its container and the
other processes there go on. Each runs under a cgroup's limits."""

from harness import wait_until
from oci import Container, EngineTest

KILLED = "killed"
MEMORY = 48 << 20
LIMITS = {"RLIMIT_NOFILE": 4096, "RLIMIT_SIGPENDING": 1000}


class Exhaustion(EngineTest):
    def explode(self, bomb, *outcomes, within="/tmp"):
        container = Container(self, "echo ready; while :; do sleep 1000 & wait; done")
        container.linux["resources"] = {
            "memory": {"limit": MEMORY, "swap": MEMORY},
            "pids": {"limit": 32},
        }
        container.process["rlimits"] = [
            {"type": name, "soft": n, "hard": n} for name, n in LIMITS.items()
        ]
        for path in ("/lib", "/lib64"):
            container.bind(path, path, "ro")
        container.bind(self.program("bombs"), "/bombs", "ro")
        for path, size in (("/tmp", "1g"), ("/small", "1m")):
            options = [f"size={size}", "nr_inodes=" + size]
            container.config["mounts"].append(
                {"destination": path, "type": "tmpfs", "options": options}
            )
        container.create().start()
        wait_until(lambda: container.output == "ready\n", "it is ready")
        result = container.exec(f"cd {within}; exec /bombs {bomb}", check=False)
        self.assertIn(
            KILLED if result.returncode == 137 else result.stdout.strip(), outcomes, result.stderr
        )
        self.assertEqual((container.status, container.output), ("running", "ready\n"))
        return container

    def assert_recovers(self, bomb, *outcomes, **options):
        container = self.explode(bomb, *outcomes, **options)
        script = "head -c 4000000 /dev/zero >/tmp/file && pidof sleep"
        wait_until(lambda: container.exec(script, check=False).returncode == 0, "all is given back")

    def test_processes(self):
        self.assert_recovers("processes", "EAGAIN")

    def test_threads(self):
        self.assert_recovers("threads", "EAGAIN")

    def test_memory(self):
        self.assert_recovers("memory", KILLED)

    def test_shared_memory(self):
        self.assert_recovers("shared-memory", KILLED, "ENOMEM")

    def test_mappings(self):
        self.assert_recovers("mappings", "ENOMEM")

    def test_descriptors(self):
        self.assert_recovers("descriptors", "EMFILE")

    def test_a_small_tmpfs(self):
        self.assert_recovers("tmpfs", "ENOSPC", within="/small")

    def test_a_tmpfs_that_is_larger_than_memory(self):
        self.assert_recovers("tmpfs", "ENOSPC", "ENOMEM")

    def test_names_in_a_tmpfs(self):
        self.explode("names", "ENOSPC", "ENOMEM")

    def test_depth_in_a_tmpfs(self):
        self.explode("depth", "ENOSPC", "ENOMEM")

    def test_pipes(self):
        self.assert_recovers("pipes", "ENOMEM", "ENFILE")

    def test_unix_sockets(self):
        self.assert_recovers("unix-sockets", "ENOMEM", "ENOBUFS")

    def test_connections(self):
        self.assert_recovers("connections", "ENOMEM", "ENOBUFS")

    def test_sockets_in_flight(self):
        self.assert_recovers("sockets-in-flight", "ETOOMANYREFS", "ENOMEM")

    def test_queued_signals(self):
        self.assert_recovers("signals", "EAGAIN")

    def test_timers(self):
        self.assert_recovers("timers", "EAGAIN")

    def test_nested_epolls(self):
        self.assert_recovers("epolls", "ELOOP", "EINVAL")
