"""Many sandboxes at once, and many in turn with some killed at random points.

PICKET_CYCLES is how many in turn, and PICKET_SEED repeats the choices of a run that failed.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from harness import wait_until
from host import is_running
from oci import WAITING, Container, EngineTest, cgroups_named

AT_ONCE = 100
CYCLES = int(os.environ.get("PICKET_CYCLES", "100"))
QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


def descendants_of(pid):
    """Quickly, unlike host.children_of, and so only roughly."""
    children = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return children + [pid for child in children for pid in descendants_of(child)]


def reap_orphans():
    """True once there is none. As the subreaper, we inherit all that a container leaves."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


class Scale(EngineTest):
    def setUp(self):
        super().setUp()
        self.container = Container(self, WAITING).limit_memory(64)
        self.bundle, self.names = self.container.save(), []
        self.addCleanup(self.delete_all)

    def new_name(self):
        self.names.append(f"{self.container.id}-{len(self.names)}")
        return self.names[-1]

    def delete_all(self):
        for name in self.picket("list", "-q").stdout.split():
            self.picket("delete", "--force", name)

    def assert_all_gone(self):
        self.assertEqual(list(self.state_root.iterdir()), [])
        self.assertEqual(
            [path for name in self.names for path in cgroups_named(f"picket-{name}")], []
        )
        wait_until(reap_orphans, "no process is left")
        mounts = Path("/proc/self/mountinfo").read_text()
        for place in (self.state_root, self.container.bundle):
            self.assertNotIn(str(place), mounts)

    def test_a_hundred_sandboxes_run_at_once(self):
        log = self.dir / "output"
        with open(log, "a") as output:
            for _ in range(AT_ONCE):
                self.picket("run", "-d", self.bundle, self.new_name(), stdout=output, stderr=output)
        wait_until(lambda: log.read_text() == "ready\n" * AT_ONCE, "all are ready", 120)
        self.assertEqual(self.picket("list").stdout.count(" running "), AT_ONCE)
        pids = [state["pid"] for state in json.loads(self.picket("list", "--format=json").stdout)]
        for name in self.names:
            self.picket("kill", name)
        statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        self.assertEqual(statuses, [3] * AT_ONCE)
        for name in self.names:
            self.picket("delete", name)
        self.assert_all_gone()

    def interrupt(self, command, chance, usual_time):
        """Kills the command, or any host process that the container has by then."""
        with subprocess.Popen(self.picket_command(*command), **QUIET) as process:
            time.sleep(chance.random() * usual_time)
            victims = [process.pid] if chance.random() < 0.5 else descendants_of(os.getpid())
            with contextlib.suppress(ProcessLookupError):
                os.kill(
                    chance.choice([pid for pid in victims if is_running(pid)] or victims),
                    signal.SIGKILL,
                )
            process.wait(60)

    def test_cycles_that_are_killed_at_random_points_leave_nothing(self):
        seed = int(os.environ.get("PICKET_SEED", random.randrange(10**6)))
        chance, times = random.Random(seed), {}
        with self.subTest(seed=seed):
            for cycle in range(CYCLES):
                name = self.new_name()
                steps = [
                    ("create", self.bundle, name),
                    ("start", name),
                    ("kill", name, "KILL"),
                    ("delete", name),
                ]
                interrupted = chance.choice(steps[:1] + steps) if cycle % 2 else None
                for step in steps:
                    if step == interrupted:
                        self.interrupt(step, chance, times[step[0]])
                        self.picket("delete", "--force", name)
                        break
                    began = time.monotonic()
                    self.picket(*step, **QUIET)
                    times[step[0]] = time.monotonic() - began
                wait_until(reap_orphans, f"no process of cycle {cycle} is left")
            self.assert_all_gone()
