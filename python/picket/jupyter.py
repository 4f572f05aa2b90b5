"""Runs each Jupyter kernel in a sandbox of its own.

picket-kernel [--name NAME] [FLAG of picket up]... installs a kernel for this Python that does.
"""

import argparse
import asyncio
import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from jupyter_client.connect import KernelConnectionInfo, port_names
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner
from traitlets import List, Unicode

from picket import AsyncProcess, AsyncSandbox, Options, PicketError, warm_kernel
from picket.warm_kernel import CONNECTION_FILE

WARM_KERNEL = Path(warm_kernel.__file__).read_text()
SYSTEM = (Path("/"), Path("/usr"), Path("/usr/local"))


def installation_of(program: str) -> list[Path]:
    """The virtual environment or prefix that holds a program, and the one that it links to."""
    path = Path(program)
    if not path.is_absolute():
        return []
    prefixes = {each.parents[1] for each in (path, path.resolve()) if each.parent.name == "bin"}
    return sorted(prefixes - {*SYSTEM, Path.home(), Path.home() / ".local"})


snapshots: dict[str, Path] = {}


async def warm_snapshot(python: str, modules: list[str], options: Options) -> Path:
    """It is made once for each kind of kernel and directory, and again after a package changes."""
    installed = [
        path.stat().st_mtime_ns
        for top in installation_of(python)
        for path in top.glob("lib/*/site-packages")
    ]
    key = repr((python, modules, options, installed))
    if key not in snapshots:
        async with AsyncSandbox(**options) as box:
            (await box.run([python, "-Bc", WARM_KERNEL, "wait", *modules])).check()
            snapshots[key] = await box.snapshot()
    return snapshots[key]


class PicketProvisioner(LocalProvisioner):
    """Jupyter chooses the ports and writes the connection file as it does for a local kernel."""

    flags = List(Unicode(), config=True, help="Flags of picket up.")
    preload = List(Unicode(), config=True, help="Modules that a Python kernel starts with.")
    sandbox: AsyncSandbox | None = None
    kernel: AsyncProcess | None = None

    @property
    def has_process(self) -> bool:
        return self.kernel is not None

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        manager: Any = self.parent
        host_file = str(Path(manager.connection_file).resolve())
        connection = json.loads(Path(host_file).read_text())
        address, is_tcp = connection["ip"], connection["transport"] == "tcp"
        inside = {name: 9001 + i for i, name in enumerate(port_names)}
        outside = f"{address}:" if is_tcp else f"{Path(address).resolve()}-"
        self.cwd = kwargs.get("cwd") or Path.cwd()
        env = {name: kwargs["env"][name] for name in self.kernel_spec.env}
        options = Options(workdir=self.cwd, ro=installation_of(cmd[0]), env=env, flags=self.flags)
        if self.preload:
            options["snapshot"] = await warm_snapshot(cmd[0], self.preload, options)
            cmd = [cmd[0], "-ISc", WARM_KERNEL, "follow"]
        options["publish"] = [f"{outside}{connection[n]}:{port}" for n, port in inside.items()]
        self.sandbox = await AsyncSandbox(**options).open()
        connection |= inside | {"transport": "tcp", "ip": "127.0.0.1"}
        await self.sandbox.files.write(CONNECTION_FILE, json.dumps(connection))
        self.kernel = await self.sandbox.start(
            [word.replace(host_file, CONNECTION_FILE) for word in cmd],
            on_output=lambda text: self.log.warning("the kernel printed %r", text),
            max_output=0,
        )
        return self.connection_info

    async def poll(self) -> int | None:
        if not self.kernel:
            return 0
        try:
            result = self.kernel.poll()
        except PicketError:  # the sandbox has gone
            return 125
        return result.status if result else None

    async def wait(self) -> int | None:
        while (status := await self.poll()) is None:
            await asyncio.sleep(0.02)
        self.kernel = None
        return status

    async def send_signal(self, signum: int) -> None:
        if self.kernel:
            self.kernel.send_signal(signum)

    async def kill(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGKILL)

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def cleanup(self, restart: bool = False) -> None:
        if sandbox := self.sandbox:
            self.sandbox = None
            await sandbox.close(grace=0)
        await super().cleanup(restart)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Installs a Jupyter kernel that runs this Python in a sandbox.",
        epilog="Other flags are those of picket up, such as --memory 2G or --rw .",
        allow_abbrev=False,
    )
    parser.add_argument("--name", default="picket", help="the kernel's name")
    parser.add_argument(
        "--preload", action="append", default=[], metavar="MODULE", help="import it ahead"
    )
    parser.add_argument("--sys-prefix", action="store_true", help="for this environment alone")
    options, flags = parser.parse_known_args()
    for path in map(Path, sys.path):  # as after pip install --user
        if path.name == "site-packages" and not path.is_relative_to(sys.prefix) and path.is_dir():
            flags.append(f"--ro={path}")
    spec = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": f"Python ({options.name})",
        "language": "python",
        "metadata": {
            "kernel_provisioner": {
                "provisioner_name": "picket",
                "config": {"flags": flags, "preload": options.preload},
            }
        },
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.json").write_text(json.dumps(spec, indent=1))
        Path(directory).chmod(0o755)
        prefix = sys.prefix if options.sys_prefix else None
        print(
            KernelSpecManager().install_kernel_spec(
                directory, options.name, not prefix, prefix=prefix
            )
        )
