"""Sets random rule sets against Linux: what fails, what is listed, and where packets go."""

import argparse
import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from random import Random

from fuzz.builds import TOP
from fuzz.container import ENVIRONMENT, contained, staged

PROGRAMS = ["picket"]
PROGRAMS_FOR_A_SET = 40  # since each of its commands is a process
SETS_PER_START, RERUNS = 8, 3
SCRIPTS = (Path(__file__).with_name("rule_sets_driver.py"), TOP / "tests/e2e/netfilter_probe.py")
DRIVER = ["python3", "-S", "/fuzz/rule_sets_driver.py"]
SIDES = (["unshare", "--map-root-user"], ["/fuzz/picket", "do", "--user=0", "--ro=/fuzz", "--"])

PRELUDE = """add table inet t; add counter inet t n
add chain inet t a; add chain inet t b; add chain inet t c
add set inet t s { type ipv4_addr; flags interval; }
add map inet t m { type inet_service : verdict; }"""
PRELUDE += "".join(
    f"\nadd chain inet t {name} {{ type {kind} hook {hook} priority {priority}; }}"
    for name, kind, hook, priority in (
        ("raw", "filter", "output", -301),
        ("out", "route", "output", -151),
        ("pre", "filter", "prerouting", -99),
        ("in", "filter", "input", 1),
        ("post", "filter", "postrouting", 101),
        ("dn", "nat", "output", -101),
        ("sn", "nat", "postrouting", 99),
    )
)

# `<name>` stands for one of these.
GRAMMAR = {
    "command": ["nft <change>"] * 4 + ["nft <change>; <change>"] + ["<iptables>"] * 3,
    "change": ["add rule inet t <chain> <test> <test> counter <act>"] * 4
    + [
        "insert rule inet t <chain> <test> counter <act>",
        "add rule inet t dn meta l4proto <protocol> <test> <dnat>",
        "add rule inet t sn meta l4proto <protocol> <test> <snat>",
        "add rule inet t <chain> <test> udp dport vmap @m",
        "<verb> element inet t s { <block> }",
        "add element inet t m { <port> : <verdict> }",
        "delete element inet t m { <port> }",
        "<removal> chain inet t <chain>",
    ],
    "verb": ["add", "add", "create", "delete"],
    "removal": ["flush", "delete"],
    "chain": ["raw", "out", "pre", "in", "post", "dn", "sn", "a", "b", "c"],
    "test": [
        "",
        "",
        "ip <end> <is> <v4>",
        "ip6 <end> <is> <v6>",
        "ip <end> <is> @s",
        "ip daddr . udp dport { 127.0.0.0/30 . 1-2, 192.0.2.1 . <port> }",
        "<protocol> dport <is> <ports>",
        "udp sport <ports>",
        "meta l4proto <is> { icmp, ipv6-icmp }",
        "meta mark <is> <bit>",
        "ct mark & <bit> != 0",
        "ct state <is> <state>",
        "ct status <status>",
        "ct direction reply",
        "ct original ip daddr <v4>",
        "<side> <is> lo",
        "meta skuid <is> 0",
        "fib <end> type local",
    ],
    "act": ["", "<verdict>", "<verdict>", "reject", "reject with icmpx admin-prohibited"]
    + ["meta mark set <bit>", "ct mark set <bit>", "notrack", "counter name n", "masquerade"],
    "verdict": ["accept", "drop", "return", "jump <own>", "jump <own>", "goto <own>"],
    "dnat": ["dnat ip to <v4>:<port>", "dnat ip to <v4>", "dnat ip6 to [<v6>]:<port>", "redirect"]
    + ["redirect to :<port>"],
    "snat": ["snat ip to <v4>", "snat ip6 to <v6>", "masquerade"],
    "iptables": [
        "<program> <add> <builtin> <match> <match> <target>",
        "<program> -t mangle <add> <builtin> <match> <mangle>",
        "<program> -t nat <add> OUTPUT -p <protocol> <match> -j REDIRECT --to-ports <port>",
        "iptables-nft -t nat <add> <builtin> -p udp <match> -j DNAT --to <v4>:<port>",
        "iptables-nft -t nat <add> POSTROUTING <match> -j SNAT --to <v4>",
        "<program> -D <builtin> 1",
    ],
    "program": ["iptables-nft", "iptables-nft", "ip6tables-nft"],
    "add": ["-A", "-I"],
    "builtin": ["INPUT", "OUTPUT"],
    "match": [
        "",
        "-p udp -m multiport <not> --ports 1,3:4",
        "-m conntrack <not> --ctstate <xstate>",
        "-m conntrack <not> --ctorigdstport <port> --ctdir REPLY",
        "-m addrtype <not> --dst-type LOCAL",
        "-m owner <not> --uid-owner 0",
        "-m mark <not> --mark <bit>",
        "-m connmark <not> --mark <bit>/<bit>",
        "-m iprange <not> --dst-range 127.0.0.2-192.0.2.1",
    ],
    "target": ["", "-j ACCEPT", "-j DROP", "-j REJECT"],
    "mangle": ["-j MARK --xor-mark <bit>", "-j CONNMARK --save-mark", "-j CONNMARK --restore-mark"],
    "own": ["a", "b", "c"],
    "end": ["saddr", "daddr"],
    "side": ["iifname", "oifname"],
    "is": ["", "", "!="],
    "not": ["", "", "!"],
    "protocol": ["udp", "udp", "tcp"],
    "v4": ["127.0.0.1", "127.0.0.2", "127.0.0.5", "192.0.2.1"],
    "v6": ["::1", "fd00::1"],
    "block": ["127.0.0.0/31", "127.0.0.2", "127.0.0.4-127.0.0.9", "192.0.2.0/24"],
    "port": ["1", "2", "3", "4"],
    "ports": ["<port>", "2-3", "{ 1, 4 }"],
    "bit": ["1", "2"],
    "state": ["new", "established", "related", "invalid", "untracked"],
    "xstate": ["NEW", "ESTABLISHED,RELATED", "DNAT", "SNAT", "INVALID,UNTRACKED"],
    "status": ["dnat", "snat", "confirmed", "seen-reply"],
}


def expand(random: Random, text: str) -> str:
    return re.sub(r"<(\w+)>", lambda name: expand(random, random.choice(GRAMMAR[name[1]])), text)


def make_set(random: Random) -> list[str]:
    return [
        f"nft {PRELUDE}",
        *(expand(random, "<command>") for _ in range(random.randrange(4, 20))),
    ]


def trace(stage: Path, side: list[str], sets: list[list[str]]) -> list[list[str]]:
    command = contained(stage, [*side, *DRIVER], {})
    done = subprocess.run(command, input=json.dumps(sets), capture_output=True, text=True)
    traces = [json.loads(line) for line in done.stdout.splitlines()]
    return traces + [[f"lost: {done.stderr}"]] * (len(sets) - len(traces))


def differences(stage: Path, commands: list[str]) -> list[str]:
    linux, picket = (trace(stage, side, [commands])[0] for side in SIDES)
    pairs = zip([*linux, "the end"], [*picket, "the end"], strict=False)
    return [f"Linux:  {theirs}\npicket: {ours}" for theirs, ours in pairs if theirs != ours]


def shrink(stage: Path, commands: list[str]) -> list[str]:
    for at in reversed(range(1, len(commands))):
        if differences(stage, fewer := commands[:at] + commands[at + 1 :]):
            commands = fewer
    return commands


def run(name: str, options: argparse.Namespace) -> bool:
    random, count, failed = Random(options.seed), 0, False
    wanted, deadline = options.programs // PROGRAMS_FOR_A_SET, time.monotonic() + options.seconds
    with staged(options.build / PROGRAMS[0], *SCRIPTS) as stage:
        has_tools = all(
            shutil.which(it, path=ENVIRONMENT["PATH"]) for it in ("nft", "iptables-nft")
        )
        trial = [f"nft {PRELUDE}", "iptables-nft -A OUTPUT -m owner --uid-owner 0"]
        if not has_tools or trace(stage, SIDES[0], [trial])[0][:2] != ["done", "done"]:
            print(f"skip {name}: an ordinary user cannot run nft and iptables-nft here")
            return True
        while not failed and (count < wanted or time.monotonic() < deadline):
            sets = [
                make_set(random)
                for _ in range(
                    min(wanted - count if count < wanted else SETS_PER_START, SETS_PER_START)
                )
            ]
            count += len(sets)
            for commands, linux, picket in zip(
                sets, *(trace(stage, side, sets) for side in SIDES), strict=True
            ):
                # Linux may put off a packet on a busy machine, and the driver does not wait.
                is_lost = picket[0].startswith("lost")
                if is_lost or (
                    linux != picket and all(differences(stage, commands) for _ in range(RERUNS))
                ):
                    least = shrink(stage, commands)
                    print(*least[1:], *(differences(stage, least) or picket)[:6], sep="\n")
                    failed = True
                    break
    print(f"{'FAIL' if failed else 'ok':4} {name}: {count} rule sets", flush=True)
    return not failed
