"""An executor in its container, on Linux or in picket, and the shrinking of what it runs."""

import hashlib
import json
import os
import re
import select
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capped import private_bytes, process_children

from fuzz.container import contained
from fuzz.grammar import Program

FILESYSTEMS = ("tmpfs", "overlay", "bind", "root")
HOSTS_FILESYSTEMS = ("bind", "root")  # whose files are the host's throughout
PROGRAMS_PER_START = 400
MEMORY_MAX = 2 << 30
# Counted in waits that each take a second, so that a pause of the whole machine counts as one.
SILENT_SECONDS_MAX = 60
HUNG = "it hung"


class Lost(Exception):
    """The executor will give no more traces. It did give `done`."""

    def __init__(self, reason: str, done: list[str]) -> None:
        super().__init__(reason)
        self.done = done


def container_config(arguments: list[str]) -> str:
    """A config.json. Without root, the host's files are those of the guest's root, so the executor
    starts as that user, with the one capability that it needs to become another."""
    capabilities = dict.fromkeys(("bounding", "effective", "permitted"), ["CAP_SETFCAP"])
    process = {"args": arguments, "cwd": "/", "user": {"uid": 0, "gid": 0}}
    config = {
        "ociVersion": "1.1.0",
        "root": {"path": "."},
        "process": process | {"capabilities": capabilities},
        "mounts": [
            {"destination": "/proc", "type": "proc"},
            {"destination": "/dev", "type": "tmpfs"},
            {"destination": "/fuzz", "type": "bind", "source": "/fuzz", "options": ["rbind", "ro"]},
        ],
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "mount")]},
    }
    return json.dumps(config)


def in_picket(
    picket: str, flag: str, filesystem: str, privileged: bool, with_host: bool = False
) -> str:
    """A shell command that runs the executor there, in a directory on that filesystem. `flag` is
    picket's, and `with_host` lets programs have the host change their files."""
    directory = "/dev/shm" if filesystem == "tmpfs" else "."
    executor = ["/fuzz/fuzz-executor", "privileged" if privileged else "in", directory]
    steps = ["mkdir work", "cd work"]
    if filesystem in ("overlay", "root"):  # whose files are the host's at first
        steps.append(f"/fuzz/fuzz-executor plant {PROGRAMS_PER_START}")
    if filesystem == "root":
        steps.append(f"printf %s {shlex.quote(container_config(executor))} >config.json")
        command = f"{flag} --root /tmp/state --ignore-cgroups run fuzz"
    else:
        flags = " --user 0" * privileged + " --rw ." * (filesystem == "bind")
        command = f"do --quiet {flag}{flags} --ro /fuzz -- {shlex.join(executor)}"
    host = "/fuzz/fuzz-executor host " * with_host
    return " && ".join([*steps, f"exec {host}/fuzz/{picket} {command}"])


class Session:
    def __init__(self, stage: Path, command: str, environment: dict[str, str]) -> None:
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            contained(stage, ["sh", "-c", f"({command}); times >>/fuzz/out/times"], environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        os.set_blocking(self.input.fileno(), False)
        self.count = 0

    def is_over_memory(self) -> bool:
        children = process_children()
        family = [self.process.pid]
        for pid in family:
            family.extend(children[pid])
        return private_bytes(family) > MEMORY_MAX

    def run(self, programs: list[Program], patience_ms: int, name_objects: bool) -> list[str]:
        header = f"{patience_ms} {name_objects:d}"
        unsent = b"".join("\n".join([header, *lines, "\0"]).encode() for lines in programs)
        self.count += len(programs)
        traces: list[str] = []
        partial, silent = b"", 0
        while len(traces) < len(programs):
            ready = select.select([self.output], [self.input] * bool(unsent), [], 1)
            silent = 0 if any(ready) else silent + 1
            if silent > SILENT_SECONDS_MAX or (silent and self.is_over_memory()):
                self.process.kill()
                raise Lost(HUNG if silent > SILENT_SECONDS_MAX else "out of memory", traces)
            if ready[0]:
                data = os.read(self.output.fileno(), 1 << 20)
                if not data:
                    raise Lost("it ended", traces)
                *whole, partial = (partial + data).split(b"\0")
                traces += [trace.decode("latin-1") for trace in whole]
            elif ready[1]:
                unsent = unsent[os.write(self.input.fileno(), unsent[: 1 << 16]) :]
        return traces

    def close(self) -> str:
        """Gives what it wrote to stderr."""
        self.input.close()
        for _ in range(SILENT_SECONDS_MAX):
            if select.select([self.output], [], [], 1)[0] and self.has_ended():
                break
        self.process.kill()
        self.process.wait()
        self.output.close()
        with self.errors:
            self.errors.seek(0)
            return re.sub(r"picket: the syscall .* is missing.*\n", "", self.errors.read())

    def has_ended(self) -> bool:
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            return False
        return True


def cpu_seconds(stage: Path) -> float:
    """Of the sessions that have ended."""
    times = re.findall(r"(\d+)m([\d.]+)s", (stage / "out/times").read_text())
    return sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)


def in_parallel(jobs: int, step: Callable[[int], bool]) -> None:
    """Each job takes steps until one gives False, or until Ctrl-C."""
    stopped = threading.Event()

    def work(job: int) -> None:
        while not stopped.is_set() and step(job):
            pass

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(work, range(jobs)))
        finally:
            stopped.set()


def save(folder: Path, prefix: str, texts: list[str]) -> Path:
    content = "\n\n".join(texts) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (prefix + hashlib.sha1(content.encode()).hexdigest()[:12])
    path.write_text(content)
    return path


def shrink(items: list[str], still_fails: Callable[[list[str]], bool]) -> list[str]:
    """Drops runs of items, long ones first, for as long as the rest fail."""
    width = max(len(items) // 2, 1)
    while width:
        for start in range(len(items) - width, -width, -width):
            rest = items[: max(start, 0)] + items[start + width :]
            if len(rest) < len(items) and still_fails(rest):
                items = rest
        width //= 2
    return items
