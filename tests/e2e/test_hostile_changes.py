"""What comes out through cp, diff, apply and --review is hostile."""

import ctypes
import errno
import fcntl
import io
import json
import os
import pty
import random
import re
import select
import socket
import stat
import struct
import subprocess
import tarfile
import termios
import threading
import unicodedata

from changes import ChangesTest, tree
from harness import ENV, AsOrdinaryUser, wait_until

END, FILE, REMOVED, BASE, HARD_LINK, FAILED = range(6)
TRICKS = [
    "\x1b[2J",
    "\r",
    "\b",
    "\x9b",
    "\x7f",
    "\u202e",
    "\u2066",
    "\u200b",
    "\u2028",
    "\U000e0041",
]


def item(kind, path, mode=0, data=None, flags=0, ctime=0):
    path = os.fsencode(path)
    head = struct.pack("<4I3Q", kind, flags, mode, len(path), 0, ctime, 0) + path
    return head if data is None else head + struct.pack("<i", len(data)) + data + bytes(4)


def regular(path):
    return item(FILE, path, stat.S_IFREG | 0o6777, b"evil\n")


def directory(path):
    return item(FILE, path, stat.S_IFDIR | 0o755, flags=1)


def symlink(path, target):
    return item(FILE, path, stat.S_IFLNK | 0o777, os.fsencode(target))


def resealed(log):
    """Gives each batch of a change log the hash of what it now holds."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh3.restype = ctypes.c_uint64
    out, (generation,) = log[:40], struct.unpack_from("<Q", log, 16)
    while size := int.from_bytes(log[len(out) : len(out) + 4], "little"):
        records = log[len(out) + 16 :][:size]
        out += struct.pack("<IiQ", size, ~size, xxh3(records, size, generation)) + records
    return out


class Hostile(ChangesTest):
    """`self.outside` lies beside the working directory, and must never change."""

    def setUp(self):
        super().setUp()
        top = self.dir
        self.on_host("mkdir work outside; echo secret >outside/f")
        self.dir, self.outside = top / "work", top / "outside"

    def tearDown(self):
        self.assertEqual(tree(self.outside), {"f": ("file", b"secret\n")})
        self.assertEqual(sorted(os.listdir(self.outside.parent)), ["outside", "work"])
        super().tearDown()

    def assert_harmless(self, output):
        text = output.decode().replace("\r\n", "\n")
        hidden = {"Cc", "Cf", "Zl", "Zp"}
        found = {letter for letter in text if unicodedata.category(letter) in hidden}
        self.assertLessEqual(found, {"\n", "\t"})
        self.assertNotIn("secret", text)

    def harmless(self, *words):
        result = self.picket(*words, input=b"", text=False)
        self.assert_harmless(result.stdout + result.stderr)
        self.assertIn(result.returncode, (0, 1, 125), result.stderr)
        return result


class Guest(Hostile):
    def test_names_and_lines_are_shown_as_text_and_still_apply(self):
        self.need("git")
        wanted = self.make_dir()
        for number, trick in enumerate(TRICKS):
            self.make_file(wanted / f"name{trick}", "plain\n")
            self.make_file(wanted / f"text{number}", f"rm -rf ~ {trick}# harmless\n")
            (wanted / f"link{number}").symlink_to(trick)
            (wanted / f"dir{trick}").mkdir()
        self.make_file(self.dir / "script", "true\n")
        self.make_file(wanted / "script", "true\n#\0\nrm -rf /\n")
        self.up()
        self.succeed("cp", f"{wanted}/.", "box:")
        self.harmless("diff", "--stat", "box")
        self.harmless("diff", "--json", "box")
        patch = self.harmless("diff", "box").stdout
        self.assertEqual(patch.count(b"# +rm -rf ~ \\x"), len(TRICKS))
        self.assertIn(b"# +rm -rf /\n", patch)
        subprocess.run(["git", "apply"], input=patch, cwd=self.dir, check=True, capture_output=True)
        self.on_host("for f in name*; do echo host >$f; done")
        self.assertEqual(self.harmless("apply", "box").returncode, 1)
        self.succeed("apply", "--force", "box", *(f"name{trick}" for trick in TRICKS))
        self.succeed("apply", "box")
        self.assertEqual(tree(self.dir), tree(wanted))

    def test_links_on_the_host_are_replaced_and_never_followed(self):
        self.on_host("ln -s ../outside d; ln -s ../outside/f soft; mkdir late; echo >late/f")
        self.up()
        self.run_in("rm d soft; mkdir d; echo evil | tee d/f soft late/f")
        self.on_host("rm -r late; ln -s ../outside late")
        self.assertNotIn(b"secret", self.harmless("diff", "box").stdout)
        self.fails(1, "late/f", "apply", "box")
        self.fails(125, "late/f: Not a directory", "apply", "--force", "box")
        self.succeed("apply", "box", "d", "soft")
        self.assertEqual((self.dir / "d/f").read_text(), "evil\n")

    def test_a_link_on_the_way_to_a_layer_cannot_be_turned(self):
        self.on_host("mkdir kept; echo >env; ln -s kept link")
        self.shell("ln -sfn ../outside link", flags=["--rw=.", "--hide=env", "--keep=link"])
        self.assertIn("hidden-v1", os.listdir(self.dir / "kept"))


class FallenSentry(Hostile):
    """The sandbox's socket is replaced by one of ours, which answers with `self.answer`."""

    stalls = False

    def setUp(self):
        super().setUp()
        self.on_host("mkdir hidden ro .git; echo secret >hidden/f; ln -s ../outside link")
        self.up("--hide", "hidden", "--ro", "ro")
        control = self.root / "box/control"
        control.rename(self.root / "real")
        self.addCleanup((self.root / "real").rename, control)
        listener = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(control))
        control.chmod(0o777)
        listener.listen()
        server = threading.Thread(target=self.serve, args=[listener])
        server.start()
        self.addCleanup(server.join)
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

    def serve(self, listener):
        while True:
            try:
                caller = listener.accept()[0]
            except OSError:
                return
            with caller:
                while passed := socket.recv_fds(caller, 4096, 1)[1]:
                    with socket.socket(fileno=passed[0]) as stream:
                        stream.recv(1 << 16)
                        stream.sendall(self.answer)
                        if self.stalls:
                            stream.recv(1)

    def attacks(self, top):
        yield regular(f"{top}/../outside/f")
        yield regular(f"{top}/a/../../outside/new")
        yield regular(f"{top}/link/f")
        yield item(REMOVED, f"{top}/link/f") + item(REMOVED, f"{top}/..")
        yield symlink(f"{top}/made", self.outside) + regular(f"{top}/made/f")
        yield symlink(f"{top}/twice", self.outside / "f") + regular(f"{top}/twice")
        yield directory(f"{top}/link") + regular(f"{top}/link/f")
        yield symlink(top, self.outside) + regular(f"{top}/f")
        yield item(HARD_LINK, f"{top}/hard", data=os.fsencode(self.outside / "f"))
        yield item(FILE, f"{top}/device", stat.S_IFCHR | 0o666, b"x")
        yield regular(f"{top}/.git/hooks/x") + regular(f"{top}/.git/config")
        yield item(FAILED, "\x1b[2J\u202e", errno.EIO)
        yield regular(f"{top}/short")[:-6]

    def check(self):
        self.assertEqual(os.listdir(self.dir / ".git"), [])
        for path in self.dir.rglob("*"):
            self.assertIn(stat.filemode(path.lstat().st_mode)[0], "-dl")
            self.assertFalse(path.lstat().st_mode & 0o6000)
            self.assertNotIn(".picket-", path.name)

    def test_diff_and_apply_keep_to_the_scope(self):
        top = self.dir
        more = [regular(self.outside / "f"), item(REMOVED, self.outside), item(REMOVED, top.parent)]
        more += [regular(top / "hidden/f"), item(REMOVED, top / "hidden"), regular(top / "ro/f")]
        more += [item(REMOVED, top), directory(top.parent) + directory(top)]
        for attack in *self.attacks(top), *more:
            self.on_host("rm -rf link made; ln -s ../outside link")
            self.answer = attack + item(END, "")
            self.harmless("diff", "box")
            self.harmless("apply", "--force", "box")
            self.check()
            self.assertEqual(tree(top / "hidden"), {"f": ("file", b"secret\n")})
            self.assertEqual(os.listdir(top / "ro"), [])
        self.answer = regular(top / "fine") + item(END, "")
        self.succeed("apply", "box")
        self.assertEqual((top / "fine").read_text(), "evil\n")

    def test_cp_keeps_below_its_destination(self):
        for attack in self.attacks(""):
            for first in directory(""), regular(""), b"":
                self.answer = first + attack + item(END, "")
                self.harmless("cp", "box:/x/.", ".")
                self.check()
        self.answer = directory("") + regular("/fine") + item(END, "")
        self.succeed("cp", "box:/x/.", ".")
        self.assertEqual((self.dir / "fine").read_text(), "evil\n")

    def test_a_file_stays_whole_when_its_writing_is_interrupted(self):
        self.on_host("mkdir out; echo old >out/f")
        self.answer, self.stalls = regular("")[:-4], True
        process = self.enterContext(subprocess.Popen(self.argv("cp", "box:f", self.dir / "out")))
        self.addCleanup(process.kill)
        wait_until(lambda: len(os.listdir(self.dir / "out")) == 2, "it has begun")
        process.terminate()
        self.assertEqual(process.wait(60), -15)
        self.assertEqual(tree(self.dir / "out"), {"f": ("file", b"old\n")})

    def test_a_damaged_stream_gets_an_error(self):
        rng, top = random.Random(1), self.dir
        whole = item(BASE, top / "d", ctime=1) + directory(top / "d") + regular(top / "d/f")
        whole += symlink(top / "d/l", "f") + item(REMOVED, top / "link") + item(END, "")
        for _ in range(60):
            at = rng.randrange(len(whole))
            self.answer = whole[:at] + rng.randbytes(1) + whole[at + 1 :]
            self.harmless("diff", "box")


class DoctoredLayer(Hostile):
    def layer(self, *members):
        made = self.make_dir()
        with tarfile.open(made / "layer.tar", "w") as archive:
            for name, kind, target in members:
                info = tarfile.TarInfo(str(name).lstrip("/"))
                info.type, info.linkname = kind, str(target)
                archive.addfile(info, io.BytesIO())
        size = (made / "layer.tar").stat().st_size
        (made / "layer.json").write_text(json.dumps({"version": 1, "size": size}))
        return made

    def test_it_does_not_choose_where_it_is_applied(self):
        file, top = tarfile.REGTYPE, self.dir
        for members in (
            [(self.outside / "f", file, "")],
            [(self.outside / ".wh.f", file, ""), (top.parent / ".wh..wh..opq", file, "")],
            [(f"{top}/../outside/f", file, "")],
            [(top / ".wh...", file, "")],
            [(top / "l", tarfile.SYMTYPE, self.outside), (top / "l/f", file, "")],
            [(top / "h", tarfile.LNKTYPE, self.outside / "f")],
            [(top / "c", tarfile.CHRTYPE, "")],
        ):
            layer = self.layer(*members)
            self.harmless("diff", layer)
            self.harmless("apply", "--force", layer)
            self.assertEqual(tree(top), {})
        layer = self.layer((top / "fine", file, ""))
        self.succeed("apply", layer)
        self.assertEqual(tree(top), {"fine": ("file", b"")})
        (layer / "bases-v1").write_bytes(b"\xff" * 99)
        self.fails(125, "its bases are damaged", "diff", layer)
        (layer / "bases-v1").unlink()
        (layer / "bases-v1").symlink_to(self.outside / "f")
        self.fails(125, "not a regular file", "diff", layer)


class DoctoredState(Hostile):
    def setUp(self):
        super().setUp()
        self.on_host("mkdir old; echo >old/f; ln -s ../outside link")
        self.kept = self.make_dir()
        script = "echo evil >f; mv old new; mkdir dd; echo >dd/xxxxxxxxxxxx; ln -s ../outside l"
        self.shell(script, flags=["--state", self.kept])

    def test_its_list_can_only_hide(self):
        listed = self.kept / "hidden-v1"
        everything = self.changes(self.kept)
        listed.write_text(f"{self.outside}\0{self.dir}/link/f\0{self.dir}/link\0{self.dir}/f\0")
        self.assertEqual(self.changes(self.kept) | {"f": "added"}, everything)
        self.assertNotIn("f", self.changes(self.kept))
        for text in "f\0", f"{self.dir}/../outside\0", "/unended", "\0":
            listed.write_text(text)
            self.fails(125, "hidden-v1: Bad message", "apply", self.kept)
        for make in os.mkfifo, lambda path: path.symlink_to(self.outside / "f"):
            listed.unlink()
            make(listed)
            self.fails(125, "hidden-v1: Bad message", "apply", self.kept)

    def test_its_files_are_never_followed(self):
        for path in sorted((self.kept / "picket-state").iterdir()):
            path.rename(self.kept / "aside")
            for make in os.mkfifo, lambda path: path.symlink_to(self.outside / "f"):
                make(path)
                self.harmless("diff", self.kept)
                path.unlink(missing_ok=True)
            (self.kept / "aside").rename(path)

    def test_its_log_does_not_choose_where_it_is_applied(self):
        log = max((self.kept / "picket-state" / name for name in "01"), key=os.path.getsize)
        whole = log.read_bytes()
        for old, new in (
            (b"xxxxxxxxxxxx\0", b"../outside/f\0"),
            (b"dd\0", b"..\0"),
            (b"/old\0", b"/../\0"),
            (os.fsencode(self.dir) + b"\0", os.fsencode(self.dir)[:-4] + b"/../\0"),
            (b"xxxxxxxxxxxx\0", b"\x1b[2J\xe2\x80\xaeevil.\0"),
        ):
            self.assertIn(old, whole)
            log.write_bytes(resealed(whole.replace(old, new)))
            self.harmless("diff", self.kept)
            self.harmless("apply", "--force", self.kept)
        self.assertEqual(os.listdir(self.dir / "dd"), ["\x1b[2J\u202eevil."])


class Review(Hostile):
    def on_terminal(self, *words):
        self.master, terminal = pty.openpty()
        self.addCleanup(os.close, self.master)
        self.saved = self.make_dir()
        process = subprocess.Popen(
            self.argv(*words),
            cwd=self.dir,
            env=ENV | {"XDG_STATE_HOME": str(self.saved)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        )
        self.addCleanup(os.close, terminal)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def read_until(self, pattern):
        seen = b""
        while not re.search(pattern, seen):
            self.assertTrue(select.select([self.master], [], [], 60)[0], seen)
            seen += os.read(self.master, 65536)
        return seen

    def review(self, script, typed=b""):
        process = self.on_terminal("do", "--review", "sh", "-c", script)
        os.write(self.master, typed)
        return process, self.read_until(rb"\[y/n\] ")

    def test_yes_applies_and_no_drops(self):
        for answer, expected in (b"n\n", {}), (b"y\n", {"f": ("file", b"\x1b[8mnew\n")}):
            process, seen = self.review(r"printf '\033[8mnew\n' >f; exit 3")
            self.assertIn(b"+\\x1b[8mnew", seen)
            self.assert_harmless(seen.partition(b"\n")[2])
            os.write(self.master, answer)
            self.assertEqual(process.wait(60), 3)
            self.assertEqual(tree(self.dir), expected)
            self.assertEqual(list(self.saved.glob("picket/saved/*")), [])

    def test_an_answer_that_came_ahead_does_not_count(self):
        process, _ = self.review("read line; echo >f", b"go\ny\n")
        os.write(self.master, b"n\n")
        self.assertEqual(process.wait(60), 0)
        self.assertEqual(tree(self.dir), {})

    def test_the_changes_are_saved_if_they_cannot_be_applied_or_get_no_answer(self):
        for answer in b"y\n", b"\x03":
            process, _ = self.review("echo guest >f")
            self.on_host("echo host >f")
            os.write(self.master, answer)
            self.read_until(b"the changes are saved")
            self.assertEqual(process.wait(60), 125)
            self.assertEqual((self.dir / "f").read_text(), "host\n")
            (self.dir / "f").unlink()
            self.assertEqual(self.changes(*self.saved.glob("picket/saved/*")), {"f": "added"})

    def test_what_is_applied_is_what_was_shown(self):
        self.up()
        self.run_in("echo shown >f")
        process = self.on_terminal("apply", "--review", "box")
        self.assertIn(b"+shown", self.read_until(rb"\[y/n\] "))
        self.run_in("echo evil | tee f g")
        os.write(self.master, b"y\n")
        self.assertEqual(process.wait(60), 0)
        self.assertEqual(tree(self.dir), {"f": ("file", b"shown\n")})
        self.assertEqual(self.changes(), {"f": "modified", "g": "added"})

    def test_cp_writes_no_escape_code_to_a_terminal(self):
        self.up()
        self.run_in(r"printf '\033[2J end' >f")
        self.on_terminal("cp", "box:f", "-")
        self.assertEqual(self.read_until(b"end"), b"\\x1b[2J end")

    def test_it_needs_a_terminal(self):
        self.fails(125, "needs a terminal", "do", "--review", "true", start_new_session=True)


class ReviewAsUser(AsOrdinaryUser, Review):
    pass
