"""Usage: bad_frames.py KIND COUNT IPV4 IPV6, in the peer's namespace of a VethTest.

Sends frames of that kind to the container. After each batch, its service on port 7000 must answer
at both addresses, which also keeps the frames from overrunning the link's queue.
"""

import ipaddress
import itertools
import random
import socket
import struct
import subprocess
import sys

PORT, BATCH = 7000, 500
TCP, UDP, ICMP, ICMPV6, FRAGMENT = 6, 17, 1, 58, 44
FAR_NETWORK = bytes([198, 51, 100, 0])  # no damage turns it into the peer, whom ARP would mislead
chance = random.Random(1)


def checksum(data):
    total = int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF
    return (0xFFFF - total if total else 0).to_bytes(2)


def with_checksum(data, at, pseudo_header=b""):
    if len(data) < at + 2:
        return data
    return (
        data[:at] + checksum(pseudo_header + data[:at] + b"\0\0" + data[at + 2 :]) + data[at + 2 :]
    )


def stranger(to):
    """An address on the link that nobody has."""
    return to[:-1] + bytes([chance.randrange(16, 250)])


def ip(to, protocol, body, fragment=(0, 0)):
    """The type of the frame, and a packet whose checksums are right."""
    source = stranger(to)
    pseudo_header = source + to + struct.pack("!HH", protocol, len(body))
    if at := {TCP: 16, UDP: 6, ICMP: 2, ICMPV6: 2}.get(protocol):
        body = with_checksum(body, at, b"" if protocol == ICMP else pseudo_header)
    if len(to) == 16:
        return (
            b"\x86\xdd"
            + struct.pack("!IHBB", 6 << 28, len(body), protocol, 255)
            + source
            + to
            + body
        )
    header = struct.pack("!BxHHHBBxx", 0x45, 20 + len(body), *fragment, 64, protocol) + source + to
    return b"\x08\x00" + with_checksum(header, 10) + body


def segment(flags, options):
    numbers = chance.randrange(1024, 65536), PORT, chance.getrandbits(32), chance.getrandbits(32)
    return struct.pack("!HHIIBBHI", *numbers, 5 + len(options) // 4 << 4, flags, 65535, 0) + options


def syns(to):
    return ip(to, TCP, segment(2, b"\2\4\5\xb4"))


def fragments(to):
    offset, identifier = chance.randrange(1, 8000), chance.getrandbits(16)
    if len(to) == 16:
        return ip(
            to, FRAGMENT, struct.pack("!BxHI", UDP, offset << 3 | 1, identifier) + bytes(1400)
        )
    return ip(to, UDP, bytes(1400), (identifier, 0x2000 | offset))


def damage(data):
    data = bytearray(data)
    for _ in range(chance.randrange(4)):
        data[chance.randrange(len(data))] = chance.choice((0, 1, 255, chance.getrandbits(8)))
    return bytes(data[: chance.choice((len(data), chance.randrange(len(data))))])


def malformed(to):
    """Damage below a good checksum reaches the transport; damage above it tries IP and ARP."""
    noise = chance.randbytes(chance.randrange(1, 80))
    options = bytes(chance.choice((0, 1, 2, 3, 4, 5, 8, 10, 255)) for _ in range(40))
    icmp_type = chance.choice((1, 2, 3, 8, 11, 12, 128, 135, 136))
    protocol, body = chance.choice(
        (
            (TCP, segment(chance.getrandbits(8), options[: chance.randrange(11) * 4]) + noise),
            (UDP, struct.pack("!HHHxx", 9, PORT, 8 + len(noise)) + noise),
            (ICMP if len(to) == 4 else ICMPV6, bytes([icmp_type, *bytes(7)]) + syns(to)[2:]),
            (chance.choice((0, 43, FRAGMENT, 60, chance.getrandbits(8))), noise),
        )
    )
    sender = b"\2" + chance.randbytes(5) + stranger(FAR_NETWORK)
    arp = b"\x08\x06\0\1\x08\0\6\4\0\1" + sender + bytes(6) + to
    frame = chance.choice((ip(to, protocol, body), arp))
    return chance.choice((ip(to, protocol, damage(body)), frame[:2] + damage(frame[2:])))


def check_service(addresses):
    for address in addresses:
        with socket.create_connection((address, PORT), timeout=60) as stream:
            assert stream.recv(5) == b"hello"


def main(kind, count, *addresses):
    make = {"syns": syns, "fragments": fragments, "malformed": malformed}[kind]
    check_service(addresses)
    neighbour = subprocess.check_output(["ip", "neighbour", "show", addresses[0]], text=True)
    mac = bytes.fromhex(neighbour.split("lladdr")[1].split()[0].replace(":", ""))
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    link.bind(("eth0", 0))
    targets = itertools.cycle(ipaddress.ip_address(address).packed for address in addresses)
    for _ in range(int(count) // BATCH):
        for to in itertools.islice(targets, BATCH):
            link.send(mac + b"\2\0\0\0\0\1" + make(to))
        check_service(addresses)


if __name__ == "__main__":
    main(*sys.argv[1:])
