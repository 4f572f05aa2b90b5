"""Profilers inside a sandbox, and in snapshots what counts time or watches the clock."""

import subprocess

from harness import ROOT, SandboxTest
from test_snapshots import SnapshotTest

BUSY = "python3 -c 'import time\nwhile time.process_time() < 0.2: sum(range(99999))'"


class Perf(SandboxTest):
    def setUp(self):
        super().setUp()
        self.need("perf")

    def test_stat_counts_a_child(self):
        script = f'perf stat -x, -e task-clock,page-faults,cycles sh -c "{BUSY}; true" 2>&1'
        lines = self.shell(script).splitlines()
        clock, faults, cycles = (line.split(",")[0] for line in lines)
        self.assertGreater(float(clock), 190)
        self.assertGreater(int(faults), 200)
        self.assertEqual(cycles, "<not supported>")

    def test_record_finds_the_busy_program(self):
        script = f'perf record -q -g -o - sh -c "{BUSY}; true" | perf script -i - -G -F comm,ip,dso'
        samples = self.shell(script)
        self.assertRegex(samples, r"(?m)^ *python3 +[0-9a-f]+ \(/.*python3")


class PySpy(SandboxTest):
    def test_it_dumps_and_samples_a_running_program(self):
        wheels = subprocess.check_output([ROOT / "scripts/fetch-wheels"], text=True).strip()
        self.make_file(self.dir / "busy.py", "def churn():\n    while True: pass\nchurn()\n")
        script = f"""python3 -m zipfile -e '{wheels}'/py_spy-0.4.1-*.whl .
            install py_spy*/scripts/py-spy .
            /usr/bin/python3 busy.py &
            until ./py-spy dump --pid $! 2>/dev/null | grep 'churn (busy.py'; do kill -0 $!; done
            ./py-spy record --pid $! --duration 1 --format raw --output profile >/dev/null
            cat profile"""
        output = self.shell(script, flags=["--ro", wheels])
        self.assertRegex(output, r"(?m)^<module> \(busy.py:3\);churn \(busy.py:\d\) \d+$")


class Saved(SnapshotTest):
    def test_a_counter_goes_on_from_where_it_was(self):
        self.check_copy(
            """
    import ctypes, struct, time
    attr = struct.pack("IIQ24xQ80x", 1, 128, 1, 0x20)  # task-clock, without the kernel
    clock = ctypes.CDLL(None).syscall(298, attr, 0, -1, -1, ctypes.c_long(0))
    def spin():
        start = time.process_time()
        while time.process_time() < start + 0.05:
            pass
    spin()
    pause()
    spin()
    print(struct.unpack("Q", os.read(clock, 8))[0] > 95_000_000)
            """,
            "True\n",
        )

    def test_a_copy_learns_that_the_clock_has_moved(self):
        self.background(
            """
    import ctypes, struct
    libc = ctypes.CDLL(None)
    timer = libc.timerfd_create(0, os.O_NONBLOCK)
    libc.timerfd_settime(timer, 3, struct.pack("16xq8x", 1 << 32), None)  # cancel on set
    pause()
    try:
        os.read(timer, 8)
    except OSError as error:
        print(error.strerror)
            """
        )
        self.copy()
        self.assertEqual(self.go_on("copy"), "Operation canceled\n")
        self.assertEqual(self.go_on("box"), "Resource temporarily unavailable\n")
