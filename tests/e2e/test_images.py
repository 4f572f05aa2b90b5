"""`picket do --image`: where an image comes from, and what it decides."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

from harness import AsOrdinaryUser
from images import WithImages, base_layer, config_of, digest, quick_gzip, tar_of, zstd


class Running(WithImages):
    platforms = ("systrap", "ptrace")

    def test_the_command_is_put_together_as_docker_does(self):
        echo = ["/bin/sh", "-c", 'echo "$@"', "-"]
        both = self.image(Entrypoint=[*echo, "entry"], Cmd=["a", "", "b c"])
        self.assertEqual(self.run_image(both), "entry a  b c\n")
        self.assertEqual(self.run_image(both, "-x", "y"), "entry -x y\n")
        self.assertEqual(self.run_image(both, "/mark", flags=["--entrypoint", "cat"]), "one\n")
        self.assertEqual(self.run_image(both, flags=["--entrypoint", "cat"]), "")
        self.assertEqual(self.run_image(both, "cat", "mark", flags=["--entrypoint="]), "one\n")
        for cleared in (None, [], [""]):
            plain = self.image(Entrypoint=cleared, Cmd=[*echo, "cmd"])
            self.assertEqual(self.run_image(plain), "cmd\n")
            self.assertEqual(self.mark(plain), "one\n")
        self.assertIn("no command", self.refusal(both, "--entrypoint="))
        result = self.picket("do", "--image", plain, "python3")
        self.assertEqual(result.returncode, 127)
        self.assertIn("not in the image", result.stderr)

    def test_the_environment_is_the_images_and_flags_win(self):
        image = self.image(Env=["A=1", "B=1", "A=2=3", "PATH=/bin", "BARE"], User="app")
        self.env |= {"TERM": "dumb", "SECRET": "s", "PASSED": "p", "USER": "me"}
        seen = self.run_image(image, "env", flags=["-e", "B=flag", "-e", "PASSED"])
        expected = ["A=2=3", "B=flag", "HOME=/home/app", "PASSED=p", "PATH=/bin", "TERM=dumb"]
        self.assertEqual(sorted(seen.split()), expected)
        self.assertIn("HOME=/root\n", self.run_image(self.image(), "env"))

    def test_the_user_is_the_images_and_the_flag_wins(self):
        users = {"": "0 0", "app": "70 71 72", "70": "70 71 72", "app:extra": "70 72"}
        script = ("sh", "-c", "echo $(id -u) $(id -G)")
        for user, expected in {"app:": "70 71 72\n", ":staff": "0 71\n"}.items():
            self.assertEqual(self.run_image(self.image(User=user), *script), expected)
        for user, expected in (users | {"5": "5 0", "5:6": "5 6"}).items():
            self.assertEqual(self.run_image(self.image(User=user), *script), expected + "\n")
            seen = self.run_image(self.image(User="9"), *script, flags=["-u", user or "root"])
            self.assertEqual(seen, expected + "\n")
        result = self.picket("do", "--image", self.image(User="absent"), "id")
        self.assertEqual(result.returncode, 125)
        self.assertIn("the image's user: 'absent'", result.stderr)

    def test_the_working_directory_is_the_images_and_the_hosts_is_not_shown(self):
        self.make_file(self.dir / "file", "host\n")
        script = ("sh", "-c", f"pwd; test ! -e {self.dir}")
        self.assertEqual(self.run_image(self.image(), *script), "/\n")
        image = self.image(WorkingDir="/new/app")
        self.assertEqual(self.run_image(image, *script), "/new/app\n")
        self.assertEqual(self.run_image(image, *script, flags=["--cwd", ".."]), "/new\n")
        flags = ["--cow", ".:/new/app"]
        self.assertEqual(self.run_image(image, "cat", "file", flags=flags), "host\n")
        self.run_image(image, "sh", "-c", "echo guest >file", flags=["--rw", ".:/new/app"])
        self.assertEqual((self.dir / "file").read_text(), "guest\n")

    def test_writes_are_dropped_or_kept_and_never_reach_the_image(self):
        image = self.image()
        result = self.picket("do", "--image", image, "sh", "-c", "echo two >/mark")
        self.assertIn("dropped 1 change under /;", result.stderr)
        self.run_image(image, "sh", "-c", "echo two >/mark", flags=["--keep", "layer"])
        self.assertEqual(self.run_image(image, "cat", "/mark", flags=["--layer", "layer"]), "two\n")
        self.assertEqual(self.mark(image), "one\n")
        base = json.loads((self.dir / "layer/layer.json").read_text())["base"]
        config = json.dumps(config_of(self.layers())).encode()
        self.assertEqual((base["image"], base["rootfs"]), (digest(config), None))

    def test_it_keeps_its_temporary_directories_and_gets_a_hosts_file(self):
        layout = self.layout()
        files = {"run/app/a": "a", "tmp/b": "b", "etc/hosts": Path("/absent")}
        image = layout.publish(layout.manifest([base_layer(), tar_of(files)]))
        self.assertEqual(self.run_image(image, "cat", "/run/app/a", "/tmp/b"), "ab")
        hosts = self.run_image(image, "cat", "/etc/hosts")
        self.assertRegex(
            hosts, rf"(?s)^127.0.0.1\tlocalhost\n.*\t{re.escape(socket.gethostname())}\n"
        )
        flags = ["--ro", f"{self.make_file(self.dir / 'hosts', 'own')}:/etc/hosts"]
        self.assertEqual(self.run_image(self.image(), "cat", "/etc/hosts", flags=flags), "own")
        self.run_image(self.image(User="app"), "sh", "-c", "echo >/tmp/new")

    def test_a_tmpfs_follows_no_symlink_of_the_hosts(self):
        link = self.make_dir() / "link"
        link.symlink_to(self.dir)
        mounts = self.run_image(self.image(), "cat", "/proc/mounts", flags=["--tmpfs", link])
        self.assertIn(f" {link} tmpfs ", mounts)

    def test_flags_that_contradict_it_are_refused(self):
        for flags in (["--rootfs", "."], ["--ro", "/"]):
            self.assertIn("gives the root", self.refusal(self.image(), *flags, "id"))
        self.assertIn("needs --image", self.picket("do", "--entrypoint", "x", "id").stderr)


class RunningAsUser(AsOrdinaryUser, Running):
    platforms = ("systrap",)


class Sources(AsOrdinaryUser, WithImages):
    def saved(self, images, extra=()):
        """As `docker save` wrote before version 25. `images` maps names to layers."""
        files, manifest = {}, []
        for name, layers in images.items():
            config = json.dumps(config_of(layers)).encode()
            entry = {"Config": f"{digest(config)[7:]}.json", "RepoTags": [name], "Layers": []}
            files[entry["Config"]] = config
            for layer in layers:
                first = next((path for path in files if files[path] == layer), None)
                entry["Layers"].append(f"{len(files)}/layer.tar")
                files[entry["Layers"][-1]] = Path("..", first) if first else layer
            manifest.append(entry)
        path = self.make_dir() / "saved:1.tar"
        path.write_bytes(tar_of(files | {"manifest.json": json.dumps(manifest)} | dict(extra)))
        return f"docker-archive:{path}"

    def test_layers_are_plain_gzip_or_zstd_and_apply_in_order(self):
        self.need("zstd")
        for compress in (bytes, quick_gzip, zstd):
            layout, name = self.layout(), compress.__name__
            layers = [*self.layers(), tar_of({"mark": name, "bin/.wh.id": ""})]
            image = layout.publish(layout.manifest(layers, compress=compress))
            self.assertEqual(self.run_image(image, "sh", "-ec", "cat mark; ! test -e bin/id"), name)

    def test_archives_that_skopeo_writes(self):
        self.need("skopeo")
        for kind in ("oci-archive", "docker-archive"):
            name = f"{kind}:{self.dir}/{kind}.tar"
            copy = ["skopeo", "copy", "-q", self.image(kind), f"{name}:app:1"]
            subprocess.run(copy, check=True)
            os.chmod(name.split(":")[1], 0o644)
            for tag in ("", ":app:1"):
                self.assertEqual(self.mark(name + tag), kind)
        self.assertIn("try docker-archive:", self.refusal("oci-archive:docker-archive.tar"))
        self.assertIn("try oci-archive:", self.refusal("docker-archive:oci-archive.tar"))

    def test_an_archive_may_be_compressed_as_a_whole(self):
        for compress in (quick_gzip, zstd):
            saved = self.saved({"app": self.layers(compress.__name__)})
            path = Path(saved.partition(":")[2])
            data = compress(path.read_bytes())
            for damaged, cause in ((data[:-9], "cut short"), (compress(data), "compressed twice")):
                path.write_bytes(damaged)
                self.assertIn(cause, self.refusal(saved))
            path.write_bytes(data)
            self.assertEqual(self.mark(saved), compress.__name__)
            self.assertEqual(self.contents()[2], 0)

    def test_a_tag_chooses_among_several(self):
        layout = self.layout()
        a, b = (layout.manifest(self.layers(text)) for text in "ab")
        image = layout.publish(a=a, b=b)
        self.assertEqual((self.mark(f"{image}:a"), self.mark(f"{image}:b")), ("a", "b"))
        self.assertIn("one of these tags: a b", self.refusal(image))
        self.assertIn("no image with the tag 'c'; it has: a b", self.refusal(f"{image}:c"))
        self.assertEqual(self.mark(layout.publish(a=a, latest=b)), "b")
        saved = self.saved({"x/app:latest": self.layers("c"), "app:2": self.layers("d")})
        self.assertEqual((self.mark(f"{saved}:app"), self.mark(f"{saved}:app:2")), ("c", "d"))
        self.assertIn("x/app:latest app:2", self.refusal(saved))

    def test_an_index_gives_the_image_for_this_platform(self):
        layout = self.layout()

        def entry(system, architecture, **more):
            platform = {"os": system, "architecture": architecture} | more
            return layout.manifest(self.layers(str(platform))) | {"platform": platform}

        others = [entry("linux", "arm64"), entry("windows", "amd64"), entry("unknown", "unknown")]
        newer, ours = entry("linux", "amd64", variant="v4"), entry("linux", "amd64")
        for entries in ([*others, newer, ours], [layout.index(ours, newer, *others)]):
            self.assertEqual(self.mark(layout.publish(*entries)), str(ours["platform"]))
        self.assertIn("no image for linux/amd64", self.refusal(layout.publish(*others)))
        self.assertIn("is for linux/arm64", self.refusal(self.image(architecture="arm64")))

    def test_a_start_reads_no_archive_until_the_source_changes(self):
        self.need("strace")
        saved = self.saved({"app:1": self.layers()})
        self.assertEqual(self.mark(saved), "one\n")
        tracing = ["strace", "-f", "-e", "trace=open,openat,openat2"]
        trace = self.picket("do", "--image", saved, "id", before=tracing).stderr
        self.assertIn("/facts", trace)
        self.assertNotIn("saved:1.tar", trace)
        other = self.saved({"app:1": self.layers("two\n")})
        Path(saved.split(":", 1)[1]).write_bytes(Path(other.split(":", 1)[1]).read_bytes())
        self.assertEqual(self.mark(saved), "two\n")
        self.assertEqual(self.contents(), (1, 1, 0))

    def test_a_damaged_or_missing_part_is_named(self):
        for part in ("manifest", "config", "layer"):
            layout = self.layout()
            manifest = layout.manifest(self.layers(), compress=quick_gzip)
            image = layout.publish(manifest)
            entry = {"manifest": manifest, "config": layout.config, "layer": layout.layers[1]}[part]
            path = layout.path_of(entry)
            whole = path.read_bytes()
            for damaged in (whole[:-9], whole[:20] + b"~" + whole[21:], b""):
                path.write_bytes(damaged)
                self.assertIn("digest", self.refusal(image))
            path.unlink()
            self.assertIn("No such file", self.refusal(image))
            os.mkfifo(path)
            self.assertIn("not a regular file", self.refusal(image))

    def test_a_config_vouches_for_its_layers(self):
        layout = self.layout()
        for layers, cause in ((self.layers("forged"), "digest"), ([base_layer()], "number of")):
            image = layout.publish(layout.manifest(layers, config_of(self.layers())))
            self.assertIn(cause, self.refusal(image))
        name = f"{digest(json.dumps(config_of(self.layers())).encode())[7:]}.json"
        forged = {name: json.dumps(config_of(self.layers(), User="app"))}
        self.assertIn("digest", self.refusal(self.saved({"a": self.layers()}, forged)))

    def test_a_layer_that_changes_after_its_digest_was_checked_is_refused(self):
        layout = self.layout()
        layer = tar_of({"first": bytes(1 << 20), "long": bytes(48 << 20), "mark": "honest"})
        image = layout.publish(layout.manifest([layer, base_layer()]))
        process = self.start("cat", "/mark", flags=["--image", image], env=self.env)
        with layout.path_of(layout.layers[0]).open("r+b") as blob:
            blob.seek(layer.rindex(b"honest"))
            while process.poll() is None and not any(self.store.glob("*/*/3")):
                pass
            blob.write(b"forged")
        # The change may have come too late to be read.
        outcome = process.communicate()[0], process.returncode
        self.assertIn(outcome, (("", 125), ("honest", 0)))

    def test_an_image_chooses_no_host_path(self):
        layout = self.layout()
        manifest = layout.manifest(self.layers())
        outside = self.dir / "outside"
        layout.path_of(manifest).rename(outside)
        for text in (f"sha256:../../../..{outside}", f"../..:{'0' * 64}", "sha256:" + "A" * 64):
            self.assertIn("not a SHA-256", self.refusal(layout.publish({"digest": text})))
        layout.path_of(manifest).symlink_to(outside)
        self.assertIn("symlink", self.refusal(layout.publish(manifest)))
        for target in (str(outside), "link", "loop"):
            files = {"manifest.json": json.dumps([{"Config": target, "Layers": []}])}
            saved = self.saved({}, files | {"link": outside, "loop": Path("loop")})
            self.assertIn("the archive has no such file", self.refusal(saved))
        (self.dir / "link").symlink_to(layout.path)
        self.assertIn("the symlink", self.refusal("oci:link"))

    def test_documents_past_the_limits_or_of_the_wrong_form_are_refused(self):
        layout = self.layout()
        configs = {
            "at most 4 MiB": config_of([], User="x" * (4 << 20)),
            "more than 100000 values": config_of([], Other=[{}] * 100000),
            "more than 4096 items": config_of([], Env=["A=1"] * 4097),
            "must be of type array": config_of([], Cmd="sh"),
            "holds a NUL": config_of([], Cmd=["sh\0size=1"]),
            "rootfs is missing": {"os": "linux"},
            "not JSON": b"[" * 9999,
        }
        for cause, config in configs.items():
            self.assertIn(cause, self.refusal(layout.publish(layout.manifest([], config))))
        self.assertIn("more than 256", self.refusal(layout.publish(layout.manifest([b""] * 257))))
        layers = self.layers() + [tar_of({})] * 254
        entry = layout.manifest(layers, Env=[f"A{n}=1" for n in range(4096)])
        for _ in range(7):
            entry = layout.index(entry)
        self.assertEqual(self.mark(layout.publish(entry)), "one\n")
        self.assertIn("nest more than 8", self.refusal(layout.publish(layout.index(entry))))

    def test_mistaken_names_are_explained(self):
        mistakes = {"./app": "oci:DIR", "app.tar": "oci:DIR", "": "no image's name"}
        mistakes |= {"oci:absent": "No such file", "oci:.": "index.json", "oci:~/x": "$HOME"}
        for text, cause in (mistakes | {"oci-archive:.": "takes a directory"}).items():
            self.assertIn(cause, self.refusal(text))
        path = self.make_dir()  # which has no skopeo
        before = [*self.picket_command()[:-1], "env", f"PATH={path}", self.binary]
        command = [*before, "image", "pull", "registry.example/app"]
        result = subprocess.run(command, env=self.env, capture_output=True, text=True)
        self.assertIn("install skopeo", result.stderr)
