#!/usr/bin/python3
"""Runs the examples of a page of the manual, in the working directory: examples.py PAGE [MARK]

The page's `sh` blocks that have this mark after the `sh`, or no mark, run in order in one shell.
Each must succeed, and what it prints must match a `text` block that follows it directly. There,
`...` stands for any text.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^```sh ?(\w*)\n(.*?)^```\n(?:```text\n(.*?)^```\n)?", re.M | re.S)
END_OF_BLOCK = "\0"


def matches(expected: str, output: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, expected.split("..."))), output, re.S))


def run(page: Path, mark: str = "") -> str | None:
    """Says what is wrong with the first example that fails."""
    blocks = [block[1:] for block in BLOCK.findall(page.read_text()) if block[0] == mark]
    if not blocks:
        return f"{page} has no example marked '{mark}'"
    script = "".join(f"{commands}printf '\\0'\n" for commands, _ in blocks)
    # A file, since a job that a failed example leaves behind would hold a pipe open.
    with tempfile.TemporaryFile("a+") as log:
        subprocess.run(["bash", "-ec", script], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        *outputs, unfinished = log.read().split(END_OF_BLOCK)
    for (commands, expected), output in zip(blocks, outputs, strict=False):
        if expected and not matches(expected, output):
            return f"{page}:\n{commands}should print:\n{expected}but printed:\n{output}"
    if len(outputs) < len(blocks):
        return f"{page}:\n{blocks[len(outputs)][0]}failed:\n{unfinished}"
    return None


if __name__ == "__main__":
    sys.exit(run(Path(sys.argv[1]), *sys.argv[2:]))
