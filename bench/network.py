"""Two network namespaces joined by a veth pair: one for the server, and one for its client."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SERVER_ADDRESS = "10.77.0.2"


def inside(namespace: Path, *argv: str) -> list[str]:
    return ["nsenter", f"--net={namespace}", *argv]


@contextmanager
def veth_pair(server: Path, client: Path) -> Iterator[None]:
    """Makes the two files, each of which then names a namespace."""
    for namespace in (server, client):
        namespace.touch()
        subprocess.run(["unshare", f"--net={namespace}", "true"], check=True)
    try:
        link = f"link add eth0 type veth peer name eth0 netns {server}\n"
        for namespace, first, address in (
            (client, link, "10.77.0.1"),
            (server, "", SERVER_ADDRESS),
        ):
            steps = f"{first}address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
            subprocess.run(inside(namespace, "ip", "-batch", "-"), input=steps.encode(), check=True)
        yield
    finally:
        subprocess.run(["umount", server, client], check=True)
