"""Runs each list of commands on its input in a network namespace of its own, and prints a trace."""

import ctypes
import json
import os
import select
import socket
import subprocess
import sys

import netfilter_probe as probe

CLONE_NEWNET = 0x40000000
ADDRESSES = ("127.0.0.1", "127.0.0.2", "192.0.2.1", "::1", "fd00::1")
LINKS = "link set lo up\naddress add 192.0.2.1/32 dev lo\naddress add fd00::1/128 dev lo nodad"
ERRORS = [os.strerror(number) for number in range(1, 134)]


def run(command: str) -> str:
    words = command.split(" ", 1) if command.startswith("nft") else command.split()
    done = subprocess.run(words, capture_output=True, text=True)
    # nft words an error in another way when the kernel says which attribute is at fault.
    error = next((text for text in ERRORS if text in done.stderr), done.stderr)
    return f"{command}: {error}" if done.returncode else done.stdout or "done"


def connect(address: str, port: int) -> str:
    """Only whether it gets through, since the two stacks differ in when they give up."""
    with socket.socket(probe.family_of(address)) as client:
        client.setblocking(False)
        client.connect_ex((address, port))
        ready = select.select(probe.servers, [], [], 0)[0]
        streams = [server for server in ready if server.type == socket.SOCK_STREAM]
        try:
            return str(probe.answer(streams[0], client)) if streams else "no"
        except OSError:
            return "no"


def trace(commands: list[str]) -> list[str]:
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    subprocess.run(["ip", "-batch", "-"], input=LINKS, text=True, check=True)
    lines = [run(command) for command in commands]
    for kind in ("udp", "tcp"):
        for port in (1, 2):
            probe.serve(kind, port)
    places = [(address, port) for address in ADDRESSES for port in (1, 2, 3)]
    lines += [f"udp {place}: {probe.call('udp', *place, patience=0)}" for place in places]
    lines += run("nft list ruleset").splitlines()  # before TCP, whose counts differ
    lines += [f"tcp {place}: {connect(*place)}" for place in places]
    while probe.servers:
        probe.servers.pop().close()
    return lines


for commands in json.load(sys.stdin):
    print(json.dumps(trace(commands)), flush=True)
