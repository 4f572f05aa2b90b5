"""What a sandbox has changed, from `picket diff`."""

import json
from dataclasses import dataclass, fields

from picket.binary import StrPath, call


@dataclass(frozen=True)
class Change:
    path: str  # on the host, from the directory in which the sandbox started
    sandbox_path: str
    status: str  # added, modified or deleted
    binary: bool
    conflict: bool  # the host has changed it meanwhile
    patch: str


@dataclass(frozen=True)
class Diff:
    changes: tuple[Change, ...]
    paths: tuple[StrPath, ...]  # that were asked for
    digest: str

    @property
    def patch(self) -> str:
        """For `git apply`, and safe to print."""
        return "".join(change.patch for change in self.changes)

    def __bool__(self) -> bool:
        return bool(self.changes)


def read_diff(name: str, paths: tuple[StrPath, ...]) -> Diff:
    found = json.loads(call("diff", "--json", "--", name, *paths))
    names = [field.name for field in fields(Change)]
    changes = (Change(*(change[name] for name in names)) for change in found["changes"])
    return Diff(tuple(changes), paths, found["digest"])
