"""Making images, and running picket with a store of the test's own."""

import functools
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import ENV, SandboxTest

OCI = "application/vnd.oci.image."
TAG = "org.opencontainers.image.ref.name"
PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:70:71::/home/app:/bin/sh\n"
GROUP = "root:x:0:\nstaff:x:71:\nextra:x:72:app\n"


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def tar_of(files):
    """`files` maps names to text, to bytes, or to a Path for a symlink to that."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, Path):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            content = content.encode() if isinstance(content, str) else content
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def zstd(data):
    return subprocess.check_output(["zstd", "-1"], input=data)


def quick_gzip(data):
    return gzip.compress(data, 1, mtime=0)


@functools.cache
def base_layer():
    """A shell and a few tools, as the host has them."""
    programs = {f"bin/{name}": shutil.which(name) for name in ("sh", "cat", "env", "id", "ls")}
    libraries = re.findall(
        r"\s(/\S+) \(", subprocess.getoutput(f"ldd {' '.join(programs.values())}")
    )
    paths = programs | {path[1:]: path for path in libraries}
    files = {name: Path(path).read_bytes() for name, path in paths.items()}
    return tar_of(files | {"etc/passwd": PASSWD, "etc/group": GROUP})


def config_of(layers, architecture="amd64", **config):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    return {"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": config}


class Layout:
    def __init__(self, path):
        self.path = path
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def path_of(self, entry):
        return self.path / "blobs" / entry["digest"].replace(":", "/")

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        entry = {"mediaType": OCI + kind, "digest": digest(data), "size": len(data)}
        self.path_of(entry).write_bytes(data)
        return entry

    def manifest(self, layers, config=None, compress=bytes, **settings):
        kind = "layer.v1.tar" + {bytes: "", zstd: "+zstd", quick_gzip: "+gzip"}[compress]
        self.config = self.blob("config.v1+json", config or config_of(layers, **settings))
        self.layers = [self.blob(kind, compress(layer)) for layer in layers]
        manifest = {"schemaVersion": 2, "config": self.config, "layers": self.layers}
        return self.blob("manifest.v1+json", manifest | {"mediaType": OCI + "manifest.v1+json"})

    def index(self, *entries):
        index = {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": entries}
        return self.blob("index.v1+json", index)

    def publish(self, *entries, **tagged):
        """Gives the image's name."""
        entries += tuple(entry | {"annotations": {TAG: tag}} for tag, entry in tagged.items())
        (self.path / "index.json").write_text(
            json.dumps({"schemaVersion": 2, "manifests": entries})
        )
        return f"oci:{self.path}"


class WithImages(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.data = self.make_dir()
        self.env = ENV | {"XDG_DATA_HOME": str(self.data)}
        self.store = self.data / "picket/store/images-v1"

    def layout(self):
        return Layout(self.make_dir())

    def layers(self, text="one\n"):
        return [base_layer(), tar_of({"mark": text})]

    def image(self, text="one\n", **settings):
        layout = self.layout()
        return layout.publish(layout.manifest(self.layers(text), **settings))

    def picket_command(self, *argv):
        return [*self.command()[:-3], *argv]

    def picket(self, *argv, before=(), **options):
        defaults = {"cwd": self.dir, "env": self.env, "text": True, "timeout": 200}
        command = [*before, *self.picket_command(*argv)]
        options = defaults | options
        return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, **options)

    def manage(self, *argv):
        result = self.picket("image", *argv)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def run_image(self, image, *argv, flags=()):
        return self.output(*argv, flags=["--image", image, *flags], env=self.env)

    def mark(self, image):
        return self.run_image(image, "cat", "/mark")

    def refusal(self, image, *flags):
        """The one line that refuses it. Nothing may be left of it."""
        before = self.contents()
        result = self.picket("do", "--image", image, *flags)
        self.assertEqual((result.returncode, result.stdout), (125, ""), result.stderr)
        self.assertRegex(result.stderr, r"\Apicket: .*\n\Z")
        self.assertEqual(self.contents(), before)
        return result.stderr

    def contents(self):
        """How many names, trees and drafts the store has."""
        folders = (self.store / name for name in ("names", "trees", "drafts"))
        return tuple(len(os.listdir(folder)) if folder.exists() else 0 for folder in folders)
