"""Pulling from a registry on the loopback of a network that has no route out."""

import functools
import io
import os
import re
import socket
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import AsOrdinaryUser, wait_until
from images import GROUP, PASSWD, WithImages, digest, quick_gzip, tar_of
from relay_network import NAMES, RelayNetwork

REGISTRY = ("127.0.0.1", 5000)
APP = "{}:{}/app".format(*REGISTRY)
MIRROR = "index.test"
UNNEEDED = re.compile(r"/usr/share/(doc|man|info|locale)/|/gconv/|^/etc/apt/.*\.d/.")


def installed_packages():
    """The entry in dpkg's status of each, also by the names that it provides."""
    found = {}
    for entry in Path("/var/lib/dpkg/status").read_text().split("\n\n"):
        fields = dict(re.findall(r"^(\S+): (.*)", entry, re.M))
        if fields.get("Status", "").endswith(" installed") and fields["Architecture"] != "i386":
            found[fields["Package"]] = fields | {"": entry}
            for name in re.findall(r"(?:^|, )([^ ,]+)", fields.get("Provides", "")):
                found.setdefault(name, found[fields["Package"]])
    return found


def with_dependencies(wanted):
    installed, chosen = installed_packages(), {}
    while wanted:
        choices = re.findall(r"(?:^|\|) *([^ :]+)", wanted.pop())
        fields = next(installed[name] for name in choices if name in installed)
        if fields["Package"] not in chosen:
            chosen[fields["Package"]] = fields
            for key in ("Depends", "Pre-Depends"):
                wanted += fields[key].split(",") if key in fields else []
    return chosen.values()


def debian_layers():
    """apt and what it needs, from the packages that this machine has installed."""
    packages = with_dependencies(["apt", "dpkg", "dash", "coreutils", "diffutils", "libc-bin"])
    data, seen = io.BytesIO(), set()
    files = {"var/lib/dpkg/status": "".join(f"{fields['']}\n\n" for fields in packages)}
    with tarfile.open(fileobj=data, mode="w") as archive:
        for fields in packages:
            name = fields["Package"] + ":amd64" * (fields.get("Multi-Arch") == "same")
            listing = Path(f"/var/lib/dpkg/info/{name}.list").read_text()
            files[f"var/lib/dpkg/info/{name}.list"] = listing
            for path in map(Path, listing.splitlines()[1:]):
                path = path.parent.resolve() / path.name
                if path not in seen and os.path.lexists(path) and not UNNEEDED.search(str(path)):
                    seen.add(path)
                    archive.add(path, recursive=False)
    files |= {"var/lib/dpkg/info/format": "1\n", "etc/group": GROUP}
    files["etc/passwd"] = PASSWD + "_apt:x:42:65534::/nonexistent:/usr/sbin/nologin\n"
    files["etc/apt/sources.list"] = f"deb [trusted=yes] http://{MIRROR}:8080/ ./\n"
    return [data.getvalue(), tar_of(files)]


class Mirror(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Registry(AsOrdinaryUser, WithImages, RelayNetwork):
    def setUp(self):
        super().setUp()
        self.need("skopeo", "docker-registry")
        self.served = self.make_dir()
        settings = f"""version: 0.1
storage: {{filesystem: {{rootdirectory: {self.served}}}}}
http: {{addr: "{APP.split("/")[0]}"}}"""
        command = ["docker-registry", "serve", self.make_file(self.served / "config", settings)]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self.registry = self.enterContext(subprocess.Popen(command, **quiet))
        self.addCleanup(self.registry.kill)
        wait_until(self.is_listening, "the registry listens")
        self.env |= dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), str(self.data))
        self.registries = self.data / ".config/containers/registries.conf"
        self.registries.parent.mkdir(parents=True)
        self.registries.write_text(f'[[registry]]\nlocation = "{APP}"\ninsecure = true\n')

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(REGISTRY) == 0

    def push(self, image, tag="latest", *flags):
        copy = ["skopeo", "copy", "-q", "--all", "--dest-tls-verify=false", *flags]
        subprocess.run([*copy, image, f"docker://{APP}:{tag}"], check=True, env=self.env | self.own)

    @functools.cached_property
    def own(self):
        return dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_DATA_HOME"), str(self.make_dir()))

    def serve_mirror(self, packages):
        """`packages` maps names to more lines for their control file, and to their files."""
        top, listing = self.make_dir(), ""
        for name, (more, files) in packages.items():
            control = f"Package: {name}\nVersion: 1\nArchitecture: all\n{more}"
            control += "Maintainer: <test@example.invalid>\nDescription: a test\n"
            tree = self.make_dir()
            contents = tar_of(files | {"DEBIAN/control": control})
            subprocess.run(["tar", "-x"], cwd=tree, input=contents, check=True)
            deb = top / f"{name}.deb"
            subprocess.run(["dpkg-deb", "-b", tree, deb], check=True, capture_output=True)
            listing += f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\n"
            listing += f"SHA256: {digest(deb.read_bytes())[7:]}\n\n"
        (top / "Packages").write_text(listing)
        handler = functools.partial(Mirror, directory=top)
        server = self.enterContext(ThreadingHTTPServer((NAMES[MIRROR], 8080), handler))
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)

    def test_a_debian_image_installs_packages_from_a_mirror(self):
        self.need("apt-get")
        layout = self.layout()
        self.push(layout.publish(layout.manifest(debian_layers(), compress=quick_gzip)), "12")
        greeter = {"usr/bin/greet": "#!/bin/sh\ncat /usr/share/words /etc/greeting\n"}
        greeter["DEBIAN/postinst"] = "#!/bin/sh\nid -un >/etc/greeting; chown app /etc/greeting\n"
        words = ("", {"usr/share/words": "hello\n"})
        self.serve_mirror({"greeter": ("Depends: words\n", greeter), "words": words})
        script = "apt-get update && apt-get install -y greeter && greet"
        flags = ["--image", f"{APP}:12", "--net", "--keep", "layer"]
        result = self.do("sh", "-c", script, flags=flags, env=self.env)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertTrue(result.stdout.endswith("hello\nroot\n"), result.stdout)
        self.assertIn("Copying blob", result.stderr)
        self.assertNotIn("Copying blob", result.stdout)
        self.registry.kill()
        script = "greet; stat -c %U /etc/greeting; getent hosts 127.0.0.1; dpkg-query -W words"
        seen = self.run_image(f"{APP}:12", "sh", "-ec", script, flags=["--layer", "layer"])
        self.assertEqual(
            seen.split(), ["hello", "root", "app", "127.0.0.1", "localhost", "words", "1"]
        )

    def test_a_tag_is_followed_only_by_a_pull_and_a_digest_stays(self):
        layout = self.layout()
        entries = [
            layout.manifest(self.layers(cpu), compress=quick_gzip, architecture=cpu)
            | {"platform": {"os": "linux", "architecture": cpu}}
            for cpu in ("arm64", "amd64")
        ]
        index = layout.index(*entries)
        self.push(layout.publish(index))
        result = self.picket("do", "-q", "--image", APP, "cat", "/mark")
        self.assertEqual((result.stdout, result.stderr), ("amd64", ""))
        self.push(self.image("newer"), "latest", "--format=v2s2")
        self.assertEqual(self.mark(f"docker://{APP}:latest"), "amd64")
        self.manage("pull", APP)
        self.assertEqual((self.mark(APP), self.contents()), ("newer", (1, 1, 0)))
        self.assertEqual(self.mark(f"{APP}:latest@{index['digest']}"), "amd64")
        self.manage("rm", APP)
        self.assertEqual(self.manage("ls", "-q"), f"{APP}@{index['digest']}\n")

    def test_a_pull_that_fails_says_why_and_leaves_nothing(self):
        def failure(name):
            result = self.picket("image", "pull", name)
            self.assertEqual((result.returncode, self.contents()), (125, (0, 0, 0)))
            self.assertIn(f"picket: cannot pull {name}\n", result.stderr)
            return result.stderr

        self.push(self.image())
        self.assertIn("manifest unknown", failure(f"{APP}:absent"))
        largest = max(self.served.rglob("data"), key=lambda path: path.stat().st_size)
        os.truncate(largest, 1000)
        self.assertRegex(failure(APP), "(?i)digest|size")
        self.registries.unlink()
        self.assertIn("HTTPS", failure(APP))
