"""Routes that lead nowhere, and rules, in a container's host network namespace."""

import subprocess

from harness import ENV, wait_until
from veth import GUEST, PEER, VethTest

TYPES = ("blackhole", "unreachable", "prohibit", "throw")
V4, V6 = "198.51.100.{}", "2001:db8:{}::1"
PLACES = [form.format(number) for form in (V4, V6) for number in range(1, 6)]
ERRORS = ["EINVAL", "EHOSTUNREACH", "EACCES", "ENETUNREACH", "sent"] * 2

TRY = """import errno, socket, sys
def outcome(address, kind, act):
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind) as it:
        it.setblocking(False)
        try:
            act(it, (address, 9))
        except BlockingIOError:
            pass
        except OSError as error:
            return errno.errorcode[error.errno]
        return "sent"
for address in sys.argv[1:]:
    stream = outcome(address, socket.SOCK_STREAM, socket.socket.connect)
    datagram = outcome(address, socket.SOCK_DGRAM, lambda it, to: it.sendto(b"x", to))
    print(*{stream, datagram})"""

LISTEN = """import signal, socket
listener = socket.create_server(("", 80))
print("ready", flush=True)
signal.pause()"""

LACKING = "OUTPUT -m u32 --u32 0=1 -j ACCEPT"
RESOLVER = """-t nat -N DOCKER_OUTPUT
-t nat -I OUTPUT -d 127.0.0.11 -j DOCKER_OUTPUT
-t nat -I DOCKER_OUTPUT -d 127.0.0.11 -p udp --dport 53 -j DNAT --to-destination 127.0.0.11:4000
-t nat -I POSTROUTING -s 127.0.0.11 -p tcp --sport 4000 -j SNAT --to-source :53"""

# Attaches a program that gives one verdict to every packet, until the script is ended.
ATTACH = """import ctypes, signal, socket, struct, sys
kind, hook, verdict = map(int, sys.argv[2:])
def bpf(command, fields):
    padded = ctypes.create_string_buffer(fields, 128)
    return ctypes.CDLL(None).syscall(321, command, padded, 128)
code = ctypes.create_string_buffer(struct.pack("BBhiBBhi", 0xB7, 0, 0, verdict, 0x95, 0, 0, 0))
name = ctypes.create_string_buffer(b"none")
program = bpf(5, struct.pack("IIQQ", kind, 2, ctypes.addressof(code), ctypes.addressof(name)))
link = bpf(28, struct.pack("iII", program, socket.if_nametoindex(sys.argv[1]), hook))
print("ready" if link >= 0 else "refused", flush=True)
signal.pause()"""
XDP_DROP, TCX_INGRESS_DROP, TCX_EGRESS_DROP = "6 37 1", "3 46 2", "3 47 2"
MIRROR = "u32 match u32 0 0 action mirred egress redirect dev lo"
REACH = """import socket, sys
try:
    socket.create_connection((sys.argv[1], 9), 0.5)
except OSError as error:
    print(type(error).__name__)"""

RESOLVER_TABLE = """table ip docker-dns {
    chain dns-dnat {
        type nat hook output priority -100
        ip daddr 127.0.0.11 udp dport 53 counter dnat to 127.0.0.11:4000
    }
    chain dns-snat {
        type nat hook postrouting priority 100
        ip saddr 127.0.0.11 tcp sport 4000 counter snat to :53
    }
}"""


class Namespace(VethTest):
    def restart(self):
        self.picket("delete", "--force", self.container.id)
        self.container = self.make_container(self.inner)
        for capabilities in self.container.process["capabilities"].values():
            capabilities.append("CAP_NET_ADMIN")
        self.container.create().start()
        self.guest = self.picket_command("exec", self.container.id)


class Routes(Namespace):
    def setUp(self):
        super().setUp()
        for address in PEER:
            self.run_on(self.under_guest, f"ip route add default via {address}")

    def change(self, side, verb):
        for number, kind in enumerate(TYPES, 1):
            for network in (V4.format(number), f"2001:db8:{number}::/48"):
                self.run_on(side, f"/usr/bin/ip route {verb} {kind} {network}")

    def outcomes(self, side):
        return self.run_on(side, ["python3", "-c", TRY, *PLACES]).splitlines()

    def listings(self, side):
        lines = [self.run_on(side, f"/usr/bin/ip -{version} route") for version in "46"]
        lines = "".join(lines).replace("pref medium", "").splitlines()
        shown = [line.split() for line in lines if line.startswith(TYPES)]
        for line in self.run_on(side, "cat /proc/net/route /proc/net/ipv6_route").splitlines():
            words = line.split()
            if words[0] == "*":
                shown.append(words)
            elif words[0].startswith("20010db8") and words[-1] == "lo":
                shown.append(words[:6] + words[8:])  # without the counts of users
        return sorted(shown)

    def assert_as_on_linux(self):
        self.assertEqual(self.outcomes(self.under_guest), ERRORS)
        self.assertEqual(self.outcomes(self.guest), ERRORS)
        self.assertEqual(len(self.listings(self.guest)), 16)
        self.assertEqual(self.listings(self.guest), self.listings(self.under_guest))

    def test_the_namespaces_routes_hold_from_the_start_and_as_they_change(self):
        self.change(self.under_guest, "add")
        self.assert_as_on_linux()
        self.restart()
        self.assert_as_on_linux()
        self.run_on(self.under_guest, f"ip route replace prohibit {PLACES[0]}")
        self.assertEqual(self.outcomes(self.guest)[0], "EACCES")
        self.run_on(self.under_guest, f"ip route replace blackhole {PLACES[0]}")
        self.change(self.under_guest, "delete")
        self.assertEqual(self.outcomes(self.guest), ["sent"] * 10)

    def test_the_guest_adds_and_deletes_its_own(self):
        self.restart()
        for side in (self.guest, self.under_guest):
            self.change(side, "add")
            if side is self.guest:
                self.assertEqual(self.outcomes(side), ERRORS)
                own = self.listings(side)
            else:
                self.assertEqual(own, self.listings(side))
            self.change(side, "delete")
            self.assertEqual(self.outcomes(side), ["sent"] * 10)

    def test_rules_choose_among_tables(self):
        commands = []
        for version, own, places in zip("46", GUEST, (PLACES[:5], PLACES[5:]), strict=True):
            changes = [f"route {{}} prohibit {place} table 300" for place in places[:3]]
            changes += [f"route {{}} throw {places[3]} table 300"]
            changes += [f"route {{}} unreachable {place} table 7" for place in places[2:]]
            changes += [f"rule {{}} priority 10 to {places[0]} table main"]
            changes += [f"rule {{}} priority 11 from {own} table 300"]
            changes += [f"rule {{}} priority 12 to {places[3]} table 7"]
            commands += [f"ip -{version} {change}" for change in changes]
        bound = TRY.replace("act(it,", f"it.bind(({GUEST}[':' in address], 0)); act(it,")
        passing = ["sent"] * 5
        refused = ["sent", "EACCES", "EACCES", "EHOSTUNREACH", "sent"]
        for verb, expected in (("add", refused), ("delete", passing)):
            self.run_on(self.under_guest, ["sh", "-ec", "\n".join(commands).replace("{}", verb)])
            for side in (self.under_guest, self.guest):
                outcomes = self.run_on(side, ["python3", "-c", bound, *PLACES]).split()
                self.assertEqual(outcomes, expected * 2)

    def test_a_source_rule_carries_connections_that_the_main_table_cannot(self):
        self.run_on(self.peer, f"ip address add {PLACES[0]} dev lo")
        self.run_on(self.under_guest, "ip route delete default")
        self.run_on(self.under_guest, f"ip route add default via {PEER[0]} table 100")
        self.run_on(self.under_guest, f"ip rule add priority 100 from {GUEST[0]} table 100")
        self.restart()
        self.serve(self.guest, LISTEN)
        call = (
            f"import socket; socket.create_connection(('{GUEST[0]}', 80), 20, ('{PLACES[0]}', 0))"
        )
        self.run_on(self.peer, ["python3", "-c", call])
        self.assertEqual(self.outcomes(self.guest)[0], "ENETUNREACH")
        self.assertIn(f"from {GUEST[0]} lookup 100", self.run_on(self.guest, "/usr/bin/ip rule"))
        self.assertNotIn("default", self.run_on(self.guest, "/usr/bin/ip route"))

    def test_a_gateway_that_answers_nobody_is_reached_by_its_permanent_entry(self):
        mac = self.run_on(self.peer, "ip -brief link show eth0").split()[2]
        for place, gateway in zip(PLACES[::5], ("192.0.2.77", "2001:db8::77"), strict=True):
            self.run_on(self.peer, f"ip address add {place} dev lo")
            self.run_on(self.under_guest, f"ip route add {place} via {gateway}")
            self.run_on(self.under_guest, f"ip neighbour add {gateway} lladdr {mac} dev eth0")
            reached = self.run_on(self.guest, ["python3", "-c", REACH.replace("0.5", "20"), place])
            self.assertEqual(reached, "ConnectionRefusedError\n")
            show = f"/usr/bin/ip neighbour show {gateway}"
            self.assertEqual(self.run_on(self.guest, show), self.run_on(self.under_guest, show))
            self.run_on(self.under_guest, f"ip neighbour delete {gateway} dev eth0")
            self.assertEqual(self.run_on(self.guest, show), "")

    def test_a_longer_prefix_passes_through(self):
        self.run_on(self.under_guest, "ip route add prohibit 198.51.100.0/24")
        self.run_on(self.under_guest, f"ip route add {PLACES[1]} via {PEER[0]}")
        self.assertEqual(self.outcomes(self.guest)[:3], ["EACCES", "sent", "EACCES"])

    def test_of_two_with_one_metric_the_first_holds(self):
        for place, verb in zip(PLACES, ("append", "prepend"), strict=False):
            self.run_on(self.under_guest, f"ip route add {place} via {PEER[0]}")
            self.run_on(self.under_guest, f"ip route {verb} prohibit {place}")
        for side in (self.under_guest, self.guest):
            self.assertEqual(self.outcomes(side)[:2], ["sent", "EACCES"])

    def test_a_multipath_route_takes_its_first_hop_that_is_alive(self):
        self.run_on(self.under_guest, "ip link add eth1 up type veth peer name idle")
        self.run_on(self.under_guest, "ip address add 203.0.113.2/24 dev eth1")
        dead = "nexthop via 203.0.113.1"  # its link has no carrier
        for place, first, peer in zip(PLACES[::5], (dead, ""), PEER, strict=True):
            self.run_on(self.under_guest, f"ip route delete default via {peer}")
            self.run_on(self.peer, f"ip address add {place} dev lo")
            hops = f"{first} nexthop via {peer} nexthop via {peer}0"
            self.run_on(self.under_guest, f"ip route add {place} {hops}")
            reached = self.run_on(self.guest, ["python3", "-c", REACH.replace("0.5", "9"), place])
            self.assertEqual(reached, "ConnectionRefusedError\n")

    def test_more_than_the_table_holds_are_refused(self):
        self.picket("delete", "--force", self.container.id)
        lines = (f"route add blackhole 2001:db8:{number:x}::/48\n" for number in range(1, 1100))
        batch = self.make_file(self.dir / "batch", "".join(lines))
        self.run_on(self.under_guest, f"ip -batch {batch}")
        container = self.make_container(self.inner)
        self.assert_refused("routes", "create", container.save(), container.id)


class Rules(Namespace):
    def setUp(self):
        super().setUp()
        self.need("iptables-nft", "iptables-legacy", "arptables-legacy", "tc")

    def rules(self):
        """The command that makes each, the one that undoes it, and how it is named."""
        for program in ("iptables-nft", "ip6tables-nft"):
            name = '"u32" in chain OUTPUT of the nftables table filter'
            yield f"{program} -A {LACKING}", f"{program} -D {LACKING}", name
        for program in ("iptables-legacy", "ip6tables-legacy"):
            kind = f"legacy {program.split('-')[0]}"
            redirect = "OUTPUT -t nat -p tcp -j REDIRECT --to-ports 15001"
            yield f"{program} -A {redirect}", f"{program} -D {redirect}", f"{kind} table nat"
            policy = f"{program} -P INPUT"
            yield f"{policy} DROP", f"{policy} ACCEPT", f"{kind} table filter"
            if "6" not in program:
                for rule in ("OUTPUT ! -d 127.0.0.11 -j DROP", "OUTPUT -d 127.0.0.12 -j DROP"):
                    yield f"{program} -A {rule}", f"{program} -D {rule}", f"{kind} table filter"
        for version in "46":
            for action in ("prohibit", "fwmark 1 table 300", "table main suppress_prefixlength 0"):
                rule = f"priority 7 {action}"
                add, delete = (f"ip -{version} rule {verb} {rule}" for verb in ("add", "delete"))
                yield add, delete, f"IPv{version} routing rule with priority 7"
            main = f"ip -{version} rule {{}} priority 32766 table main"
            yield main.format("delete"), main.format("add"), f"IPv{version} routing rules that keep"
        for route, name in (
            (f"{PLACES[0]} tos 0x10 dev eth0", "the source or the type of service"),
            (f"{PLACES[0]} dev eth0 encap ip id 1 dst {PEER[0]}", "encapsulation"),
        ):
            if subprocess.run([*self.under_guest, "ip", "route", "add", *route.split()]).returncode:
                continue  # the host's kernel has no such routes
            self.run_on(self.under_guest, f"ip route delete {route}")
            yield f"ip route add {route}", f"ip route delete {route}", name
        for rule, undo in (("-A INPUT -j DROP", "-F"), ("-P OUTPUT DROP", "-P OUTPUT ACCEPT")):
            yield f"arptables-legacy {rule}", f"arptables-legacy {undo}", "arptables table filter"
        for link, hook in (("eth0", "ingress"), ("lo", "ingress"), ("lo", "egress")):
            self.run_on(self.under_guest, f"tc qdisc replace dev {link} clsact")
            add, delete = (f"tc filter {verb} dev {link} {hook}" for verb in ("add", "delete"))
            yield f"{add} {MIRROR}", delete, f"a tc {hook} filter on {link}"
        add, delete = (f"tc qdisc {verb} dev lo root" for verb in ("add", "delete"))
        yield f"{add} pfifo", delete, "a queueing discipline on lo"
        for place, table in zip(PLACES[::5], ("local", "default"), strict=True):
            route = f"prohibit {place} table {table}"
            yield f"ip route add {route}", f"ip route delete {route}", f"route in the {table} table"
        if subprocess.run([*self.under_guest, "ip", "xfrm", "policy"], env=ENV).returncode == 0:
            policy = f"dst {PLACES[0]} dir out"
            add = f"ip xfrm policy add {policy} action block"
            yield add, f"ip xfrm policy delete {policy}", "an IPsec policy"

    def links(self):
        return self.run_on(self.guest, "ls /sys/class/net").split()

    def test_a_namespace_with_a_rule_is_refused_by_name(self):
        self.picket("delete", "--force", self.container.id)
        container = self.make_container(self.inner)
        container.process["args"] = ["true"]
        for make, undo, name in self.rules():
            with self.subTest(make):
                self.run_on(self.under_guest, make)
                self.assert_refused(name, "run", container.save(), container.id)
                self.assert_nothing_left(container)
                self.picket("--network=none", "run", container.save(), container.id)
                self.run_on(self.under_guest, undo)
                container.run()

    def test_a_narrowed_rule_for_the_main_table_is_noticed(self):
        self.run_on(self.under_guest, "ip rule add priority 7 to 192.0.2.0/24 table main")
        self.run_on(self.under_guest, "ip rule add priority 8 fwmark 1 table main")
        self.assertEqual(self.links(), ["eth0", "lo"])
        self.run_on(self.under_guest, "ip rule delete priority 32766")
        self.assertEqual(self.links(), ["lo"])
        self.run_on(self.under_guest, "ip rule add priority 9 table main")
        self.assertEqual(self.links(), ["eth0", "lo"])

    def attach(self, link, program):
        holder = self.spawn(self.under_guest, ["python3", "-c", ATTACH, link, *program.split()])
        if holder.stdout.readline() != "ready\n":
            self.skipTest("the host's kernel refuses the BPF program")
        return holder

    def test_programs_that_packets_would_skip_are_noticed(self):
        for link, program, name in (
            ("lo", XDP_DROP, "an XDP program on lo"),
            ("eth0", TCX_INGRESS_DROP, "a tcx program on eth0"),
        ):
            holder = self.attach(link, program)
            wait_until(lambda: self.links() == ["lo"], "it is cut off")
            self.assertIn(name, self.container.output)
            holder.kill()
            wait_until(lambda: self.links() == ["eth0", "lo"], "it is back")

    def test_what_packets_do_not_skip_is_accepted_and_holds(self):
        def reach():
            return self.run_on(self.guest, ["python3", "-c", REACH, PEER[0]]).strip()

        self.run_on(self.under_guest, "tc qdisc add dev eth0 root tbf rate 1gbit burst 1m limit 1m")
        self.run_on(self.under_guest, "tc qdisc add dev eth0 clsact")
        self.restart()
        self.assertEqual(reach(), "ConnectionRefusedError")
        self.run_on(self.under_guest, f"tc filter add dev eth0 egress {MIRROR}")
        self.assertEqual(reach(), "TimeoutError")
        self.run_on(self.under_guest, "tc filter delete dev eth0 egress")
        for program in (XDP_DROP, TCX_EGRESS_DROP):
            holder = self.attach("eth0", program)
            self.assertEqual((reach(), self.links()), ("TimeoutError", ["eth0", "lo"]))
            holder.kill()
            holder.wait()

    def test_dockers_rules_for_its_resolver_are_accepted(self):
        for program in ("iptables-nft", "iptables-legacy"):
            for rule in RESOLVER.splitlines():
                self.run_on(self.under_guest, f"{program} {rule}")
        self.restart()
        self.assertEqual(self.links(), ["eth0", "lo"])

    def test_tables_that_iptables_did_not_make(self):
        self.need("nft")
        self.run_on(self.under_guest, ["nft", RESOLVER_TABLE])
        self.restart()
        self.picket("delete", "--force", self.container.id)
        container = self.make_container(self.inner)
        for table, message in (
            ("bridge t { chain c { type filter hook input priority 0; policy drop; }; }", "bridge"),
            (
                "inet t { chain c { ip ttl set 1; }; }",
                '"payload" in chain c of the nftables table t',
            ),
        ):
            self.run_on(self.under_guest, ["nft", f"flush ruleset; table {table}"])
            self.assert_refused(message, "create", container.save(), container.id)

    def test_nftables_hold_as_they_change_and_the_guest_cannot_lift_them(self):
        def outcomes():
            return self.run_on(self.guest, ["python3", "-c", TRY, *PEER]).split()

        self.need("nft")
        wall = """table inet wall {
            set barred { type ipv4_addr; flags interval; elements = { 192.0.2.0/31 }; }
            chain out { type filter hook output priority 0; ip daddr @barred udp dport 9 drop; }
        }"""
        self.run_on(self.under_guest, ["nft", wall])
        self.restart()
        self.assertEqual(self.run_on(self.guest, ["nft", "flush ruleset; list ruleset"]), "")
        self.assertEqual(sorted(outcomes()), ["EPERM", "sent", "sent"])
        self.run_on(self.under_guest, "nft flush set inet wall barred")
        wait_until(lambda: outcomes() == ["sent"] * 2, "the set is empty")
        self.run_on(self.under_guest, "ip6tables-nft -P OUTPUT DROP")
        wait_until(lambda: "EPERM" in outcomes(), "the policy holds")
        self.run_on(self.under_guest, "nft flush ruleset")
        wait_until(lambda: outcomes() == ["sent"] * 2, "no rule is left")

    def test_a_rule_from_a_hook_stops_the_start(self):
        for command, message in (
            (f"iptables-nft -A {LACKING}", "u32"),
            ("iptables-legacy -P OUTPUT DROP", "drop policy"),
        ):
            container = self.make_container("")
            enter = "nsenter --net=/proc/$(grep -Po '\"pid\": ?\\K[0-9]+')/ns/net"
            hook = {"path": "/bin/sh", "args": ["sh", "-c", f"{enter} {command}"]}
            container.config["hooks"] = {"prestart": [hook]}
            self.assert_refused(message, "start", container.create().id)
            self.assertEqual(container.status, "created")

    def test_no_member_joins_a_pod_that_has_got_a_rule(self):
        self.run_on(self.under_guest, f"iptables-nft -A {LACKING}")
        member = self.make_container(f"/proc/{self.container.pid}/ns/net")
        self.assert_refused("chain OUTPUT", "create", member.save(), member.id)
        self.assert_nothing_left(member)

    def test_a_running_container_has_no_interfaces_while_a_rule_stands(self):
        for make, undo, name in self.rules():
            if "DROP" in make or "ip6tables-legacy" in make:
                continue
            with self.subTest(make):
                before = len(self.container.output)
                self.run_on(self.under_guest, make)
                wait_until(lambda: self.links() == ["lo"], "it is cut off")
                self.assertIn(name, self.container.output[before:])
                self.run_on(self.under_guest, undo)
                wait_until(lambda: self.links() == ["eth0", "lo"], "it is back")
        self.assertIn(GUEST[0], self.run_on(self.guest, "/usr/bin/ip address"))
