"""An allowed name admits that site, and not its neighbours at the same address."""

import contextlib
import http.server
import json
import shutil
import socket
import ssl
import subprocess
import threading

from harness import AsOrdinaryUser
from relay_network import RelayNetwork

ALLOW = ["--allow-net", "index.test"]
CURL = "curl -sk -m 60"
NEIGHBOUR = "--connect-to ::index.test:"

# Servers accept a record version that TLS does not have. The request is the name of a protocol.
HELLO_WITH_A_REQUEST = r"""import socket, ssl
context = ssl._create_unverified_context()
head = "\nPOST / HTTP/1.1\r\nHost: index.test\r\nContent-Length: 99999\r\n\r\n"
context.set_alpn_protocols([head])
inward, outward = ssl.MemoryBIO(), ssl.MemoryBIO()
tls = context.wrap_bio(inward, outward, server_hostname="neighbour.test")
link = socket.create_connection(("index.test", 443), 60)
def finish(step):
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            link.sendall(outward.read())
            inward.write(link.recv(9999) or exit("closed"))
try:
    tls.do_handshake()
except ssl.SSLWantReadError:
    link.sendall(b"\x16\3\5" + outward.read()[3:])
try:
    finish(tls.do_handshake)
    tls.write(b"GET / HTTP/1.1\r\nHost: neighbour.test\r\n\r\n")
    print(finish(tls.read)[:12])
except ConnectionError:
    print("refused")"""


class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.asked.append(self.headers["Host"])
        size = len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        body = f"{self.headers['Host']} {size} {self.headers['Upgrade']}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


class Sites(RelayNetwork):
    def setUp(self):
        super().setUp()
        self.need("curl")

    def need(self, program):
        if not shutil.which(program):
            self.skipTest(f"{program} is not installed")

    def serve_site(self, port, context=None):
        """Gives the list of the hosts that it is asked for."""
        server = self.enterContext(http.server.ThreadingHTTPServer(("", port), Site))
        if context:
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        self.addCleanup(server.shutdown)
        return server.asked

    def run_script(self, script, flags):
        """Gives its output, and what was denied with the remedy."""
        output = self.output("bash", "-c", script, flags=[*flags, "--report=run.json"])
        denials = json.loads((self.dir / "run.json").read_text())["denials"]
        return output, {denial["what"]: denial["remedy"] for denial in denials}

    def test_each_request_of_a_connection_must_name_an_allowed_host(self):
        asked = self.serve_site(8000)
        url = "http://Index.Test.:8000"
        script = f"""head -c 3000000 /dev/zero >body
            {CURL} -XGET -HExpect: --data-binary @body {url} --next -s --http2 {url} \\
                --next -s -H 'Host: neighbour.test' {url} || echo refused
            {CURL} http://198.51.100.1:8000 || echo refused
            {CURL} --http2-prior-knowledge {url} || echo refused"""
        output, denials = self.run_script(script, ALLOW)
        served = "Index.Test.:8000 3000000 None\nIndex.Test.:8000 0 None\n"
        self.assertEqual((output, len(asked)), (served + "refused\n" * 3, 2))
        place = "198.51.100.1:8000"
        expected = {f"HTTP for neighbour.test at {place}": "--allow-net neighbour.test:8000"}
        expected[f"HTTP for 198.51.100.1 at {place}"] = f"--allow-net {place}"
        expected[f"HTTP/2 without TLS to {place}"] = f"--allow-net {place}"
        self.assertEqual(denials, expected)

    def test_a_remedy_or_a_rule_for_the_address_admits_the_neighbour(self):
        self.serve_site(8000)
        script = f"{CURL} {NEIGHBOUR} http://neighbour.test:8000"
        for flag in ("--net", "--allow-net=neighbour.test:8000", "--allow-net=198.51.100.0/24"):
            result = self.run_script(script, [*ALLOW, flag])
            self.assertEqual(result, ("neighbour.test:8000 0 None\n", {}))
        result = self.run_script(f"{CURL} 10.0.2.2:8000", ["--allow-net=localhost:8000"])
        self.assertEqual(result, ("10.0.2.2:8000 0 None\n", {}))

    def tls_context(self):
        self.need("openssl")
        pem = self.make_dir() / "site.pem"
        command = "openssl req -x509 -nodes -subj /CN=a -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        subprocess.run(
            [*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        return context

    def test_a_request_line_with_carriage_returns_for_spaces_is_refused(self):
        asked = self.serve_site(8000)
        script = r"""exec 3<>/dev/tcp/index.test/8000
            printf 'POST\r/\rHTTP/1.1\r\nHost: neighbour.test\r\nConnection: close\r\n\r\n' >request
            cat request >&3; cat <&3 2>/dev/null || echo refused"""
        self.assertEqual((self.run_script(script, ALLOW)[0], asked), ("refused\n", []))

    def test_a_request_inside_a_hello_does_not_excuse_the_hello(self):
        asked = self.serve_site(443, self.tls_context())
        self.make_file(self.dir / "client.py", HELLO_WITH_A_REQUEST)
        output, denials = self.run_script("python3 client.py", ALLOW)
        self.assertEqual((output, asked, len(denials)), ("refused\n", [], 1))

    def test_tls_must_name_an_allowed_server(self):
        context, names = self.tls_context(), []
        context.set_ecdh_curve("prime256v1")  # not the client's first choice, so it must retry
        context.sni_callback = lambda _, name, __: names.append(name)
        self.serve_site(443, context)
        script = f"""for options in '' '--curves P-256' '--tls-max 1.2'; do
                {CURL} $options https://index.test
            done
            {CURL} {NEIGHBOUR} https://neighbour.test || echo refused
            {CURL} https://198.51.100.1 || echo refused"""
        output, denials = self.run_script(script, ["--allow-net", "https://index.test/"])
        self.assertEqual(output, "index.test 0 None\n" * 3 + "refused\n" * 2)
        self.assertEqual(names, ["index.test"] * 4)
        place = "198.51.100.1:443"
        expected = {f"TLS for neighbour.test at {place}": "--allow-net neighbour.test:443"}
        expected[f"TLS without a server name to {place}"] = f"--allow-net {place}"
        self.assertEqual(denials, expected)

    def test_quic_is_refused_and_dns_does_not_offer_it(self):
        self.serve(socket.SOCK_DGRAM, ("198.51.100.1", 443), lambda s: s.sendto(*s.recvfrom(9999)))
        program = r"""import socket
def ask(place, data):
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.settimeout(60)
    s.connect(place)
    s.send(data)
    try:
        return s.recv(9999)
    except ConnectionRefusedError:
        return "refused"
query = b"\0\7\1\0\0\1\0\0\0\0\0\0\5index\4test\0\0\x41\0\1"
print(ask(("10.0.2.3", 53), query)[2:8].hex())
print(*(ask(("index.test", 443), data) for data in (b"plain", b"\xc0\0\0\0\1" + bytes(1200))))"""
        self.make_file(self.dir / "ask.py", program)
        output, denials = self.run_script("python3 ask.py", ALLOW)
        self.assertEqual(output, "818000010000\nb'plain' refused\n")
        self.assertEqual(self.asked, ["index.test"] * 2)
        self.assertEqual(denials, {"QUIC to 198.51.100.1:443": "--allow-net 198.51.100.1:443"})


class SitesAsUser(AsOrdinaryUser, Sites):
    pass
