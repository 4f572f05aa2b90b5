"""Runs a command in a sandbox that is saved, ended and restored again and again."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from shutil import rmtree
from typing import Any


class Hopper:
    """`picket do FLAGS -- ARGV`, whose stdio must not be a pipe that `options` makes."""

    def __init__(
        self, picket: Sequence[Any], flags: Sequence[Any], argv: Sequence[Any], **options: Any
    ):
        self.scratch = tempfile.TemporaryDirectory(prefix="picket-hops-")
        self.picket = [*picket, "--root", Path(self.scratch.name, "names")]
        self.flags, self.options = [*flags, "-q", "--name=hopper"], options
        self.hops = 0
        self.refusals: Counter[str] = Counter()
        self.process = subprocess.Popen([*self.picket, "do", *self.flags, "--", *argv], **options)

    def snapshot(self, number: int) -> Path:
        return Path(self.scratch.name, str(number))

    def hop(self) -> bool:
        """False if the sandbox was not saved, and so runs on or has ended."""
        saved = self.snapshot(self.hops + 1)
        command = [*self.picket, "snapshot", "--down", "hopper", saved]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            if "cannot save the sandbox: " in result.stderr:
                self.refusals[result.stderr.partition("the sandbox: ")[2].strip()] += 1
            return False
        self.process.wait()
        rmtree(self.snapshot(self.hops), ignore_errors=True)
        self.hops += 1
        command = [*self.picket, "do", *self.flags, "--from", saved]
        self.process = subprocess.Popen(command, **self.options)
        return True

    def hop_to_the_end(self, most_between: float, timeout: float) -> int | None:
        """Gives the exit status, or None if it runs out of time."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                return self.process.wait(random.uniform(0, most_between))
            except subprocess.TimeoutExpired:
                self.hop()
        return None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.scratch.cleanup()


def main() -> int:
    """hopping.py PICKET do FLAG... -- ARGV, with our own stdio."""
    end = sys.argv.index("--")
    hopper = Hopper(sys.argv[1:2], sys.argv[3:end], sys.argv[end + 1 :])
    status = hopper.hop_to_the_end(0.05, float("inf"))
    hopper.close()
    with open(os.environ["PICKET_HOPS"], "a") as tally:
        print(hopper.hops, hopper.refusals.total(), file=tally)
    return status or 0


if __name__ == "__main__":
    sys.exit(main())
