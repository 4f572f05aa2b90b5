"""Real servers and clients across a veth: each in the container in turn, over IPv4 and IPv6."""

import json
import os

from veth import VethTest

NGINX = """daemon off; master_process off; pid {0}/nginx.pid; events {{}}
http {{
    access_log off; sendfile on; tcp_nopush on;
    client_body_temp_path {0}; fastcgi_temp_path {0}; proxy_temp_path {0};
    scgi_temp_path {0}; uwsgi_temp_path {0};
    server {{ listen 80 deferred; listen [::]:80; root {0}; }}
}}"""


def in_url(address):
    return f"[{address}]" if ":" in address else address


class Services(VethTest):
    def setUp(self):
        super().setUp()
        self.data = os.urandom(1 << 20).hex()
        self.file = self.make_file(self.shared / "data", self.data)

    def clients_of(self, command, port):
        """Starts the server on each side. Gives the other side, with each address to call."""
        for serving, addresses, calling in self.directions():
            self.start_server(serving, command, port)
            yield from ((calling, address) for address in addresses)

    def assert_is_data(self, text):
        self.assertTrue(text == self.data, f"{len(text)} bytes that differ: {text[:200]}")

    def test_curl_fetches_from_nginx(self):
        self.need("curl", "nginx")
        config = self.make_file(self.shared / "nginx.conf", NGINX.format(self.shared))
        for side, address in self.clients_of(f"nginx -e stderr -c {config}", 80):
            self.assert_is_data(self.run_on(side, f"curl -fsS http://{in_url(address)}/data"))

    def test_redis_keeps_a_value_and_serves_many_clients(self):
        self.need("redis-server", "redis-cli", "redis-benchmark")
        server = "redis-server --protected-mode no --save '' --loglevel warning"
        for side, address in self.clients_of(server, 6379):
            cli = f"redis-cli -h {address}"
            script = f"{cli} -x set {address} <{self.file} >/dev/null && {cli} get {address}"
            self.assert_is_data(self.run_on(side, ["sh", "-c", script]).strip())
            self.run_on(side, f"redis-benchmark -h {address} -n 1000 -q incr n{address}")
            self.assertEqual(self.run_on(side, f"{cli} get n{address}"), "1000\n")

    def test_ssh_runs_a_command_through_sshd(self):
        self.need("ssh", "sshd")
        key = self.shared / "key"
        (self.container.root / "bin/bash").symlink_to("/usr/bin/bash")  # the login shell
        (self.container.root / "root").mkdir()
        self.run_on([], f"ssh-keygen -qt ed25519 -N '' -f {key}")
        self.peer = [*self.peer, "unshare", "--mount", "sh", "-ec"]
        self.peer += ['mount -t tmpfs tmpfs /run; exec "$@"', "sh"]
        sshd = f"""mkdir -p /run/sshd; exec /usr/sbin/sshd -D -f /dev/null -h {key} \\
            -o 'AuthorizedKeysFile {key}.pub' -o 'StrictModes no' -o 'PidFile none' \\
            -o 'PermitRootLogin yes'"""
        ssh = f"ssh -o LogLevel=ERROR -F none -i {key} -o StrictHostKeyChecking=no"
        ssh += " -o UserKnownHostsFile=/dev/null -o BatchMode=yes"
        for side, address in self.clients_of(["sh", "-c", sshd], 22):
            script = f"{ssh} {address} cat <{self.file}"
            self.assert_is_data(self.run_on(side, ["sh", "-c", script]))

    def test_iperf3_sends_and_receives_tcp_and_udp(self):
        self.need("iperf3")
        for serving, addresses, calling in self.directions():
            for address in addresses:
                for flags in ("-n 8M", "-n 8M -R", "-u -b 8M -n 100K", "-u -b 8M -n 100K -R"):
                    server = self.spawn(serving, "iperf3 --server --one-off --forceflush")
                    self.assertTrue(any("listening" in line for line in server.stdout))
                    output = self.run_on(calling, f"iperf3 --json -c {address} {flags}")
                    received = json.loads(output)["end"]["sum_received"]
                    self.assertGreater(received["bytes"], 0)
                    self.assertEqual(received.get("lost_packets", 0), 0)
                    self.finish(server)

    def test_dig_asks_dnsmasq_over_udp_and_tcp(self):
        self.need("dig", "dnsmasq")
        server = self.dnsmasq("--host-record=name.test,192.0.2.9")
        for side, address in self.clients_of(server, 53):
            for transport in ("+notcp", "+tcp"):
                answer = self.run_on(side, f"dig +short {transport} @{address} name.test")
                self.assertEqual(answer, "192.0.2.9\n")
