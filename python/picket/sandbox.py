"""A sandbox that stays up."""

import atexit
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, Unpack

from picket import process
from picket.binary import PicketError, StrPath, assignments, call, words_file
from picket.changes import Diff, read_diff
from picket.files import Files
from picket.options import Options, flags_of
from picket.process import Command, CommandOptions, Process, Result

# For each sandbox that this process owns, the pipe whose closing ends it.
owned: dict[str, int] = {}


def disown_all() -> None:
    while owned:
        os.close(owned.popitem()[1])


os.register_at_fork(after_in_child=disown_all)


@contextmanager
def owning(names: list[str]) -> Iterator[list[int]]:
    """Gives the descriptor for --owner-fd, if there are names."""
    theirs, ours = os.pipe()
    try:
        yield [theirs] if names else []
        owned.update({name: os.dup(ours) for name in names})
    finally:
        os.close(theirs)
        os.close(ours)


def remove_if_mine(directory: StrPath, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(directory, ignore_errors=True)


def new_name() -> str:
    return f"py-{secrets.token_hex(6)}"


class Sandbox:
    """Starts a sandbox, and returns when it is ready. Any thread may use it.

    It ends at `close`, or when this process does, unless `detach` is set.
    """

    def __init__(
        self, name: str | None = None, *, detach: bool = False, **options: Unpack[Options]
    ) -> None:
        self._bind(name or new_name())
        flags = list(flags_of(options))
        with (
            words_file(assignments(options.get("env") or {})) as env,
            owning([] if detach else [self.name]) as owner,
        ):
            flags += [f"--env-fd={env.fileno()}", *(f"--owner-fd={fd}" for fd in owner)]
            call("up", self.name, *flags, fds=[env.fileno(), *owner], cwd=options.get("workdir"))

    @classmethod
    def attach(cls, name: str) -> Self:
        """One that is up already, which leaving a `with` block does not end."""
        box = cls.__new__(cls)
        box._bind(name)
        box.state()
        return box

    def _bind(self, name: str) -> None:
        if name.startswith("-"):
            raise ValueError(f"{name!r} cannot be the name of a sandbox")
        self.name = name
        self.files = Files(name)

    def __repr__(self) -> str:
        return f"<picket.Sandbox {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.name in owned:
            self.close()

    def close(self, grace: float | None = None) -> None:
        """Ends it, and returns once `keep`, `state` and `report` are saved."""
        pipe = owned.pop(self.name, None)
        try:
            call("down", *([] if grace is None else [f"--grace={grace:f}"]), self.name)
        except PicketError:
            if self._is_up():
                raise
        finally:
            if pipe is not None:
                os.close(pipe)

    def _is_up(self) -> bool:
        return self.name.encode() in call("list", "--quiet").split()

    def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Waits for a command. However it ends is a Result, and `check` makes that an error."""
        return process.run(self.name, command, options, input)

    def start(self, command: Command, **options: Unpack[CommandOptions]) -> Process:
        """Runs a command in the background, with its stdin open."""
        return process.start(self.name, command, options)

    def diff(self, *paths: StrPath) -> Diff:
        """What has changed under the working directory and the `cow` paths, or under these."""
        return read_diff(self.name, paths)

    def apply(self, *paths: StrPath, reviewed: Diff | None = None, force: bool = False) -> None:
        """Writes those changes to the host, or none of them if the host has changed one too.

        With `reviewed`, it writes exactly what that showed, and fails if there is more by now.
        """
        flags = ["--force"] * force + ([] if reviewed is None else [f"--expect={reviewed.digest}"])
        call("apply", *flags, "--", self.name, *(paths if reviewed is None else reviewed.paths))

    def snapshot(self, directory: StrPath | None = None) -> Path:
        """Saves it, and lets it run on. Without a directory, that lasts until Python exits."""
        if directory is None:
            directory = tempfile.mkdtemp(prefix="picket-snapshot-", dir="/var/tmp")
            atexit.register(remove_if_mine, directory, os.getpid())
        call("snapshot", "--", self.name, directory)
        return Path(directory).absolute()

    def fork(self, count: int = 1) -> list[Self]:
        """Starts copies of it as it is now, which this process owns."""
        names = [new_name() for _ in range(count)]
        with owning(names) as owner:
            for fd in owner:
                call("fork", f"--owner-fd={fd}", self.name, *names, fds=owner)
        return [self.attach(name) for name in names]

    def rollback(self, snapshot: StrPath) -> None:
        """Replaces it with a copy of a snapshot. Commands that are under way fail."""
        call("rollback", "--", self.name, snapshot)

    def port(self, inside: int, protocol: str = "tcp") -> int:
        """The host's port on which that one is published."""
        for port in self.state()["ports"]:
            if (port["guest"], port["protocol"]) == (inside, protocol) and port["host"]:
                return int(port["host"])
        raise PicketError(f"port {inside}/{protocol} is not published; pass publish={inside}")

    def set_network(self, *, net: bool = False, allow_net: str | Sequence[str] = ()) -> None:
        """Replaces the rules. With no arguments it cuts the network, open connections too."""
        flags = list(flags_of({"net": net, "allow_net": allow_net}))
        call("update", *(flags or ["--no-net"]), self.name)

    def set_limits(
        self, *, memory: int | str | None = None, cpus: float | None = None, pids: int | None = None
    ) -> None:
        call("update", *flags_of({"memory": memory, "cpus": cpus, "pids": pids}), self.name)

    def pause(self) -> None:
        call("pause", self.name)

    def resume(self) -> None:
        call("resume", self.name)

    def state(self) -> dict[str, Any]:
        return dict(json.loads(call("state", self.name)))

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(call("stats", self.name)))
