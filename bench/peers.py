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


@dataclass(frozen=True)
class Place:
    """The directories of one measurement. All but `inputs` are new."""

    inputs: Path
    scratch: Path
    network: Path | None = None  # a namespace to run in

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


@contextmanager
def native(argv: list[str], place: Place) -> Iterator[list[str]]:
    yield inside(place.network, *argv) if place.network else argv


@contextmanager
def picket_do(picket: Path, platform: str, argv: list[str], place: Place) -> Iterator[list[str]]:
    flags = [f"--platform={platform}"]
    if argv[0] == "bash":  # the rows that are measured from outside use neither directory
        flags += [f"--ro={place.inputs}", f"--rw={place.volume}", "--env=INPUTS", "--env=VOLUME"]
    yield [str(picket), "do", *flags, "--", *argv]


@contextmanager
def bubblewrap(argv: list[str], place: Place) -> Iterator[list[str]]:
    view = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    yield ["bwrap", "--unshare-all", "--die-with-parent", *view, "--", *argv]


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
        yield [*command, state, "run", f"--bundle={place.scratch}", place.scratch.name]
    finally:
        subprocess.run(
            [*command, state, "delete", "--force", place.scratch.name], stderr=subprocess.DEVNULL
        )
        subprocess.run(["umount", "--lazy", root], check=True)


def installed_peers(picket: Path) -> dict[str, Peer]:
    peers: dict[str, Peer] = {"native": native}
    if shutil.which("bwrap"):
        peers["bubblewrap"] = bubblewrap
    if os.geteuid() == 0:
        for runtime in filter(shutil.which, ("runc", "runsc")):
            peers[runtime] = partial(oci_runtime, [runtime])
        peers["picket-oci"] = partial(oci_runtime, [str(picket)])
    peers["picket"] = partial(picket_do, picket, "systrap")
    peers["picket-ptrace"] = partial(picket_do, picket, "ptrace")
    return peers


def takes_part(peer: str, row: Row) -> bool:
    if row.client:
        has_veth = os.geteuid() == 0 and peer in ("native", "runc", "runsc", "picket-oci")
        return has_veth and all(map(shutil.which, row.tools))
    return peer != "bubblewrap" or not row.script
