"""For tests of `picket cp`, `diff` and `apply`."""

import json
import os
import stat
import subprocess

from harness import ENV
from live import LiveTest


def tree(top):
    """What a patch can say of each file below a directory."""
    found = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        name = str(path.relative_to(top))
        if stat.S_ISLNK(mode):
            found[name] = ("link", os.readlink(path))
        elif stat.S_ISREG(mode):
            found[name] = ("program" if mode & stat.S_IXUSR else "file", path.read_bytes())
        else:
            found[name] = ("directory", None)
    return found


def files(top):
    return {name: what for name, what in tree(top).items() if what[0] != "directory"}


class ChangesTest(LiveTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.first_dir = self.dir

    def tearDown(self):
        self.dir = self.first_dir  # a test may move on, and the cleanups need one that is there

    def on_host(self, script, cwd=None, **options):
        """Runs a script outside, as the test's user."""
        user = self.argv()[:4] if self.uid != os.geteuid() else []
        argv = [*user, "bash", "-ec", script]
        subprocess.run(argv, cwd=cwd or self.dir, env=ENV, check=True, timeout=120, **options)

    def changes(self, *words):
        """The status of each file, with a ! for a conflict."""
        listed = json.loads(self.succeed("diff", "--json", *(words or ["box"])))["changes"]
        return {item["path"]: item["status"] + "!" * item["conflict"] for item in listed}

    def fails(self, status, message, *words, **options):
        result = self.picket(*words, **options)
        self.assertEqual(result.returncode, status, f"\n{result.stdout}\n{result.stderr}")
        self.assertIn(message, result.stderr)
        return result
