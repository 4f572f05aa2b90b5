"""The manual's links, and its examples but for those that tests/engines runs."""

import io
import os
import re
import shutil
import subprocess
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from unittest.mock import patch

import relay_network
from harness import ENV, ROOT, AsOrdinaryUser, SandboxTest

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]
EXAMPLES = ROOT / "tests/examples.py"
ADDRESS = "198.51.100.9"
WHEEL = "six-1-py3-none-any.whl"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


class Pages(SandboxTest):
    platforms = ("systrap",)

    def test_every_link_leads_to_a_file_and_a_heading(self):
        broken = [
            f"{page}: {target}#{anchor}"
            for page in PAGES
            for target, anchor in links(page)
            if not target.exists() or (anchor and anchor not in anchors(target))
        ]
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_page(self):
        listed = {target for target, _ in links(ROOT / "README.md")}
        self.assertEqual(set(DOCS.rglob("*.md")) - listed, set())

    def test_every_page_that_the_source_names_exists(self):
        folders = "base bench fs gofer net packaging platform python runtime scripts sentry tests"
        search = ["grep", "-rhoIE", r"\bdocs/[a-z/-]+\.md", *folders.split()]
        named = subprocess.check_output(search, cwd=ROOT, text=True).split()
        self.assertEqual({name for name in named if not (ROOT / name).exists()}, set())

    def test_pages_for_users_need_no_word_of_the_internals(self):
        for page in {ROOT / "README.md", *DOCS.rglob("*.md")} - set(DOCS.glob("internals/*")):
            words = re.findall(r"(?i)(?<!-)\b(sentry|stubs?|gofer)\b", page.read_text())
            self.assertEqual(words, [], page)

    def test_some_test_follows_each_guide(self):
        files = [*ROOT.glob("tests/e2e/test_*.py"), *ROOT.glob("tests/engines/*")]
        tests = "".join(path.read_text() for path in files)
        guides = [f"guides/{page.name}" for page in DOCS.glob("guides/*")]
        self.assertEqual([guide for guide in guides if guide not in tests], [])

    def test_the_runner_fails_on_a_wrong_output_or_status(self):
        cases = {
            "```sh\necho one two\n```\n```text\none...\n```\n": 0,
            "```sh\necho one two\n```\n```text\none\n```\n": 1,
            "```sh\ntrue\n```\n\n```sh\nfalse\ntrue\n```\n": 1,
            "```sh docker\ntrue\n```\n": 1,
        }
        for text, status in cases.items():
            page = self.make_file(self.dir / "page.md", text)
            result = subprocess.run([EXAMPLES, page], capture_output=True)
            self.assertEqual(result.returncode, status, text)


class Site(BaseHTTPRequestHandler):
    """Stands for PyPI, with one package, and for every other site."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.wheel() if WHEEL in self.path else f"<a href=/{WHEEL}></a>".encode())

    def wheel(self):
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as wheel:
            wheel.writestr("six.py", "PY3 = True")
            wheel.writestr("six-1.dist-info/METADATA", "Name: six\nVersion: 1")
            wheel.writestr("six-1.dist-info/WHEEL", "Wheel-Version: 1.0")
            wheel.writestr("six-1.dist-info/RECORD", "")
        return data.getvalue()

    def log_message(self, *_):
        pass


class Examples(AsOrdinaryUser, relay_network.RelayNetwork):
    def setUp(self):
        super().setUp()
        names = ("pypi.org", "example.com", "example.org")
        self.enterContext(patch.dict(relay_network.NAMES, dict.fromkeys(names, ADDRESS)))

    def answer_client(self, server):
        connection, client = server.accept()
        with connection:
            Site(connection, client, None)

    def point_pip_at_the_site(self):
        """In the test's own mount namespace."""
        script = f"""mount -t tmpfs tmpfs /run; mkdir /run/upper /run/work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
            cp --remove-destination {self.resolv_conf} /etc/resolv.conf; rm -f /etc/pip.conf
            printf '[global]\nindex-url=http://pypi.org/\ntrusted-host=pypi.org\n' >/etc/pip.conf"""
        subprocess.run(["sh", "-ec", script], check=True)

    def follow(self, page):
        """In a new home, and in a pid namespace that ends whatever an example leaves running."""
        env = ENV | {"HOME": "/home/reader", "XDG_RUNTIME_DIR": self.make_dir()}
        env["PATH"] = f"{os.path.dirname(self.binary)}:/usr/local/bin:{env['PATH']}"
        copies = [shutil.copy(path, self.dir) for path in (EXAMPLES, page)]  # within its reach
        script = f"""mount -t tmpfs -o mode=755 tmpfs /home
            install -d -o {self.uid} ~ ~/work; cd ~/work; "$@" """
        unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = [*unshare, "sh", "-ec", script, "-", *self.as_user[:-1], *copies]
        result = subprocess.run(command, env=env, text=True, capture_output=True, timeout=200)
        self.assertEqual(result.returncode, 0, f"\n{result.stderr}")

    def test_getting_started(self):
        self.follow(DOCS / "start.md")

    def test_untrusted_code(self):
        self.need("curl", "git", "jq")
        self.point_pip_at_the_site()
        self.follow(DOCS / "guides/untrusted-code.md")

    def test_ci(self):
        self.need("jq")
        self.follow(DOCS / "guides/ci.md")

    def test_docker_in_ci(self):
        self.need("busybox", "curl", "dockerd", "docker-compose")
        self.follow(DOCS / "guides/docker-in-ci.md")

    def test_troubleshooting(self):
        self.need("perf")
        if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
            self.skipTest("an ordinary user may not use perf")
        self.follow(DOCS / "guides/troubleshooting.md")
