"""`picket do` and the cgroup that it is started in."""

import os
import secrets

from harness import AsOrdinaryUser, SandboxTest
from oci import CGROUP_TOP, UNIFIED

TASK_FILES = ("cat", "/sys/fs/cgroup/pids.max", "/sys/fs/cgroup/pids.current")


class TaskCeiling(SandboxTest):
    platforms = ("systrap",)

    def started_under(self, limit):
        """Options that start picket in a cgroup with that limit on tasks."""
        if os.geteuid() != 0:
            self.skipTest("needs root, to make a cgroup")
        cgroup = CGROUP_TOP / ("" if UNIFIED else "pids") / f"picket-test-{secrets.token_hex(6)}"
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        (cgroup / "pids.max").write_text(limit)
        return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}

    def test_it_is_8192_or_what_was_typed(self):
        options = self.started_under("max")
        for flags, shown in (([], 8192), (["--pids=1"], 1), (["--pids=32767"], 32767)):
            self.assertEqual(self.output(*TASK_FILES, flags=flags, **options), f"{shown}\n1\n")

    def test_a_lower_limit_of_the_callers_holds(self):
        options = self.started_under("300")
        for flags, shown in (([], 300), (["--pids=500"], 300), (["--pids=50"], 50)):
            self.assertEqual(self.output(*TASK_FILES, flags=flags, **options), f"{shown}\n1\n")


class TaskCeilingWithoutRoot(AsOrdinaryUser, TaskCeiling):
    pass
