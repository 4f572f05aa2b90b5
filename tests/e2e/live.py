"""For tests of the sandboxes of `picket up`."""

import json
import os
import subprocess

from harness import ENV, SandboxTest


class LiveTest(SandboxTest):
    """Names are kept in a directory of the test's own, and what is up goes down with the test."""

    def setUp(self):
        super().setUp()
        self.root = self.make_dir()
        self.owner, writing = os.pipe()  # which also ends them if the test is killed
        self.addCleanup(os.close, self.owner)
        self.addCleanup(os.close, writing)

    def argv(self, *words):
        return [*self.command()[:-3], "--root", self.root, *words]

    def picket(self, *words, **options):
        defaults = {"cwd": self.dir, "env": ENV, "text": True, "timeout": 120}
        defaults |= {"capture_output": True} | ({} if "input" in options else {"input": ""})
        return subprocess.run(self.argv(*words), **defaults | options)

    def succeed(self, *words, **options):
        result = self.picket(*words, **options)
        self.assertEqual(result.returncode, 0, f"\n{result.stdout}\n{result.stderr}")
        return result.stdout

    def up(self, *flags, name="box", **options):
        self.addCleanup(self.picket, "delete", "--force", name)
        words = ["up", name, f"--platform={self.platform}", "--json"]
        words += [f"--owner-fd={self.owner}", *flags]
        options["pass_fds"] = [self.owner, *options.get("pass_fds", [])]
        return json.loads(self.succeed(*words, **options))

    def sh(self, script, *flags, name="box", **options):
        """Runs a script, and gives the whole result."""
        return self.picket("exec", *flags, name, "sh", "-c", script, **options)

    def run_in(self, script, *flags, name="box", **options):
        """The output of a script that must succeed."""
        return self.succeed("exec", *flags, name, "sh", "-ec", script, **options)

    def spawn(self, script, *flags, name="box"):
        """Starts a script, and waits until it prints the line `ready`."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = self.argv("exec", *flags, name, "sh", "-c", script)
        process = self.enterContext(subprocess.Popen(argv, env=ENV, text=True, **pipes))
        self.addCleanup(process.kill)
        self.assertEqual(process.stdout.readline(), "ready\n")
        return process

    def commands(self, name="box"):
        """The command lines of its processes, but for pid 1."""
        processes = json.loads(self.succeed("ps", "--format=json", name))
        return sorted(process["command"] for process in processes if process["pid"] != 1)

    def state(self, name="box"):
        return json.loads(self.succeed("state", name))

    def names(self):
        return self.succeed("list", "--quiet").split()
