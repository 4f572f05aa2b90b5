"""An image and a volume that try to lead out of themselves."""

import os
import stat

from canaries import Canaries, watch
from harness import wait_until
from host import libc
from oci import Container, EngineTest

AT_FDCWD, RENAME_EXCHANGE = -100, 2


class HostileImage(EngineTest):
    def setUp(self):
        super().setUp()
        self.canaries = Canaries(self)

    def containers(self, *attempts):
        """With a root that is written through, and with one under an overlay. Each prints the
        attempts that succeed."""
        script = "".join(f"if ({it}) >/dev/null 2>&1; then echo '{it}'; fi\n" for it in attempts)
        for read_only in (False, True):
            container = Container(self, script)
            container.config["root"]["readonly"] = read_only
            yield container

    def test_symlinks_lead_to_nothing_outside(self):
        outside = self.canaries.directory
        links = {"absolute": outside, "relative": f"../../../..{outside}"}
        links["magic"] = f"/proc/{self.canaries.process.pid}/root{outside}"
        uses = ("cat {}/canary", "ls {}/", "echo >{}/new", "chmod 0 {}/canary", "rm {}/canary")
        for container in self.containers(*(use.format(f"/{it}") for it in links for use in uses)):
            for name, target in links.items():
                (container.root / name).symlink_to(target)
            self.assertEqual(container.run().stdout, "")

    def test_symlinks_do_not_mislead_the_runtime(self):
        for container in self.containers("test $HOME != /"):
            (container.root / "etc/passwd").unlink()
            (container.root / "etc/passwd").symlink_to(self.canaries.file)
            for name in ("dev", "proc"):
                (container.root / name).symlink_to(self.canaries.directory / name)
            self.assertEqual(container.run().stdout, "")

    def test_a_huge_line_in_passwd_does_not_hold_the_runtime_up(self):
        container = Container(self, "echo $HOME")
        (container.root / "etc/passwd").write_text("x" * (15 << 20) + "\nroot:x:0:0::/found:\n")
        self.assertEqual(container.run(timeout=20).stdout, "/found\n")

    def test_the_hosts_devices_and_fifos_are_never_opened(self):
        attempts = ("cat /device; false", "cat /volume/device; false")
        own_pipe = "(usleep 100000; echo guest >/fifo) & test $(head -n1 /fifo) != guest"
        for container in self.containers(*attempts, own_pipe):
            volume = self.make_dir()
            container.bind(volume, "/volume")
            (container.root / "etc/passwd").unlink()
            nodes = [container.root / "device", volume / "device"]
            for node in nodes:
                os.mknod(node, stat.S_IFCHR | 0o666, os.makedev(1, 3))  # the harmless null
            for fifo in (container.root / "fifo", container.root / "etc/passwd"):
                os.mkfifo(fifo)
                ours = self.enterContext(open(fifo, "r+b", buffering=0))
                ours.write(b"host\n")
                nodes.append(fifo)
            events = watch(self, *nodes)
            self.assertEqual(container.run().stdout, "")
            self.assertRaises(BlockingIOError, os.read, events, 4096)

    def test_a_directory_that_leaves_a_volume_does_not_take_the_guest_along(self):
        top = self.make_dir()
        (top / "volume/a/inner").mkdir(parents=True)
        self.make_file(top / "beside", "")
        script = "cd /volume/a/inner; echo ready\n"
        script += "until test -e /volume/moved; do usleep 9000; done\n"
        script += "cat canary ../canary ../../beside; touch new ../../new; echo done"
        container = Container(self, f"exec 2>/dev/null; {script}")
        container.bind(top / "volume", "/volume")
        container.create().start()
        wait_until(lambda: container.output == "ready\n", "the guest is in the directory")
        (top / "volume/a").rename(top / "a")
        (top / "volume/a").symlink_to(self.canaries.directory)
        events = watch(self, top / "beside", top / "a")
        (top / "volume/moved").touch()
        container.wait()
        self.assertEqual(container.output, "ready\ndone\n")
        self.assertRaises(BlockingIOError, os.read, events, 4096)
        self.assertFalse((top / "new").exists())

    def test_a_volume_whose_directory_becomes_a_symlink_during_walks_never_leads_out(self):
        volume = self.make_dir()
        (volume / "a/inner").mkdir(parents=True)
        self.make_file(volume / "a/inner/canary", "inside\n")
        (volume / "b").symlink_to(self.canaries.directory)
        script = "i=0; while test $((i += 1)) -le 300; do cd /volume/a/inner; read -r line <canary"
        container = Container(self, f"exec 2>/dev/null; {script} && echo $line; done; echo done")
        container.bind(volume, "/volume")
        container.create().start()
        while not container.output.endswith("done\n"):
            libc.renameat2(
                AT_FDCWD, bytes(volume / "a"), AT_FDCWD, bytes(volume / "b"), RENAME_EXCHANGE
            )
        self.assertLessEqual(set(container.output.splitlines()), {"inside", "done"})
