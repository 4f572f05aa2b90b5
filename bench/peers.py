"""Who runs the rows. Each peer turns a program into the host command that runs it."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from network import inside
from rows import Row

DOCKER_CAPABILITIES = [
    f"CAP_{name}"
    for name in (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
        *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
]

# The OCI runtimes, each with what stands in for it where a row has no bundle.
RUNTIMES = {
    "runc": "bubblewrap",
    "runsc": "runsc-do",
    "picket-oci": "picket",
    "picket-oci-ptrace": "picket-ptrace",
}


@dataclass(frozen=True)
class Place:
    """The directories of one measurement. All but `inputs` are new."""

    inputs: Path
    scratch: Path
    network: Path | None = None  # a namespace to run in
    cpu: int | None = None  # the only one that the sandbox may use
    overlay: bool = False  # writes to the root may be dropped

    @property
    def work(self) -> Path:
        return self.scratch / "work"

    @property
    def volume(self) -> Path:
        return self.scratch / "volume"

    @property
    def env(self) -> dict[str, str]:
        return {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.work),
            "INPUTS": str(self.inputs),
            "VOLUME": str(self.volume),
        }


Peer = Callable[[list[str], Place], AbstractContextManager[list[str]]]


def confined(place: Place, *command: str) -> list[str]:
    return [*([] if place.cpu is None else ["taskset", "--cpu-list", str(place.cpu)]), *command]


@contextmanager
def native(argv: list[str], place: Place) -> Iterator[list[str]]:
    yield confined(place, *(inside(place.network, *argv) if place.network else argv))


@contextmanager
def picket_do(
    picket: Path, platform: str, argv: list[str], place: Place, *more: str
) -> Iterator[list[str]]:
    flags = [f"--platform={platform}", *more]
    if argv[0] == "bash":  # the rows that are measured from outside use neither directory
        flags += [f"--ro={place.inputs}", f"--rw={place.volume}", "--env=INPUTS", "--env=VOLUME"]
    yield confined(place, str(picket), "do", *flags, "--", *argv)


@contextmanager
def bubblewrap(argv: list[str], place: Place) -> Iterator[list[str]]:
    view = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    yield confined(place, "bwrap", "--unshare-all", "--die-with-parent", *view, "--", *argv)


@contextmanager
def runsc_do(runsc: str, argv: list[str], place: Place) -> Iterator[list[str]]:
    # Like the others it gets no network, for which it would change the host's.
    yield confined(place, runsc, f"--root={place.scratch}/state", "--network=none", "do", *argv)


def oci_config(argv: list[str], place: Place) -> dict[str, object]:
    def mount(destination: object, kind: str, source: object, *options: str) -> dict[str, object]:
        where = {"destination": str(destination), "source": str(source)}
        return {**where, "type": kind, "options": options}

    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": {
            "args": argv,
            "cwd": str(place.work),
            "env": [f"{name}={value}" for name, value in place.env.items()],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(
                ("bounding", "effective", "permitted"), DOCKER_CAPABILITIES
            ),
        },
        "mounts": [
            mount("/proc", "proc", "proc"),
            mount("/dev", "tmpfs", "tmpfs", "nosuid", "mode=755"),
            mount("/dev/pts", "devpts", "devpts", "newinstance", "ptmxmode=0666"),
            mount("/dev/shm", "tmpfs", "shm"),
            mount("/sys", "sysfs", "sysfs", "ro"),
            mount(place.volume, "bind", place.volume, "rbind"),
        ],
        "linux": {
            "namespaces": [
                *({"type": kind} for kind in ("pid", "ipc", "uts", "mount")),
                {"type": "network", "path": str(place.network or "")},
            ],
            "cgroupsPath": f"/{place.scratch.name}",
            "resources": {} if place.cpu is None else {"cpu": {"cpus": str(place.cpu)}},
        },
    }


@contextmanager
def oci_runtime(command: list[str], argv: list[str], place: Place) -> Iterator[list[str]]:
    """Every runtime gets the same bundle: an overlayfs over the host's root, and a cgroup."""
    root, upper, spare = (place.scratch / name for name in ("root", "upper", "spare"))
    for directory in (root, upper, spare):
        directory.mkdir()
    state = f"--root={place.scratch}/state"
    layers = f"lowerdir=/,upperdir={upper},workdir={spare}"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", root], check=True)
    try:
        (place.scratch / "config.json").write_text(json.dumps(oci_config(argv, place)))
        yield confined(
            place, *command, state, "run", f"--bundle={place.scratch}", place.scratch.name
        )
    finally:
        subprocess.run(
            [*command, state, "delete", "--force", place.scratch.name], stderr=subprocess.DEVNULL
        )
        subprocess.run(["umount", "--lazy", root], check=True)


@contextmanager
def runsc_oci(runsc: str, argv: list[str], place: Place) -> Iterator[list[str]]:
    """runsc of 2024 takes every network namespace of a newer kernel for the host's, by a file in
    /proc/sys/net. The bundle always has a namespace of its own, so that directory is hidden."""
    subprocess.run(["mount", "-t", "tmpfs", "hidden", "/proc/sys/net"], check=True)
    try:
        with oci_runtime([runsc], argv, place) as command:
            yield command
    finally:
        subprocess.run(["umount", "/proc/sys/net"], check=True)


def picket_oci(
    picket: Path, platform: str, argv: list[str], place: Place
) -> AbstractContextManager[list[str]]:
    overlay = ["--overlay2=root:self"] if place.overlay else []
    return oci_runtime([str(picket), f"--platform={platform}", *overlay], argv, place)


def installed_peers(picket: Path) -> dict[str, Peer]:
    peers: dict[str, Peer] = {"native": native}
    if shutil.which("bwrap"):
        peers["bubblewrap"] = bubblewrap
    if os.geteuid() == 0:
        if shutil.which("runc"):
            peers["runc"] = partial(oci_runtime, ["runc"])
        if runsc := shutil.which("runsc"):
            peers["runsc"] = partial(runsc_oci, runsc)
            peers["runsc-do"] = partial(runsc_do, runsc)
        peers["picket-oci"] = partial(picket_oci, picket, "systrap")
        peers["picket-oci-ptrace"] = partial(picket_oci, picket, "ptrace")
    peers["picket"] = partial(picket_do, picket, "systrap")
    peers["picket-ptrace"] = partial(picket_do, picket, "ptrace")
    return peers


def choose_peers(wanted: str | None, installed: dict[str, Peer], usual: list[str]) -> list[str]:
    if not wanted:
        return [name for name in usual if name in installed] or ["native", "picket"]
    if unknown := set(wanted.split(",")) - installed.keys():
        raise SystemExit(f"not among {', '.join(installed)}: {', '.join(sorted(unknown))}")
    return wanted.split(",")


def peer_for(name: str, row: Row, installed: dict[str, Peer]) -> Peer | None:
    """Who runs a row in the column `name`, if anyone can."""
    if row.name == "command":
        return installed.get(RUNTIMES.get(name, name))
    if not all(map(shutil.which, row.tools)):
        return None
    if row.client:
        has_veth = os.geteuid() == 0 and name in ("native", *RUNTIMES)
        return installed[name] if has_veth else None
    return None if row.script and name in ("bubblewrap", "runsc-do") else installed[name]
