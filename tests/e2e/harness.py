"""For end-to-end tests, which drive the built binary as a user would."""

import os
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PICKET_BUILD", ROOT / "build")).resolve()
PICKET = BUILD / "picket"
ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp", "LC_ALL": "C.UTF-8"}


def wait_until(condition, what, timeout=20):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting until {what}")
        time.sleep(0.01)
    return value


def has_sanitizer():
    needed = subprocess.check_output(["nm", "--undefined-only", BUILD / "libkernel.a"], text=True)
    return "san_" in needed or "__sanitizer_" in needed


class SandboxTest(unittest.TestCase):
    """Each test gets `self.dir`, an empty host directory that is the guest's working directory.

    tests/run runs a class once for each of its `platforms`.
    """

    platforms = ("systrap", "ptrace")
    platform = "systrap"
    uid = os.geteuid()

    def setUp(self):
        self.dir = self.make_dir()

    def need(self, *programs):
        """Skips the test unless the guest will find them."""
        for program in programs:
            if not shutil.which(program, path=ENV["PATH"]):
                self.skipTest(f"{program} is not installed")

    def make_dir(self):
        path = Path(tempfile.mkdtemp(prefix="picket-test-"))
        path.chmod(0o755)
        self.addCleanup(shutil.rmtree, path)
        return path

    def make_file(self, path, text):
        path.write_text(text)
        return path

    def program(self, name):
        """Copies the program built from tests/e2e/NAME.c to where the guest sees it."""
        return shutil.copy(BUILD / "tests" / f"e2e-{name}", self.dir / name)

    def command(self, *argv, flags=()):
        return [PICKET, "do", f"--platform={self.platform}", *flags, "--", *argv]

    def do(self, *argv, flags=(), **options):
        """Runs a program in the sandbox. `options` are subprocess.run's."""
        defaults = {"cwd": self.dir, "env": ENV, "text": True, "timeout": 120}
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run(self.command(*argv, flags=flags), **defaults | options)

    def output(self, *argv, **options):
        """The output of a program that must succeed."""
        result = self.do(*argv, **options)
        self.assertEqual(result.returncode, 0, f"\n{result.stdout}\n{result.stderr}")
        return result.stdout

    def shell(self, script, **options):
        """The output of a bash script, every command of which must succeed."""
        return self.output("bash", "-euo", "pipefail", "-c", script, **options)

    def start(self, *argv, flags=(), **options):
        """Starts a sandbox that ends with the test. `options` are subprocess.Popen's."""
        defaults = {"cwd": self.dir, "env": ENV, "text": True}
        defaults |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(self.command(*argv, flags=flags), **defaults | options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start_script(self, script, **options):
        """Starts a bash script, and waits until it prints the line `ready`."""
        process = self.start("bash", "-c", script, **options)
        self.assertEqual(process.stdout.readline(), "ready\n")
        return process


class AsOrdinaryUser:
    """Goes before a SandboxTest among a class's bases, to run its tests again without root."""

    uid = 12345

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("the other tests already run as an ordinary user")
        self.binary = shutil.copy(PICKET, self.make_dir())  # the build may be out of its reach
        super().setUp()

    def make_dir(self):
        path = super().make_dir()
        os.chown(path, self.uid, self.uid)
        return path

    def make_file(self, path, text):
        os.chown(super().make_file(path, text), self.uid, self.uid)
        return path

    @property
    def as_user(self):
        ids = [f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        return ["setpriv", *ids, self.binary]

    def command(self, *argv, flags=()):
        return [*self.as_user, *super().command(*argv, flags=flags)[1:]]
