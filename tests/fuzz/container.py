"""The throw-away container that every fuzzer runs in: an unprivileged user, no route out, and
nothing writable but what is thrown away."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Owns nothing on the host, as `nobody` may: the container sees the host's device nodes.
UNUSED_ID = 0x6FFF0000
PROCESSES = 512
TMPFS_BYTES = 256 << 20
SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64")
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "LLVM_PROFILE_FILE": "/fuzz/out/%c%m.profraw",
}
PROFILES = "PICKET_PROFILES"  # names the directory that tests/run-coverage gathers them in


@contextmanager
def staged(*files: Path) -> Iterator[Path]:
    """A directory that the container sees as /fuzz, and may write in only under out/. It has
    copies of `files`, so that a rebuild does not disturb a long run."""
    with tempfile.TemporaryDirectory(prefix="picket-fuzz-") as name:
        stage = Path(name)
        stage.chmod(0o755)
        (stage / "out").mkdir()
        (stage / "out").chmod(0o777)
        for file in files:
            shutil.copy(file, stage)
            (stage / file.name).chmod(0o755)
        yield stage
        for profile in stage.glob("out/*.profraw"):
            shutil.copy(profile, Path(os.environ[PROFILES], f"{stage.name}-{profile.name}"))


def contained(stage: Path, command: list[str], environment: dict[str, str]) -> list[str]:
    """The command line that runs `command` in a new container."""
    line = []
    if os.geteuid() == 0:
        line += ["setpriv", f"--reuid={UNUSED_ID}", f"--regid={UNUSED_ID}", "--clear-groups"]
    line += ["bwrap", "--die-with-parent", "--new-session", "--unshare-all", "--unshare-user"]
    line += ["--uid", "1000", "--gid", "1000", "--hostname", "fuzz", "--clearenv"]
    for path in SYSTEM:
        line += ["--ro-bind-try", path, path]
    line += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
    for path in ("/tmp", "/dev/shm"):
        line += ["--perms", "1777", "--size", str(TMPFS_BYTES), "--tmpfs", path]
    line += ["--ro-bind", str(stage), "/fuzz", "--bind", str(stage / "out"), "/fuzz/out"]
    for name, value in (ENVIRONMENT | environment).items():
        line += ["--setenv", name, value]
    line += ["--chdir", "/tmp", "--", "prlimit", f"--nproc={PROCESSES}", "--core=0"]
    return [*line, "env", "--default-signal", *command]
