"""A pod on a service mesh: Istio's redirect, with HAProxy as the sidecar."""

from harness import wait_until
from veth import GUEST, PEER, VethTest

PROXY_ID = 1337
REDIRECT = f"""*nat
:ISTIO_INBOUND - [0:0]
:ISTIO_IN_REDIRECT - [0:0]
:ISTIO_OUTPUT - [0:0]
:ISTIO_REDIRECT - [0:0]
-A PREROUTING -p tcp -j ISTIO_INBOUND
-A OUTPUT -p tcp -j ISTIO_OUTPUT
-A ISTIO_INBOUND -p tcp --dport 15008 -j RETURN
-A ISTIO_INBOUND -p tcp -j ISTIO_IN_REDIRECT
-A ISTIO_IN_REDIRECT -p tcp -j REDIRECT --to-ports 15006
-A ISTIO_OUTPUT -s 127.0.0.6/32 -o lo -j RETURN
-A ISTIO_OUTPUT ! -d 127.0.0.1/32 -o lo -m owner --uid-owner {PROXY_ID} -j ISTIO_IN_REDIRECT
-A ISTIO_OUTPUT -o lo -m owner ! --uid-owner {PROXY_ID} -j RETURN
-A ISTIO_OUTPUT -m owner --uid-owner {PROXY_ID} -j RETURN
-A ISTIO_OUTPUT -m owner --gid-owner {PROXY_ID} -j RETURN
-A ISTIO_OUTPUT -d 127.0.0.1/32 -j RETURN
-A ISTIO_OUTPUT -j ISTIO_REDIRECT
-A ISTIO_REDIRECT -p tcp -j REDIRECT --to-ports 15001
COMMIT
"""

# A server without an address is the connection's original destination.
HAPROXY = """global
    maxconn 64
    nbthread 1
defaults
    mode http
    timeout connect 60s
    timeout client 60s
    timeout server 60s
listen outbound
    bind :15001
    http-request set-header Via "outbound %[dst]:%[dst_port]"
    server original 0.0.0.0
listen inbound
    bind :15006
    http-request set-header Via "inbound %[dst]:%[dst_port]"
    server original 0.0.0.0 source 127.0.0.6
"""

SERVE = """import http.server, socketserver
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(f"{self.headers['Via']} from {self.client_address[0]};".encode() + body)
server = socketserver.TCPServer(("", 8080), Handler)
print("ready", flush=True)
server.serve_forever()"""

CALL = """import http.client, os, sys
connection, sent = http.client.HTTPConnection(sys.argv[1], 8080, timeout=60), os.urandom(3 << 20)
connection.request("POST", "/", sent)
way, _, body = connection.getresponse().read().partition(b";")
print(way.decode() if body == sent else "damaged")"""


class Mesh(VethTest):
    def setUp(self):
        super().setUp()
        self.need("iptables-nft-restore", "haproxy")
        self.restore = [
            "iptables-nft-restore",
            str(self.make_file(self.shared / "rules", REDIRECT)),
        ]

    def member(self, *arguments):
        member = self.make_container(f"/proc/{self.container.pid}/ns/net")
        member.process["args"] = list(arguments)
        return member

    def assert_that_traffic_goes_through_a_sidecar(self):
        settings = self.make_file(self.shared / "haproxy.cfg", HAPROXY)
        sidecar = self.member("haproxy", "-db", "-f", str(settings))
        sidecar.process["user"] = {"uid": PROXY_ID, "gid": PROXY_ID}
        sidecar.create().start()
        wait_until(lambda: "15006" in self.run_on(self.guest, "ss -Hltn"), "the proxy listens", 60)
        for side in (self.guest, self.peer):
            self.serve(side, SERVE)
        outbound = self.run_on(self.guest, ["python3", "-c", CALL, PEER[0]])
        self.assertEqual(outbound, f"outbound {PEER[0]}:8080 from {GUEST[0]}\n")
        inbound = self.run_on(self.peer, ["python3", "-c", CALL, GUEST[0]])
        self.assertEqual(inbound, f"inbound {GUEST[0]}:8080 from 127.0.0.6\n")

    def test_an_init_container_sets_up_the_redirect(self):
        init = self.member(*self.restore)
        for capabilities in init.process["capabilities"].values():
            capabilities += ["CAP_NET_ADMIN", "CAP_NET_RAW"]
        init.run()
        self.assert_that_traffic_goes_through_a_sidecar()

    def test_a_cni_plugin_sets_it_up_from_outside(self):
        self.picket("delete", "--force", self.container.id)
        self.run_on(self.under_guest, self.restore)
        self.container = self.make_container(self.inner).create().start()
        self.guest = self.picket_command("exec", self.container.id)
        self.assert_that_traffic_goes_through_a_sidecar()
