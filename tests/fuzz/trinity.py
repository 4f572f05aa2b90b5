"""Runs Debian's trinity inside a picket that is built with sanitizers, and never outside one."""

import argparse
import re
import shutil

from fuzz.container import staged
from fuzz.guided import CLEAN, ENVIRONMENT, PROGRAMS, symbolize
from fuzz.session import Session, cpu_seconds

ROUND_SECONDS = 30
# In picket it crashes while it sets up its sockets, before it makes a random call.
FLAGS = "--arch 64 --disable-fds=sockets -C 3 -N 5000"
ADDRESS_SPACE = 2 << 30


def run(name: str, options: argparse.Namespace) -> bool:
    if not shutil.which("trinity"):
        print(f"skip {name}: it is not installed")
        return True
    environment = {key: value for key, value in ENVIRONMENT.items() if "SAN_" in key}
    complaints, calls = [], 0
    with staged(options.build / PROGRAMS[0]) as stage:
        for number in range(max(options.seconds // ROUND_SECONDS, 1)):
            trinity = f"trinity {FLAGS} -s {options.seed + number}"
            script = f"timeout -s KILL {ROUND_SECONDS} {trinity} >/tmp/log 2>&1; "
            script += 'echo "calls $(grep -ac "] .[0-9]*] " /tmp/log)" >&2'
            limited = f"prlimit --as={ADDRESS_SPACE} --fsize={1 << 26} sh -c '{script}'"
            report = Session(stage, f"/fuzz/picket-probed do -- {limited}", environment).close()
            calls += sum(map(int, re.findall(r"^calls (\d+)$", report, re.MULTILINE)))
            if not report.endswith(CLEAN):
                complaints.append(report)
                print(f"seed {options.seed + number}: {symbolize(stage, report)}", flush=True)
        summary = f"{calls} calls, {cpu_seconds(stage):.0f} s of CPU"
    print(f"{'FAIL' if complaints else 'ok':4} {name}: {summary}", flush=True)
    return not complaints
