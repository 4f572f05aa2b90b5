"""The Sentry moves stubs between the host's CPUs, and must leave each as free as it found it."""

import os
from pathlib import Path

from harness import SandboxTest, wait_until
from host import Processes, status_of

# More processes than CPUs make calls that cross, and then all wait.
CROWD = """
for i in $(seq "$0"); do
    { for n in {1..3000}; do : < /dev/null; done; echo done; read -r <&3; } &
done 3<&0
wait
"""


class Placement(SandboxTest):
    platforms = ("systrap",)

    def assert_ends_up_on(self, cpus, processes):
        threads = [int(task.name) for task in Path(f"/proc/{processes.sentry}/task").iterdir()]
        pids = [*processes.stubs, *threads]
        wait_until(lambda: all(os.sched_getaffinity(pid) == cpus for pid in pids), "the last move")

    def assert_keeps(self, cpus):
        count = 2 * len(cpus) + 1
        command = ["bash", "-c", CROWD, str(count)]
        guest = self.start(*command, preexec_fn=lambda: os.sched_setaffinity(0, cpus))
        for _ in range(count):
            self.assertEqual(guest.stdout.readline(), "done\n")
        processes = Processes(guest.pid)
        self.assertGreater(len(processes.stubs), count)
        self.assert_ends_up_on(cpus, processes)

    def test_under_a_quota_no_pin_outlasts_the_calls_or_passes_to_a_child(self):
        calls = "for n in {1..3000}; do : < /dev/null; done"
        script = f"{calls}; read -r <&0 & {calls}; echo ready; while :; do :; done"
        processes = Processes(self.start_script(script, flags=["--cpus", "1"]).pid)
        self.assert_ends_up_on(os.sched_getaffinity(processes.sentry), processes)

    def test_after_a_crowd_nothing_is_pinned(self):
        self.assert_keeps(os.sched_getaffinity(0))

    def test_after_a_crowd_nothing_has_left_the_callers_cpus(self):
        cpus = sorted(os.sched_getaffinity(0))
        self.assert_keeps(set(cpus[1:] or cpus))


class UnderAGivenLoad(Placement):
    """The host's load is read from a file of ours, so that the machine's own does not matter."""

    load = "0.00 0.00 0.00 1/100 100"

    def command(self, *argv, flags=()):
        if os.geteuid() != 0:
            self.skipTest("replacing /proc/loadavg needs root")
        load = self.make_file(self.make_dir() / "loadavg", self.load)
        script = 'mount --bind "$0" /proc/loadavg && exec "$@"'
        return ["unshare", "-m", "sh", "-c", script, load, *super().command(*argv, flags=flags)]


class OnAFullHost(UnderAGivenLoad):
    load = "0.00 0.00 0.00 9999/10000 100"

    def test_no_call_is_spun_for(self):
        calls = 3000
        script = f"for n in {{1..{calls}}}; do kill -0 $$; done; echo ready; read -r"
        stubs = Processes(self.start_script(script).pid).stubs
        kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        switches = sum(int(status_of(pid)[kind]) for pid in stubs for kind in kinds)
        self.assertGreater(switches, calls / 2)
