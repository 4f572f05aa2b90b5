"""--cow, and paths that are shown somewhere else with SRC:DST."""

import os
import subprocess

from harness import ENV, AsOrdinaryUser
from test_do_view import CANARY, SEARCH, WithTrees

SHOWING = ("--ro", "--rw", "--cow")


class Destinations(WithTrees):
    def setUp(self):
        super().setUp()
        self.data = self.make_tree(self.make_dir(), {"a": "old\n", "sub/b": "b\n"})

    def refusal(self, *flags):
        result = self.do("true", flags=flags)
        self.assertEqual(result.returncode, 125, flags)
        return result.stderr

    def test_each_flag_shows_a_path_at_its_destination_alone(self):
        script = f"cat /x/y/a; test ! -e {self.data}; echo new >/x/y/a || echo refused; cat /x/y/a"
        for flag, seen, left in (
            ("--ro", "refused\nold\n", "old\n"),
            ("--cow", "new\n", "old\n"),
            ("--rw", "new\n", "new\n"),
        ):
            flags = [flag, f"{self.data}:/x//./y/"]
            self.assertEqual(self.shell(script, flags=flags), "old\n" + seen)
            self.assertEqual((self.data / "a").read_text(), left)

    def test_a_file_and_a_new_directory_can_be_moved(self):
        flags = ["--ro", f"{self.data}/a:/etc/passwd", "--rw", "out:/out", "--cwd", "/out"]
        self.output("cp", "/etc/passwd", ".", flags=flags)
        self.assertEqual((self.dir / "out/passwd").read_text(), "old\n")

    def test_a_path_with_a_colon_is_still_one_path(self):
        self.make_tree(self.dir, {"a:b/f": "1", "c:/d/f": "2", "c/f": "3"})
        flags = ["--rw", "a:b", "--rw", "c:/d", "--ro", "a:b:/e", "--ro", "c:/d:/f"]
        script = "cat /e/f /f/f; test ! -e /d; touch a:b/new c:/d/new"
        self.assertEqual(self.shell(script, flags=flags), "12")
        self.assertTrue((self.dir / "a:b/new").exists() and (self.dir / "c:/d/new").exists())

    def test_mistakes_are_named(self):
        mistakes = {".:here": "absolute", ":/x": "absolute", ".:": "absolute", ".:/a/../b": ".."}
        mistakes |= {".:/": "covered", ".:/proc/x": "covered", ".:/x:ro": "no options"}
        for flag in SHOWING:
            for text, cause in (mistakes | {"/proc:/x": "sandbox's own"}).items():
                self.assertIn(cause, self.refusal(flag, text))
        self.assertIn("No such file", self.refusal("--cow", "absent:/x"))
        self.assertEqual(os.listdir(self.dir), [])

    def test_dropped_writes_are_announced_once_and_can_be_kept(self):
        flags = ["--cow", f"{self.data}:/x", "--cow", f"{self.data}/sub:/x/in", "--cow", "."]
        script = "echo new >/x/a; rm /x/in/b; touch here"
        result = self.do("sh", "-ec", script, flags=flags)
        self.assertIn(f"dropped 3 changes under {self.dir} and /x;", result.stderr)
        layer = self.make_dir() / "layer"
        self.shell(script, flags=[*flags, "--keep", layer])
        seen = self.shell("cat /x/a; ls /x/in", flags=[*flags, "--layer", layer])
        self.assertEqual(seen, "new\n")
        self.assertEqual(os.listdir(self.data / "sub"), ["b"])

    def test_cow_takes_a_file_too(self):
        flags, script = ["--cow", f"{self.data}/a:/x"], "echo new >>/x"
        self.assertIn("dropped 1 change under /x;", self.do("sh", "-c", script, flags=flags).stderr)
        self.shell(script, flags=[*flags, "--keep", "layer"])
        self.assertEqual(self.output("cat", "/x", flags=[*flags, "--layer", "layer"]), "old\nnew\n")
        self.assertEqual((self.data / "a").read_text(), "old\n")

    def test_a_destination_covers_what_picket_would_put_there(self):
        for destination in (self.dir, "/var", "/home"):
            flags = ["--rw", f"{self.data}:{destination}"]
            options = {"flags": flags, "env": ENV | {"HOME": "/home/someone"}}
            self.assertEqual(self.output("ls", "-A", destination, **options), "a\nsub\n")

    def test_symlinks_in_the_source_are_judged(self):
        (self.dir / "link").symlink_to(self.data)
        (self.data / "out").symlink_to(self.dir)
        for flag in SHOWING:
            self.assertIn("the symlink", self.refusal(flag, "link:/x"))
            flags = [flag, f"{self.data}/out:/y", "--rw", f"{self.data}:/x"]
            self.assertIn("the symlink", self.refusal(*flags))

    def test_a_path_is_hidden_by_either_name(self):
        self.make_tree(self.data, {"keys/key": CANARY, "keys/public/ok": "ok\n"})
        script = f"! {SEARCH} /x; cat /x/a /x/keys/public/ok"
        for flag in SHOWING:
            for hiding in ("--hide", "--tmpfs"):
                for name in (self.data / "keys", "/x/keys"):
                    flags = [hiding, name, flag, f"{self.data}:/x"]
                    flags += ["--ro", f"{self.data}/keys/public:/x/keys/public"]
                    self.assertEqual(self.shell(script, flags=flags), "old\nok\n", flags)
        flags = ["--ro", f"{self.data}:/x", "--hide", self.data]
        self.shell("test ! -e /x", flags=flags)

    def test_a_homes_dot_names_stay_hidden(self):
        home = self.make_tree(self.data / "home", {".ssh/id": CANARY, "notes": "open\n"})
        options = {"env": ENV | {"HOME": str(home)}}
        for flag in SHOWING:
            for more in ([], ["--ro", f"{self.dir}:{home}/.ssh"], ["--cow", self.data]):
                flags = [flag, f"{home}:/h", *more]
                seen = self.shell(f"! {SEARCH} /h; cat /h/notes", flags=flags, **options)
                self.assertEqual(seen, "open\n")
            flags = [flag, f"{self.data}:/d"]
            self.assertEqual(self.shell(f"! {SEARCH} /d", flags=flags, **options), "")
        seen = self.shell(f"! {SEARCH} ~; cat ~/notes", flags=["--cow", home], **options)
        self.assertEqual(seen, "open\n")
        self.do("touch", "/h/.profile", flags=["--rw", f"{home}:/h"], **options)
        self.assertFalse((home / ".profile").exists())

    def test_gits_files_and_pickets_own_stay_protected(self):
        self.need("git")
        self.output("git", "init", "-q", flags=["--rw", "."])
        flags = ["--rw", ".:/app", "--cwd", "/app", "--report", "run.json"]
        for script in ("touch .git/hooks/pre-commit", "git config a.b c", "echo x >run.json"):
            self.assertNotEqual(self.do("sh", "-c", script, flags=flags).returncode, 0, script)
        named = [*flags, "--rw", ".git/config:/app/.git/config"]
        self.output("git", "config", "a.b", "c", flags=named)
        setting = subprocess.check_output(["git", "config", "-f", self.dir / ".git/config", "a.b"])
        self.assertEqual(setting, b"c\n")
        self.assertIn("could then change", self.refusal("--rw", "out:/x", "--keep", "out"))

    def test_the_store_is_out_of_reach_even_before_it_exists(self):
        options = {"env": ENV | {"XDG_DATA_HOME": str(self.data)}}
        flags = ["--rw", f"{self.data}:/x"]
        for script in (
            "mkdir -p /x/picket/store",
            "ln -sT sub /x/picket",
            "mv -T /x/sub /x/picket",
        ):
            self.assertEqual(self.do("sh", "-c", script, flags=flags, **options).returncode, 1)
        self.assertFalse((self.data / "picket/store").exists())
        self.make_tree(self.data, {"picket/store/in/file": CANARY})
        script = f"! {SEARCH} /x && ! touch /x/picket/store/new && ! mv /x/picket /x/old"
        for flag in ("--ro", "--rw"):
            self.shell(script, flags=[flag, f"{self.data}:/x"], **options)
        result = self.do("true", flags=["--rw", self.data / "picket/store/in"], **options)
        self.assertIn("could then change picket's store", result.stderr)

    def test_so_is_the_store_that_layers_fall_back_on(self):
        store = f"/var/tmp/picket-layers-v1-{self.uid}"
        script = f"mkdir {store} && rmdir {store} || {{ mkdir {store}/x && rmdir {store}/x; }}"
        result = self.do("sh", "-c", script, flags=["--rw", "/var/tmp"])
        self.assertEqual(result.returncode, 1)
        self.assertIn("Read-only file system", result.stderr)


class DestinationsAsUser(AsOrdinaryUser, Destinations):
    pass
