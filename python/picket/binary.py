"""Calling the picket program, which does all of the work."""

import os
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]
PACKAGED = str(Path(__file__).with_name("picket"))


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
    file = open(os.memfd_create("words"), "wb")  # noqa: SIM115
    file.write(b"\0".join([*encoded, b""]))
    file.seek(0)
    return file


class ExecServer:
    """A `picket exec --serve`, which saves each command the start of a host process.

    It ends when this process does. A child of a fork starts its own.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.socket: socket.socket | None = None

    def forget(self) -> None:
        if self.socket:
            self.socket.close()
        self.lock, self.socket = threading.Lock(), None

    def connect(self) -> socket.socket:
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

    def send(self, fds: Sequence[int]) -> None:
        with self.lock:
            try:
                self.socket = self.socket or self.connect()
                socket.send_fds(self.socket, [b"\1"], fds, socket.MSG_NOSIGNAL)
            except ConnectionError:  # someone has killed it
                self.socket = self.connect()
                socket.send_fds(self.socket, [b"\1"], fds, socket.MSG_NOSIGNAL)


exec_server = ExecServer()
os.register_at_fork(after_in_child=exec_server.forget)


def request_exec(arguments: Iterable[StrPath], stdio: Sequence[int]) -> socket.socket:
    """Gives a link that takes signals as bytes, and gives lines of notices, then the ending."""
    with words_file(arguments) as words:
        ours, theirs = socket.socketpair()
        with theirs:
            exec_server.send([theirs.fileno(), words.fileno(), *stdio])
        return ours
