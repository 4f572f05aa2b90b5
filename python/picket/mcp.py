"""An MCP server on stdio that gives a model one sandbox: picket-mcp [FLAG of picket up]...

The model can run commands, read and write files, and see the diff. Only you can apply it, with
`picket apply NAME`: give the sandbox a --state directory for its changes to outlast the server.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from picket import AsyncSandbox, PicketError, Sandbox

MAX_OUTPUT = 64 << 10  # what a model can be expected to read
MAX_FILE = 1 << 20
READS = ToolAnnotations(read_only_hint=True)


@dataclass
class Outcome:
    status: int
    reason: str
    output: str
    truncated: bool


def make_server(box: AsyncSandbox) -> MCPServer:
    server = MCPServer("picket", instructions="A Linux sandbox that keeps its state between calls.")

    @server.tool()
    async def run(command: str, timeout: float = 120, cwd: str | None = None) -> Outcome:
        """Runs a shell command, for at most `timeout` seconds. Gives the end of its output."""
        with explained():
            result = await box.run(
                command, timeout=timeout, cwd=cwd, merge_stderr=True, max_output=MAX_OUTPUT
            )
        return Outcome(
            result.status, result.reason, result.explained(result.stdout), result.truncated
        )

    @server.tool(annotations=READS)
    async def read_file(path: str) -> str:
        """Reads a UTF-8 text file."""
        with explained():
            return await box.files.read(path, max_size=MAX_FILE)

    @server.tool()
    async def write_file(path: str, text: str) -> None:
        """Writes a text file, and makes its directory if need be."""
        with explained():
            await box.files.write(path, text)

    @server.tool(annotations=READS)
    async def diff() -> str:
        """Shows what has changed in the project's files, as a patch."""
        with explained():
            patch = (await box.diff()).patch
        return patch if len(patch) <= MAX_FILE else f"{patch[:MAX_FILE]}\n[the rest is left out]"

    return server


@contextmanager
def explained() -> Iterator[None]:
    """The SDK tells the model the message of a ToolError, and of no other."""
    try:
        yield
    except (PicketError, OSError, ValueError) as error:
        raise ToolError(str(error)) from None


def main() -> None:
    if {"-h", "--help"} & set(sys.argv[1:2]):
        print(__doc__)
        return
    try:
        box = Sandbox(flags=sys.argv[1:])
    except PicketError as error:
        sys.exit(f"picket-mcp: {error}")
    with box:
        print(f"picket-mcp: the sandbox is {box.name}", file=sys.stderr)
        make_server(AsyncSandbox.of(box)).run()
