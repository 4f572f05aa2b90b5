"""The network of the relay's tests.

Each test has network and mount namespaces of its own, with no route out. There it serves a
resolver and the documentation ranges 198.51.100.0/24 and 2001:db8::/64, which stand for
the Internet.
"""

import contextlib
import ctypes
import os
import socket
import struct
import subprocess
import threading

from harness import SandboxTest

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
NAMES = {
    "index.test": "198.51.100.1",
    "other.test": "198.51.100.2",
    "a.wild.test": "198.51.100.3",
    "neighbour.test": "198.51.100.1",
    "db.corp.test": "198.51.100.4",
    "long.test": " ".join(["198.51.100.5"] * 100 + ["198.51.100.6"]),
    "rebound.wild.test": "127.0.0.1",
}
FETCH = """import socket, sys
for place in sys.argv[1:]:
    try:
        print(socket.create_connection(place.split(":"), 20).recv(99).decode())
    except socket.gaierror:
        print("unknown")
    except OSError:
        print("refused")"""
libc = ctypes.CDLL(None)


class RelayNetwork(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("only root can make the test's network")
        super().setUp()
        for name, kind in (("net", CLONE_NEWNET), ("mnt", CLONE_NEWNS)):
            self.enter_namespace(name, kind)
        resolv_conf = self.make_file(self.make_dir() / "resolv.conf", "nameserver 127.0.0.53\n")
        self.resolv_conf = resolv_conf
        script = f"""mount --make-rprivate /; mount --bind {resolv_conf} /etc/resolv.conf
            ip link set lo up; ip route add local 198.51.100.0/24 dev lo
            ip route add local 2001:db8::/64 dev lo"""
        subprocess.run(["sh", "-ec", script], check=True)
        self.asked = []
        self.serve(socket.SOCK_DGRAM, ("127.0.0.53", 53), self.resolve_datagram)
        self.serve(socket.SOCK_STREAM, ("127.0.0.53", 53), self.resolve_stream)
        for port in (80, 81):
            self.serve(socket.SOCK_STREAM, ("", port), self.answer_client)

    def enter_namespace(self, name, kind):
        old = self.enterContext(open(f"/proc/thread-self/ns/{name}"))  # noqa: SIM115
        self.addCleanup(os.chdir, os.getcwd())
        self.assertEqual(libc.unshare(kind), 0)
        self.addCleanup(lambda: self.assertEqual(libc.setns(old.fileno(), kind), 0))
        self.addCleanup(libc.unshare, CLONE_FS)  # from threads that are still ending

    def serve(self, kind, address, answer):
        server = self.enterContext(socket.socket(type=kind))
        server.bind(address)
        server.settimeout(0.05)
        if kind == socket.SOCK_STREAM:
            server.listen()
        ended = threading.Event()

        def run():
            while not ended.is_set():
                with contextlib.suppress(TimeoutError):
                    answer(server)

        thread = threading.Thread(target=run)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(ended.set)

    def resolve(self, query):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name = ".".join(labels)
        self.asked.append(name)
        addresses = NAMES.get(name, "").split() if query[at + 2] == 1 else []
        start = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4)
        records = b"".join(start + socket.inet_aton(address) for address in addresses)
        head = struct.pack("!5H", 0x8180 if name in NAMES else 0x8183, 1, len(addresses), 0, 0)
        return query[:2] + head + query[12 : at + 5] + records

    def resolve_datagram(self, server):
        query, client = server.recvfrom(512)
        answer = bytearray(self.resolve(query))
        answer[2] |= 2 * (len(answer) > 512)  # truncated, in the middle of a record
        server.sendto(answer[:512], client)

    def resolve_stream(self, server):
        connection = server.accept()[0]
        with connection, connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while size := stream.read(2):
                answer = self.resolve(stream.read(int.from_bytes(size)))
                connection.sendall(len(answer).to_bytes(2) + answer)

    def answer_client(self, server):
        """Tells it which address it has reached."""
        with server.accept()[0] as connection:
            connection.sendall(connection.getsockname()[0].encode())

    def fetch(self, flags, expected):
        """Connects to each place that `expected` names, and gives picket's log."""
        result = self.do("python3", "-c", FETCH, *expected, flags=flags.split())
        self.assertEqual(dict(zip(expected, result.stdout.split(), strict=True)), expected)
        return result.stderr
