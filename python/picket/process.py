"""A command in a sandbox, and its input and output."""

import codecs
import fcntl
import functools
import json
import logging
import os
import select
import signal
import socket
import struct
import termios
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from picket.binary import (
    PicketError,
    StrPath,
    as_text,
    assignments,
    exec_servers,
    failure,
    request_exec,
)
from picket.options import as_argument

Command = str | Sequence[StrPath]  # text is for `sh -c`
MAX_OUTPUT = 10 << 20
MAX_NOTICES = 100
CHUNK = 1 << 16


class CommandOptions(TypedDict, total=False):
    cwd: StrPath | None
    env: Mapping[str, str] | None
    user: str | int | None
    timeout: float | None  # seconds, after which it is killed with all that it started
    on_output: Callable[[str], object] | None  # gets both streams as they come
    merge_stderr: bool  # sends stderr to stdout, in order
    max_output: int  # how many of each stream's last bytes are kept
    terminal: bool | tuple[int, int]  # rows and columns


@dataclass(frozen=True)
class Result:
    status: int  # as `picket do` exits: 128+N for signal N, 124, 126 or 127
    reason: str  # exited, signal, timeout, memory or not_started
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool  # the start of a stream was dropped, for max_output
    error: str | None  # if it was not started, the name of the errno, such as ENOENT
    notices: tuple[str, ...]  # what picket has to say, such as which flag allows what it refused

    @property
    def stdout(self) -> str:
        return as_text(self.stdout_bytes)

    @property
    def stderr(self) -> str:
        return as_text(self.stderr_bytes)

    def explained(self, output: str) -> str:
        """Some of its output, and after a failure picket's notices, for a model to read."""
        return output + "".join(f"picket: {notice}\n" for notice in self.notices if self.status)

    def check(self) -> "Result":
        if self.status:
            raise CommandFailed(self)
        return self


class CommandFailed(PicketError):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = f"status {result.status} ({result.reason}), and stderr {result.stderr[-1000:]!r}"
        return "\n".join([ending, *result.notices])


class Stream:
    """The last bytes that came from one descriptor."""

    def __init__(self, limit: int, on_output: Callable[[str], object] | None) -> None:
        self.limit, self.on_output = limit, on_output
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.data = bytearray()
        self.total = 0

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        self.total += len(chunk)
        del self.data[: max(len(self.data) - self.limit, 0)]

    def announce(self, chunk: bytes) -> None:
        if self.on_output and (text := self.decoder.decode(chunk, final=not chunk)):
            self.on_output(text)


def read_chunk(fd: int) -> bytes | None:
    """Gives no bytes at the end, and None if there are none yet."""
    try:
        return os.read(fd, CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # how a terminal ends
        return b""


def discard(fd: int) -> None:
    """What the command left running would die of SIGPIPE if nobody read its output."""
    os.set_blocking(fd, True)
    while read_chunk(fd):
        pass
    os.close(fd)


def arguments_of(name: str, command: Command, options: CommandOptions) -> list[StrPath]:
    flags = [f"--env={text}" for text in assignments(options.get("env") or {})]
    for key in ("cwd", "user", "timeout"):
        if (value := options.get(key)) is not None:
            flags.append(f"--{key}={as_argument(value)}")
    flags += ["-it"] if options.get("terminal") else []
    return [*flags, name, *(["sh", "-c", command] if isinstance(command, str) else command)]


class Process:
    """A running command, from `Sandbox.start`. Any thread may use it."""

    def __init__(self, name: str, command: Command, options: CommandOptions, stdin: bool) -> None:
        if unknown := options.keys() - CommandOptions.__annotations__.keys():
            raise TypeError(f"a command has no option {min(unknown)!r}")
        limit, on_output = options.get("max_output", MAX_OUTPUT), options.get("on_output")
        self._stdout, self._stderr = Stream(limit, on_output), Stream(limit, on_output)
        self._changed = threading.Condition()  # covers the streams, the link and the ending
        self._ending: Result | BaseException | None = None
        self._writing = threading.Lock()  # covers _stdin
        self._stdin: int | None = None
        self._has_ended = False
        self._notices: deque[str] = deque(maxlen=MAX_NOTICES)
        self._link_rest = b""
        self._is_terminal = bool(options.get("terminal"))
        with ExitStack() as theirs, ExitStack() as ours:

            def pair(ends: tuple[int, int]) -> tuple[int, int]:
                ours.callback(os.close, ends[0])
                theirs.callback(os.close, ends[1])
                os.set_blocking(ends[0], False)
                return ends

            output, their_output = pair(os.openpty() if self._is_terminal else os.pipe())
            self._streams = {output: self._stdout}
            their_error = their_output
            if size := options.get("terminal"):
                set_size(output, *((24, 80) if size is True else size))
                self._stdin, their_input = os.dup(output), their_output
                ours.callback(os.close, self._stdin)
            elif stdin:
                self._stdin, their_input = pair(os.pipe()[::-1])
            else:
                their_input = os.open(os.devnull, os.O_RDONLY)
                theirs.callback(os.close, their_input)
            if not self._is_terminal and not options.get("merge_stderr"):
                error, their_error = pair(os.pipe())
                self._streams[error] = self._stderr
            stdio = (their_input, their_output, their_error)
            self._server, self._link = request_exec(arguments_of(name, command, options), stdio)
            ours.pop_all()

    @property
    def stdout(self) -> str:
        """What it has printed so far."""
        with self._changed:
            return as_text(self._stdout.data)

    @property
    def stderr(self) -> str:
        with self._changed:
            return as_text(self._stderr.data)

    def write(self, data: str | bytes) -> None:
        """Sends all of it to stdin, or raises BrokenPipeError."""
        rest = memoryview(data.encode() if isinstance(data, str) else data)
        with self._writing:
            while rest:
                if self._stdin is None or self._has_ended:
                    raise BrokenPipeError("the command's stdin is closed")
                room = select.poll()
                room.register(self._stdin, select.POLLOUT)
                if room.poll(100):  # the command may end while a child of its holds stdin
                    with suppress(BlockingIOError):
                        rest = rest[os.write(self._stdin, rest) :]

    def close_stdin(self) -> None:
        if self._is_terminal:
            with suppress(OSError):
                self.write(b"\x04")
        else:
            self._drop_stdin()

    def resize(self, rows: int, columns: int) -> None:
        with self._writing:
            if self._stdin is not None:
                set_size(self._stdin, rows, columns)

    def send_signal(self, number: int) -> None:
        with self._changed, suppress(OSError):  # it may have ended
            self._link.send(bytes([number]), socket.MSG_NOSIGNAL)

    def kill(self) -> None:
        """Ends it, and all that it started."""
        self.send_signal(signal.SIGKILL)

    def poll(self) -> Result | None:
        if isinstance(self._ending, BaseException):
            raise self._ending
        return self._ending

    def wait(self, timeout: float | None = None) -> Result:
        """Past the timeout it raises TimeoutError, and the command runs on."""
        with self._changed:
            if result := self._changed.wait_for(self.poll, timeout):
                return result
        raise TimeoutError(f"the command is still running after {timeout} s")

    def wait_for(self, text: str, timeout: float | None = None) -> None:
        """Waits until the output that is kept, of either stream, holds that text."""

        def has_come() -> bool:
            return any(text.encode() in stream.data for stream in (self._stdout, self._stderr))

        with self._changed:
            if not self._changed.wait_for(lambda: has_come() or self.poll(), timeout):
                raise TimeoutError(f"the command has not printed {text!r} after {timeout} s")
            if not has_come():
                raise CommandFailed(self.wait())

    def _drop_stdin(self) -> None:
        with self._writing:
            if self._stdin is not None:
                os.close(self._stdin)
                self._stdin = None

    def _feed(self, data: str | bytes) -> None:
        with suppress(OSError):  # a command need not read its input
            self.write(data)
        self.close_stdin()

    def _take(self, fd: int) -> int:
        """Moves what has come to its stream, and gives the count."""
        stream, chunk = self._streams[fd], read_chunk(fd)
        if chunk is None:
            return 0
        if not chunk:
            del self._streams[fd]
            os.close(fd)
        with self._changed:
            stream.add(chunk)
            self._changed.notify_all()
        stream.announce(chunk)
        return len(chunk)

    def _take_from_link(self) -> dict[str, Any] | None:
        """Gives how the command ended, once that is known."""
        chunk = b""
        with suppress(ConnectionResetError):
            chunk = self._link.recv(CHUNK)
        *lines, self._link_rest = (self._link_rest + chunk).split(b"\n")
        for said in map(json.loads, lines):
            if "status" in said:
                return dict(said)
            self._notices.append(said["notice"].removeprefix("picket: "))
        return None if chunk else {"status": 125, "reason": "picket_failed"}

    def _collect_output(self) -> dict[str, Any]:
        ending = None
        while not ending:
            events = select.poll()
            for fd in (*self._streams, self._link.fileno()):
                events.register(fd, select.POLLIN)
            for fd, _ in events.poll():
                if fd in self._streams:
                    self._take(fd)
                else:
                    ending = self._take_from_link()
        for fd in list(self._streams):
            # No more than a pipe holds, since what it left running may write without end.
            left = CHUNK if self._is_terminal else fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)
            while left >= 0 and (taken := self._take(fd)):
                left -= taken
        return ending

    def _result(self, ending: dict[str, Any]) -> Result:
        status, reason, notices = ending["status"], ending["reason"], tuple(self._notices)
        if reason == "picket_failed":
            raise failure("\n".join(notices), status)
        for notice in notices if reason == "exited" else ():
            log_once(notice)
        streams = self._stdout, self._stderr
        stdout, stderr = (bytes(stream.data) for stream in streams)
        truncated = any(stream.total > stream.limit for stream in streams)
        return Result(status, reason, stdout, stderr, truncated, ending["error"], notices)

    def _follow(self) -> None:
        """Runs once, until the command has ended. Whatever goes wrong ends the command too."""
        ending: Result | BaseException
        said: dict[str, Any] = {}
        try:
            said = self._collect_output()
            ending = self._result(said)
        except BaseException as error:
            ending = error
        exec_servers.release(self._server, said.get("takes_more", False))
        self._has_ended = True
        self._drop_stdin()
        for fd in self._streams:
            in_background(discard, fd)
        with self._changed:
            self._link.close()
            self._ending = ending
            self._changed.notify_all()

    def _finish(self) -> Result:
        self._follow()
        return self.wait()


@functools.lru_cache
def log_once(notice: str) -> None:
    logging.getLogger("picket").warning("picket: %s", notice)


def set_size(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def launch(
    name: str, command: Command, options: CommandOptions, input: str | bytes | None
) -> Process:
    process = Process(name, command, options, stdin=input is not None)
    if input is not None:
        in_background(process._feed, input)
    return process


def run(name: str, command: Command, options: CommandOptions, input: str | bytes | None) -> Result:
    return launch(name, command, options, input)._finish()


def start(name: str, command: Command, options: CommandOptions) -> Process:
    process = Process(name, command, options, stdin=True)
    in_background(process._follow)
    return process
