"""A container's stack against Linux's. With PICKET_FULL_SIZE=1, 1 GiB crosses the lossy link."""

import json
import os
import signal
import time
from pathlib import Path

from veth import GUEST, PEER, VethTest

MEGABYTE = 1 << 20
LOSSY_SIZE = (1024 if os.environ.get("PICKET_FULL_SIZE") else 16) * MEGABYTE

# Each side of an exchange prints the digests of what it sent and what it got.
EXCHANGE = """import hashlib, random, signal, socket, sys, threading
role, address, size = sys.argv[1], (sys.argv[2], 7000), int(sys.argv[3])
if role == "serve":
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    listener = socket.create_server(address, family=family)
    print("ready", flush=True)
    stream = listener.accept()[0]
else:
    stream = socket.create_connection(address)
if role == "pause":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    stream.recv(1, socket.MSG_PEEK)
    print("ready", flush=True)
    signal.sigwait([signal.SIGUSR1])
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

# One way, and checked cheaply enough that the link's transmit thread starts.
TORRENT = """import random, socket, sys
role, address, block = sys.argv[1], (sys.argv[2], 7000), random.Random(1).randbytes(1000003)
if role == "send":
    listener = socket.create_server(address)
    print("ready", flush=True)
    stream = listener.accept()[0]
    for _ in range(500):
        stream.sendall(block)
else:
    stream = socket.create_connection(address).makefile("rb")
    print(sum(data == block for data in iter(lambda: stream.read(len(block)), b"")))"""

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

# Answers bursts, which get its link polled, and then never looks at the network again.
DESERTER = """import os, socket, sys, threading, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("", int(sys.argv[1])))
print("ready", flush=True)
data = b""
while data != b"last":
    data, client = server.recvfrom(100)
    server.sendto(data, client)
exec(sys.argv[2])"""

BURSTS = """import socket, sys
client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
client.settimeout(10)
client.connect((sys.argv[1], int(sys.argv[2])))
for burst in [[b"%d" % n for n in range(15)]] * 100 + [[b"more"] * 15 + [b"last"]]:
    for data in burst:
        client.send(data)
    assert [client.recv(100) for _ in burst] == burst
client.connect((sys.argv[1], 9))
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

GREET = """import socket
listener = socket.create_server(("", 7000), family=socket.AF_INET6, dualstack_ipv6=True)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("", 7000))
print("ready", flush=True)
while True:
    with listener.accept()[0] as stream:
        stream.send(b"hello")"""


class Streams(VethTest):
    def exchange(self, serving, address, calling, size):
        server = self.serve(serving, EXCHANGE, "serve", address, str(size))
        client = self.spawn(calling, ["python3", "-c", EXCHANGE, "call", address, str(size)])
        self.assertEqual(self.finish(client).split(), self.finish(server).split()[::-1])

    def test_streams_cross_in_both_directions_and_versions(self):
        for serving, addresses, calling in self.directions():
            for address in addresses:
                self.exchange(serving, address, calling, 16 * MEGABYTE)

    def test_a_fast_stream_arrives_whole(self):
        for sending, (address, _), taking in self.directions():
            self.serve(sending, TORRENT, "send", address)
            output = self.run_on(taking, ["python3", "-c", TORRENT, "take", address])
            self.assertEqual(output, "500\n")

    def test_streams_cross_when_the_host_must_segment_and_sum_them(self):
        self.need("ethtool")
        for side in (self.peer, self.under_guest):
            self.run_on(side, "ethtool -K eth0 tx off rx off")
        for address in GUEST:
            self.exchange(self.guest, address, self.peer, 4 * MEGABYTE)


class BadPath(VethTest):
    """The peer is a router to `self.far`. A sender would notice what its own firewall drops."""

    def setUp(self):
        super().setUp()
        self.need("iptables", "ethtool")
        far = self.make_namespace("far")
        self.far = ["nsenter", f"--net={far}"]
        self.run_on(self.peer, f"ip link add eth1 type veth peer name eth1 netns {far}")
        self.run_on(self.peer, "sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        for side, host in ((self.peer, 1), (self.far, 2)):
            self.run_on(side, f"ip address add 198.51.100.{host}/24 dev eth1")
            self.run_on(side, f"ip address add 2001:db8:1::{host}/64 dev eth1 nodad")
            self.run_on(side, "ip link set eth1 up")
        for ours, theirs in zip(PEER, ("198.51.100.1", "2001:db8:1::1"), strict=True):
            self.run_on(self.under_guest, f"ip route add default via {ours}")
            self.run_on(self.far, f"ip route add default via {theirs}")
        # So that it is single packets that are lost.
        self.run_on(self.under_guest, "ethtool -K eth0 tso off")
        self.run_on(self.far, "ethtool -K eth1 tso off")

    def drop(self, verb, probability):
        rule = f"-m statistic --mode random --probability {probability} -j DROP"
        for program in ("iptables", "ip6tables"):
            self.run_on(self.peer, f"{program} {verb} FORWARD {rule}")

    def exchange(self, size, partition=0):
        """Over both versions at once, with the path cut for that long once they are connected."""
        servers = [self.serve(self.guest, EXCHANGE, "serve", at, str(size)) for at in GUEST]
        clients = [self.serve(self.far, EXCHANGE, "pause", at, str(size)) for at in GUEST]
        if partition:
            self.drop("-A", 1)
        for client in clients:
            client.send_signal(signal.SIGUSR1)
        if partition:
            time.sleep(partition)
            self.drop("-D", 1)
        for server, client in zip(servers, clients, strict=True):
            self.assertEqual(self.finish(client).split(), self.finish(server).split()[::-1])

    def count(self, name):
        return int(self.run_on(self.far, f"nstat --ignore --noupdate --zeros {name}").split()[2])

    def test_streams_survive_loss(self):
        self.drop("-A", 0.02)
        self.exchange(LOSSY_SIZE)
        packets = len(GUEST) * LOSSY_SIZE / 1500
        self.assertGreater(self.count("TcpRetransSegs"), packets * 0.015)
        self.assertGreater(self.count("TcpExtTCPOFOQueue"), packets * 0.015)

    def test_streams_survive_a_partition(self):
        # More than the buffers hold, so that each side is cut off midway.
        self.exchange(16 * MEGABYTE, partition=10)
        self.assertGreater(self.count("TcpExtTCPTimeouts"), 0)

    def test_segments_shrink_to_the_path(self):
        self.run_on(self.peer, "ip route change 198.51.100.0/24 dev eth1 mtu lock 1300")
        self.run_on(self.peer, "ip route change 2001:db8:1::/64 dev eth1 metric 256 mtu lock 1300")
        self.exchange(MEGABYTE)


class Packets(VethTest):
    def test_datagrams_of_every_size_cross(self):
        for serving, addresses, calling in self.directions():
            self.serve(serving, ECHO)
            for address in addresses:
                output = self.run_on(calling, ["python3", "-c", DATAGRAMS, address])
                self.assertEqual(output, "refused\n")

    def test_a_busy_link_outlives_the_attention_of_its_task(self):
        ways = ("while True: pass", "held = threading.Lock(); held.acquire(); held.acquire()")
        for port, way in enumerate((*ways, "time.sleep(1000)", "os._exit(0)"), 7100):
            server = self.serve(self.guest, DESERTER, str(port), way)
            output = self.run_on(self.peer, ["python3", "-c", BURSTS, GUEST[0], str(port)])
            self.assertEqual(output, "refused\n", way)
            server.kill()

    def test_each_side_answers_pings(self):
        self.need("ping")
        for _, addresses, calling in self.directions():
            for address in addresses:
                self.run_on(calling, f"ping -c 1 -W 10 -s 4000 {address}")

    def test_the_guest_sees_the_interface(self):
        (ours,) = json.loads(self.run_on(self.guest, "/usr/bin/ip -json address show eth0"))
        (hosts,) = json.loads(self.run_on(self.under_guest, "ip -json address show eth0"))
        self.assertEqual((ours["address"], ours["mtu"]), (hosts["address"], hosts["mtu"]))
        self.assertLessEqual(set(GUEST), {address["local"] for address in ours["addr_info"]})
        self.assertIn("192.0.2.0/24 dev eth0", self.run_on(self.guest, "ip route"))

    def test_the_guest_sees_its_neighbours_and_counts(self):
        (theirs,) = json.loads(self.run_on(self.peer, "ip -json link show eth0"))
        self.serve(self.guest, ECHO)
        self.run_on(self.peer, ["python3", "-c", DATAGRAMS, GUEST[0]])
        neighbours = self.run_on(self.guest, "/usr/bin/ip -4 neighbour")
        self.assertIn(f"{PEER[0]} dev eth0 lladdr {theirs['address']} ", neighbours)
        table = self.run_on(self.guest, "/bin/arp -n")
        self.assertIn(f"({PEER[0]}) at {theirs['address']}", table)
        self.assertRegex(self.run_on(self.guest, "ss -s"), r"\nUDP\s+1\s+0\s+1\s")
        sent = self.run_on(self.guest, "cat /sys/class/net/eth0/statistics/tx_packets")
        self.assertGreater(int(sent), 0)


class Load(VethTest):
    def test_ten_thousand_connections_are_held(self):
        self.serve(self.guest, HOLD, "serve", GUEST[0])
        output = self.run_on(self.peer, ["python3", "-c", HOLD, "call", GUEST[0]])
        self.assertEqual(output, "10000\n")

    def sentry_memory(self):
        state = json.loads((self.state_root / self.container.id / "state.json").read_text())
        status = Path(f"/proc/{state['sentry']['pid']}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def frames_received(self):
        (link,) = json.loads(self.run_on(self.guest, "/usr/bin/ip -json -stats link show eth0"))
        return link["stats64"]["rx"]["packets"]

    def endure(self, kind, count):
        """The script sends `count` frames, and fails unless the guest serves it meanwhile."""
        self.serve(self.guest, GREET)
        before = self.sentry_memory()
        script = Path(__file__).with_name("bad_frames.py")
        self.run_on(self.peer, ["python3", script, kind, str(count), *GUEST])
        self.assertGreater(self.frames_received(), count * 0.9)
        self.assertLess(self.sentry_memory() - before, 16 * MEGABYTE)

    def test_a_syn_flood_leaves_the_service_answering(self):
        self.endure("syns", 100_000)

    def test_malformed_packets_leave_the_service_answering(self):
        self.endure("malformed", 50_000)

    def test_fragments_that_never_complete_leave_the_service_answering(self):
        self.endure("fragments", 50_000)
