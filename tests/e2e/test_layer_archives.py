"""What --layer makes of archives, and the store that it unpacks them into."""

import gzip
import io
import json
import os
import random
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

from harness import ENV, AsOrdinaryUser, SandboxTest, wait_until
from images import Layout, base_layer

# The name, type, mode, owner, links, target and time of each file, and then its contents.
DESCRIBE = """cd $0; find . -mindepth 1 -printf '%p %y %m %U:%G %l %T@\\n' | sort | cat -v
    find . -type f -printf '%p %n %s\\n' | sort | cat -v; find . -type f -exec md5sum {} + |
    sort | cat -v"""


def entry(path, data=b"", **fields):
    info = tarfile.TarInfo(path)
    info.size = len(data)
    for name, value in fields.items():
        setattr(info, name, value)
    return info, io.BytesIO(data)


def directory(path, **fields):
    return entry(path, **{"type": tarfile.DIRTYPE, "mode": 0o755} | fields)


def symlink(path, target):
    return entry(path, type=tarfile.SYMTYPE, linkname=target)


def archive(*entries, **options):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", **options) as tar:
        for info, contents in entries:
            tar.addfile(info, contents)
    return data.getvalue()


class WithArchives(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.data = self.make_dir()
        self.store = self.data / "picket/store/layers-v1"
        self.env = ENV | {"XDG_DATA_HOME": str(self.data)}

    def do(self, *argv, **options):
        return super().do(*argv, **{"env": self.env} | options)

    def layer(self, data):
        path = self.make_dir()
        (path / "layer.tar").write_bytes(data)
        (path / "layer.json").write_text(json.dumps({"version": 1, "size": len(data)}))
        return f"--layer={path}"

    def seen(self, script, *archives, flags=()):
        flags = ["--quiet", "--user=0", *flags, *map(self.layer, archives)]
        result = self.do("bash", "-euc", script, flags=flags)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def assert_refused(self, data, message):
        result = self.do("true", flags=[self.layer(data)])
        self.assertEqual(result.returncode, 125, message)
        self.assertRegex(result.stderr, rf"\Apicket: .*--layer .*{message}.*\n\Z")
        self.assertEqual(list(self.store.glob("drafts/*")), [])


class Dialects(WithArchives):
    def test_each_form_of_gnu_tar_gives_the_same_tree(self):
        script = """mkdir -p t/empty t/a/b; cd t; seq 9000 >a/b/big; echo hi >small; ln small a/hard
            ln -s a/b link; : >nothing; chmod 751 a; touch -d '2020-02-03 04:05:06.789' small
            truncate -s 9M holes; for i in $(seq 40); do
            echo $i | dd of=holes bs=100K seek=$i conv=notrunc status=none; done"""
        subprocess.run(["bash", "-euc", script], cwd=self.dir, check=True)
        forms = ["-Hv7", "-Hustar", "-Hgnu -S", "-Holdgnu -Vlabel", "-Hgnu -G", "-Hpax"]
        forms += [f"-Hpax -S --sparse-version={version}" for version in ("0.0", "0.1", "1.0")]
        for form in forms:
            with self.subTest(form):
                data = subprocess.check_output(["tar", "-c", *form.split(), "t"], cwd=self.dir)
                copy = self.make_dir()
                subprocess.run(["tar", "-xp"], input=data, cwd=copy, check=True)
                expected = subprocess.check_output(["bash", "-c", DESCRIBE, copy / "t"], env=ENV)
                script = DESCRIBE.replace("$0", "/t") + "; test $(stat -c %b holes) -lt 1000"
                self.assertEqual(self.seen(script, data), expected.decode())

    def test_long_names_large_numbers_and_early_times(self):
        long = "/".join(["é" * 100] * 5)
        for form, time in ((tarfile.GNU_FORMAT, -86400), (tarfile.PAX_FORMAT, -86400.25)):
            data = archive(
                entry(long, b"far\n", uid=4_000_000_000, gid=3_000_000, mode=0o6755, mtime=time),
                symlink("link", long),
                entry("device", type=tarfile.CHRTYPE, devmajor=1, devminor=3, mtime=1 << 34),
                format=form,
            )
            script = "cat /link; stat -Lc '%u %g %a %.2Y' /link; stat -c '%F %t:%T %Y' /device"
            expected = f"far\n4000000000 3000000 6755 {time:.2f}\n"
            expected += f"character special file 1:3 {1 << 34}\n"
            self.assertEqual(self.seen(script, data), expected)

    def test_global_records_and_a_missing_end(self):
        data = archive(entry("f", b"end"), pax_headers={"uid": "7", "comment": "git's"})
        self.assertEqual(self.seen("stat -c %u /f; cat /f", data.rstrip(b"\0")), "7\nend")

    def test_gzip_and_zstd_in_several_frames(self):
        self.need("zstd")
        text = random.Random(1).randbytes(300_000).hex()
        data = archive(entry("f", text.encode()))
        halves = data[:200_001], data[200_001:]
        frames = b"".join(subprocess.check_output(["zstd"], input=half) for half in halves)
        skippable = struct.pack("<II", 0x184D2A50, 3) + b"abc"
        members = b"".join(map(gzip.compress, halves))
        for packed in (members + bytes(100), skippable + frames):
            self.assertEqual(self.seen("cat /f", packed), text)
        for packed in (members, frames):
            self.assert_refused(packed[:-3], "cut short")
            self.assert_refused(packed[:-6] + b"\xff" * 6, "damaged")

    def test_extended_attributes_capabilities_and_access_control_lists(self):
        capability = struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0)
        records = {
            "SCHILY.xattr.user.a%3Db": "\0\n=",
            "SCHILY.xattr.security.capability": capability.decode(),
            "SCHILY.acl.access": "user::rw-,group::r--,other::---,user:bo:r--:70,mask::r--",
        }
        data = archive(entry("f", mode=0o640, pax_headers=records))
        parts = [(1, 6, -1), (2, 4, 70), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *part) for part in parts)
        expected = {"security.capability": capability, "system.posix_acl_access": acl}
        expected["user.a%3Db"] = b"\0\n="
        kept = self.make_dir()
        script = """python3 -c 'import os; print(os.getxattr("/f", "user.a=b"))'; mv /f /g"""
        self.assertEqual(self.seen(script, data, flags=["--keep", kept]), "b'\\x00\\n='\n")
        with tarfile.open(kept / "layer.tar") as tar:
            found = tar.getmember("g").pax_headers
        self.assertEqual(
            {name: os.fsencode(value) for name, value in found.items()},
            {f"SCHILY.xattr.{name}": value for name, value in expected.items()},
        )

    def test_access_control_lists_are_obeyed(self):
        denial = {"SCHILY.acl.access": "user::rwx,user:70:---,group::r-x,mask::r-x,other::r-x"}
        file = entry("f", b"read\n", mode=0o755, pax_headers=denial)
        layer = self.layer(archive(file, directory("d", pax_headers=denial)))
        for user, seen in (("70", ""), ("71", "read\nentered\n")):
            result = self.do("sh", "-c", "cat /f; cd /d && echo entered", flags=["-u", user, layer])
            self.assertEqual(result.stdout, seen)

    def test_what_is_left_out_is_told_at_every_use(self):
        layer = self.layer(archive(entry("h", type=tarfile.LNKTYPE, linkname="absent")))
        for _ in range(2):
            self.assertIn("left out h: it is a hard link", self.do("true", flags=[layer]).stderr)

    def test_what_passes_a_limit_is_refused_at_once(self):
        huge = entry("bomb")[0]
        huge.size = 300 << 30
        self.assert_refused(gzip.compress(huge.tobuf()), "too large: the limit is 256 GiB")
        self.assert_refused(huge.tobuf(), "cut short")
        self.assert_refused(archive(entry("n" * 256)), "too long")
        deep = archive(symlink("l", "d/" * 2000), entry("l/" + "d/" * 100 + "f"))
        self.assert_refused(deep, "too deep")
        chain = [symlink(f"l{i}", "./" * 2000 + f"l{i + 1}") for i in range(39)]
        winding = archive(*chain, *(entry("l0/f") for _ in range(500)))
        self.assert_refused(winding, "too many paths lead through symlinks")
        records = {"GNU.sparse.size": "9", "GNU.sparse.map": "8,2"}
        self.assert_refused(archive(entry("f", b"ab", pax_headers=records)), "sparse")
        self.assert_refused(b"BZh9" + bytes(2000), "no tar archive")


class Stacking(WithArchives):
    def test_whiteouts_remove_only_what_lies_below(self):
        low = archive(*(entry(f"t/{path}") for path in ("a/old", "b/old", "c/old", "d", "e")))
        high = archive(
            *(entry(f"t/{path}") for path in ("a/new", "a/.wh..wh..opq", "b/new", ".wh.b")),
            *(entry(f"t/{path}") for path in (".wh.c", "d", ".wh.d", ".wh.e", ".wh.absent")),
        )
        expected = ". ./a ./a/new ./b ./b/new ./d\n"
        self.assertEqual(self.seen("cd /t; echo $(find . | sort)", low, high), expected)

    def test_layers_and_an_image_of_them_agree_with_a_model(self):
        dice = random.Random(5)
        for _ in range(6):
            model, archives = {}, []
            for number in range(4):
                paths = {"/".join(dice.choices("abc", k=dice.randint(1, 3))) for _ in range(9)}
                gone = {f"t/{path}" for path in dice.sample(sorted(paths), 2)}
                emptied = f"t/{dice.choice('abc')}"
                files = {f"t/{path}/{dice.choice('fg')}" for path in sorted(paths)[::2]}
                removed = tuple(f"{path}/" for path in (*gone, emptied))
                model = {path: text for path, text in model.items() if not path.startswith(removed)}
                model |= dict.fromkeys(files, f"{number}\n")
                entries = [entry(path, model[path].encode()) for path in sorted(files)]
                entries += [entry("/.wh.".join(path.rsplit("/", 1))) for path in sorted(gone)]
                entries += [entry(f"{emptied}/.wh..wh..opq")]
                dice.shuffle(entries)
                archives.append(archive(*entries))
            script = """for f in /t/*/[fg] /t/*/*/[fg] /t/*/*/*/[fg]; do
                if test -f $f; then printf '%s ' $f; cat $f; fi; done"""
            expected = sorted(f"/{path} {text}" for path, text in model.items())
            self.assertEqual(sorted(self.seen(script, *archives).splitlines(True)), expected)
            layout = Layout(self.make_dir())
            image = layout.publish(layout.manifest([base_layer(), *archives]))
            seen = self.output("sh", "-c", script, flags=["--image", image])
            self.assertEqual(sorted(seen.splitlines(True)), expected)

    def test_an_images_layer_reaches_through_links_to_those_below(self):
        low = archive(entry("usr/x/f", b"low\n"), symlink("x", "usr/x"), symlink("up", "../../x"))
        link = entry("h", type=tarfile.LNKTYPE, linkname="x/f")
        high = archive(link, entry("x/.wh.f"), entry("up/g", b"high\n"))
        layout = Layout(self.make_dir())
        image = layout.publish(layout.manifest([base_layer(), low, high]))
        top = self.layer(archive(entry("x/top", b"top\n")))
        seen = self.output("sh", "-c", "cat /h /usr/x/*", flags=["--image", image, top])
        self.assertEqual(seen, "low\nhigh\ntop\n")

    def test_a_directory_that_is_not_listed_keeps_its_attributes(self):
        low, high = archive(directory("t", mode=0o700, uid=5)), archive(entry("t/f"))
        self.assertEqual(self.seen("stat -c '%a %u' /t", low, high), "700 5\n")
        flags = ["--user=9", "--env=HOME=/home/nine", self.layer(archive(entry("home/nine/f")))]
        self.assertEqual(self.shell("touch ~/g; stat -c %u ~ ~/f", flags=flags), "9\n0\n")

    def test_a_merged_directory_is_one_directory(self):
        for number in range(700):
            (self.dir / f"host{number}").touch()
        (self.dir / "both").mkdir()
        names = ["both/f", ".wh.host3", "host4", *(f"layer{number}" for number in range(700))]
        data = archive(*(entry(f"{self.dir}/{name}") for name in names))
        code = """import os
all = list(os.scandir()); assert len(all) == len({each.name for each in all}) == 1400
assert all == [each for each in all if each.inode() == each.stat().st_ino]
assert {each.stat().st_dev for each in all} == {os.stat(".").st_dev}
assert len({each.inode() for each in all}) == 1400"""
        self.seen(f"python3 -c '{code}'; rm -r ./*; test -z $(ls -A)", data, data)

    def test_a_symlink_in_the_root_is_followed(self):
        if not os.path.islink("/bin"):
            self.skipTest("/bin is no symlink here")
        low = archive(entry("bin/one", b"low\n"), entry("bin/two", b"low\n"))
        high = archive(entry("usr/bin/two", b"high\n"))
        script = "test -L /bin; cat /usr/bin/one /bin/two; ls /bin/ | grep -cx 'one\\|two\\|ls'"
        self.assertEqual(self.seen(script, low, high), "low\nhigh\n3\n")

    def test_a_layer_cannot_move_a_mount(self):
        shared = self.make_dir()
        (shared / "mine").touch()
        data = archive(symlink("proc", "usr"), entry("dev"), symlink("in", "/etc"))
        flags = [f"--ro={shared}:/in/here", self.layer(data)]
        script = "test -e /proc/self -a -c /dev/null -a ! -e /etc/here && ls /in/here"
        result = self.do("sh", "-c", script, flags=flags)
        self.assertEqual(result.stdout, "mine\n")
        self.assertIn("left out", result.stderr)

    def test_a_layer_of_the_first_release_opens_whole(self):
        sample = Path(__file__).with_name("layer-416f9a2")
        layer = self.layer(gzip.decompress((sample / "layer.tar.gz").read_bytes()))
        shutil.copy(sample / "layer.json", layer.removeprefix("--layer="))
        script = DESCRIBE.replace("%T@", "%Ts") + "; test ! -e /usr/bin/yes"
        seen = self.output("bash", "-ec", script, "/sample", flags=["--user=0", layer])
        self.assertEqual(seen, (sample / "seen.txt").read_text())


class Store(WithArchives):
    def trees(self):
        return list(self.store.glob("trees/*"))

    def test_it_is_unpacked_once_and_only_read(self):
        layer = self.layer(archive(entry("f", b"one")))
        path = Path(layer.removeprefix("--layer="))
        path.chmod(0o555)
        starts = [self.start("cat", "/f", flags=[layer], env=self.env) for _ in range(4)]
        self.assertEqual([start.communicate() for start in starts], [("one", "")] * 4)
        (first,) = self.trees()
        made = (first / "index").stat().st_ctime_ns
        self.assertEqual(self.output("cat", "/f", flags=[layer]), "one")
        self.assertEqual((first / "index").stat().st_ctime_ns, made)
        self.assertEqual(sorted(os.listdir(path)), ["layer.json", "layer.tar"])
        path.chmod(0o755)

        copy = shutil.copytree(path, self.make_dir() / "copy")
        (path / "layer.tar").write_bytes(archive(entry("f", b"two")))
        self.assertEqual(self.output("cat", "/f", flags=[layer]), "two")
        self.assertEqual(self.output("cat", "/f", flags=["--layer", copy]), "one")
        self.assertEqual(len(self.trees()), 2)
        self.assertNotIn(first, self.trees())

    def test_it_needs_no_home(self):
        self.env = ENV | {"HOME": "/proc/none"}
        self.assertEqual(self.seen("cat /f", archive(entry("f", b"here"))), "here")

    def test_it_needs_no_writable_var_tmp_either(self):
        if os.geteuid() != 0:
            self.skipTest("only root can make /var/tmp read-only")
        script = """exec 9<"$(command -v "$1")"; shift  # the build may lie there
            mount -t tmpfs -o ro tmpfs /var/tmp; exec /dev/fd/9 "$@" """
        command = self.command("cat", "/f", flags=[self.layer(archive(entry("f", b"here")))])
        self.addCleanup(shutil.rmtree, f"/tmp/picket-layers-v1-{self.uid}", ignore_errors=True)
        command = ["unshare", "-m", "sh", "-ec", script, "-", *command]
        env = ENV | {"HOME": "/proc/none"}
        result = subprocess.run(command, cwd=self.dir, env=env, capture_output=True)
        self.assertEqual(result.stdout, b"here", result.stderr)

    def test_the_cleaning_of_old_temporary_files_leaves_it_whole(self):
        self.need("systemd-tmpfiles")
        flags = [self.layer(archive(entry("f", b"x" * 100000)))]
        self.output("true", flags=flags)
        (self.store / "old").touch()
        rule = f"e {self.data} - - - 0".encode()
        subprocess.run(["systemd-tmpfiles", "--clean", "-"], input=rule, check=True)
        self.assertFalse((self.store / "old").exists())
        (tree,) = self.trees()
        self.assertEqual(sorted(os.listdir(tree)), ["3", "facts", "index"])
        self.assertEqual(self.output("cat", "/f", flags=flags), "x" * 100000)

    def test_a_mapping_shows_no_other_file(self):
        secrets = [entry(f"secret{size}", b"SECRET" * size, mode=0o600) for size in (1, 20000)]
        replaced = [entry(f"file{size}", b"ERASED" * size) for size in (1, 20000)]
        public = [entry(f"file{size}", b"public" * size) for size in (1, 20000)]
        layer = self.layer(archive(*secrets, *replaced, *public))
        code = """import mmap
files = [open(f"/file{size}") for size in (1, 20000)]
maps = [mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) for file in files]
assert [each[:6] for each in maps] == [b"public"] * 2
print("ready", flush=True); input()"""
        self.start_script(f"python3 -c '{code}'", flags=[layer], env=self.env)
        (tree,) = self.trees()
        files = {path.stat().st_ino: path.read_bytes() for path in tree.iterdir()}
        self.assertFalse(any(b"ERASED" in data for data in files.values()))
        mapped = set()
        for maps in Path("/proc").glob("[0-9]*/maps"):
            try:
                lines = maps.read_text().splitlines()
            except OSError:
                continue
            mapped |= {files[int(line.split()[4])] for line in lines if tree.name in line}
        self.assertEqual(mapped, {b"public" * 20000})

    def test_the_unpacker_is_confined_and_ends_with_picket(self):
        endless = entry("zeros")[0]
        endless.size = 64 << 30
        data = gzip.compress(endless.tobuf()) + gzip.compress(bytes(16 << 20)) * 1000
        process = self.start("true", flags=[self.layer(data)], env=self.env)
        wait_until(lambda: list(self.store.glob("drafts/*/3")), "it writes")
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        child = Path("/proc", children.read_text().strip())
        status = (child / "status").read_text()
        self.assertRegex(status, r"CapPrm:\t0+\n(.*\n)*NoNewPrivs:\t1\n(.*\n)*Seccomp:\t2")
        self.assertNotIn("Uid:\t0", status)
        self.assertEqual(os.listdir(child / "root"), [])
        self.assertFalse(any(path.is_dir() for path in (child / "fd").iterdir()))
        process.kill()
        wait_until(lambda: not (child / "root").exists(), "it ends")
        process.wait()
        self.assertEqual(self.seen("cat /f", archive(entry("f", b"next"))), "next")
        self.assertEqual(list(self.store.glob("drafts/*")), [])

    def test_a_hostile_index_gives_errors(self):
        layer = self.layer(archive(entry("t/d/e/f", b"x" * 99000), symlink("t/l", "d")))
        self.output("true", flags=[layer])
        index = self.trees()[0] / "index"
        good = index.read_bytes()
        # The entry for e, which is node 5, leads to its own directory instead.
        index.write_bytes(good.replace(b"\5\0\0\0\0\x40\1\0", b"\3\0\0\0\0\x40\1\0"))
        self.assertIn("Input/output error", self.do("stat", "/t/d/e", flags=[layer]).stderr)
        index.write_bytes(good)
        index.with_name("3").write_text("shorter")
        self.assertIn("Input/output error", self.do("cat", "/t/l/e/f", flags=[layer]).stderr)
        index.write_bytes(good[:20])
        self.assertIn("is damaged", self.do("true", flags=[layer]).stderr)

    def test_a_full_disk_is_named(self):
        script = f"""mount -t tmpfs -o size=1M none {self.data}; "$@" && exit
            rm -f {self.store}/lock; find {self.store} -type f; "$@" """
        layer = self.layer(archive(entry("f", b"x" * (2 << 20))))
        command = ["unshare", "-m", "sh", "-ec", script, "sh", *self.command("true", flags=[layer])]
        if os.geteuid() != 0:
            self.skipTest("mounting needs root")
        result = subprocess.run(command, cwd=self.dir, env=self.env, capture_output=True, text=True)
        self.assertEqual((result.returncode, result.stdout), (125, ""))
        self.assertRegex(result.stderr, "cannot unpack --layer .*: f: No space left on device")


class StoreWithoutRoot(AsOrdinaryUser, Store):
    pass


class StackingWithoutRoot(AsOrdinaryUser, Stacking):
    pass
