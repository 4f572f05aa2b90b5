"""What engines do in a container's host network namespace while it runs."""

import json
import subprocess

from harness import wait_until
from veth import GUEST, PEER, VethTest

# It tells each client which address it called.
TELL = """import socket, sys
address = sys.argv[1]
family = socket.AF_INET6 if ":" in address else socket.AF_INET
listener = socket.create_server(
    (address, int(sys.argv[2])), family=family, dualstack_ipv6=len(sys.argv) > 3
)
print("ready", flush=True)
while True:
    with listener.accept()[0] as stream:
        stream.sendall(stream.getsockname()[0].removeprefix("::ffff:").encode())
        if stream.recv(4) == b"quit":
            break"""

CALL = """import socket, sys
for place in sys.argv[1:]:
    address, port, *words = place.split()
    try:
        with socket.create_connection((address, port), 20) as stream:
            print(stream.recv(99).decode())
            stream.send("".join(words).encode())
    except ConnectionRefusedError:
        print("refused")"""

ADVERTISE = """import socket, struct
router = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
router.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
router.bind(("fe80::1", 0, 0, socket.if_nametoindex("eth0")))
prefix = socket.inet_pton(socket.AF_INET6, "2001:db8:1::")
message = struct.pack("!B5xH8x4BII4x", 134, 600, 3, 4, 64, 0xC0, 600, 600) + prefix
router.sendto(message, ("ff02::1", 0))"""

SEND_UNTIL_UNREACHABLE = """import itertools, socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
try:
    for count in itertools.count():
        sender.sendto(bytes(20000), (sys.argv[1], 9))
        if count == 500:
            print("ready", flush=True)
except OSError as error:
    print(error.strerror)"""

MANY_QUERIES = """import socket
query = bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + b"\\5inner\\4test\\0\\0\\1\\0\\1"
for _ in range(4500):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(20)
        client.sendto(query, ("127.0.0.11", 53))
        assert client.recv(512).endswith(bytes([192, 0, 2, 8]))"""


BIND = """import socket
for place in [("", 81), ("127.0.0.1", 81), ("127.0.0.2", 81), *[("", 82)] * 21]:
    try:
        print(socket.create_server(place).close() or 0)
    except OSError as error:
        print(error.errno)"""


class HostNetwork(VethTest):
    def setUp(self):
        super().setUp()
        self.run_on(self.under_guest, "ip link set lo up")

    def call(self, side, *places):
        return self.run_on(side, ["python3", "-c", CALL, *places]).split()

    def await_answers(self, side, expected):
        answers = list(expected.values())
        wait_until(lambda: self.call(side, *expected) == answers, f"it gets {expected}")

    def test_the_namespace_reaches_each_listener_where_it_is_bound(self):
        self.serve(self.guest, TELL, "::", "80", "both versions")
        self.serve(self.guest, TELL, "127.0.0.1", "81")
        self.serve(self.guest, TELL, "::1", "82")
        expected = {f"{address} 80": address for address in ("127.0.0.1", "::1", *GUEST)}
        expected |= {"127.0.0.1 81": "127.0.0.1", "::1 81": "refused", f"{GUEST[0]} 81": "refused"}
        expected |= {"::1 82": "::1", "127.0.0.1 82": "refused", "127.0.0.1 83": "refused"}
        self.await_answers(self.under_guest, expected)
        self.assertEqual(self.call(self.peer, f"{GUEST[0]} 81"), ["refused"])

        self.call(self.under_guest, "::1 80 quit")
        wait_until(lambda: not self.run_on(self.under_guest, "ss -Hltn sport = 80"), "it closes")

    def test_the_guest_does_not_reach_the_namespaces_loopback(self):
        self.serve(self.under_guest, TELL, "0.0.0.0", "80")
        places = [f"{address} 80" for address in ("127.0.0.1", "127.0.0.11", GUEST[0])]
        self.assertEqual(self.call(self.guest, *places, "127.0.0.11 53"), ["refused"] * 4)
        self.assertEqual(self.call(self.peer, places[-1]), ["refused"])

    def start_resolver(self):
        self.need("dnsmasq", "dig")
        outer = [f"--listen-address={PEER[0]}", "--host-record=outer.test,192.0.2.9"]
        self.start_server(self.peer, self.dnsmasq(*outer), 53)
        inner = ["--listen-address=127.0.0.11", "--host-record=inner.test,192.0.2.8"]
        inner += [f"--server={PEER[0]}", "--query-port=0", "--cache-size=0"]
        self.start_server(self.under_guest, self.dnsmasq(*inner), 53)

    def test_the_engines_resolver_answers_and_can_ask_others(self):
        self.start_resolver()
        for transport in ("+notcp", "+tcp"):
            dig = f"dig +short {transport} @127.0.0.11 inner.test outer.test"
            self.assertEqual(self.run_on(self.guest, dig), "192.0.2.8\n192.0.2.9\n")
        counters = self.run_on(self.peer, "nstat --ignore --noupdate --zeros IcmpInMsgs")
        self.assertRegex(counters, r"IcmpInMsgs +0 ")

    def test_more_queries_than_there_are_flows_are_answered(self):
        self.start_resolver()
        self.run_on(self.guest, ["python3", "-c", MANY_QUERIES])

    def addresses(self):
        links = json.loads(self.run_on(self.guest, "/usr/bin/ip -4 -json address"))
        return {link["ifname"]: [a["local"] for a in link["addr_info"]] for link in links[1:]}

    def test_a_link_comes_changes_and_goes(self):
        self.serve(self.peer, TELL, "0.0.0.0", "80")
        for _ in range(2):
            self.run_on(self.peer, f"ip link add eth1 type veth peer name eth1 netns {self.inner}")
            for side, address in ((self.peer, "198.51.100.1"), (self.under_guest, "198.51.100.2")):
                self.run_on(side, f"ip address add {address}/24 dev eth1")
                self.run_on(side, "ip link set eth1 up")
            self.run_on(self.under_guest, "ip route add default via 198.51.100.1")
            self.assertEqual(self.addresses(), {"eth0": [GUEST[0]], "eth1": ["198.51.100.2"]})
            self.assertEqual(self.call(self.guest, "198.51.100.1 80"), ["198.51.100.1"])

            self.run_on(self.under_guest, f"ip route replace default via {PEER[0]}")
            routes = self.run_on(self.guest, "/usr/bin/ip route show default")
            self.assertEqual(routes, f"default via {PEER[0]} dev eth0 \n")
            self.run_on(self.under_guest, "ip route delete default")
            self.run_on(self.peer, "ip link delete eth1")
            self.assertEqual(self.addresses(), {"eth0": [GUEST[0]]})
        self.assertEqual(self.call(self.guest, f"{PEER[0]} 80"), [PEER[0]])
        self.assertEqual(self.container.output, "")

    def test_a_link_goes_while_it_is_busy(self):
        flood = self.serve(self.guest, SEND_UNTIL_UNREACHABLE, PEER[0])
        self.run_on(self.peer, "ip link delete eth0")
        self.assertEqual(self.finish(flood), "Network is unreachable\n")
        self.assertEqual(self.addresses(), {})

    def test_what_a_router_advertises_reaches_the_guest(self):
        self.run_on(self.peer, "ip address add fe80::1/64 dev eth0 nodad")

        def is_configured():
            self.run_on(self.peer, ["python3", "-c", ADVERTISE])
            return "inet6 2001:db8:1:" in self.run_on(self.guest, "/usr/bin/ip address")

        wait_until(is_configured, "it has an address")
        self.assertIn("default via fe80::1 ", self.run_on(self.guest, "/usr/bin/ip -6 route"))

    def test_the_namespace_is_given_back_as_it_was(self):
        self.picket("delete", "--force", self.container.id)
        state = ["sh", "-c", "ip rule; ip -6 rule; cat /proc/sys/net/ipv4/ip_local_port_range"]
        self.assertEqual(self.run_on(self.under_guest, state), self.run_on(self.peer, state))
        self.serve(self.under_guest, TELL, GUEST[0], "80")
        self.assertEqual(self.call(self.peer, f"{GUEST[0]} 80"), [GUEST[0]])

    def run_beside_peer(self, container, *flags):
        """With the peer's namespace standing for the host's."""
        command = self.picket_command(*flags, "run", container.save(), container.id)
        return [*self.peer, *command]

    def test_the_hosts_network_is_refused_unless_the_settings_allow_it(self):
        container = self.make_container(self.dir / "outer")
        container.process["args"] = ["ls", "/sys/class/net"]
        refused = subprocess.run(self.run_beside_peer(container), capture_output=True, text=True)
        self.assertEqual(refused.returncode, 125)
        self.assertIn("--network=host to allow it", refused.stderr)
        self.assert_nothing_left(container)
        self.assertEqual(self.run_on([], self.run_beside_peer(container, "--network=none")), "lo\n")

    def test_the_hosts_network_is_relayed_both_ways_and_left_alone(self):
        self.serve(self.peer, TELL, "0.0.0.0", "81")
        self.serve(self.guest, TELL, "0.0.0.0", "82")
        container = self.make_container(self.dir / "outer")
        container.process["args"] = ["python3", "-c", TELL, "0.0.0.0", "80"]
        log = self.dir / "log"
        run = self.spawn([], self.run_beside_peer(container, "--network=host", f"--log={log}"))
        self.assertEqual(run.stdout.readline(), "ready\n")
        inside = self.picket_command("exec", container.id)
        self.await_answers(self.peer, {"127.0.0.1 80": "127.0.0.1"})
        self.await_answers(self.guest, {f"{PEER[0]} 80": "10.0.2.15"})
        places = {"127.0.0.1 81": "127.0.0.1", f"{PEER[0]} 81": PEER[0], f"{GUEST[0]} 82": GUEST[0]}
        self.await_answers(inside, places)
        self.assertNotIn("blackhole", self.run_on(self.peer, "ip rule"))
        self.assertFalse(log.exists() and log.read_text())

    def test_the_hosts_listeners_are_listed_and_hold_their_ports(self):
        self.serve(self.peer, TELL, "127.0.0.1", "81")
        gone = self.serve(self.peer, TELL, "::1", "82")
        container = self.make_container(self.dir / "outer")
        container.process["args"] = ["python3", "-c", TELL, "0.0.0.0", "80"]
        run = self.spawn([], self.run_beside_peer(container, "--network=host"))
        self.assertEqual(run.stdout.readline(), "ready\n")
        self.await_answers(self.peer, {"127.0.0.1 80": "127.0.0.1"})
        inside = self.picket_command("exec", container.id)

        def assert_listed(*expected):
            for tool in ("/bin/busybox netstat -ltn", "/usr/bin/ss -Hltn"):
                rows = (row.split() for row in self.run_on(inside, tool).splitlines())
                places = [
                    row[3].translate(str.maketrans("", "", "[]")) for row in rows if "LISTEN" in row
                ]
                self.assertCountEqual(places, expected, tool)

        assert_listed("0.0.0.0:80", "127.0.0.1:81", "::1:82")
        gone.kill()
        gone.wait()
        assert_listed("0.0.0.0:80", "127.0.0.1:81")
        binds = self.run_on(inside, ["python3", "-c", BIND]).split()
        self.assertEqual(binds, ["98", "98", "0", "0", *["0"] * 20])

    def test_egress_rules_hold_for_a_whole_pod(self):
        self.need("dnsmasq")
        self.picket("delete", "--force", self.container.id)
        names = [f"--host-record={name}.test,{PEER[0]}" for name in ("good", "other")]
        self.start_server(self.peer, self.dnsmasq(f"--listen-address={PEER[0]}", *names), 53)
        for port in ("81", "82"):
            self.serve(self.peer, TELL, "0.0.0.0", port)
        resolv_conf = self.make_file(self.dir / "resolv.conf", f"nameserver {PEER[0]}\n")
        for annotations in [{"picket.flag.egress": "good.test:81"}] * 2 + [{}]:
            container = self.make_container(self.inner)
            container.bind(resolv_conf, "/etc/resolv.conf", "ro")
            container.config["annotations"] = annotations
            container.create("--pod-flags=egress").start()
            inside = self.picket_command("exec", container.id)
            self.assertEqual(self.call(inside, "good.test 81"), [PEER[0]])
            for place in ("other.test 81", f"{PEER[0]} 82"):
                denied = subprocess.run(
                    [*inside, "python3", "-c", CALL, place], capture_output=True
                )
                self.assertRegex(denied.stderr, b"gaierror|PermissionError")
        other = self.make_container(self.inner)
        self.assert_refused("other --egress rules", "--egress=", "run", other.save(), other.id)
        self.serve(inside, TELL, "0.0.0.0", "80")
        self.await_answers(self.peer, {f"{GUEST[0]} 80": "10.0.2.15"})

    def test_under_egress_rules_it_cannot_choose_the_name_servers_of_its_next_start(self):
        self.picket("delete", "--force", self.container.id)
        text = f"nameserver {PEER[0]}\n"
        resolv_conf = self.make_file(self.dir / "resolv.conf", text)
        container = self.make_container(self.inner)
        container.bind(resolv_conf, "/etc/resolv.conf")
        container.process["capabilities"]["bounding"].append("CAP_SYS_ADMIN")  # and the other sets
        script = "umount /etc/resolv.conf; cat /etc/resolv.conf; ! echo >/etc/resolv.conf"
        container.process["args"] = ["sh", "-ec", script]
        result = self.picket("--egress=", "run", container.save(), container.id, check=False)
        self.assertEqual((result.stdout, resolv_conf.read_text()), (text, text), result.stderr)

    def test_egress_rules_cannot_be_given_to_a_member_alone(self):
        member = self.make_container(self.inner)
        self.assert_refused("other --egress rules", "--egress=", "run", member.save(), member.id)

    def test_disable_ipv6_leaves_no_address_or_route(self):
        self.picket("delete", "--force", self.container.id)
        container = self.make_container(self.inner)
        container.linux["sysctl"] = {"net.ipv6.conf.all.disable_ipv6": "1"}
        script = "/usr/bin/ip -6 address; /usr/bin/ip -6 route; /usr/bin/ip -4 -brief address"
        container.process["args"] = ["sh", "-c", script]
        addresses = container.run().stdout.split()[2::3]
        self.assertEqual(addresses, ["127.0.0.1/8", f"{GUEST[0]}/24"])

    def test_a_namespace_that_is_in_use_is_refused(self):
        other = self.serve(self.peer, TELL, PEER[0], "80")
        for path, message in (
            (f"/proc/{other.pid}/ns/net", "that process is not a picket container"),
            (self.inner, "which another sandbox may hold"),
        ):
            container = self.make_container(path)
            apart = f"--root={self.dir / 'apart'}"  # or it would join that sandbox
            self.assert_refused(message, apart, "run", container.save(), container.id)
            self.assert_nothing_left(container)
        self.assertEqual(self.call(self.guest, f"{PEER[0]} 80"), [PEER[0]])
