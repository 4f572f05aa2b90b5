"""The same sandboxes for asyncio. Cancelling a call that runs a command kills the command."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from picket import process
from picket.binary import PicketError
from picket.files import Files
from picket.options import Options
from picket.process import Command, CommandOptions, Process, Result
from picket.sandbox import Sandbox

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def in_thread(function: Callable[[], R]) -> Future[R]:
    """A thread of its own: in a pool, a few long commands would hold up all the others."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Wrapper(Generic[T]):
    blocking: T


def awaitable(
    method: Callable[Concatenate[T, P], R],
) -> Callable[Concatenate[Wrapper[T], P], Coroutine[Any, Any, R]]:
    async def call(self: Wrapper[T], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.wrap_future(in_thread(lambda: method(self.blocking, *args, **kwargs)))

    functools.update_wrapper(call, method)
    return call


def on_this_loop(options: CommandOptions) -> CommandOptions:
    if not (on_output := options.get("on_output")):
        return options
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    async def announce(text: str) -> None:
        context.run(on_output, text)

    def from_a_thread(text: str) -> None:
        # Waiting keeps a talkative command from filling the loop's queue without end.
        asyncio.run_coroutine_threadsafe(announce(text), loop).result()

    return {**options, "on_output": from_a_thread}


class AsyncFiles(Wrapper[Files]):
    def __init__(self, files: Files) -> None:
        self.blocking = files

    read = awaitable(Files.read)
    read_bytes = awaitable(Files.read_bytes)
    write = awaitable(Files.write)
    upload = awaitable(Files.upload)
    download = awaitable(Files.download)


class AsyncProcess(Wrapper[Process]):
    def __init__(self, running: Process) -> None:
        self.blocking = running
        self.poll, self.kill, self.send_signal = running.poll, running.kill, running.send_signal

    @property
    def stdout(self) -> str:
        return self.blocking.stdout

    @property
    def stderr(self) -> str:
        return self.blocking.stderr

    write = awaitable(Process.write)
    close_stdin = awaitable(Process.close_stdin)
    resize = awaitable(Process.resize)
    wait = awaitable(Process.wait)
    wait_for = awaitable(Process.wait_for)


class AsyncSandbox(Wrapper[Sandbox]):
    """Takes Sandbox's arguments, and starts at `async with` or at `await box.open()`."""

    def __init__(
        self, name: str | None = None, *, detach: bool = False, **options: Unpack[Options]
    ) -> None:
        self._make = lambda: Sandbox(name, detach=detach, **options)
        self._box: Sandbox | None = None

    @classmethod
    def attach(cls, name: str) -> Self:
        box = cls()
        box._make = lambda: Sandbox.attach(name)
        return box

    @classmethod
    def of(cls, sandbox: Sandbox) -> Self:
        """The asyncio form of one that is up."""
        box = cls()
        box._box = sandbox
        return box

    @property
    def blocking(self) -> Sandbox:  # type: ignore[override]
        if not self._box:
            raise PicketError("the sandbox has not started: use `async with`, or `await open()`")
        return self._box

    @property
    def name(self) -> str:
        return self.blocking.name

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self.blocking.files)

    async def open(self) -> Self:
        if not self._box:
            starting = in_thread(self._make)
            try:
                self._box = await asyncio.wrap_future(starting)
            except asyncio.CancelledError:
                in_thread(lambda: starting.result().__exit__())
                raise
        return self

    __aenter__ = open

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.wrap_future(in_thread(self.blocking.__exit__))

    async def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        running = process.launch(self.name, command, on_this_loop(options), input)
        try:
            return await asyncio.wrap_future(in_thread(running._finish))
        except asyncio.CancelledError:
            running.kill()
            raise

    async def start(self, command: Command, **options: Unpack[CommandOptions]) -> AsyncProcess:
        return AsyncProcess(self.blocking.start(command, **on_this_loop(options)))

    async def fork(self, count: int = 1) -> list[Self]:
        copies = await asyncio.wrap_future(in_thread(lambda: self.blocking.fork(count)))
        return [self.of(copy) for copy in copies]

    close = awaitable(Sandbox.close)
    snapshot = awaitable(Sandbox.snapshot)
    rollback = awaitable(Sandbox.rollback)
    diff = awaitable(Sandbox.diff)
    apply = awaitable(Sandbox.apply)
    port = awaitable(Sandbox.port)
    set_network = awaitable(Sandbox.set_network)
    set_limits = awaitable(Sandbox.set_limits)
    pause = awaitable(Sandbox.pause)
    resume = awaitable(Sandbox.resume)
    state = awaitable(Sandbox.state)
    stats = awaitable(Sandbox.stats)
