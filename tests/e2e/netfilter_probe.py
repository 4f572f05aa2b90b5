"""Sends packets to itself, and prints what became of each. Its arguments are steps:

serve,tcp,80   udp,ADDRESS,53   tcp,ADDRESS,80   ping,ADDRESS,0   as,UID,GID
"""

import errno
import os
import select
import socket
import struct
import sys

SO_ORIGINAL_DST = 80
PATIENCE = 20
KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
servers = []


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def plain(address):
    return address.removeprefix("::ffff:")


def serve(kind, port):
    server = socket.socket(socket.AF_INET6, KINDS[kind])
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    server.bind(("::", int(port)))
    if kind == "tcp":
        server.listen()
    servers.append(server)


def original_destination(connection, family):
    level, start, end = (0, 4, 8) if family == socket.AF_INET else (socket.IPPROTO_IPV6, 8, 24)
    try:
        name = connection.getsockopt(level, SO_ORIGINAL_DST, 28)
    except FileNotFoundError:
        return "untracked"
    return f"for {socket.inet_ntop(family, name[start:end])}:{int.from_bytes(name[2:4])}"


def answer(server, client):
    """Gives the addresses that the server saw."""
    if server.type == socket.SOCK_DGRAM:
        _, control, _, peer = server.recvmsg(9, 99)
        server.sendmsg([b"y"], control, 0, peer)
        own = socket.inet_ntop(socket.AF_INET6, control[0][2][:16])
        return f"{plain(peer[0])} to {plain(own)}:{server.getsockname()[1]}"
    connection, peer = server.accept()
    with connection:
        own = connection.getsockname()
        asked = original_destination(connection, client.family)
        connection.send(b"y")
    return f"{plain(peer[0])} to {plain(own[0])}:{own[1]} {asked}"


def call(kind, address, port, patience=PATIENCE):
    with socket.socket(family_of(address), KINDS[kind]) as client:
        client.settimeout(patience)
        seen = ""
        try:
            client.connect((address, int(port)))
            if kind == "udp":
                client.send(b"x")
            ready = select.select([*servers, client], [], [], patience)[0]
            if ready and ready[0] is not client:
                seen = answer(ready[0], client)
            client.recv(1)
        except OSError as error:
            return f"{seen} {errno.errorcode.get(error.errno, 'silence')}".strip()
        return seen


def ping(address):
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as raw:
        raw.settimeout(PATIENCE)
        raw.sendto(struct.pack("!BBHHH", 8, 0, 0xFFFF - 0x800 - 999, 999, 0), (address, 0))
        while (packet := raw.recv(99))[20] != 0:
            pass
        is_ours = packet[24:26] == (999).to_bytes(2) and packet[16:20] == bytes([127, 0, 0, 1])
        return "answered" if is_ours else packet.hex()


if __name__ == "__main__":
    for verb, first, second in (step.split(",") for step in sys.argv[1:]):
        if verb == "serve":
            serve(first, second)
        elif verb == "as":
            os.seteuid(0)
            os.setegid(int(second))
            os.seteuid(int(first))
        else:
            print(ping(first) if verb == "ping" else call(verb, first, second))
