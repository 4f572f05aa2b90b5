"""picket cp."""

import os
import random

from changes import ChangesTest, tree
from harness import AsOrdinaryUser


class Copying(ChangesTest):
    def test_bytes_pass_through_stdin_and_stdout(self):
        self.up()
        for size in 3_000_001, 65536, 1, 0:
            data = random.randbytes(size)
            self.succeed("cp", "-", "box:/tmp/f", input=data, text=False)
            self.assertEqual(self.run_in("wc -c </tmp/f"), f"{size}\n")
            self.assertEqual(self.succeed("cp", "box:/tmp/f", "-", input=b"", text=False), data)

    def test_a_tree_comes_back_as_it_went(self):
        source, back = self.make_dir(), self.make_dir()
        self.on_host(
            r"""mkdir -p t/a/b t/empty; cd t; echo x >a/b/f; : >$'odd\n\xff'; echo y >run
            chmod +x run; ln -s /etc/passwd link; ln -s a dirlink""",
            source,
        )
        self.up()
        self.succeed("cp", source / "t", "box:/tmp")
        self.succeed("cp", f"{source}/t/.", "box:/tmp/t")
        self.succeed("cp", "box:/tmp/t", back)
        self.succeed("cp", "box:/tmp/t/.", back / "t")
        self.assertEqual(tree(back), tree(source))
        self.succeed("cp", "box:/tmp/t/a", back / "renamed")
        self.assertEqual(tree(back / "renamed"), tree(source / "t/a"))

    def test_relative_paths_and_parents(self):
        self.up()
        self.fails(125, "box:a/b/f: No such file or directory", "cp", "-", "box:a/b/f")
        self.succeed("cp", "--parents", "-", "box:a/b/f", input="one")
        self.assertEqual(self.run_in("cat a/b/f; ln -s a/b/f link"), "one")
        self.assertEqual(tree(self.dir), {})
        self.fails(125, "No such file or directory", "cp", "box:link", "x/y/")
        self.succeed("cp", "--parents", "box:link", "x/y/")
        self.assertEqual(tree(self.dir / "x/y"), {"link": ("file", b"one")})

    def test_it_has_the_rights_of_the_sandboxs_user_and_names_the_errno(self):
        shown = self.make_dir()
        self.up("--user=4321", "--ro", shown, "--disk=1M")
        self.run_in("umask 77; echo >/tmp/secret; mkfifo -m666 /tmp/fifo", "--user=0")
        self.succeed("cp", "-", "box:/tmp/mine")
        self.assertEqual(self.run_in("stat -c %u /tmp/mine"), "4321\n")
        self.assertEqual(self.succeed("cp", "-u", "root", "box:/tmp/secret", "-"), "\n")
        for words, message in {
            ("--user=99", "-", "box:/tmp/mine"): "Permission denied",
            ("box:/tmp/secret", "-"): "Permission denied",
            ("-", "box:/tmp/secret"): "Permission denied",
            ("-", f"box:{shown}/f"): "Read-only file system",
            ("box:/tmp", "-"): "Is a directory",
            ("-", "box:/tmp"): "Is a directory",
            ("box:/tmp/mine/x", "-"): "Not a directory",
            ("box:/tmp/fifo", "-"): "Operation not supported",
            ("-", "box:/tmp/fifo"): "Operation not supported",
            ("box:/dev/zero", "-"): "Operation not supported",
            ("box:/proc/uptime", "-"): "Operation not supported",
            ("box:/proc/self/cwd/x", "-"): "No such file or directory",
            ("absent", "box:/tmp"): "No such file or directory",
            ("nobody:f", "-"): "nobody",
            ("a", "b"): "cp needs",
        }.items():
            self.fails(125, message, "cp", *words)
        self.fails(125, "No space left on device", "cp", "-", "box:/tmp/big", input="x" * 9_000_000)

    def test_nothing_is_written_through_a_link_on_the_host(self):
        outside = self.make_dir()
        self.on_host(f"""echo safe >{outside}/f; mkdir out; ln -s {outside}/f out/soft
            ln {outside}/f out/hard; ln -s {outside} out/sub; mkfifo fifo""")
        self.up()
        self.run_in("mkdir /tmp/t; cd /tmp/t; echo bad >soft; echo bad >hard; mkfifo special")
        self.assertIn("special", self.picket("cp", "box:/tmp/t/.", "out").stderr)
        self.assertEqual((self.dir / "out/soft").read_text(), "bad\n")
        self.run_in("mkdir /tmp/t/sub; echo bad >/tmp/t/sub/f")
        self.fails(125, "Not a directory", "cp", "box:/tmp/t/.", "out")
        self.fails(125, "out/sub", "cp", "box:/tmp/t/soft", "out/sub/f")
        self.fails(125, "File exists", "cp", "box:/tmp/t/soft", "fifo")
        self.assertEqual(tree(outside), {"f": ("file", b"safe\n")})

    def test_what_comes_out_is_limited(self):
        self.up()
        self.run_in("mkdir /tmp/t; cd /tmp; truncate -s 600K t/a t/b; truncate -s 65G holes")
        for target in ("holes", "-"):
            self.fails(125, "--max-size raises", "cp", "box:/tmp/holes", target)
        self.fails(125, "--max-size raises", "cp", "--max-size=1M", "box:/tmp/t/.", ".")
        self.assertIn(os.listdir(self.dir), (["a"], ["b"]))
        self.succeed("cp", "--max-size=1200K", "box:/tmp/t/.", ".")
        self.assertEqual(sorted(os.listdir(self.dir)), ["a", "b"])
        self.fails(125, "a size such as", "cp", "--max-size=much", "box:/tmp/t", ".")

    def test_set_id_bits_and_gits_files_stay_behind(self):
        self.up()
        self.run_in("mkdir -p /tmp/t/.git/hooks; cd /tmp/t; echo >.git/hooks/x >f; chmod 6777 f")
        self.fails(0, "--rw-git", "cp", "box:/tmp/t", "out")
        self.assertEqual(os.listdir(self.dir / "out"), ["f"])
        self.assertEqual((self.dir / "out/f").stat().st_mode & 0o7100, 0o100)
        self.succeed("cp", "--rw-git", "box:/tmp/t/.", "out")
        self.assertTrue((self.dir / "out/.git/hooks/x").exists())


class CopyingAsUser(AsOrdinaryUser, Copying):
    pass
