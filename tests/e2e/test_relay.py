"""--net, --allow-net and -p."""

import functools
import hashlib
import http.server
import json
import os
import resource
import select
import shutil
import socket
import threading
import time
import zipfile
from pathlib import Path

from harness import AsOrdinaryUser
from relay_network import FETCH, NAMES, RelayNetwork


def make_wheel(index, name, metadata=""):
    (index / name).mkdir()
    with zipfile.ZipFile(index / name / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print('{name} is installed')")
        info = f"{name}-1.dist-info"
        head = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        wheel.writestr(f"{info}/METADATA", head + metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


class Index(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        self.server.asked.append(self.path)


class Relay(RelayNetwork):
    def test_there_is_no_network_by_default(self):
        self.fetch("", {"198.51.100.1:80": "refused", "127.0.0.1:80": "refused"})

    def test_net_reaches_public_addresses_but_not_the_host(self):
        expected = {"index.test:80": "198.51.100.1", "198.51.100.9:81": "198.51.100.9"}
        expected |= {"localhost:80": "refused", "10.0.2.2:80": "refused"}
        self.assertIn("--allow-net 127.0.0.1:80\n", self.fetch("--net", expected))

    def test_ipv6_is_relayed(self):
        server = socket.create_server(("::", 82), family=socket.AF_INET6)
        self.enterContext(server).settimeout(30)
        script = "echo hello >/dev/tcp/2001:db8::5/82 && ! echo hello >/dev/tcp/2001:db8::15/82"
        guest = self.start("bash", "-c", script, flags=["--allow-net", "[2001:db8::/124]:82"])
        with server.accept()[0] as connection:
            self.assertEqual(connection.recv(99), b"hello\n")
        self.assertIn("--allow-net [2001:db8::15]:82\n", guest.communicate(timeout=30)[1])
        self.assertEqual(guest.returncode, 0)

    def test_an_allowlist_admits_its_names_and_asks_about_no_other(self):
        expected = {"198.51.100.1:80": "refused", "index.test:80": "198.51.100.1"}
        expected |= {"index.test:81": "refused", "other.test:80": "unknown"}
        expected |= {"a.wild.test:81": "198.51.100.3", "rebound.wild.test:80": "refused"}
        log = self.fetch("--allow-net index.test:80 --allow-net *.wild.test", expected)
        self.assertIn("--allow-net index.test:81\n", log)
        self.assertIn("denied a lookup of other.test; allow it with --allow-net other.test\n", log)
        self.assertEqual(set(self.asked), {"index.test", "a.wild.test", "rebound.wild.test"})

    def test_a_truncated_answer_is_asked_for_again_over_tcp(self):
        script = """import socket
print(*sorted({found[4][0] for found in socket.getaddrinfo("long.test", 80)}))
print(socket.create_connection(("198.51.100.6", 80)).recv(99).decode())"""
        output = self.output("python3", "-c", script, flags=["--allow-net", "long.test"])
        self.assertEqual(output, "198.51.100.5 198.51.100.6\n198.51.100.6\n")

    def test_lookups_over_tcp_follow_the_rules_and_reach_the_report(self):
        self.resolv_conf.write_text("nameserver 127.0.0.53\noptions use-vc\n")
        for flag, other in (("--allow-net=index.test", "unknown"), ("--net", "198.51.100.2")):
            self.asked.clear()
            expected = {"index.test:80": "198.51.100.1", "other.test:80": other}
            self.fetch(f"{flag} --report run.json", expected)
            report = json.loads((self.dir / "run.json").read_text())
            denied = ["other.test"] * (other == "unknown")
            self.assertEqual({"index.test", "other.test"} - set(denied), set(report["lookups"]))
            self.assertEqual(set(self.asked), set(report["lookups"]))
            remedies = [denial["remedy"] for denial in report["denials"]]
            self.assertEqual(remedies, [f"--allow-net {name}" for name in denied])

    def test_many_queries_in_one_stream_are_all_answered(self):
        script = r"""import socket, threading
s = socket.create_connection(("10.0.2.3", 53), 60)
def query(number):
    name = b"other" if number % 100 else b"index"
    return b"\0\x1c%b\1\0\0\1\0\0\0\0\0\0\5%b\4test\0\0\1\0\1" % (number.to_bytes(2), name)
threading.Thread(target=s.sendall, args=[b"".join(map(query, range(50000)))]).start()
read = s.makefile("rb").read
print(len({read(int.from_bytes(read(2)))[:2] for _ in range(50000)}))"""
        output = self.output("python3", "-c", script, flags=["--allow-net", "index.test"])
        self.assertEqual((output, self.asked), ("50000\n", ["index.test"] * 500))

    def test_the_search_list_works_under_an_allowlist(self):
        self.resolv_conf.write_text("nameserver 127.0.0.53\nsearch first.test Corp.Test.\n")
        for rule in ("db", "db.corp.test", "*.corp.test"):
            expected = dict.fromkeys(("db:80", "db.corp.test:80"), "198.51.100.4")
            self.assertEqual(self.fetch(f"--allow-net {rule}", expected), "")
        self.asked.clear()
        log = self.fetch("--allow-net db", {"other.test:80": "unknown"})
        self.assertEqual((log.count("denied"), self.asked), (1, []))

    def test_apts_lookup_of_a_service_of_an_allowed_name_is_not_logged(self):
        for name, denials in (("index.test", 0), ("other.test", 1)):
            log = self.fetch("--allow-net index.test", {f"_http._tcp.{name}:80": "unknown"})
            self.assertEqual((log.count("denied"), self.asked), (denials, []))

    def test_connections_that_the_guest_has_closed_stop_counting(self):
        # Nothing accepts them, so the first never close and the rest never finish connecting.
        Path("/proc/sys/net/core/somaxconn").write_text("10000")
        self.enterContext(socket.create_server(("", 90), backlog=10000))
        self.enterContext(socket.create_server(("", 91), backlog=0))
        script = """import socket
for number in range(8400):
    with socket.create_connection(("198.51.100.1", 90), 60) as s:
        if number % 2:
            s.shutdown(socket.SHUT_WR)
for number in range(4200):
    with socket.socket() as s:
        s.setblocking(False)
        s.connect_ex(("198.51.100.1", 91))
        if number % 100 == 0:
            socket.create_connection(("198.51.100.1", 90), 60).close()
print(socket.create_connection(("198.51.100.1", 80), 60).recv(99).decode())"""
        self.assertEqual(self.output("python3", "-c", script, flags=["--net"]), "198.51.100.1\n")

    def test_closed_udp_sockets_make_room_for_connections(self):
        if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 10000:
            self.skipTest("the limit on descriptors is too low")
        self.enterContext(socket.create_server(("", 90), backlog=4000))
        self.enterContext(socket.socket(type=socket.SOCK_DGRAM)).bind(("", 90))
        script = """import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
for _ in range(2000):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("198.51.100.1", 90))
print(len([socket.create_connection(("198.51.100.1", 90), 60) for _ in range(2500)]))"""
        self.assertEqual(self.output("python3", "-c", script, flags=["--net"]), "2500\n")

    def test_the_hosts_loopback_can_be_named(self):
        expected = {"localhost:80": "127.0.0.1", "10.0.2.2:80": "127.0.0.1"}
        self.fetch("--allow-net localhost:80", expected | {"localhost:81": "refused"})

    def test_datagrams_go_and_come_back(self):
        self.serve(socket.SOCK_DGRAM, ("198.51.100.7", 7), lambda s: s.sendto(*s.recvfrom(9999)))
        script = """import socket
s = socket.socket(type=socket.SOCK_DGRAM)
for size in (0, 1, 9000):
    s.sendto(bytes(size), ("198.51.100.7", 7))
    print(len(s.recv(9999)))"""
        flags = ["--allow-net", "198.51.100.0/24:7"]
        self.assertEqual(self.output("python3", "-c", script, flags=flags), "0\n1\n9000\n")

    def test_a_closed_port_refuses_datagrams(self):
        script = """import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.settimeout(20)
s.connect(("198.51.100.7", 7))
s.send(b"")
s.recv(1)"""
        result = self.do("python3", "-c", script, flags=["--net"])
        self.assertIn("ConnectionRefusedError", result.stderr)

    def test_pings_follow_the_policy_and_the_hosts_setting(self):
        if not shutil.which("ping"):
            self.skipTest("ping is not installed")

        def ping(address, flags):
            return self.do("ping", "-n", "-c2", "-i0.01", "-w60", address, flags=flags.split())

        self.assertIn("net.ipv4.ping_group_range", ping("198.51.100.7", "--net").stderr)
        Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 2147483647")
        for address in ("198.51.100.7", "2001:db8::7", "index.test"):
            self.assertIn("icmp_seq=2 ttl=", ping(address, f"--allow-net {address}").stdout)
        denied = ping("198.51.100.7", "--allow-net 198.51.100.7:80")
        self.assertIn("Packet filtered", denied.stdout)
        self.assertIn(
            "ICMP to 198.51.100.7; allow it with --allow-net 198.51.100.7\n", denied.stderr
        )

    def test_a_udp_port_is_published(self):
        script = """import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 7000))
print("ready", flush=True)
while True:
    data, client = server.recvfrom(65536)
    server.sendto(data.upper(), client)"""
        guest = self.start("python3", "-c", script, flags=["-p", "0.0.0.0:7007:7000/udp"])
        self.assertEqual(guest.stdout.readline(), "ready\n")
        clients = [self.enterContext(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(3)]
        for size in (0, 1, 9000):
            for number, client in enumerate(clients, 1):
                client.settimeout(20)
                client.connect((f"127.0.0.{number}", 7007))
                client.send(b"%c" % (96 + number) * size)
            for number, client in enumerate(clients, 1):
                self.assertEqual(client.recv(65536), b"%c" % (64 + number) * size)

    def test_all_that_was_sent_arrives_after_the_guest_has_exited(self):
        server = self.enterContext(socket.create_server(("", 90)))
        server.settimeout(30)
        data = os.urandom(20 << 20)
        (self.dir / "data").write_bytes(data)
        guest = self.start("bash", "-c", "cat data > /dev/tcp/198.51.100.1/90", flags=["--net"])
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        self.assertEqual(digest.digest(), hashlib.sha256(data).digest())
        self.assertEqual(guest.wait(20), 0)

    def start_upload(self, ending):
        """The guest writes until every buffer on the way is full. Gives it, how much it wrote and
        the peer's stream."""
        server = self.enterContext(socket.create_server(("", 90)))
        server.settimeout(30)
        script = f"""import contextlib, os, socket, time
s, sent = socket.create_connection(("198.51.100.1", 90)), 0
s.settimeout(0.2)
with contextlib.suppress(TimeoutError):
    while True:
        sent += s.send(bytes(50000))
print(sent, flush=True)
{ending}"""
        guest = self.start("python3", "-c", script, flags=["--net"])
        stream = self.enterContext(self.enterContext(server.accept()[0]).makefile("rb"))
        return guest, int(guest.stdout.readline()), stream

    def test_a_peer_that_pauses_gets_the_last_data_and_its_end(self):
        guest, sent, stream = self.start_upload("")
        time.sleep(1.5)
        self.assertEqual(len(stream.read()), sent)
        self.assertEqual((guest.communicate(timeout=30)[1], guest.returncode), ("", 0))

    def test_a_connection_that_a_child_still_holds_ends_whole(self):
        guest, sent, stream = self.start_upload("if os.fork() == 0: time.sleep(100)")
        self.assertEqual(len(stream.read()), sent)
        self.assertEqual((guest.communicate(timeout=30)[1], guest.returncode), ("", 0))

    def test_data_that_is_dropped_is_announced_and_the_peer_is_reset(self):
        guest, _, stream = self.start_upload("os.kill(os.getpid(), 9)")
        self.assertRegex(guest.stderr.readline(), r"dropped \d+ bytes that the program sent")
        guest.kill()
        # A read could let the rest through while the sandbox is still ending.
        hang_up = select.poll()
        hang_up.register(stream, 0)
        self.assertTrue(hang_up.poll(20_000))
        self.assertRaises(ConnectionResetError, stream.read)

    def test_a_port_is_published_on_loopback_only(self):
        script = """import socket
server = socket.create_server(("", 8000))
print("ready", flush=True)
connection = server.accept()[0]
connection.sendall(connection.recv(99).upper())"""
        guest = self.start("python3", "-c", script, flags=["-p", "8080:8000"])
        self.assertEqual(guest.stdout.readline(), "ready\n")
        self.assertRaises(ConnectionError, socket.create_connection, ("198.51.100.1", 8080))
        taken = self.do("true", flags=["-p", "8080"])
        self.assertEqual(taken.returncode, 125)
        self.assertIn("cannot listen on 127.0.0.1:8080: Address already in use", taken.stderr)
        with socket.create_connection(("127.0.0.1", 8080), 20) as connection:
            connection.sendall(b"hello")
            self.assertEqual(connection.recv(99), b"HELLO")


class RelayAsUser(AsOrdinaryUser, Relay):
    def serve_index(self, name, packages):
        """Gives the list of the paths that it is asked for."""
        directory = self.make_dir()
        for package, metadata in packages.items():
            make_wheel(directory, package, metadata)
        handler = functools.partial(Index, directory=directory)
        server = self.enterContext(http.server.HTTPServer((NAMES[name], 8000), handler))
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        self.addCleanup(server.shutdown)
        return server.asked

    def test_pip_installs_from_the_allowed_index_and_no_other(self):
        self.serve_index("index.test", {"wanted": "Requires-Dist: needed\n", "needed": ""})
        asked_of_other = self.serve_index("other.test", {"unwanted": ""})
        script = """install() {
                pip --isolated install --quiet --retries 0 --target lib \\
                    --trusted-host "$1" --index-url "http://$1:8000" "$2"
            }
            install index.test wanted && PYTHONPATH=lib python3 -c 'import wanted, needed'
            install other.test unwanted || echo refused by name
            install 198.51.100.2 unwanted || echo refused by address"""
        result = self.do("sh", "-c", script, flags=["--allow-net", "index.test"])
        expected = "wanted is installed\nneeded is installed\nrefused by name\nrefused by address\n"
        self.assertEqual(result.stdout, expected, result.stderr)
        self.assertEqual(asked_of_other, [])
        self.assertIn("allow it with --allow-net other.test\n", result.stderr)
        self.assertIn("allow it with --allow-net 198.51.100.2:8000\n", result.stderr)

    def test_a_kept_package_runs_under_limits_and_the_report_says_what_it_did(self):
        self.serve_index("index.test", {"wanted": ""})
        home = ["--env", "HOME=/home/someone"]
        install = (
            "pip install -q --target ~/lib --trusted-host index.test -i http://index.test:8000"
        )
        self.shell(f"{install} wanted", flags=[*home, "--keep=deps", "--allow-net=index.test"])
        flags = "--layer=deps --memory=256M --timeout=2m --allow-net=other.test --report=run.json"
        script = f"import wanted; open('page', 'w')\n{FETCH}"
        argv = ["python3", "-Bc", script, "other.test:80", "index.test:80"]
        output = self.output(*argv, flags=[*home, "-ePYTHONPATH=/home/someone/lib", *flags.split()])
        self.assertEqual(output, "wanted is installed\n198.51.100.2\nunknown\n")
        report = json.loads((self.dir / "run.json").read_text())
        self.assertEqual(report["files"], {"host": {}, "sandbox": {f"{self.dir}/page": "written"}})
        connection = {"protocol": "tcp", "address": "198.51.100.2:80", "name": "other.test"}
        self.assertEqual((report["connections"], report["lookups"]), ([connection], ["other.test"]))
        denial = {"what": "a lookup of index.test", "remedy": "--allow-net index.test"}
        self.assertEqual(report["denials"], [denial])
