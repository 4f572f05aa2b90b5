"""nftables, iptables, connection tracking and NAT, set against Linux's."""

import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from harness import ENV, AsOrdinaryUser, SandboxTest
from relay_network import FETCH, RelayNetwork
from test_snapshots import SnapshotTest

HERE = Path(__file__).parent
ROOT = ["--user", "0"]

SAVED = """*raw
:PREROUTING ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
[0:0] -A OUTPUT -p udp -m udp --dport 53 -m owner --uid-owner 1337 -j CT --zone 1
[0:0] -A OUTPUT -p udp -m udp --dport 9 -j NOTRACK
COMMIT
*filter
:INPUT ACCEPT [0:0]
:FORWARD DROP [3:4]
:OUTPUT ACCEPT [0:0]
:KUBE-FORWARD - [0:0]
[0:0] -A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
[0:0] -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
[0:0] -A FORWARD -i br+ -p tcp -m multiport --dports 80,443,8000:8010 -j REJECT --reject-with tcp-reset
[0:0] -A FORWARD -m limit --limit 3/min -j LOG --log-prefix "dropped "
[0:0] -A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
[0:0] -A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
COMMIT
*nat
:PREROUTING ACCEPT [0:0]
:INPUT ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
:POSTROUTING ACCEPT [0:0]
:SERVICE - [0:0]
[0:0] -A PREROUTING -m addrtype --dst-type LOCAL -j SERVICE
[0:0] -A OUTPUT -p tcp -m owner ! --gid-owner 1337 -j REDIRECT --to-ports 15001
[0:0] -A POSTROUTING ! -o docker0 -j MASQUERADE --random-fully
[0:0] -A POSTROUTING -p udp -m udp --sport 4000 -j SNAT --to-source :53
[0:0] -A SERVICE -m recent --rcheck --seconds 10800 --reap --name SEP --mask MASK --rsource -j RETURN
[0:0] -A SERVICE -m statistic --mode random --probability 0.50000000000 -j MARK --set-xmark 0x4000/0x4000
[0:0] -A SERVICE -j CONNMARK --save-mark --nfmask 0xffffffff --ctmask 0xffffffff
[0:0] -A SERVICE -p tcp -m tcp --dport 80 -j DNAT --to-destination :8080
COMMIT
"""  # noqa: E501

LISTED = """table inet t {
	counter seen {
		packets 5 bytes 6
	}

	set blocks {
		type ipv6_addr
		flags interval
		elements = { 2001:db8::/127,
			     2001:db8::2-2001:db8::9,
			     fd00::/8 }
	}

	set services {
		type ipv4_addr . inet_service
		flags interval
		elements = { 10.0.0.0/8 . 80-90 comment "web" }
	}

	map ways {
		type inet_service : verdict
		elements = { 22 : jump other, * : drop }
	}

	chain other {
		counter name "seen" comment "why"
	}

	chain in {
		type filter hook forward priority filter - 5; policy drop;
		ip6 saddr @blocks reject with icmpv6 admin-prohibited
		ip daddr . tcp dport @services accept
		ct state vmap { invalid : drop, established : accept }
		iifname != { "a", "b" } meta mark set meta mark | 0x00000010
		tcp dport vmap @ways
	}

	chain pre {
		type nat hook prerouting priority dstnat; policy accept;
		fib daddr type local dnat ip to numgen random mod 2 map { 0 : 10.0.0.1, 1 : 10.0.0.2 }
	}
}
"""  # noqa: E101


class Netfilter(SandboxTest):
    """`probe` is netfilter_probe.py."""

    platforms = ("systrap",)
    maxDiff = None

    def setUp(self):
        super().setUp()
        self.need("iptables-nft", "nft", "conntrack", "ip")
        shutil.copy(HERE / "netfilter_probe.py", self.dir)

    def prepare(self, script):
        return f"""iptables() {{ iptables-nft "$@"; }}; ip6tables() {{ ip6tables-nft "$@"; }}
            probe() {{ python3 -S netfilter_probe.py "$@"; }}
            fails() {{ ! "$@" 2>/tmp/$$.error && grep -Eom1 "$ERRORS" /tmp/$$.error; rm /tmp/$$.error; }}
            ERRORS='Too many links|not supported$|No such file|busy|Invalid arg|not permitted|too long'
            ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add fd00::1/128 dev lo
            {script}"""  # noqa: E501

    def in_picket(self, script):
        return self.shell(self.prepare(script), flags=ROOT)

    def check(self, script, expected):
        """picket must print this, and so must Linux if it can, in a namespace of its own."""
        expected = textwrap.dedent(expected).lstrip("\n")
        linux = ["unshare", "--net", "bash", "-euo", "pipefail", "-c"]
        options = {"cwd": self.dir, "env": ENV, "text": True, "capture_output": True}
        has_modules = "nft add table t; iptables-nft -t nat -A OUTPUT -m owner --uid-owner 1"
        if not os.geteuid() and not subprocess.run([*linux, has_modules], **options).returncode:
            result = subprocess.run([*linux, self.prepare(script)], **options)
            self.assertEqual(result.stdout, expected, f"on Linux: {result.stderr}")
        self.assertEqual(self.in_picket(script), expected)


class Rules(Netfilter):
    def test_iptables_saves_what_it_restored(self):
        for program, mask in (("iptables", "255.255.255.0"), ("ip6tables", "ffff::")):
            saved = self.make_file(self.dir / "saved", SAVED.replace("MASK", mask))
            script = f"""{program}-nft-restore -c saved
                for table in raw filter nat; do {program}-nft-save -c -t $table; done | grep -v '^#'
            """
            self.check(script, saved.read_text())

    def test_nft_lists_what_it_was_given(self):
        self.make_file(self.dir / "listed", LISTED)
        self.check("nft -f listed; nft list ruleset; nft flush ruleset; nft list ruleset", LISTED)

    def test_rules_are_inserted_replaced_and_renamed(self):
        script = """iptables -N A; iptables -A INPUT -s 10.0.0.1 -j A; iptables -I INPUT -j A
            iptables -I INPUT 2 -s 10.0.0.2; iptables -R INPUT 1 -s 10.0.0.3 -g A; iptables -E A B
            iptables -C INPUT -s 10.0.0.2; iptables -D INPUT -s 10.0.0.2; iptables -S INPUT
            iptables -nL B | head -1; fails iptables -X B; iptables -F; iptables -X; iptables -S"""
        expected = """
            -P INPUT ACCEPT
            -A INPUT -s 10.0.0.3/32 -g B
            -A INPUT -s 10.0.0.1/32 -j B
            Chain B (2 references)
            busy
            -P INPUT ACCEPT
            -P FORWARD ACCEPT
            -P OUTPUT ACCEPT
        """
        self.check(script, expected.rstrip(" "))

    def test_a_batch_that_fails_changes_nothing(self):
        self.make_file(self.dir / "listed", LISTED)
        script = """nft -f listed
            fails nft 'delete element inet t ways { 22 }; rename chain inet t other new
                add chain inet t in { policy accept; }; flush chain inet t pre; flush ruleset
                add table t; add chain t c; add rule t c jump missing'
            nft list ruleset"""
        self.check(script, "No such file\n" + LISTED)

    def test_loops_depth_and_misplaced_expressions_are_refused(self):
        script = """nft 'add table t; add chain t c0 { type filter hook output priority 0; }'
            for i in {1..16}; do echo "add chain t c$i"; done | nft -f -
            for i in {1..15}; do echo "add rule t c$((i - 1)) jump c$i"; done | nft -f -
            fails nft add rule t c15 goto c16
            fails nft add rule t c3 meta mark vmap '{ 1 : jump c2 }'
            fails nft add rule t c9 masquerade
            fails nft add rule t c16 jump c0
            iptables -N A; iptables -A A -m owner --uid-owner 1; fails iptables -A INPUT -j A
            fails setpriv --bounding-set -net_admin nft list ruleset
            nft add rule t c15 udp dport 7 drop; probe udp,127.0.0.1,7"""
        errors = ["Too many links"] * 2 + ["not supported"] * 2 + ["Invalid arg", "not permitted"]
        self.check(script, "\n".join([*errors, "EPERM\n"]))

    def test_what_picket_lacks_is_refused_and_leaves_no_rule(self):
        script = """nft 'add table t; add chain t c { type filter hook input priority 0; }'
            fails nft add rule t c queue num 1
            fails nft add rule t c ip ttl set 3
            fails nft add rule t c ether saddr 2:0:0:0:0:1 drop
            fails nft add table bridge b
            fails iptables -A INPUT -m u32 --u32 0=1 -j DROP
            nft list ruleset | grep -Ec 'queue|ttl|drop' || true"""
        errors = ["No such file", *["not supported"] * 3, "No such file", "0"]
        self.assertEqual(self.in_picket(script).splitlines(), errors)

    def test_jumps_that_multiply_are_refused(self):
        script = """nft 'add table t; add chain t c0 { type filter hook output priority 0; }'
            for i in {1..15}; do echo "add chain t c$i"; done >/tmp/rules
            for i in {1..15}{,,,}; do echo "add rule t c$((i - 1)) jump c$i"; done >>/tmp/rules
            fails nft -f /tmp/rules"""
        self.assertEqual(self.in_picket(script), "too long\n")

    def test_a_large_rule_set_is_loaded_and_listed(self):
        script = """{ echo '*nat'; for i in {1..4000}; do echo ":S$i - [0:0]"; done
              for i in {1..4000}; do
                echo "-A OUTPUT -p udp --dport $i -j S$i"
                echo "-A S$i -p udp -j DNAT --to 127.0.0.2:$((i + 1))"
              done; echo COMMIT; } | iptables-nft-restore
            iptables-nft-save | grep -c '^-A'; probe serve,udp,4001 udp,127.0.0.1,4000
            nft "add table t; add set t s { type inet_service; elements = { $(seq -s, 9000) }; }"
            nft list set t s | grep -Eo '[0-9]+' | wc -l"""
        self.check(script, "8000\n127.0.0.1 to 127.0.0.2:4001\n9000\n")


class Packets(Netfilter):
    def test_drop_and_reject(self):
        for program, address in (("iptables", "192.0.2.1"), ("ip6tables", "fd00::1")):
            barred = "icmp-host-prohibited" if "." in address else "icmp6-adm-prohibited"
            script = f"""{program} -A OUTPUT -p udp --dport 1 -j DROP
                {program} -A INPUT -i lo -p udp --dport 2 -j REJECT
                {program} -A INPUT -p udp --dport 3 -j REJECT --reject-with {barred}
                {program} -A INPUT -p tcp --dport 4 -j REJECT --reject-with tcp-reset
                probe serve,udp,{{1,2,3}} serve,tcp,4 udp,{address},{{1,2,3}} tcp,{address},4
                {program} -vnxL INPUT | awk '/REJECT/ {{ print $1 }}'"""
            error = "EHOSTUNREACH" if "." in address else "EACCES"
            self.check(script, f"EPERM\nECONNREFUSED\n{error}\nECONNREFUSED\n1\n1\n1\n")

    def test_a_rejection_is_related_to_the_connection_that_it_prevents(self):
        script = """iptables -P INPUT DROP; iptables -A INPUT -m state --state RELATED -j ACCEPT
            iptables -t nat -A OUTPUT -j DNAT --to 127.0.0.2; iptables -A OUTPUT -p tcp --syn \\
                -j REJECT --reject-with tcp-reset
            probe tcp,192.0.2.1,80; conntrack -L 2>/dev/null"""
        self.check(script, "ECONNREFUSED\n")

    def test_dockers_resolver_is_reached_through_dnat_and_snat(self):
        script = """for protocol in tcp udp; do
                iptables -t nat -A OUTPUT -d 127.0.0.11 -p $protocol --dport 53 \\
                    -j DNAT --to-destination 127.0.0.11:4000
                iptables -t nat -A POSTROUTING -s 127.0.0.11 -p $protocol --sport 4000 \\
                    -j SNAT --to-source :53
            done
            probe serve,{udp,tcp},4000 {udp,tcp},127.0.0.11,53
            probe udp,127.0.0.11,53"""
        expected = """
            127.0.0.1 to 127.0.0.11:4000
            127.0.0.1 to 127.0.0.11:4000 for 127.0.0.11:53
            ECONNREFUSED
        """
        self.check(script, expected.rstrip(" "))

    def test_redirect_goes_by_owner_and_keeps_the_destination(self):
        for program, address, loopback in (
            ("iptables", "192.0.2.1", "127.0.0.1"),
            ("ip6tables", "fd00::1", "::1"),
        ):
            script = f"""{program} -t nat -A OUTPUT -m owner --uid-owner 1337 -j RETURN
                {program} -t nat -A OUTPUT -m owner --gid-owner 1337 -j RETURN
                {program} -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001
                call=tcp,{address},80
                probe serve,tcp,{{80,15001}} $call as,1337,0 $call as,0,1337 $call"""
            ends = [f"{loopback}:15001", f"{address}:80", f"{address}:80"]
            self.check(script, "".join(f"{address} to {end} for {address}:80\n" for end in ends))

    def test_a_server_answers_as_its_owner(self):
        script = """iptables -P OUTPUT DROP; iptables -A OUTPUT -m owner --uid-owner 5 -j ACCEPT
            probe as,5,5 serve,tcp,8000 tcp,127.0.0.1,8000"""
        self.check(script, "127.0.0.1 to 127.0.0.1:8000 untracked\n")

    def test_sets_maps_and_marks_steer_packets(self):
        script = """nft 'table t {
                set seen { type inet_service; flags dynamic, timeout; timeout 1h; }
                chain mangle { type route hook output priority -150
                    udp dport { 10-19, 20-21, 30 } meta mark set 1
                    ip daddr . udp dport { 127.0.0.0/24 . 40-49 } meta mark set 2
                    udp dport 50 udp dport @seen meta mark set 3
                    udp dport 50 update @seen { udp dport }
                }
                chain two { meta l4proto udp dnat to 127.0.0.2:7; }
                chain nat { type nat hook output priority -100
                    meta mark vmap { 2 : goto two }
                    meta l4proto udp dnat to meta mark map { 1 : 127.0.0.1, 3 : 127.0.0.3 } : 7
                }
            }'
            probe serve,udp,7 udp,127.0.0.9,{9,10,20,21,22,30,49,50,50} udp,127.0.1.9,49"""
        ends = [0, 1, 1, 1, 0, 1, 2, 0, 3, 0]
        lines = (f"127.0.0.1 to 127.0.0.{end}:7\n" if end else "ECONNREFUSED\n" for end in ends)
        self.check(script, "".join(lines))

    def test_the_timeouts_of_connections_can_be_set(self):
        script = """iptables -A INPUT -m conntrack --ctstate RELATED
            settings=/proc/sys/net/netfilter/nf_conntrack
            cat ${settings}_udp_timeout; echo 9900 >${settings}_udp_timeout
            probe udp,127.0.0.2,8; cat ${settings}_count
            conntrack -L 2>/dev/null | awk '{ print ($3 > 9000) }'"""
        self.check(script, "30\nECONNREFUSED\n1\n1\n")

    def test_connections_are_listed_and_deleted(self):
        script = """iptables -t nat -A POSTROUTING -d 127.0.0.2 -j SNAT --to-source 192.0.2.1
            iptables -t mangle -A OUTPUT -p udp -j CONNMARK --set-mark 5
            iptables -A INPUT -p icmp -m conntrack --ctstate RELATED
            probe serve,udp,7 udp,127.0.0.2,{7,8} ping,127.0.0.2,0
            iptables -vnxL INPUT | awk '/RELATED/ { print $1 }'
            list() { conntrack -L 2>/dev/null | sed -E 's/ +[0-9]+//g; s/=[0-9]{3,} / /g' | sort; }
            list | cut -d ' ' -f 1-11; conntrack -D -p udp --dport 7 &>/dev/null; conntrack -C
            conntrack -F 2>/dev/null; list"""
        both = "src=127.0.0.1 dst=127.0.0.2"
        back = "src=127.0.0.2 dst=192.0.2.1"
        expected = f"""
            192.0.2.1 to 127.0.0.2:7
            ECONNREFUSED
            answered
            1
            icmp {both} type=8 code=0 id {back} type=0 code=0 id
            udp {both} sport dport=7 {back} sport=7 dport mark=5 use=1
            udp {both} sport dport=8 [UNREPLIED] {back} sport=8 dport mark=5
            2
        """
        self.check(script, expected.rstrip(" "))

    def test_recent_keeps_a_client_at_its_endpoint(self):
        script = """for i in 2 3; do
                iptables -t nat -N E$i
                iptables -t nat -A E$i -p udp -m recent --name E$i --set -j DNAT --to 127.0.0.$i
                iptables -t nat -I OUTPUT -m recent --name E$i --rcheck --seconds 99 --reap -j E$i
                iptables -t nat -A OUTPUT -p udp --dport $i -j E$i
            done
            probe serve,udp,{2,3} udp,127.0.0.1,{3,2} udp,192.0.2.1,{2,3}"""
        pairs = [("127.0.0.1", 3, 3), ("127.0.0.1", 3, 2), ("192.0.2.1", 2, 2), ("192.0.2.1", 2, 3)]
        self.check(script, "".join("{} to 127.0.0.{}:{}\n".format(*pair) for pair in pairs))


class Egress(RelayNetwork):
    def test_the_policy_holds_for_where_packets_go_in_the_end(self):
        self.need("iptables-nft")
        script = """rule() { iptables-nft -t nat -A OUTPUT -p tcp -d $1 -j DNAT --to $2; }
            rule 198.51.100.1 198.51.100.2; rule 198.51.100.3 198.51.100.1:81
            rule 198.51.100.4 127.0.0.1; rule 198.51.100.5 10.0.2.2; rule 198.51.100.6 198.51.100.1
            iptables-nft -t nat -A POSTROUTING -j MASQUERADE --random
            python3 -c "$1" 198.51.100.{1..6}:80"""
        flags = [*ROOT, "--allow-net=198.51.100.1:80"]
        result = self.do("bash", "-ec", script, "bash", FETCH, flags=flags)
        self.assertEqual(result.stdout.split(), ["refused"] * 5 + ["198.51.100.1"], result.stderr)
        self.assertIn("198.51.100.2", result.stderr)

    def test_rules_see_the_relay_as_the_outside(self):
        self.need("iptables-nft")
        script = """iptables-nft -P INPUT DROP; iptables-nft -P OUTPUT DROP
            iptables-nft -A INPUT -i eth0 -m conntrack --ctstate ESTABLISHED -j ACCEPT
            iptables-nft -A OUTPUT -o eth0 -p udp --dport 53 -j ACCEPT
            iptables-nft -A OUTPUT -o eth0 -p tcp --dport 80 -j ACCEPT
            iptables-nft -A INPUT -i lo -p icmp -j ACCEPT; iptables-nft -A OUTPUT -p icmp -j ACCEPT
            iptables-nft -A OUTPUT -j REJECT
            python3 -c "$1" index.test:{80,81}"""
        output = self.output("bash", "-ec", script, "bash", FETCH, flags=[*ROOT, "--net"])
        self.assertEqual(output.split(), ["198.51.100.1", "refused"])


class Snapshots(SnapshotTest):
    platforms = ("systrap",)

    def test_a_copy_has_the_rules_and_their_connections(self):
        self.need("iptables-nft", "nft")
        self.up_again(*ROOT)
        self.make_file(self.dir / "listed", LISTED)
        self.run_in("nft -f listed; iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 99")
        self.background("""
            import socket
            listener = socket.create_server(("", 99))
            client = socket.create_connection(("127.0.0.9", 80))
            server = listener.accept()[0]
            pause()
            client.send(b"through")
            print(server.recv(9), server.getsockopt(socket.SOL_IP, 80, 16)[2:8].hex())
        """)
        listing = self.run_in("nft -a list ruleset")
        self.copy()
        self.assertEqual(self.run_in("nft -a list ruleset", name="copy"), listing)
        self.assertEqual(self.go_on("copy"), "b'through' 00507f000009\n")


class WithoutRoot(AsOrdinaryUser, Netfilter):
    def test_rules_hold(self):
        script = """iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001
            probe serve,tcp,15001 tcp,192.0.2.1,80"""
        self.assertRegex(self.in_picket(script), re.escape("127.0.0.1:15001 for 192.0.2.1:80"))
