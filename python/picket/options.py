"""A sandbox's keyword arguments, and the flags of `picket up` that they stand for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from picket.binary import StrPath

# One host path, several, or each with its place in the sandbox.
Paths = StrPath | Sequence[StrPath] | Mapping[str, str] | Mapping[os.PathLike[str], str]


class Options(TypedDict, total=False):
    """Each is the flag of that name. A size is bytes or text such as "2G", a time is seconds."""

    workdir: StrPath  # the host directory to start from, as if it were the current one
    snapshot: StrPath  # --from
    image: str
    rootfs: StrPath
    ro: Paths
    rw: Paths
    cow: Paths
    rw_git: bool
    hide: StrPath | Sequence[StrPath]
    tmpfs: StrPath | Sequence[StrPath]
    cwd: StrPath
    state: StrPath
    keep: StrPath
    layer: StrPath | Sequence[StrPath]
    env: Mapping[str, str]
    user: str | int
    net: bool
    allow_net: str | Sequence[str]
    publish: int | str | Sequence[int | str]  # a number is a sandbox's port, on a free one outside
    memory: int | str
    disk: int | str
    disk_dir: StrPath
    cpus: float
    pids: int
    timeout: float | str
    idle_timeout: float | str
    report: StrPath
    flags: Sequence[str]  # any others, as on the command line


def as_argument(value: object) -> str:
    if isinstance(value, float):
        return f"{value:f}"  # never with an exponent
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def flags_of(options: Mapping[str, object]) -> Iterator[str]:
    """All but `env`, which travels in a file, and `workdir`."""
    for name, value in options.items():
        flag = "--from" if name == "snapshot" else "--" + name.replace("_", "-")
        if name not in Options.__annotations__:
            raise TypeError(f"a sandbox has no option {name!r}")
        if name in ("env", "workdir") or value is None or value is False:
            continue
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={as_argument(a)}:{as_argument(b)}" for a, b in value.items())
        else:
            is_list = isinstance(value, Sequence) and not isinstance(value, str)
            for each in value if is_list and isinstance(value, Sequence) else [value]:
                free_port = "0:" if name == "publish" and isinstance(each, int) else ""
                yield str(each) if name == "flags" else f"{flag}={free_port}{as_argument(each)}"
