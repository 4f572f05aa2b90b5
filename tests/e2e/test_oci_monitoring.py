"""What an operator sees of a container: metrics, `picket debug` and the logs."""

import json
import os
import re
import signal
import socket
import subprocess

from harness import PICKET, wait_until
from host import Processes
from oci import WAITING, Container, EngineTest, running

ACTIONS = """
    import os, socket
    os.chdir("/etc")
    for _ in range(50):  # more often than a stub needs to learn the name
        open("passwd").close()
    open("/tmp/odd\\n\\x1b\\\\", "w").close()
    try:
        open("/absent")
    except FileNotFoundError:
        pass
    socket.socket().connect_ex(("127.0.0.1", 9))
    socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b"", ("::1", 9))
    os.execv("/bin/busybox", ["true", "two words", "x" * 5000])"""


class Monitoring(EngineTest):
    def member_of(self, first, script):
        member = Container(self, script)
        member.linux["namespaces"] = [{"type": "network", "path": f"/proc/{first.pid}/ns/net"}]
        return member

    def test_metrics_have_each_running_container_and_its_sandbox_once(self):
        first = Container(self, WAITING).limit_memory(64)
        first.config["annotations"] = {"io.kubernetes.cri.sandbox-name": 'a"\n'}
        member = self.member_of(first.create().start().until_ready(), WAITING).create()
        stopped = Container(self, "true").create().start()
        stopped.wait()
        text = self.picket("metrics").stdout
        samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
        ours, theirs = rf'{{id="{first.id}",pod="a\"\\x0a"}}', f'{{id="{member.id}"}}'
        self.assertEqual(samples[f"picket_memory_limit_bytes{ours}"], str(64 << 20))
        self.assertNotIn(f"picket_memory_limit_bytes{theirs}", samples)
        self.assertIn(f"picket_memory_bytes{theirs}", samples)
        self.assertTrue(0 < float(samples[f"picket_kernel_cpu_seconds_total{ours}"]) < 60)
        self.assertGreater(int(samples[f"picket_kernel_resident_bytes{ours}"]), 1 << 20)
        self.assertNotIn(f"picket_kernel_resident_bytes{theirs}", samples)
        self.assertNotIn(stopped.id, text)

    def test_debug_says_where_each_task_waits(self):
        container = running(self, "mkfifo /tmp/fifo; echo ready; cat /tmp/fifo")

        def stack():
            output = self.picket("debug", container.id).stdout
            return re.search(r" S \w+ in openat\(.*\) at (.*)", output)

        wait_until(stack, "cat waits for a writer")
        lookup = ["addr2line", "-fie", PICKET, *stack()[1].split()]
        self.assertRegex(subprocess.check_output(lookup, text=True), "wait_|open|fifo|pipe")

    def test_debug_gives_the_hosts_view_of_a_sandbox_that_does_not_answer(self):
        container = running(self)
        sentry = Processes(container.pid).sentry
        os.kill(sentry, signal.SIGSTOP)
        result = self.picket("debug", container.id, check=False)
        self.assertIn(f"kernel, host pid {sentry}:", result.stdout)
        self.assertIn("does not list its tasks", result.stderr)

    def test_the_audit_log_has_what_each_container_of_a_pod_did(self):
        first = Container(self, WAITING).create(f"--audit-log={self.dir}/%ID%.json").start()
        member = self.member_of(first, "").with_python(ACTIONS)
        member.run()
        log = self.dir / f"{first.id}.json"
        wait_until(lambda: re.search("two words.*\n", log.read_text()), "the last event is there")
        events = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        self.assertEqual({event["sandbox"] for event in events}, {first.id})
        events = [event for event in events if event["container"] == member.id]
        seen = [(event["event"], event["target"], event["error"]) for event in events]
        self.assertGreaterEqual(seen.count(("read", "/etc/passwd", None)), 50)
        self.assertIn(("write", r"/tmp/odd\x0a\x1b\x5c", None), seen)
        self.assertIn(("read", "/absent", "ENOENT"), seen)
        self.assertIn(("send", "[::1]:9", None), seen)
        self.assertIn(("connect", "127.0.0.1:9"), [it[:2] for it in seen])
        last = [event for event in events if event["event"] == "exec"][-1]
        self.assertEqual(last["target"], "/bin/busybox")
        self.assertEqual((last["arguments"][:2], last["cut"]), (["true", "two words"], True))
        self.assertEqual(log.stat().st_mode & 0o777, 0o600)

    def test_the_log_says_that_a_socket_of_the_hosts_is_not_reached(self):
        volume, log = self.make_dir(), self.dir / "log"
        listener = self.enterContext(socket.socket(socket.AF_UNIX))
        listener.bind(str(volume / "socket"))
        listener.listen()
        container = Container(self, "").with_python("""
            import socket
            print(*(socket.socket(socket.AF_UNIX).connect_ex("/v/socket") for _ in "12"))""")
        container.bind(volume, "/v")
        result = self.picket(f"--log={log}", "run", container.save(), container.id)
        self.assertEqual(result.stdout, "111 111\n")
        self.assertEqual(log.read_text().count("/v/socket has no listener"), 1)

    def test_the_guest_sees_the_configs_sources_and_oom_score(self):
        container = Container(self, f"grep /dev/shm /proc/mounts; {WAITING}")
        container.process["oomScoreAdj"] = 321
        container.create().start().until_ready()
        self.assertRegex(container.output, "^shm /dev/shm tmpfs ")
        scores = container.exec("cat /proc/1/oom_score_adj /proc/self/oom_score_adj").stdout
        self.assertEqual(scores, "321\n321\n")
