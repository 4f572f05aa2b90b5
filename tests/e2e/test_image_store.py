"""`picket image`, and the store under many processes, kills and a full disk."""

import itertools
import os
import re
import shutil
import signal
import subprocess

from harness import AsOrdinaryUser, wait_until
from images import WithImages, base_layer, tar_of

# Every call that changes the store, but for those that fill a draft's files.
STEPS = "mkdir,mkdirat,write,fsync,syncfs,rename,unlink,rmdir,flock"


class Store(AsOrdinaryUser, WithImages):
    def begin(self, *argv, before=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*before, *self.picket_command(*argv)]
        process = subprocess.Popen(
            command, cwd=self.dir, env=self.env, text=True, **pipes | options
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def test_images_are_listed_and_removed_by_name_or_id(self):
        self.assertEqual(self.manage("ls").split(), ["ID", "SIZE", "NAME"])
        self.assertEqual(os.listdir(self.data), [])
        first, twin, other = self.image(), self.image(), self.image("two\n")
        ids = self.manage("pull", first, twin, other).split()
        self.assertEqual((ids[0], self.contents()), (ids[1], (3, 2, 0)))
        self.assertRegex(self.manage("ls"), rf"\n{ids[2]} +\d\.\dM  {other}\n")
        self.assertEqual(self.manage("ls", "-q").split(), sorted([first, twin, other]))
        self.assertEqual(self.mark(ids[2]), "two\n")
        shutil.rmtree(f"{other[4:]}/blobs")
        self.assertEqual(self.mark(other), "two\n")
        self.manage("rm", f"oci:{os.path.relpath(other[4:], self.dir)}/")
        self.assertEqual(self.contents(), (2, 1, 0))
        self.manage("rm", ids[0])
        self.assertEqual(self.contents(), (0, 0, 0))
        mistakes = {("rm", first): "no such image", ("rm",): "needs an image", (): "ls, pull or rm"}
        for argv, cause in mistakes.items():
            result = self.picket("image", *argv)
            self.assertEqual(result.returncode, 125)
            self.assertIn(cause, result.stderr)

    def test_the_default_place_is_in_the_home_and_private(self):
        self.env = self.env | {"XDG_DATA_HOME": "relative", "HOME": str(self.data)}
        self.manage("pull", self.image())
        store = self.data / ".local/share/picket/store/images-v1"
        self.assertEqual(store.stat().st_mode & 0o777, 0o700)
        os.chown(store, 0, 0)
        self.assertIn("another user's", self.picket("image", "ls").stderr)

    def test_an_image_that_is_removed_while_in_use_lasts_until_that_ends(self):
        image = self.image()
        user = self.begin("do", "--image", image, "sh", "-c", "echo ready; read x; cat /mark")
        self.assertEqual(user.stdout.readline(), "ready\n")
        self.manage("rm", image)
        self.assertEqual(self.contents(), (0, 1, 0))
        self.assertEqual(user.communicate("\n")[0], "one\n")
        self.manage("pull", self.image("two\n"))
        self.assertEqual(self.contents(), (1, 1, 0))

    def test_runs_pulls_and_removals_may_race(self):
        images = [self.image(), self.image()]
        for _ in range(5):
            runs = [self.begin("do", "--image", image, "cat", "/mark") for image in images * 2]
            pulls = [self.begin("image", "pull", image) for image in images]
            removals = [self.begin("image", "rm", image) for image in images]
            for run in runs:
                self.assertEqual(run.communicate(), ("one\n", ""))
            for pull in pulls:
                self.assertEqual((pull.communicate()[1], pull.returncode), ("", 0))
            for removal in removals:
                self.assertRegex(removal.communicate()[1], r"\A(.*no such image.*\n)?\Z")
        self.manage("pull", *images)
        self.assertEqual(self.contents(), (2, 1, 0))

    def test_damage_in_the_store_is_named_or_mended(self):
        image = self.image()
        self.manage("pull", image)
        next(self.store.glob("names/*")).write_text("")
        self.assertEqual(self.mark(image), "one\n")
        next(self.store.glob("trees/*/facts")).write_text("")
        self.assertIn("is damaged", self.refusal(image, "id"))
        self.manage("rm", image)
        self.assertEqual(self.mark(image), "one\n")

    def test_a_short_id_that_two_images_share_runs_neither(self):
        short = self.manage("pull", self.image()).strip()
        twin = short + "0" * 52
        shutil.copytree(next(self.store.glob("trees/*")), self.store / "trees" / twin)
        (self.store / "names/twin").write_text(f"name=twin\0stamp=\0id={twin}\0")
        (self.dir / "skopeo").symlink_to("/bin/false")  # so that no registry is asked
        self.env["PATH"] = f"{self.dir}:{self.env['PATH']}"
        self.assertIn("several ids", self.refusal(short, "id"))

    def mount_small_disk(self, options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.data], check=True)
        self.addCleanup(subprocess.run, ["umount", self.data], check=True)

    def test_a_full_disk_is_named_and_leaves_the_store_whole(self):
        self.mount_small_disk("size=8M")
        image, layout = self.image(), self.layout()
        self.manage("pull", image)
        large = layout.publish(layout.manifest([tar_of({"large": b"x" * (9 << 20)})]))
        self.assertIn("No space left", self.refusal(large, "id"))
        other = self.image("two\n")
        subprocess.run(["cp", "/dev/zero", self.data / "filler"], capture_output=True)
        for new in (other, self.image()):
            self.assertIn("No space left", self.refusal(new, "id"))
        self.assertEqual(self.mark(image), "one\n")
        self.manage("rm", image)
        self.assertEqual(self.contents(), (0, 0, 0))

    def stop_at_step(self, step, *argv):
        """Gives picket, with a process stopped after that step. None if it ends first."""
        tracing = ["strace", "-f", "-e", f"trace={STEPS}", "-e", f"inject={STEPS}:signal=STOP"]
        log, log_end = os.pipe()
        tracing += ["-o", f"/dev/fd/{log_end}"]
        tracer = self.begin(*argv, before=tracing, pass_fds=[log_end], start_new_session=True)
        os.close(log_end)
        for line in self.enterContext(open(log)):  # noqa: SIM115
            if stopped := re.match(r"(\d+) +--- stopped by SIGSTOP", line):
                if (step := step - 1) < 0:
                    return tracer
                os.kill(int(stopped[1]), signal.SIGCONT)
        self.assertEqual(tracer.wait(), 0)
        return None

    def sweep(self, prepare, argv, check):
        self.need("strace")
        self.mount_small_disk("size=64M")  # where a sync waits for nothing
        for step in itertools.count():
            prepare()
            tracer = self.stop_at_step(step, "image", *argv)
            if not tracer:
                return step
            os.killpg(tracer.pid, signal.SIGKILL)
            tracer.communicate()
            check()

    def test_a_kill_at_any_step_of_a_pull_leaves_the_old_image_or_the_new(self):
        layout = self.layout()
        old, new = (layout.manifest(self.layers(text)) for text in ("old", "new"))
        image, seen = layout.publish(old), []

        def prepare():
            self.manage("pull", layout.publish(old))
            self.assertEqual(self.contents(), (1, 1, 0))
            layout.publish(new)

        def check():
            _, listed = self.manage("ls").splitlines()
            seen.append(self.mark(listed.split()[0]))
            self.assertEqual(self.mark(image), "new")

        self.assertGreater(self.sweep(prepare, ["pull", image], check), 20)
        self.assertEqual([text for text, _ in itertools.groupby(seen)], ["old", "new"])

    def test_a_kill_at_any_step_of_a_removal_leaves_the_image_or_none(self):
        image = self.image()

        def prepare():
            self.manage("pull", image)
            self.assertEqual(self.contents(), (1, 1, 0))

        def check():
            self.assertEqual(self.mark(image), "one\n")

        self.assertGreater(self.sweep(prepare, ["rm", image], check), 5)

    def test_an_interrupted_pull_says_so_and_leaves_nothing(self):
        layout = self.layout()
        image = layout.publish(layout.manifest([base_layer()]))
        with open(layout.path_of(layout.layers[0]), "r+b") as layer:
            layer.truncate(100 << 30)  # so that its digest takes minutes
        for ending in (signal.SIGINT, signal.SIGTERM):
            pull = self.begin("image", "pull", image, preexec_fn=self.heed_interrupts)
            wait_until(lambda: self.contents()[2], "it unpacks")
            pull.send_signal(ending)
            self.assertIn("was interrupted", pull.communicate()[1])
            self.assertEqual((pull.returncode, self.contents()), (-ending, (0, 0, 0)))

    @staticmethod
    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
