"""--keep and --layer."""

import io
import json
import os
import random
import subprocess
import tarfile
from pathlib import Path

from harness import AsOrdinaryUser, SandboxTest

DESCRIBE = """find . ~ -mindepth 1 \\( -type d -printf '%p %m %U\\n' \\) \
    -o -printf '%p %y %m %U %s %n %l %Ts\\n' | sort | cat -v
    find . ~ -type f -size -9M -exec md5sum {} + |
    sort | cat -v"""
HOME = ["--env", "HOME=/home/someone"]


class WithLayers(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.layers = self.make_dir()

    def keep(self, name, script, *below):
        flags = [*HOME, *self.on(*below), "--keep", self.layers / name]
        return self.shell(script, flags=flags)

    def on(self, *names):
        return [f"--layer={self.layers / name}" for name in names]

    def names_in(self, name):
        with tarfile.open(self.layers / name / "layer.tar") as archive:
            return sorted(path.removeprefix(str(self.dir)[1:] + "/") for path in archive.getnames())


class Keeping(WithLayers):
    def setUp(self):
        super().setUp()
        script = """mkdir -p old/deep moved/deep remade to-file real; ln -s real to-directory
            for f in same changed gone mode old/deep/a moved/deep/b remade/c real/d; do
            echo $f >$f; done"""
        self.shell(script, flags=["--rw", "."])

    def assert_replayed(self, name, script, *below):
        before = self.shell(DESCRIBE, flags=HOME)
        seen = self.keep(name, f"{script}\n{DESCRIBE}", *below)
        replay = self.do("bash", "-c", DESCRIBE, flags=HOME + self.on(*below, name))
        self.assertEqual((replay.stdout, replay.stderr), (seen, ""), script)
        self.assertEqual(self.shell(DESCRIBE, flags=HOME), before)

    def test_a_layer_is_an_oci_changeset_of_only_what_changed(self):
        script = """cat same >/tmp/x; touch /run/lock/x /var/tmp/x ~/new; echo more >>old/deep/a
            rm gone; rm -r remade; mkdir remade; touch brief; rm brief"""
        self.keep("a", script)
        expected = [".wh.gone", "home/someone/new", "old/deep/a", "remade", "remade/.wh..wh..opq"]
        self.assertEqual(self.names_in("a"), expected)
        manifest = json.loads((self.layers / "a/layer.json").read_text())
        self.assertEqual(manifest["version"], 1)
        self.assertEqual(manifest["size"], (self.layers / "a/layer.tar").stat().st_size)

    def test_every_kind_of_change_comes_back(self):
        long = "/".join(["n" * 200] * 6)
        script = f"""echo more >>changed; rm gone; chmod 4711 mode; mv moved renamed
            rm -r remade old; mkdir remade; echo new >remade/e; rmdir to-file; echo x >to-file
            rm to-directory; mkdir to-directory; mkdir -p {long}; ln -s {long} long-link
            echo one >{long}/first; ln {long}/first second; mkfifo pipe; touch -d 2001-02-03 empty
            echo x >$'odd\\n\\xff name'; truncate -s 20G sparse; echo end >>sparse
            mkdir -m 700 ~/.local; head -c 3M /dev/urandom >~/.local/big"""
        self.assert_replayed("a", script)
        self.assertLess((self.layers / "a/layer.tar").stat().st_blocks, 20000)
        self.assertEqual(self.shell("tail -c4 sparse", flags=self.on("a")), "end\n")

    def test_times_keep_their_nanoseconds(self):
        script = "touch -d @1.000000002 same new; touch -hd @-3.25 to-directory old"
        self.keep("a", script)
        seen = self.shell("stat -c %.9Y same new to-directory old", flags=self.on("a"))
        self.assertEqual(seen.split(), ["1.000000002"] * 2 + ["-3.250000000"] * 2)

    def test_extended_attributes_come_back(self):
        code = """import os
os.setxattr("same", "user.a=%3D", b"\\0\\n" * 30000); os.setxattr("old", "user.empty", b"")"""
        self.keep("a", f"python3 -c '{code}'")
        self.keep("b", "echo more >>same", "a")
        code = """import os
assert os.getxattr("same", "user.a=%3D") == b"\\0\\n" * 30000; print(os.listxattr("old"))"""
        self.assertEqual(
            self.output("python3", "-c", code, flags=self.on("a", "b")), "['user.empty']\n"
        )

    def test_every_name_of_a_changed_file_comes_back(self):
        self.shell("ln changed old/deep/second; ln changed real/third", flags=["--rw", "."])
        self.assert_replayed("a", "echo more >>changed; ln same moved/new; ln gone x; ln x y")
        self.assertIn("old/deep/second", self.names_in("a"))
        self.assert_replayed("b", "echo again >>real/third; chmod 600 y", "a")
        self.assert_replayed("c", "echo last >>changed; rm changed")

    def test_holes_come_back_and_other_tools_read_them(self):
        script = (
            "truncate -s 1T sparse; echo x | dd of=sparse bs=1G seek=7 conv=notrunc status=none"
        )
        self.keep("a", script)
        self.assertLess((self.layers / "a/layer.tar").stat().st_size, 1 << 20)
        out = self.make_dir()
        subprocess.run(["tar", "-xf", self.layers / "a/layer.tar", "-C", out], check=True)
        code = """import os, sys
f = os.open(sys.argv[1], 0); at = os.lseek(f, 0, os.SEEK_DATA)
print(at >> 30, os.pread(f, 2, at), os.fstat(f).st_size >> 40, os.fstat(f).st_blocks < 999)"""
        expected = "7 b'x\\n' 1 True\n"
        self.assertEqual(self.output("python3", "-c", code, "sparse", flags=self.on("a")), expected)
        command = ["python3", "-c", code, f"{out}{self.dir}/sparse"]
        self.assertEqual(subprocess.check_output(command, text=True), expected)

    def test_a_layer_records_its_base(self):
        self.keep("a", "touch one")
        self.keep("b", "touch two", "a")
        below = {
            "path": str(self.layers / "a"),
            "size": (self.layers / "a/layer.tar").stat().st_size,
        }
        base = json.loads((self.layers / "b/layer.json").read_text())["base"]
        self.assertEqual(base, {"image": None, "rootfs": None, "layers": [below]})

    def test_layers_stack_and_each_holds_only_its_own_changes(self):
        self.keep("a", "mkdir -p lib/sub; cp /bin/echo lib; touch lib/{x,y,sub/z}; rm gone")
        self.assert_replayed("b", "lib/echo run >lib/x; rm lib/y; echo back >gone", "a")
        self.assertEqual(self.names_in("b"), ["gone", "lib/.wh.y", "lib/x"])
        self.assert_replayed("c", "mv lib old/lib; mkdir lib; chmod 700 old", "a", "b")

    def test_random_changes_come_back(self):
        dice = random.Random(8)
        names = ["same", "old", "old/deep", "old/deep/a", "moved", "moved/deep", "new", "new/x"]
        forms = ["mv -T {} {}", "mv -T {} {}", "rm -r {}", "mkdir -p {}", "echo $RANDOM >>{}"]
        forms += ["chmod u=rwx,go= {}", "cp -aT {} {}", "ln -s nowhere/{} {}"]
        for layer in range(6):
            steps = [dice.choice(forms).format(*dice.sample(names, 2)) for _ in range(12)]
            script = "{ " + " || :; ".join(steps) + " || :; } 2>/dev/null"
            self.assert_replayed(str(layer), script, *map(str, range(layer)))

    def test_the_system_directories_are_kept_too(self):
        script = "cp /bin/echo /usr/bin/tool; rm /usr/bin/yes; mkdir /var/new; chown 7:8 /var/new"
        self.shell(script, flags=["-u", "0", "--keep", self.layers / "made/a"])
        script = "tool ran; test ! -e /usr/bin/yes; stat -c %u:%g /var/new"
        self.assertEqual(self.shell(script, flags=self.on("made/a"), cwd="/"), "ran\n7:8\n")

    def test_a_program_that_fails_or_times_out_is_kept_all_the_same(self):
        flags = ["--timeout", "2", "--keep", self.layers / "a"]
        self.assertEqual(self.do("sh", "-c", ">new; sleep 99", flags=flags).returncode, 124)
        self.assertEqual(self.names_in("a"), ["new"])

    def test_a_layer_is_never_overwritten_but_an_unfinished_one_is(self):
        flags = ["--keep", self.layers / "a"]
        self.assertEqual(self.do("no-such-command", flags=flags).returncode, 127)
        process = self.start_script("echo ready; sleep 99", flags=flags)
        self.assertIn("another sandbox", self.do("true", flags=flags).stderr)
        process.kill()
        process.communicate()
        self.assertIn("no layer is there", self.do("true", flags=self.on("a")).stderr)
        self.keep("a", "touch new")
        self.assertIn("holds a layer already", self.do("true", flags=flags).stderr)
        self.assertEqual(self.names_in("a"), ["new"])

    def test_a_failure_to_save_is_an_error(self):
        script = "yes | head -c 20K | tee a b >c; echo ready; cat"
        process = self.start_script(script, flags=["--keep", self.layers / "a"])
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            if Path(f"/proc/{child}/comm").read_text() == "picket-sentry\n":
                owner = Path(f"/proc/{child}").stat()
                ids = {"user": owner.st_uid, "group": owner.st_gid}
                subprocess.run(["prlimit", f"--pid={child}", "--fsize=50000"], check=True, **ids)
        errors = process.communicate()[1]
        self.assertEqual((process.returncode, os.listdir(self.layers / "a")), (125, []))
        self.assertIn("no layer was saved", errors)

    def test_the_guest_cannot_reach_a_layer_or_forge_a_whiteout(self):
        script = "touch ~/.wh.x ~/real; echo forged >a/layer.json; mv a b"
        result = self.do("sh", "-c", script, flags=[*HOME, "--rw", ".", "--keep", "a"])
        self.assertIn("cannot hold the name /home/someone/.wh.x", result.stderr)
        self.assertEqual(self.shell("ls -A ~", flags=[*HOME, "--layer", "a"]), "real\n")


class Hostile(WithLayers):
    def make_layer(self, archive, **manifest):
        (self.layers / "a").mkdir(exist_ok=True)
        (self.layers / "a/layer.tar").write_bytes(archive)
        manifest = {"version": 1, "size": len(archive)} | manifest
        (self.layers / "a/layer.json").write_text(json.dumps(manifest))

    def archive(self, *entries, form=tarfile.GNU_FORMAT):
        """Each entry is a path, or that with a type and a target."""
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w", format=form) as archive:
            for entry in entries:
                info = tarfile.TarInfo(entry if isinstance(entry, str) else entry[0])
                if isinstance(entry, str):
                    info.size = 8
                else:
                    info.type, info.linkname = entry[1:]
                archive.addfile(info, io.BytesIO(b"planted\n"))
        return data.getvalue()

    def test_nothing_in_a_layer_reaches_the_host(self):
        shared, outside = self.make_dir(), self.make_dir()
        for top in (shared, outside):
            self.make_file(top / "canary", "the canary\n")
        entries = [("way", tarfile.SYMTYPE, str(shared)), (str(shared), tarfile.DIRTYPE, "")]
        for top in (shared, outside, "way", f"../../..{shared}"):
            entries += [
                f"{top}/{name}" for name in ("canary", "new/x", ".wh.canary", ".wh..wh..opq")
            ]
        entries += [
            ("hard", tarfile.LNKTYPE, f"{shared}/canary"),
            "hard",
            ".wh..wh..opq",
            ".wh.usr",
        ]
        self.make_layer(self.archive(*entries, "fine"))
        result = self.do("cat", "/fine", "/way/canary", flags=["--rw", shared, *self.on("a")])
        self.assertEqual(result.stdout, "planted\nthe canary\n")
        self.assertIn("left out", result.stderr)
        for top in (shared, outside):
            self.assertEqual({path.read_text() for path in top.iterdir()}, {"the canary\n"})
            self.assertEqual(top.stat().st_mode & 0o777, 0o755)

    def assert_refused(self, message):
        result = self.do("true", flags=self.on("a"))
        self.assertEqual(result.returncode, 125, message)
        self.assertRegex(result.stderr, rf"\Apicket: .*{self.layers}/a.*{message}.*\n\Z")

    def test_a_bad_layer_is_named_with_its_fault(self):
        good = self.archive("one", "two")
        self.make_layer(good, version=2)
        self.assert_refused("another version")
        self.make_layer(good, size=1)
        self.assert_refused("was saved with 1")
        archives = [b"", good[:1030], good[:1536], b"\x1f\x8b" + good[2:], self.archive("n" * 5000)]
        archives += [self.archive("x/.wh..")]
        for archive in archives:
            self.make_layer(archive)
            self.assert_refused("damaged")
        (self.layers / "a/layer.tar").unlink()
        (self.layers / "a/layer.tar").symlink_to("/etc/passwd")
        self.assert_refused("not a regular file")
        Path(self.layers / "a/layer.json").write_text("{")
        self.assert_refused("not JSON")

    def test_damaged_headers_never_break_the_sentry(self):
        dice = random.Random(3)
        entries = ["d/" + "n" * 150, ("d/link", tarfile.SYMTYPE, "t" * 150), "d/.wh.x"]
        good = self.archive(*entries, ("d/hard", tarfile.LNKTYPE, entries[0]))
        headers = [at for at in range(0, len(good), 512) if good[at + 257 : at + 262] == b"ustar"]
        for _ in range(60):
            data, at = bytearray(good), dice.choice(headers)
            data[at + dice.choice([0, 1, *range(100, 160), 329, 337])] = dice.choice(
                b"\0\x80\xff/.1267KL"
            )
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 156] = b"%07o\0" % sum(data[at : at + 512])
            self.make_layer(data)
            result = self.do("sh", "-c", "ls -lR /d; exit 0", flags=self.on("a"), errors="replace")
            self.assertTrue(result.returncode == 0 or "damaged" in result.stderr, result.stderr)


class KeepingWithoutRoot(AsOrdinaryUser, Keeping):
    pass
