"""checkpoint and restore, as engines call them."""

import os
import re

from harness import wait_until
from oci import Container, EngineTest, running

COUNTING = "trap 'exit 3' TERM; echo ready; while i=$((i + 1)); do echo $i >> /counted; done"


class Checkpoints(EngineTest):
    def checkpoint(self, container, *flags, **options):
        where = f"--image-path={self.dir}/image"
        return self.picket("checkpoint", where, *flags, container.id, **options)

    def restore(self, container, *more):
        flags = [container.save(), f"--pid-file={self.dir}/pid", f"--image-path={self.dir}/image"]
        flags += more
        with open(container.bundle / "output", "a") as output:
            words = ["restore", "--detach", "-no-subreaper", "--work-path=.", *flags, container.id]
            result = self.picket(*words, stdout=output, stderr=output, check=False)
        self.assertEqual(result.returncode, 0, container.output)
        container.pid = int((self.dir / "pid").read_text())

    def test_a_container_goes_on_from_its_last_checkpoint(self):
        container = running(self)
        self.checkpoint(container, "--leave-running", "--tcp-established")
        container.exec("echo later > /dev/shm/note")
        self.checkpoint(container)
        container.wait()
        self.assertEqual(self.picket("list", "--quiet").stdout, "")
        self.assertEqual(sorted(os.listdir(self.dir)), ["image", "state"])
        self.assertTrue((self.dir / "image/inventory.img").exists())
        self.restore(container)
        self.assertEqual(container.exec("cat /dev/shm/note").stdout, "later\n")
        self.picket("kill", container.id)
        self.assertEqual((container.wait(), container.output), (3, "ready\nterm\n"))

    def test_a_paused_container_does_not_run_after_its_checkpoint(self):
        container = running(self, COUNTING)
        counted = container.root / "counted"
        wait_until(counted.exists, "it counts")
        self.picket("pause", container.id)
        self.checkpoint(container, "--leave-running")
        self.assertEqual(container.status, "paused")
        twin = Container(self, COUNTING)
        before = counted.read_text()
        (twin.root / "counted").write_text(before)
        status = (container.root / "bin/busybox").stat()
        os.utime(twin.root / "bin/busybox", ns=(0, status.st_mtime_ns))
        self.restore(twin)
        self.picket("resume", container.id)
        for each in container, twin:
            path = each.root / "counted"
            wait_until(lambda path=path: len(path.read_text()) > len(before) + 20, "it counts on")
            self.picket("kill", each.id)
            self.assertEqual(each.wait(), 3)
            numbers = [int(word) for word in path.read_text().split()]
            self.assertEqual(numbers, list(range(1, len(numbers) + 1)))

    def test_the_audit_log_has_each_open_of_a_restored_container(self):
        opens = "for i in $(seq 50); do : < /etc/passwd; done; : < /bin/busybox"
        script = f"trap '{opens}' USR1; echo ready; while :; do sleep 0.05; done"
        container, log = running(self, script), self.dir / "log"
        self.checkpoint(container)
        container.wait()
        self.restore(container, f"--audit-log={log}")
        self.picket("kill", container.id, "USR1")
        last = '"read".*"/bin/busybox"'
        wait_until(lambda: re.search(last, log.read_text()), "the last open is there")
        self.assertGreaterEqual(log.read_text().count('"/etc/passwd"'), 50)

    def test_what_cannot_be_done_is_named(self):
        container = running(self)
        self.assertIn("--pre-dump", self.checkpoint(container, "--pre-dump", check=False).stderr)
        (self.dir / "image/other").mkdir(parents=True)
        self.picket("pause", container.id)
        self.assertIn("image exists", self.checkpoint(container, check=False).stderr)
        self.assertEqual(container.status, "paused")
