"""For the runners of outside suites: a container such as Docker makes, with the host's files for
its image and with no seccomp profile."""

import json
import subprocess
from pathlib import Path

from capped import DOCKER_CAPABILITIES

MOUNTS = (
    ("/proc", "proc", "nosuid noexec nodev"),
    ("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
    ("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
    ("/sys", "sysfs", "nosuid noexec nodev ro"),
    ("/sys/fs/cgroup", "cgroup", "ro nosuid noexec nodev"),
    ("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
    ("/dev/shm", "tmpfs", "nosuid noexec nodev mode=1777 size=65536k"),
)
MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"]
READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
MOUNT_ROOT = """mkdir root upper work
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
exec "$@\""""


def config_for(argv: list[str], env: dict[str, str]) -> dict[str, object]:
    capabilities = [f"CAP_{name.upper()}" for name in DOCKER_CAPABILITIES.split(",+")[1:]]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": {
            "args": ["env", "--default-signal", "sh", "-c", '"$@"; exit', "sh", *argv],  # not pid 1
            "cwd": "/",
            "env": [f"{name}={value}" for name, value in env.items()],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        },
        "mounts": [
            {"destination": place, "type": kind, "source": kind, "options": options.split()}
            for place, kind, options in MOUNTS
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount", "network")],
            "maskedPaths": MASKED,
            "readonlyPaths": READ_ONLY,
        },
    }


def prepare(runtime: list[str], bundle: Path, argv: list[str], env: dict[str, str]) -> list[str]:
    """Makes the bundle, and gives the command that runs it, under the bundle's name."""
    bundle.mkdir()
    (bundle / "config.json").write_text(json.dumps(config_for(argv, env)))
    mounting = ["env", "-C", str(bundle), "unshare", "--mount", "sh", "-ec", MOUNT_ROOT, "sh"]
    return [*mounting, *runtime, f"--root={bundle}/state", "run", bundle.name]


def remove(runtime: Path, bundle: Path) -> None:
    """One that was killed leaves its cgroup."""
    if (bundle / "state" / bundle.name).exists():
        command = [str(runtime), f"--root={bundle}/state", "delete", "--force", bundle.name]
        subprocess.run(command, check=True)
