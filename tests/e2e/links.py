"""Shell functions for tests that make network namespaces and join them with links."""

# `host NAME` makes a namespace, and `at NAME COMMAND` runs in it. `join NAME N` makes one that is
# 10.1.0.N and fd01::N on br0. `reply NAME PING_ARGUMENTS` prints the first answer to a ping.
FUNCTIONS = r"""
mkdir -p /mnt; mount -t tmpfs none /mnt; ip link set lo up
at() { nsenter --net=/mnt/"$1" "${@:2}"; }
host() { touch /mnt/$1; unshare --net=/mnt/$1 ip link set lo up; }
self() { touch /mnt/self; mount --bind /proc/self/ns/net /mnt/self; }; self
set_up() {
    at $1 ip -b - <<<"address add $3/24 dev $2
        address add $4/64 dev $2 nodad
        link set $2 up"
}
join() {
    test -e /proc/sys/net/ipv4/conf/br0 ||
        { ip link add br0 address 02:00:00:00:00:01 type bridge; set_up self br0 10.1.0.1 fd01::1; }
    host $1; ip link add v$1 type veth peer name eth0 netns /mnt/$1
    ip link set v$1 master br0 up; set_up $1 eth0 10.1.0.$2 fd01::$2
    at $1 ip route add default via 10.1.0.1; at $1 ip route add default via fd01::1
    await $1 10.1.0.1
}
forward() { tee /proc/sys/net/ipv{4/ip_forward,6/conf/all/forwarding} <<<1 >/dev/null; }
await() { until at $1 ping -c1 -W0.1 $2 >/dev/null 2>&1; do test $SECONDS -lt 100; done; }
reply() {
    { at $1 ping -n -c1 -W${wait:-60} "${@:2}" 2>&1 || true; } |
        sed -nE '/^From|^[0-9]+ bytes|^ping/{s/ ?icmp_seq=1| time=.*//g; p; q}' |
        grep . || echo none
}
silence() { wait=0.1 reply "$@"; }
fails() { ! "$@" 2>/mnt/error; }
"""

# Takes a port, and sends back the peer's address and the SHA-1 of what it sent.
SERVER = """import hashlib, socket, sys
server = socket.create_server(("", int(sys.argv[1])), family=socket.AF_INET6, dualstack_ipv6=True)
print("ready", flush=True)
with server.accept()[0] as peer:
    digest = hashlib.file_digest(peer.makefile("rb"), "sha1").hexdigest()
    peer.sendall(f"{peer.getpeername()[0].removeprefix('::ffff:')} {digest}".encode())
"""

CLIENT = """import hashlib, os, socket, sys
data = os.urandom(3 << 20)
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])), 60)
peer.sendall(data); peer.shutdown(socket.SHUT_WR)
address, digest = peer.makefile().read().split()
print(address, digest == hashlib.sha1(data).hexdigest())
"""
