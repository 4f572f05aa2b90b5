"""Calling the picket program, which does all of the work."""

import atexit
import os
import socket
import subprocess
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]
PACKAGED = str(Path(__file__).with_name("picket"))
MAX_IDLE_SERVERS = 16


class PicketError(Exception):
    """picket could not do what was asked. The message is its own, and names the cause."""


def binary() -> str:
    return os.environ.get("PICKET_BINARY") or PACKAGED


def as_text(output: bytes | bytearray) -> str:
    return output.decode(errors="replace")


def failure(stderr: str, status: int) -> PicketError:
    lines = [line.removeprefix("picket: ") for line in stderr.strip().splitlines()]
    return PicketError("\n".join(lines) or f"picket ended with status {status}")


def call(
    *arguments: StrPath, input: bytes = b"", fds: Sequence[int] = (), cwd: StrPath | None = None
) -> bytes:
    """Gives what it printed."""
    done = subprocess.run(
        [binary(), *arguments], input=input, capture_output=True, pass_fds=fds, cwd=cwd
    )
    if done.returncode:
        raise failure(as_text(done.stderr), done.returncode)
    return done.stdout


def assignments(env: Mapping[str, str]) -> list[str]:
    if bad := [name for name in env if not name or "=" in name]:
        raise ValueError(f"{bad[0]!r} cannot be the name of a variable")
    return [f"{name}={value}" for name, value in env.items()]


def words_file(words: Iterable[StrPath]) -> BinaryIO:
    """Each ends with a NUL. On a command line, every user of the host could read them."""
    encoded = [os.fsencode(word) for word in words]
    if any(b"\0" in word for word in encoded):
        raise ValueError("embedded null byte")
    file = open(os.memfd_create("words"), "wb", buffering=0)  # noqa: SIM115
    file.write(b"\0".join([*encoded, b""]))
    file.seek(0)
    return file


class ExecServers:
    """Each `picket exec --serve` runs one command after another, and ends with its socket."""

    def __init__(self) -> None:
        self.idle: deque[socket.socket] = deque()

    def forget(self) -> None:
        while self.idle:
            self.idle.pop().close()

    def start(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            server = subprocess.Popen(
                [binary(), "exec", "--serve", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                start_new_session=True,  # the caller decides what Ctrl-C means
            )
        threading.Thread(target=server.wait, daemon=True).start()
        return ours

    def send(self, fds: Sequence[int]) -> socket.socket:
        """Gives the server that has the request."""
        with suppress(IndexError, ConnectionError):  # none is idle, or someone has killed it
            return send_request(self.idle.pop(), fds)
        return send_request(self.start(), fds)

    def release(self, server: socket.socket, takes_more: bool) -> None:
        if takes_more and len(self.idle) < MAX_IDLE_SERVERS:
            self.idle.append(server)
        else:
            server.close()


def send_request(server: socket.socket, fds: Sequence[int]) -> socket.socket:
    try:
        socket.send_fds(server, [b"\1"], fds, socket.MSG_NOSIGNAL)
    except BaseException:
        server.close()
        raise
    return server


exec_servers = ExecServers()
os.register_at_fork(after_in_child=exec_servers.forget)
atexit.register(exec_servers.forget)


def request_exec(
    arguments: Iterable[StrPath], stdio: Sequence[int]
) -> tuple[socket.socket, socket.socket]:
    """Gives the server, and a link that takes signals and gives notices, then the ending."""
    with words_file(arguments) as words:
        ours, theirs = socket.socketpair()
        with theirs:
            return exec_servers.send([theirs.fileno(), words.fileno(), *stdio]), ours
