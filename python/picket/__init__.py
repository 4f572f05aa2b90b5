"""Sandboxes for untrusted Linux programs, with no daemon, root or virtual machine.

with picket.Sandbox(cow={".": "/src"}, memory="2G") as box:
    result = box.run("pytest -x", cwd="/src", timeout=60)
    print(box.diff().patch)
"""

from picket.aio import AsyncProcess, AsyncSandbox
from picket.binary import PicketError
from picket.changes import Change, Diff
from picket.files import FileTooLarge
from picket.options import Options
from picket.process import CommandFailed, Process, Result
from picket.sandbox import Sandbox

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Change",
    "CommandFailed",
    "Diff",
    "FileTooLarge",
    "Options",
    "PicketError",
    "Process",
    "Result",
    "Sandbox",
]
