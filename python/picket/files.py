"""A sandbox's files, through `picket cp`."""

import errno
import os
import subprocess

from picket.binary import PicketError, StrPath, as_text, binary, call, failure

MAX_SIZE = 1 << 30
ERRNO_OF_TEXT = {os.strerror(number): number for number in errno.errorcode}


class FileTooLarge(PicketError):
    pass


def as_os_error(error: PicketError, path: StrPath) -> Exception:
    """picket's message ends with the errno's text, if the cause has one."""
    text = str(error).rpartition(": ")[2]
    return OSError(ERRNO_OF_TEXT[text], text, os.fspath(path)) if text in ERRNO_OF_TEXT else error


class Files:
    """A relative path starts at the sandbox's working directory. Each call has the rights of the
    sandbox's user, or of `user`, and fails with the OSError that `open` would raise there."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, path: StrPath, *, user: str | None = None, max_size: int = MAX_SIZE) -> str:
        return self.read_bytes(path, user=user, max_size=max_size).decode()

    def read_bytes(
        self, path: StrPath, *, user: str | None = None, max_size: int = MAX_SIZE
    ) -> bytes:
        command = [binary(), "cp", *as_user(user), "--", self._inside(path), "-"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as copy:
            assert copy.stdout and copy.stderr
            data = bytearray()
            while chunk := copy.stdout.read(1 << 20):
                data += chunk
                if len(data) > max_size:
                    copy.kill()
                    raise FileTooLarge(f"{os.fspath(path)!r} has more than {max_size} bytes")
            said = copy.stderr.read()
        if copy.returncode:
            raise as_os_error(failure(as_text(said), copy.returncode), path)
        return bytes(data)

    def write(self, path: StrPath, data: str | bytes, *, user: str | None = None) -> None:
        """Makes missing directories on the way."""
        content = data.encode() if isinstance(data, str) else data
        try:
            call("cp", "--parents", *as_user(user), "--", "-", self._inside(path), input=content)
        except PicketError as error:
            raise as_os_error(error, path) from None

    def upload(self, source: StrPath, path: StrPath, *, user: str | None = None) -> None:
        """Copies a file or a tree of the host's, as `cp -r` does."""
        call("cp", *as_user(user), "--", outside(source), self._inside(path))

    def download(self, path: StrPath, target: StrPath, *, user: str | None = None) -> None:
        call("cp", *as_user(user), "--", self._inside(path), outside(target))

    def _inside(self, path: StrPath) -> str:
        return f"{self._name}:{os.fspath(path)}"


def outside(path: StrPath) -> str:
    """So that a name with a colon, or `-`, is still the host's."""
    return os.path.join(".", path)


def as_user(user: str | None) -> list[str]:
    return [] if user is None else [f"--user={user}"]
