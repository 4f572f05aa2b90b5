"""picket diff and picket apply."""

import json
import os
import random
import subprocess
from pathlib import Path

from changes import ChangesTest, files, tree
from harness import AsOrdinaryUser

BEFORE = r"""seq 100 >text; printf 'a\nb' >unended; printf 'a\r\nb\r\n' >dos; printf '\0\1' >binary
    for f in gone chmod same saved moved becomes-link becomes-dir emptied; do echo $f >$f; done
    : >gone-empty; ln -s text link; ln -s text becomes-file; ln -s text moved-link
    for d in removed renamed remade dir-to-file; do mkdir -p $d/in; echo $d >$d/f >$d/in/g; done
    ln -s f renamed/link; mkdir gone-dir; printf '\0gone' >gone-binary"""
CHANGE = r"""sed -i '3s/$/x/;10d;17s/^/y/;60,62d;$a end' text; printf '\nc' >>unended
    printf 'c\r\n' >>dos; printf '\2' >>binary; rm gone gone-empty gone-binary; chmod +x chmod
    echo same >same; echo new >tmp; mv tmp saved; mv moved moved-to; mv moved-link other-link
    ln -sf text becomes-link; rm becomes-dir becomes-file; mkdir becomes-dir; echo x >becomes-dir/f
    echo file >becomes-file; : >emptied; : >empty; ln -sfn /nowhere link; rmdir gone-dir
    rm -r removed remade dir-to-file; mv renamed renamed-to; mkdir remade new-dir; echo >remade/new
    echo file >dir-to-file; echo x >'a b' >$'tab\tnl\n"\\' >$'\xff' >é >-; ln text hard
    printf 'caf\xe9\n' >latin; truncate -s 200k sparse; printf x >>sparse; chmod +x sparse"""


class Changes(ChangesTest):
    def expect(self, *scripts):
        """A directory in which the scripts have run."""
        expected = self.make_dir()
        for script in scripts:
            self.on_host(script, expected)
        return expected

    def bash(self, script):
        self.succeed("exec", "box", "bash", "-ec", script)

    def after_a_tick(self, script):
        """A file's times lag behind the clock by as much as one."""
        tick = "touch t; until [ u -nt t ]; do touch u; done"
        self.on_host(f"{tick}; {tick}; rm t u; {script}")

    def check_patch_and_apply(self, source):
        self.need("git")
        expected, patched = self.expect(BEFORE, CHANGE), self.expect(BEFORE)
        patch = self.succeed("diff", source, input=b"", text=False)
        patch.decode()
        subprocess.run(["git", "apply"], input=patch, cwd=patched, check=True, capture_output=True)
        self.assertEqual(files(patched), files(expected))
        self.assertNotIn("same", self.changes(source))
        for _ in range(2):
            self.succeed("apply", source)
            self.assertEqual(tree(self.dir), tree(expected))
            self.assertEqual(self.succeed("diff", source), "")

    def test_every_kind_of_change_of_a_running_sandbox(self):
        self.on_host(BEFORE)
        self.up()
        self.bash(CHANGE)
        self.check_patch_and_apply("box")
        seen = self.make_dir()
        self.succeed("cp", "box:.", seen)
        self.assertEqual(tree(seen), tree(self.dir))

    def test_every_kind_of_change_in_a_directory(self):
        for flag in "--state", "--keep":
            with self.subTest(flag):
                self.dir, kept = self.expect(BEFORE), self.make_dir()
                self.shell(CHANGE, flags=[flag, kept])
                self.check_patch_and_apply(kept)

    def test_git_applies_the_patch_of_random_edits(self):
        self.need("git")
        rng, edited = random.Random(1), self.make_dir()
        for number in range(60):
            lines = rng.choices(["a\n", "b\n", "\n", "-- c\n", "@@ d\n"], k=rng.randrange(40))
            self.make_file(self.dir / str(number), "".join(lines) + rng.choice(["", "z"]))
            for _ in range(rng.randrange(5)):
                at = rng.randrange(len(lines) + 1)
                lines[at : at + rng.randrange(3)] = ["new\n"] * rng.randrange(3)
            self.make_file(edited / str(number), "".join(lines) + rng.choice(["", "z"]))
        self.up()
        self.succeed("cp", f"{edited}/.", "box:")
        patch = self.succeed("diff", "box")
        subprocess.run(["git", "apply"], input=patch.encode(), cwd=self.dir, capture_output=True)
        self.assertEqual(tree(self.dir), tree(edited))

    def test_the_forms_of_a_diff(self):
        self.on_host("seq 9 >f")
        self.up()
        self.bash("sed -i s/5/five/ f; mkdir d; ln -s f l")
        header = "diff --git a/f b/f\n--- a/f\n+++ b/f\n"
        patch = header + "@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
        self.assertEqual(self.succeed("diff", "box", "f"), patch)
        lines = [line.split() for line in self.succeed("diff", "--stat", "box").splitlines()]
        stat = "added d/", "modified +1 -1 f", "added +1 -0 l (symlink)"
        self.assertEqual(lines, [line.split() for line in stat])
        item = json.loads(self.succeed("diff", "box", "--json"))["changes"][1]
        expected = {"path": "f", "sandbox_path": f"{self.dir}/f", "status": "modified"}
        expected |= {"old_mode": "100644", "mode": "100644", "size": 21, "binary": False}
        expected |= {"added": 1, "removed": 1, "conflict": False, "patch": patch}
        self.assertEqual(item, expected)

    def test_what_the_host_has_changed_meanwhile_is_a_conflict(self):
        before = "mkdir d m; for f in written replaced removed lost d/f m/f fine; do echo >$f; done"
        change = """echo g | tee -a written lost both fine >t; mv t replaced; rm -r removed d
            mv m n"""
        meanwhile = "for f in written replaced removed both d/f d/new m/f; do echo host >$f; done"
        expected = dict.fromkeys(["written", "replaced", "both"], "modified!")
        expected |= dict.fromkeys(["removed", "d/f", "m/f"], "deleted!")
        expected |= {"lost": "added!", "fine": "modified", "n/f": "added"}
        for flag in "--state", "--keep", None:
            with self.subTest(flag):
                self.dir, source = self.expect(before), self.make_dir() if flag else "box"
                if flag:
                    self.shell(change, flags=[flag, source])
                    self.output("true", flags=[flag, source] * (flag == "--state"))
                else:
                    self.up()
                    self.bash(change)
                self.after_a_tick(f"{meanwhile}; rm lost")
                self.assertEqual(self.changes(source), expected)
                untouched = tree(self.dir)
                self.fails(1, "written: the host's file is not the one", "apply", source)
                self.assertEqual(tree(self.dir), untouched)
                self.succeed("apply", source, "fine")
                self.assertEqual(tree(self.dir), untouched | {"fine": ("file", b"\ng\n")})
                self.succeed("apply", "--force", source)
                self.assertEqual(self.changes(source), {})
                self.assertEqual(os.listdir(self.dir / "d"), ["new"])

    def test_a_change_is_judged_by_the_version_that_was_read_first(self):
        names = "stale reread copied blind unseen d/fresh e/appended"
        self.on_host(f"mkdir d e; echo 0 | tee {names} >/dev/null; ln -s 0 link")
        self.up()
        self.bash("cat stale reread; cp copied copy; readlink link")
        self.after_a_tick(f"echo host | tee {names} made >/dev/null; ln -sf host link")
        self.bash("""cat reread; echo 1 | tee stale reread blind; rm copied unseen; ln -sf 1 link
            sed -i s/h/g/ d/fresh made; echo 1 >>e/appended""")
        expected = dict.fromkeys(["stale", "reread", "blind", "link"], "modified!")
        expected |= dict.fromkeys(["copied", "unseen"], "deleted!")
        expected |= dict.fromkeys(["d/fresh", "made", "e/appended"], "modified")
        expected |= {"copy": "added"}
        self.assertEqual(self.changes(), expected)

    def test_a_run_cannot_overwrite_what_the_host_has_changed_since_an_earlier_one(self):
        self.on_host("echo 0 | tee stale fresh same >/dev/null")
        kept = self.make_dir()
        self.shell("cat stale", flags=["--state", kept])
        self.after_a_tick("echo host | tee stale fresh >/dev/null")
        self.shell("cat fresh; echo 1 | tee stale fresh same", flags=["--state", kept])
        expected = {"stale": "modified!", "fresh": "modified", "same": "modified"}
        self.assertEqual(self.changes(kept), expected)

    def test_a_snapshot_remembers_what_was_read(self):
        self.on_host("mkdir d; echo 0 | tee stale blind d/fresh >/dev/null")
        self.up()
        self.bash("cat stale")
        saved = self.make_dir() / "saved"
        self.succeed("snapshot", "box", saved)
        self.after_a_tick("echo host | tee stale blind d/fresh >/dev/null")
        self.up("--from", saved, name="copy")
        self.run_in("cat stale d/fresh; echo 1 | tee stale blind d/fresh", name="copy")
        expected = {"stale": "modified!", "blind": "modified!", "d/fresh": "modified"}
        self.assertEqual(self.changes("copy"), expected)

    def test_reading_ahead_vouches_for_nothing(self):
        self.up()
        self.after_a_tick("for i in {100..199}; do echo host >$i; done")
        # All but every tenth are read.
        self.bash("for i in 1 2; do grep -r --exclude=*0 host; done; echo guest | tee *")
        expected = {str(i): "modified" + "!" * (i % 10 == 0) for i in range(100, 200)}
        self.assertEqual(self.changes(), expected)

    def test_a_host_file_that_has_its_old_contents_is_no_conflict(self):
        names = "written appended replaced moved same-size"
        change = "echo 1 >written; echo 1 >>appended; sed -i s/0/1/ replaced same-size; mv moved to"
        expected = dict.fromkeys(["written", "appended", "replaced"], "modified")
        expected |= {"moved": "deleted", "to": "added", "same-size": "modified!"}
        for flag in "--state", "--keep":
            self.dir, kept = self.expect(f"echo 0 | tee {names} >/dev/null"), self.make_dir()
            self.shell(change, flags=[flag, kept])
            self.after_a_tick("""touch written moved; chmod 600 appended; cp replaced t
                mv t replaced; echo 2 >t; touch -r same-size t; cp -p t same-size; rm t""")
            self.assertEqual(self.changes(kept), expected)

    def test_a_directory_knows_what_was_hidden_from_its_runs(self):
        before = "mkdir -p d/keys e; echo secret | tee d/env d/keys/k e/env >/dev/null; echo >d/f"
        hide = ["--hide", "d/env", "--hide", "d/keys", "--hide", "e/env"]
        for flag in "--state", "--keep":
            self.dir, kept = self.expect(before), self.make_dir()
            self.shell("mv d moved; rm -r e", flags=[*hide, flag, kept])
            self.output("true", flags=[flag, kept] * (flag == "--state"))
            self.assertNotIn("secret", self.succeed("diff", kept))
            self.succeed("apply", "--force", kept)
            expected = dict.fromkeys(["d/env", "d/keys/k", "e/env"], ("file", b"secret\n"))
            expected |= {"moved/f": ("file", b"\n"), "moved/env": ("file", b"")}
            self.assertEqual(files(self.dir), expected)

    def test_what_a_layer_could_not_take_from_a_moved_directory_stays(self):
        self.on_host("mkdir d; echo >d/f >d/.wh.f")
        (self.dir / "d/private").touch(0o600)  # root's, if root is testing an ordinary user
        kept = self.make_dir()
        self.shell("mv d e", flags=["--keep", kept])
        self.succeed("apply", kept)
        names = sorted(name.partition("/")[2] for name in files(self.dir))
        self.assertEqual(names, [".wh.f", "f", "private"])

    def test_each_name_of_a_hard_link_gets_the_change(self):
        for flag in "--state", "--keep", None:
            self.dir = self.expect("mkdir d; echo 0 >a; ln a b; ln a d/c")
            source, script = self.make_dir() if flag else "box", "cat a; echo 1 >>b"
            self.shell(script, flags=[flag, source]) if flag else (self.up(), self.bash(script))
            self.succeed("apply", source)
            expected = dict.fromkeys(["a", "b", "d/c"], ("file", b"0\n1\n"))
            self.assertEqual(files(self.dir), expected, flag)

    def test_a_sandbox_goes_on_after_an_apply(self):
        steps = [
            "echo 1 >>f; mkdir new; echo 1 >new/a >new/b >made; mv d e",
            "echo 2 >>f; rm new/a made; echo 2 >>e/f; mv e/l e/k",
            "rm -r f new; mv e d; echo 3 >made",
            "echo 4 >f; chmod +x d/f",
        ]
        start = "echo 0 >f; mkdir d; echo 0 >d/f >d/g; ln -s f d/l"
        for source in "box", self.make_dir():
            self.dir, expected = self.expect(start), self.expect(start)
            if source == "box":
                self.up()
            for step in steps:
                self.on_host(step, expected)
                self.bash(step) if source == "box" else self.shell(step, flags=["--state", source])
                self.succeed("apply", source)
                self.assertEqual(tree(self.dir), tree(expected), step)
            self.on_host("echo host >f >d/extra")
            self.assertEqual(self.changes(source), {})

    def test_what_was_applied_does_not_count_as_dropped(self):
        self.on_host("echo 0 >kept >edited >removed")
        self.up()
        self.bash("echo 1 >>kept >>edited; rm removed; mkdir d; echo 1 >d/new; sleep 0.05")
        self.succeed("apply", "box")
        self.bash("echo 2 >>edited")
        self.assertIn("dropped 1 change under", self.picket("down", "box").stderr)

    def test_a_patch_that_git_has_applied_leaves_nothing_to_do(self):
        self.need("git")
        self.on_host(BEFORE)
        self.up()
        self.bash(CHANGE)
        patch = self.succeed("diff", "box", input=b"", text=False)
        self.on_host("git apply 2>/dev/null", input=patch)
        patched = files(self.dir)
        self.succeed("apply", "box")
        self.assertEqual(files(self.dir), patched)

    def test_cow_paths_count_and_no_others(self):
        data, single = self.expect("echo >f"), self.expect("echo >one") / "one"
        self.on_host("mkdir rw ro hidden; echo secret >hidden/f")
        flags = ["--cow", f"{data}:/data", "--cow", single, "--hide", "hidden"]
        script = f"echo y | tee -a /data/f {single} here rw/f /tmp/f"
        expected = {f"../{data.name}/f": "modified", "here": "added"}
        expected |= {f"../{single.parent.name}/one": "modified"}
        self.up(*flags, "--rw", "rw", "--ro", "ro")
        self.bash(script + "; rmdir hidden; mkdir hidden; echo x >hidden/f")
        self.assertEqual(self.changes(), expected)
        self.assertEqual(list(self.changes("box", "/data")), [f"../{data.name}/f"])
        self.fails(125, "not under the working directory", "diff", "box", "/etc")
        for flag in "--state", "--keep":
            kept = self.make_dir()
            self.shell(script, flags=[*flags, "--rw", "rw", flag, kept])
            self.assertEqual(self.changes(kept, *flags), expected)
            self.assertEqual(self.changes(kept), {"here": "added"})
            self.fails(0, "has no changes here", "diff", kept, cwd=self.make_dir())
        self.succeed("apply", "box")
        self.assertEqual(single.read_text(), "\ny\n")
        self.assertEqual((self.dir / "hidden/f").read_text(), "secret\n")

    def test_gits_own_files_are_left_out_unless_asked_for(self):
        self.on_host("mkdir -p .git/hooks")
        self.up()
        self.bash("mkdir -p a/.GIT; echo x >.git/hooks/x >.git/config >a/.GIT/config >HEAD >f")
        self.fails(0, "left out 4 of git's own files", "apply", "box")
        self.assertEqual(list(files(self.dir)), ["f"])
        self.succeed("apply", "--rw-git", "box")
        self.assertEqual(len(files(self.dir)), 5)

    def test_modes_are_kept_and_set_id_bits_dropped(self):
        self.on_host("echo >private; chmod 640 private")
        self.up()
        self.bash("echo x >private >key >suid; chmod 4777 private suid; chmod 600 key")
        self.succeed("apply", "box", umask=0o022)
        modes = {path.name: path.stat().st_mode & 0o7777 for path in self.dir.iterdir()}
        self.assertEqual(modes, {"private": 0o750, "key": 0o600, "suid": 0o755})

    def test_an_apply_that_fails_midway_can_be_finished(self):
        self.on_host("echo old >a; echo old >b")
        self.up()
        self.bash("echo new >a; seq 9999 >b; echo new >c")
        (self.dir / "b").unlink()
        self.on_host("mkfifo b")
        self.fails(125, "b: File exists", "apply", "--force", "box")
        self.assertEqual(sorted(os.listdir(self.dir)), ["a", "b"])
        (self.dir / "b").unlink()
        self.succeed("apply", "--force", "box")
        self.assertEqual(self.changes(), {})

    def test_expect_refuses_what_has_changed_since_the_diff(self):
        self.up()
        self.bash("echo good >f")
        digest = json.loads(self.succeed("diff", "--json", "box"))["digest"]
        self.bash("echo evil >f")
        self.fails(1, "no longer those of --expect", "apply", "--expect", digest, "box")
        self.bash("echo good >f")
        self.succeed("apply", "--expect", digest, "box")
        self.assertEqual(tree(self.dir), {"f": ("file", b"good\n")})

    def test_a_huge_file_is_refused_at_once_and_can_be_passed_over(self):
        self.up()
        self.bash("truncate -s 1T huge; echo >f")
        self.fails(125, "huge: the changes pass 4 GiB", "diff", "box")
        self.assertEqual(self.changes("box", "f"), {"f": "added"})

    def test_a_layer_without_bases_has_only_conflicts(self):
        self.on_host("mkdir d; echo >d/f; echo >f")
        kept = self.make_dir()
        self.shell("rm -r d; echo x >f >new", flags=["--keep", kept])
        (kept / "bases-v1").unlink()
        self.assertEqual(self.changes(kept), {"d/f": "deleted!", "f": "modified!", "new": "added"})

    def test_a_state_of_version_1_opens(self):
        """Its run had --cow .:/data, and there removed gone, wrote f and let everyone read it."""
        self.on_host("echo old | tee f gone >stays")
        kept, flags = self.make_dir(), ["--cow", ".:/data"]
        self.on_host("tar xz", kept, input=(Path(__file__).parent / "state-v1.tar.gz").read_bytes())
        self.assertEqual(self.changes(kept, *flags), {"f": "modified!", "gone": "deleted!"})
        seen = self.shell("cd /data; ls; cat f", flags=[*flags, "--state", kept])
        self.assertEqual(seen, "f\nstays\nnew\n")


class ChangesAsUser(AsOrdinaryUser, Changes):
    pass
