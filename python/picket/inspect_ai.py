"""A sandbox provider for Inspect: `Task(sandbox="picket")`, or `("picket", "FILE")` of flags."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from picket import AsyncSandbox, FileTooLarge, PicketError

WORKING_DIRECTORY = "/work"


@contextmanager
def known_user() -> Iterator[None]:
    try:
        yield
    except PicketError as error:
        if str(error).startswith("--user:"):
            raise SandboxUserUnsupportedError(str(error)) from None
        raise


@sandboxenv(name="picket")
class PicketEnvironment(SandboxEnvironment):
    """Each sample gets a sandbox with an empty working directory: the task's own, which may hold
    its answers, is not shown."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise TypeError("picket's configuration is the name of a file of flags")
        flags = [f"--flags={os.path.abspath(config)}"] if config else []
        box = AsyncSandbox(workdir="/", tmpfs=WORKING_DIRECTORY, cwd=WORKING_DIRECTORY, flags=flags)
        return {"default": cls(await box.open())}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.close(grace=0)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with known_user():
            result = await self.sandbox.run(
                cmd, input=input, cwd=cwd, env=env, user=user, timeout=timeout, max_output=limit
            )
        if result.reason == "timeout":
            message = f"the command passed its timeout of {timeout} s"
            raise SandboxTimeoutError(message, result.stdout + result.stderr, reason="command")
        if result.error == "EACCES":
            raise PermissionError("\n".join(result.notices))
        return ExecResult(
            result.status == 0, result.status, result.stdout, result.explained(result.stderr)
        )

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with known_user():
            await self.sandbox.files.write(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with known_user():
                data = await self.sandbox.files.read_bytes(file, user=user, max_size=limit)
        except FileTooLarge:
            shown = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(shown, None) from None
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        command = ["picket", "exec", "-it", *([f"--user={user}"] if user else [])]
        return SandboxConnection(
            type="picket", command=shlex.join([*command, self.sandbox.name, "sh"])
        )
