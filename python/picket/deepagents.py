"""A backend for LangChain's deepagents: `create_deep_agent(backend=PicketBackend(box))`."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from picket import FileTooLarge, Sandbox

ERRORS: dict[type[Exception], str] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
}


def error_code(error: Exception) -> str:
    return ERRORS.get(type(error), str(error))


class PicketBackend(BaseSandbox):
    """Its file tools run python3 in the sandbox. `timeout` is for commands that give none."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 30 * 60) -> None:
        self.sandbox, self.timeout = sandbox, timeout

    @property
    def id(self) -> str:
        return self.sandbox.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self.timeout if timeout is None else timeout
        result = self.sandbox.run(command, timeout=seconds or None, merge_stderr=True)
        return ExecuteResponse(result.explained(result.stdout), result.status, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not is_valid(path):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.sandbox.files.write(path, content)
        except OSError as error:
            return FileUploadResponse(path, error_code(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not is_valid(path):
            return FileDownloadResponse(path, None, "invalid_path")
        try:
            return FileDownloadResponse(path, self.sandbox.files.read_bytes(path))
        except (OSError, FileTooLarge) as error:
            return FileDownloadResponse(path, None, error_code(error))


def is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path
