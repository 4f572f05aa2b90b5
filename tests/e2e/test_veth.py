"""A container's stack against Linux's, across a veth between two namespaces with no route out."""

import json
import shlex
import shutil
import subprocess

from harness import ENV, wait_until
from oci import Container, EngineTest

GUEST = ("192.0.2.2", "2001:db8::2")
PEER = ("192.0.2.1", "2001:db8::1")
MEGABYTE = 1 << 20

# Each side of an exchange prints the digests of what it sent and what it got.
EXCHANGE = """import hashlib, random, socket, sys, threading
role, address, size = sys.argv[1], (sys.argv[2], 7000), int(sys.argv[3])
if role == "serve":
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    listener = socket.create_server(address, family=family)
    print("ready", flush=True)
    stream = listener.accept()[0]
else:
    stream = socket.create_connection(address)
sent, got, block = hashlib.md5(), hashlib.md5(), random.randbytes(1000003)
def send():
    for at in range(0, size, len(block)):
        sent.update(block[: size - at])
        stream.sendall(block[: size - at])
    stream.shutdown(socket.SHUT_WR)
sender = threading.Thread(target=send)
sender.start()
while data := stream.recv(1 << 20):
    got.update(data)
sender.join()
print(sent.hexdigest(), got.hexdigest())"""

ECHO = """import socket
server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
server.bind(("::", 7000))
print("ready", flush=True)
while True:
    server.sendto(*server.recvfrom(65536))"""

DATAGRAMS = """import os, socket, sys
family, _, _, _, address = socket.getaddrinfo(sys.argv[1], 7000)[0]
client = socket.socket(family, socket.SOCK_DGRAM)
client.settimeout(10)
for size in (0, 1, 1452, 1473, 65507):
    client.sendto(data := os.urandom(size), address)
    assert client.recv(65536) == data
client.connect((address[0], 7001))
client.send(b"")
try:
    client.recv(1)
except ConnectionRefusedError:
    print("refused")"""

HOLD = """import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (11000, 11000))
address = (sys.argv[2], 7000)
if sys.argv[1] == "serve":
    listener = socket.create_server(address, backlog=4096)
    print("ready", flush=True)
    held = [listener.accept()[0] for _ in range(10000)]
    for stream in held:
        stream.send(b"x")
else:
    held = [socket.create_connection(address) for _ in range(10000)]
    print(sum(stream.recv(1) == b"x" for stream in held))"""


class Veth(EngineTest):
    """`self.guest` and `self.peer` are prefixes that run a command on each side."""

    def setUp(self):
        super().setUp()
        inner, outer = self.make_namespace("inner"), self.make_namespace("outer")
        self.under_guest, self.peer = (["nsenter", f"--net={path}"] for path in (inner, outer))
        self.run_on(self.peer, f"ip link add eth0 type veth peer name eth0 netns {inner}")
        for side, (v4, v6) in ((self.peer, PEER), (self.under_guest, GUEST)):
            self.run_on(side, f"ip address add {v4}/24 dev eth0")
            self.run_on(side, f"ip address add {v6}/64 dev eth0 nodad")
            self.run_on(side, "ip link set eth0 up")
        self.run_on(self.peer, "ip link set lo up")
        container = Container(self, "sleep 600")
        for directory in ("/usr", "/lib", "/lib64", "/etc"):
            container.bind(directory, directory, "ro")
        container.process["env"] = [f"PATH={ENV['PATH']}"]
        container.process["rlimits"] = [{"type": "RLIMIT_NOFILE", "hard": 11000, "soft": 11000}]
        for namespace in container.linux["namespaces"]:
            if namespace["type"] == "network":
                namespace["path"] = str(inner)
        container.create().start()
        self.guest = self.picket_command("exec", container.id)

    def make_namespace(self, name):
        path = self.make_file(self.dir / name, "")
        subprocess.run(["unshare", f"--net={path}", "true"], check=True)
        self.addCleanup(subprocess.run, ["umount", path], check=True)
        return path

    def need(self, program):
        if not shutil.which(program, path=ENV["PATH"]):
            self.skipTest(f"{program} is not installed")

    def spawn(self, side, command):
        argv = shlex.split(command) if isinstance(command, str) else command
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen([*side, *argv], env=ENV, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        output = process.communicate(timeout=120)[0]
        self.assertEqual(process.returncode, 0, output)
        return output

    def run_on(self, side, command):
        return self.finish(self.spawn(side, command))

    def serve(self, side, script, *arguments):
        server = self.spawn(side, ["python3", "-c", script, *arguments])
        self.assertEqual(server.stdout.readline(), "ready\n")
        return server

    def directions(self):
        """The serving side, its addresses, and the side that calls."""
        return [(self.guest, GUEST, self.peer), (self.peer, PEER, self.guest)]

    def exchange(self, serving, address, calling, size, meanwhile=lambda: None):
        server = self.serve(serving, EXCHANGE, "serve", address, str(size))
        client = self.spawn(calling, ["python3", "-c", EXCHANGE, "call", address, str(size)])
        meanwhile()
        self.assertEqual(self.finish(client).split(), self.finish(server).split()[::-1])

    def drop(self, verb, probability):
        rule = f"-m statistic --mode random --probability {probability} -j DROP"
        for chain in ("INPUT", "OUTPUT"):
            self.run_on(self.peer, f"iptables {verb} {chain} {rule}")

    def test_streams_cross_in_both_directions_and_versions(self):
        for serving, addresses, calling in self.directions():
            for address in addresses:
                self.exchange(serving, address, calling, 16 * MEGABYTE)

    def test_streams_cross_when_the_host_must_segment_and_sum_them(self):
        self.need("ethtool")
        for side in (self.peer, self.under_guest):
            self.run_on(side, "ethtool -K eth0 tx off rx off")
        for address in GUEST:
            self.exchange(self.guest, address, self.peer, 4 * MEGABYTE)

    def test_streams_survive_loss(self):
        self.need("iptables")
        self.run_on(self.peer, "ip link set eth0 gso_max_segs 1")
        self.drop("-A", 0.02)
        self.exchange(self.guest, GUEST[0], self.peer, 16 * MEGABYTE)

    def test_a_stream_survives_a_partition(self):
        self.need("iptables")

        def partition():
            wait_until(lambda: "ESTAB" in self.run_on(self.peer, "ss -tn"), "it is connected")
            self.drop("-A", 1)
            self.run_on(self.peer, "sleep 2")
            self.drop("-D", 1)

        self.exchange(self.guest, GUEST[0], self.peer, 128 * MEGABYTE, partition)

    def test_datagrams_of_every_size_cross(self):
        for serving, addresses, calling in self.directions():
            self.serve(serving, ECHO)
            for address in addresses:
                output = self.run_on(calling, ["python3", "-c", DATAGRAMS, address])
                self.assertEqual(output, "refused\n")

    def test_each_side_answers_pings(self):
        self.need("ping")
        for _, addresses, calling in self.directions():
            for address in addresses:
                self.run_on(calling, f"ping -c 1 -W 10 -s 4000 {address}")

    def test_ten_thousand_connections_are_held(self):
        self.serve(self.guest, HOLD, "serve", GUEST[0])
        output = self.run_on(self.peer, ["python3", "-c", HOLD, "call", GUEST[0]])
        self.assertEqual(output, "10000\n")

    def test_the_guest_sees_the_interface(self):
        (ours,) = json.loads(self.run_on(self.guest, "/usr/bin/ip -json address show eth0"))
        (hosts,) = json.loads(self.run_on(self.under_guest, "ip -json address show eth0"))
        self.assertEqual((ours["address"], ours["mtu"]), (hosts["address"], hosts["mtu"]))
        self.assertLessEqual(set(GUEST), {address["local"] for address in ours["addr_info"]})
        self.assertIn("192.0.2.0/24 dev eth0", self.run_on(self.guest, "ip route"))
