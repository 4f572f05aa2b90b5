"""Links that the guest makes, and forwarding among them. Most cases also run on Linux."""

import os
import socket
import subprocess
import sys
import textwrap
import threading

from harness import AsOrdinaryUser, SandboxTest
from links import CLIENT, FUNCTIONS, SERVER
from relay_network import FETCH, RelayNetwork
from test_snapshots import SnapshotTest
from veth import GUEST, PEER, VethTest

FAR = """
host far; ip link add w mtu 1300 type veth peer name x mtu 1300
ip link set x netns /mnt/far name eth1
set_up self w 10.2.0.1 fd02::1; set_up far eth1 10.2.0.2 fd02::2
at far ip route add default via 10.2.0.1; at far ip route add default via fd02::1
await far fd02::1
"""

OPEN_TUN = """
import fcntl, os, socket, struct, subprocess
def open_tun(name, flags):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, 0x400454CA, struct.pack("16sH22x", name, flags))
    return fd
def ip(words):
    return subprocess.check_output(["ip", *words.split()], text=True)
"""

MASQUERADE = """forward; join a 2
nft 'add table inet nat; add chain inet nat out { type nat hook postrouting priority 100; }
     add rule inet nat out oifname eth0 masquerade
     add chain inet nat in { type nat hook prerouting priority -100; }'
"""


class Scripts:
    """For a SandboxTest."""

    def setUp(self):
        self.need("ip", "bridge", "ping", "nsenter", "nft", "ethtool")
        super().setUp()
        for name, text in ("server", SERVER), ("client", CLIENT), ("fetch", FETCH):
            self.make_file(self.dir / f"{name}.py", text)

    def check(self, script, expected, flags=()):
        text = FUNCTIONS + textwrap.dedent(script)
        lines = self.shell(text, flags=["--user=0", *flags]).splitlines()
        wanted = textwrap.dedent(expected).strip().splitlines()
        self.assertEqual([" ".join(line.split()) for line in lines], wanted)


class Links(Scripts, SandboxTest):
    platforms = ("systrap",)

    def test_a_bridge_joins_namespaces_and_learns_where_they_are(self):
        self.check(
            """
            join a 2; join b 3; await a fd01::3; reply a 10.1.0.3; reply a fd01::3
            bridge fdb | grep -c "$(at b ip -br link show eth0 | awk '{print $3}') dev vb"
            at b python3 server.py 80 | { read; at a python3 client.py fd01::3 80; }
            for port in va vb; do ip link set $port type bridge_slave isolated on; done
            silence a 10.1.0.3; reply a 10.1.0.1
            ip link set va nomaster; silence a 10.1.0.1
            """,
            """
            64 bytes from 10.1.0.3: ttl=64
            64 bytes from fd01::3: ttl=64
            1
            fd01::2 True
            none
            64 bytes from 10.1.0.1: ttl=64
            none
            """,
        )

    def test_a_router_forwards_and_says_why_it_cannot(self):
        self.check(
            "join a 2"
            + FAR
            + textwrap.dedent("""
            silence a 10.2.0.2; forward; await a fd02::2
            for to in 10.2.0.2 fd02::2; do reply a $to; reply a -t1 $to; done
            reply a 10.9.9.9; reply a fd09::1; reply a -Mdont -s4000 10.2.0.2
            reply a -Mdo -s1400 10.2.0.2; reply a -s1400 fd02::2; reply a -s1400 fd02::2
            join b 3; at far ip link set eth1 mtu 1500
            at far python3 server.py 80 | { read; at b python3 client.py 10.2.0.2 80; }
            """),
            """
            none
            64 bytes from 10.2.0.2: ttl=63
            From 10.1.0.1 Time to live exceeded
            64 bytes from fd02::2: ttl=63
            From fd01::1 Time exceeded: Hop limit
            From 10.1.0.1 Destination Net Unreachable
            From fd01::1 Destination unreachable: No route
            4008 bytes from 10.2.0.2: ttl=63
            From 10.1.0.1 Frag needed and DF set (mtu = 1300)
            From fd01::1 Packet too big: mtu=1300
            1408 bytes from fd02::2: ttl=63
            10.1.0.3 True
            """,
        )

    def test_rules_choose_among_tables(self):
        self.check(
            "forward; join a 2; join b 3"
            + FAR
            + textwrap.dedent("""
            ip rule add from 10.1.0.3 table 7; ip route add prohibit default table 7
            ip rule add fwmark 5/7 iif br0 pref 9 table 1000; ip rule
            reply a 10.2.0.2; reply b 10.2.0.2
            ip rule add pref 5 table main suppress_prefixlength 0; reply b 10.2.0.2
            ip route add 10.7.0.0/16 via 10.2.0.2 table 1000; at far ip address add 10.7.0.1 dev lo
            ip route show table 1000; reply a 10.7.0.1
            nft 'add table ip t; add chain ip t c { type filter hook prerouting priority 0; }
                 add rule ip t c ip daddr 10.7.0.1 mark set 13'
            reply a 10.7.0.1
            ip rule del pref 9; fails ip rule del pref 9
            ip route add local 10.8.0.0/16 dev lo; reply a 10.8.1.1
            """),
            """
            0: from all lookup local
            9: from all fwmark 0x5/0x7 iif br0 lookup 1000
            32765: from 10.1.0.3 lookup 7
            32766: from all lookup main
            32767: from all lookup default
            64 bytes from 10.2.0.2: ttl=63
            From 10.1.0.1 Packet filtered
            64 bytes from 10.2.0.2: ttl=63
            10.7.0.0/16 via 10.2.0.2 dev w
            From 10.1.0.1 Destination Net Unreachable
            64 bytes from 10.7.0.1: ttl=63
            64 bytes from 10.8.1.1: ttl=64
            """,
        )

    def test_netfilter_sees_forwarded_and_bridged_packets(self):
        self.check(
            """
            forward; join a 2; join b 3; tee /proc/sys/net/bridge/bridge-nf-call-iptables <<<1
            nft 'add table ip t; add chain ip t in { type nat hook prerouting priority -100; }
                 add rule ip t in tcp dport 81 dnat to 10.1.0.3:80
                 add chain ip t on { type filter hook forward priority 0; }'
            at b python3 server.py 80 | { read; at a python3 client.py 10.1.0.1 81; }
            reply a -s3000 10.1.0.3
            nft add rule ip t on iifname br0 oifname br0 ip protocol icmp drop; silence a 10.1.0.3
            tee /proc/sys/net/bridge/bridge-nf-call-iptables <<<0; reply a 10.1.0.3
            """,
            """
            1
            10.1.0.2 True
            3008 bytes from 10.1.0.3: ttl=64
            none
            0
            64 bytes from 10.1.0.3: ttl=64
            """,
        )

    def test_addresses_and_routes_follow_their_link(self):
        self.check(
            """
            ip link add p address 02:00:00:00:00:0a type veth peer name q
            ip address add 10.1.0.1/24 dev p; ip address add 10.1.0.2/24 dev p label p:1
            ip route; fails ip route add default via 10.1.0.9
            ip link set p up; ip route add default via 10.1.0.9 proto static metric 5; ip route
            fails ip route add 10.3.0.0/24 via 10.2.0.9 dev p
            ip route add 10.3.0.0/24 via 10.2.0.9 dev p onlink
            ip -4 -o address show p | cut -d'\\' -f1
            ip link set q up; until ip -6 -br address show p | grep -o 'fe80.*'; do :; done
            ip neighbour add 10.1.0.7 lladdr 02:00:00:00:00:07 dev p; ip -4 neighbour
            ip link set p down; ip -br address show p; ip route; ip neighbour
            ip link set p name r; ip link del q; fails ip link show r
            """,
            """
            default via 10.1.0.9 dev p proto static metric 5 linkdown
            10.1.0.0/24 dev p proto kernel scope link src 10.1.0.1 linkdown
            3: p inet 10.1.0.1/24 scope global p
            3: p inet 10.1.0.2/24 scope global secondary p:1
            fe80::ff:fe00:a/64
            10.1.0.7 dev p lladdr 02:00:00:00:00:07 PERMANENT
            p@q DOWN 10.1.0.1/24 10.1.0.2/24
            """,
        )

    def test_links_are_shown_in_sysfs_and_by_the_old_ioctls(self):
        self.check(
            """
            join a 2; mount -t sysfs none /sys; cd /sys/class/net; ls -x . br0/brif
            echo 1 > va/brport/hairpin_mode; ip -d link show va | grep -o 'hairpin o[nf]*'
            cat va/{iflink,brport/state,carrier} br0/{address,bridge/stp_state}
            readlink va va/master
            ethtool -S va | grep peer; ethtool -i va | head -1; ls -x /proc/sys/net/ipv6/conf
            ip link show va | grep -o 'link-netnsid.*'
            python3 -c 'if True:
                import fcntl, socket, struct
                s = socket.socket(); fcntl.ioctl(s, 0x89A0, b"old".ljust(16, b"\\0"))
                port = socket.if_nametoindex("va")
                for name, request in (b"br0", 0x89A3), (b"old", 0x89A2):
                    fcntl.ioctl(s, request, struct.pack("16si20x", name, port))'
            ls old/brif; fails ip link set old master br0; fails ip link del lo
            umount /mnt/a; while test -e va; do :; done
            """,
            """
            .:
            br0 lo va

            br0/brif:
            va
            hairpin on
            2
            3
            1
            02:00:00:00:00:01
            0
            ../../devices/virtual/net/va
            ../br0
            peer_ifindex: 2
            driver: veth
            all br0 default lo va
            link-netnsid 0
            va
            """,
        )

    def test_changes_are_announced(self):
        program = """if True:
            import socket, struct, subprocess
            s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW); s.bind((0, 1 | 0x80 | 1 << 27))
            subprocess.run("ip link add p type veth peer netns /mnt/n; ip link del p;"
                           "ip rule add table 5", shell=True, check=True)
            kinds = set()
            while 32 not in kinds:
                kinds.add(struct.unpack_from("4xH", s.recv(9999))[0])
            print(*sorted(kinds))"""
        self.check(f"host n; python3 -c '{program}'", "16 17 32 88")

    def test_only_the_administrator_of_both_namespaces_moves_a_link(self):
        self.check(
            """
            unshare -Urn bash -c "ip link add p type veth && ! ip link set p netns $$" 2>&1
            fails setpriv --bounding-set=-net_admin ip link add p type veth; cat /mnt/error
            """,
            "RTNETLINK answers: Operation not permitted\n" * 2,
        )

    def test_a_link_that_is_down_leaves_its_neighbours_when_it_moves(self):
        self.check(
            """
            host a; ip link add p type veth peer name q
            ip neighbour add 10.4.0.2 lladdr 02:00:00:00:00:02 dev p; ip link set p netns /mnt/a
            ip neighbour; at a ip neighbour; at a ip link del p; ip neighbour
            """,
            "",
        )

    def test_a_program_is_the_far_end_of_a_tun_or_a_tap(self):
        program = textwrap.dedent("""
            fd = open_tun(b"t%d", 0x1001); ip("address add 10.5.0.1 peer 10.5.0.2 dev t0")
            ip("link set t0 up"); s = socket.socket(type=socket.SOCK_DGRAM)
            s.sendto(b"hello", ("10.5.0.2", 7))
            while (p := os.read(fd, 99))[0] != 0x45: pass
            os.write(fd, p[:12] + p[16:20] + p[12:16] + p[22:24] + p[20:22] + p[24:])
            print(s.recvfrom(9)); os.close(fd); print("t0" in ip("link"))
            fd = open_tun(b"tap", 2); ip("link set tap master br0 up")
            subprocess.Popen("nsenter --net=/mnt/a ping -c1 -W.1 10.1.0.9 >/dev/null", shell=True)
            while (p := os.read(fd, 99))[2:4] != b"\\x08\\x06": pass
            print(p[4:10].hex(), socket.inet_ntoa(p[42:46])); ip("link del tap")
            try: os.read(fd, 99)
            except OSError as error: print(error.strerror)
            """)
        self.make_file(self.dir / "tun.py", OPEN_TUN + program)
        self.check(
            "join a 2; python3 tun.py",
            """
            (b'hello', ('10.5.0.2', 7))
            False
            ffffffffffff 10.1.0.9
            File descriptor in bad state
            """,
        )

    def test_what_was_written_arrives_after_its_namespace_is_left(self):
        receiver = """if True:
            import socket, sys
            server = socket.create_server(("", 80)); print(flush=True)
            peer = server.accept()[0]; open("/mnt/go").read(); print(len(peer.makefile().read()))"""
        sender = """if True:
            import socket
            peer = socket.socket(); peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200000)
            peer.connect(("10.1.0.1", 80)); peer.sendall(bytes(200000))"""
        self.check(
            f"""join a 2; mkfifo /mnt/go; python3 -c '{receiver}' |
            {{ read; at a python3 -c '{sender}'; umount /mnt/a; : > /mnt/go; cat; }}""",
            "200000",
        )


class OnLinux(Links):
    def setUp(self):
        probe = (
            "ip link add type veth; ip link add type bridge; ls /proc/sys/net/bridge /dev/net/tun"
        )
        super().setUp()
        if os.geteuid() != 0 or self.do("sh", "-ec", probe).returncode != 0:
            self.skipTest("it needs root, and a kernel with veth, bridge, br_netfilter and tun")

    def command(self, *argv, flags=()):
        zeroed = "ipv4/ip_forward,ipv4/icmp_ratelimit,ipv6/icmp/ratelimit"  # the first is inherited
        start = f'tee /proc/sys/net/{{{zeroed}}} <<<0 >/dev/null; exec "$@"'
        return ["unshare", "-nm", "bash", "-c", start, "-", *argv]


class OwnBehaviour(AsOrdinaryUser, Scripts, SandboxTest):
    platforms = ("ptrace",)

    def test_a_storm_in_a_loop_of_bridges_ends(self):
        self.check(
            """
            join a 2
            for n in 1 2 3; do
                ip link add x$n master br0 up type veth peer name y$n; ip link set y$n master br0 up
            done
            silence self -b 10.1.0.255 >/dev/null
            count() { grep x1: /proc/net/dev; }
            until test "$(count)" = "$(sleep 0.1; count)"; do :; done
            for n in 1 2 3; do ip link del x$n; done; await a 10.1.0.1
            """,
            "",
        )

    def test_a_dummy_holds_addresses_and_drops_the_rest(self):
        self.check(
            """
            ip link add e0 type dummy; set_up self e0 10.4.0.1 fd04::1
            reply self 10.4.0.1; silence self 10.4.0.2; cat /sys/class/net/e0/statistics/tx_packets
            """,
            "64 bytes from 10.4.0.1: ttl=64\nnone\n1",
        )

    def test_what_is_written_to_a_tun_is_freed(self):
        program = textwrap.dedent("""
            fd = open_tun(b"t0", 0x1001); ip("link set t0 up")
            packet = struct.pack("!IHBB32x", 6 << 28, 60000, 59, 64) + bytes(60000)
            print(sum(os.write(fd, packet) for _ in range(2000)))
            """)
        self.make_file(self.dir / "tun.py", OPEN_TUN + program)
        self.check("python3 tun.py", str(2000 * 60040), flags=["--memory=64M"])

    def test_no_extension_header_hides_a_port_from_a_routers_rules(self):
        program = textwrap.dedent("""
            fd = open_tun(b"t0", 0x1001); ip("link set t0 up"); ip("address add fd05::1/64 dev t0")
            ends = b"".join(socket.inet_pton(socket.AF_INET6, f"fd05::{n}") for n in (2, 3))
            def send(first, extensions, port):
                body = extensions + struct.pack("!4H", 1, port, 8, 1)
                os.write(fd, struct.pack("!IHBB", 6 << 28, len(body), first, 64) + ends + body)
            send(17, b"", 7); send(44, struct.pack("B7xB7x", 60, 17), 7); send(17, b"", 8)
            print(os.read(fd, 99)[-5])
            """)
        self.make_file(self.dir / "tun.py", OPEN_TUN + program)
        self.check(
            """
            forward
            nft 'add table ip6 t; add chain ip6 t c { type filter hook forward priority 0; }
                add rule ip6 t c udp dport 7 drop'
            python3 tun.py
            """,
            "8",
        )

    def test_any_user_sets_up_a_network_of_their_own(self):
        forward = "echo 1 > /proc/sys/net/ipv4/ip_forward"
        script = f"""ip link add v0 type veth; {forward}; cd /proc/sys/net/ipv4
            echo 2 > conf/v0/rp_filter; cat conf/v0/forwarding conf/v0/rp_filter"""
        self.assertEqual(self.output("unshare", "-Urn", "sh", "-ec", script), "1\n2\n")
        self.assertNotEqual(self.do("unshare", "-Ur", "sh", "-ec", forward).returncode, 0)

    def test_links_have_a_limit(self):
        self.check(
            """
            seq -f 'link add d%g type dummy' 511 | ip -b -
            fails ip link add type dummy; cat /mnt/error
            """,
            "RTNETLINK answers: No space left on device",
        )


class Outwards(Scripts, RelayNetwork):
    def test_a_masqueraded_namespace_reaches_what_the_policy_admits(self):
        places = "index.test:80 198.51.100.2:80 index.test:81 10.0.2.2:80 other.test:80"
        self.check(
            MASQUERADE + f"at a python3 fetch.py {places}",
            "198.51.100.1\nrefused\nrefused\nrefused\nunknown",
            flags=["--allow-net=index.test:80"],
        )

    def test_the_outer_link_is_captured_but_takes_no_frame(self):
        program = """if True:
            import socket
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); tap.bind(("eth0", 3))
            socket.create_connection(("198.51.100.1", 80))
            for _ in range(2):
                frame, (_, _, kind, *_) = tap.recvfrom(99)
                print(kind, socket.inet_ntoa(frame[26:30]))
            try: tap.send(frame)
            except OSError as error: print(error.strerror)"""
        expected = "4 10.0.2.15\n0 198.51.100.1\nOperation not permitted"
        self.check(f"python3 -c '{program}'", expected, flags=["--net"])

    def test_large_streams_pass_out_and_in(self):
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            port = spare.getsockname()[1]
        outer = self.enterContext(
            subprocess.Popen([sys.executable, "-c", SERVER, "82"], stdout=subprocess.PIPE)
        )
        self.addCleanup(outer.kill)
        outer.stdout.readline()
        script = f"""{FUNCTIONS}{MASQUERADE}
            nft add rule inet nat in tcp dport 8080 dnat ip to 10.1.0.2:80
            at a python3 client.py 198.51.100.7 82; at a python3 server.py 80"""
        flags = ["--user=0", "--net", "-p", f"{port}:8080"]
        guest = self.start("bash", "-ec", script, flags=flags)
        self.assertEqual(guest.stdout.readline().split()[1:], ["True"])
        self.assertEqual(guest.stdout.readline(), "ready\n")
        client = [sys.executable, "-c", CLIENT, "127.0.0.1", str(port)]
        self.assertEqual(subprocess.check_output(client, text=True), "10.0.2.2 True\n")
        self.assertEqual(guest.wait(60), 0)

    def test_the_policy_holds_whatever_is_done_with_links_and_routes(self):
        reached = threading.Event()
        self.serve(socket.SOCK_DGRAM, ("", 83), lambda server: server.recv(9) and reached.set())
        self.check(
            MASQUERADE
            + textwrap.dedent("""
            try() {
                for host in self a; do
                    at $host python3 fetch.py 198.51.100.2:80 198.51.100.1:81 10.0.2.2:80 | uniq
                    at $host bash -c 'echo >/dev/udp/198.51.100.1/83; echo >/dev/udp/10.0.2.2/83'
                done
            }
            fails ip link set eth0 master br0; fails ip link set eth0 netns /mnt/a
            fails ip link del eth0; fails ip link set eth0 address 02:00:00:00:00:09
            ip route add 198.51.100.0/24 via 198.51.100.1 dev eth0 onlink; try
            tee /proc/sys/net/ipv4/conf/all/{route_localnet,accept_local} <<<1 >/dev/null
            nft add rule inet nat in ip daddr 198.51.100.1 dnat ip to 127.0.0.1; try
            ip address add 198.51.100.1 dev eth0; ip route replace default dev eth0 src 198.51.100.1
            nft flush chain inet nat in; try
            """),
            "refused\n" * 6,
            flags=["--allow-net=198.51.100.1:80"],
        )
        self.assertFalse(reached.is_set())


class InAPod(VethTest):
    platforms = ("systrap",)

    def make_container(self, network):
        container = super().make_container(network)
        container.process["env"] = ["PATH=/usr/bin:/usr/sbin"]  # before busybox
        container.linux["readonlyPaths"] = []
        for capabilities in container.process["capabilities"].values():
            capabilities += ["CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SYS_ADMIN"]
        return container

    def test_a_nested_namespace_is_masqueraded_and_published(self):
        self.need("nft", "ping", "nsenter")
        script = f"""{FUNCTIONS}{MASQUERADE} cd {self.shared}; await a fd01::1
            nft add rule inet nat in tcp dport 8080 dnat ip to 10.1.0.2:80
            at a python3 client.py {PEER[0]} 80; at a python3 client.py {PEER[1]} 81
            at a python3 server.py 80"""
        for name, text in ("server", SERVER), ("client", CLIENT):
            self.make_file(self.shared / f"{name}.py", text)
        for port in "80", "81":
            self.serve(self.peer, SERVER, port)
        guest = self.spawn(self.guest, ["bash", "-ec", script])
        for line in f"{GUEST[0]} True\n", f"{GUEST[1]} True\n", "ready\n":
            self.assertEqual(guest.stdout.readline(), line)
        answer = self.run_on(self.peer, ["python3", "-c", CLIENT, GUEST[0], "8080"])
        self.assertEqual(answer, f"{PEER[0]} True\n")


class Saved(Scripts, SnapshotTest):
    platforms = ("systrap",)

    def test_a_copy_has_the_links_and_their_connections(self):
        self.up_again("--user=0", "--allow-net=192.0.2.1")
        self.make_file(
            self.dir / "links.sh",
            f"""{FUNCTIONS} forward; join a 2; join b 3; {FAR}
            ip link add e0 type dummy; ip tuntap add t1 mode tap
            ip link set va type bridge_slave hairpin on
            ip rule add fwmark 3 table 7; ip route add default via 10.2.0.2 table 7 mtu 900
            ip neighbour add 10.1.0.9 lladdr 02:00:00:00:00:09 dev br0
            bridge fdb add 02:00:00:00:00:09 dev vb master static
            echo 1 > /proc/sys/net/ipv4/conf/w/route_localnet""",
        )
        self.run_in("bash -e links.sh")
        show = """ip -d address; ip route show table all; ip rule; ip neighbour show nud permanent
            bridge fdb | grep -E 'static|permanent' | sort; grep -r . /proc/sys/net/ipv?/conf
            nsenter --net=/mnt/a ip address"""
        self.background(
            textwrap.indent(OPEN_TUN, " " * 12)
            + """
            import ctypes
            def socket_in(name):
                with open(f"/mnt/{name}") as there:
                    ctypes.CDLL(None).setns(there.fileno(), 0)
                return socket.socket()
            tun = open_tun(b"u1", 0x1001); ip("link set u1 up"); ip("route add 10.6.0.0/24 dev u1")
            server = socket_in("far"); server.bind(("", 80)); server.listen()
            client = socket_in("a"); client.connect(("10.2.0.2", 80)); peer = server.accept()[0]
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM); tap.bind(("eth0", 0x800))
            code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 1))  # keeps one byte
            tap.setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(code)))
            pause()
            client.send(b"again"); peer.send(b"back"); print(peer.recv(9), tap.recv(9))
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"tun", ("10.6.0.1", 7))
            print(os.read(tun, 99)[28:])
            """
        )
        self.copy("copy", "--allow-net=192.0.2.1")
        self.assertEqual(*(self.run_in(show, name=name).splitlines() for name in ("copy", "box")))
        self.assertEqual(self.go_on("copy"), "b'again' b'E'\nb'tun'\n")
