"""For the runners of outside suites: processes under caps on time, memory and number."""

import argparse
import fnmatch
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

DOCKER_CAPABILITIES = (
    "-all,+audit_write,+chown,+dac_override,+fowner,+fsetid,+kill,+mknod,+net_bind_service,"
    "+net_raw,+setfcap,+setgid,+setpcap,+setuid,+sys_chroot"
)
AS_IN_DOCKER = ["setpriv", f"--bounding-set={DOCKER_CAPABILITIES}", "--clear-groups"]
AS_IN_DOCKER += ["env", "--default-signal"]  # nohup and background jobs ignore some
CAP_CHECK_SECONDS = 0.25
PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass
class Run:
    name: str
    process: subprocess.Popen[bytes]
    log: Path
    started: float
    stopped_because: str = ""


def add_options(parser: argparse.ArgumentParser, jobs: int, seconds: int, mebibytes: int) -> None:
    """Where picket is, and the caps that run_capped reads, with these defaults."""
    add = parser.add_argument
    build = Path(__file__).resolve().parents[1] / "build"
    add("--platform", choices=("systrap", "ptrace"), default="systrap")
    add("-B", "--build", type=Path, default=build, help="the build directory")
    add("-j", "--jobs", type=int, default=jobs)
    add("--timeout", type=float, default=seconds, help="seconds for each")
    add("--memory", type=int, default=mebibytes, help="MiB for each")
    add("--processes", type=int, default=2500, help="host processes for each")


def choose(names: list[str], patterns: list[str]) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in patterns or ["*"]:
        matches = fnmatch.filter(names, pattern)
        if not matches:
            sys.exit(f"no listed test matches {pattern}")
        chosen |= dict.fromkeys(matches)
    return list(chosen)


def process_children() -> dict[int, list[int]]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(stat.read_text(errors="replace").rpartition(")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children[parent].append(int(stat.parent.name))
    return children


def statm_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/statm").read_text()
    except OSError:
        return ""


def private_bytes(family: list[int]) -> int:
    """Each guest thread is a host process, so those with the same figures count once."""
    spaces = (statm.split() for statm in set(map(statm_of, family)) if statm)
    return sum(int(resident) - int(shared) for _, resident, shared, *_ in spaces) * PAGE


def enforce_caps(runs: list[Run], options: argparse.Namespace) -> None:
    """Watches from outside, since a limit that a test could see would change its result."""
    children = process_children()
    for run in runs:
        family = [run.process.pid]
        for pid in family:
            family.extend(children[pid])
        if time.monotonic() - run.started > options.timeout:
            run.stopped_because = "ran out of time"
        elif len(family) > options.processes:
            run.stopped_because = "made too many processes"
        elif private_bytes(family) > options.memory << 20:
            run.stopped_because = "used too much memory"
        if run.stopped_because:
            run.process.kill()  # the whole sandbox dies with it


def run_capped(
    names: list[str], start: Callable[[str], Run], options: argparse.Namespace
) -> Iterator[Run]:
    """Gives each run as it ends. `options` has those of add_options."""
    waiting = names[::-1]
    running: list[Run] = []
    checked = time.monotonic()
    try:
        while waiting or running:
            while waiting and len(running) < options.jobs:
                running.append(start(waiting.pop()))
            time.sleep(0.01)
            for run in [run for run in running if run.process.poll() is not None]:
                running.remove(run)
                yield run
            if time.monotonic() - checked > CAP_CHECK_SECONDS:
                enforce_caps(running, options)
                checked = time.monotonic()
    finally:
        for run in running:
            run.process.kill()
