"""Host filesystems that ignore letter case, of which exFAT is the one that any host can mount."""

import os
import subprocess

from harness import ENV, SandboxTest


class Spellings(SandboxTest):
    platforms = ("systrap",)

    def test_names_that_differ_in_case_stay_apart_where_the_host_keeps_them_so(self):
        for name in ("secret", "SECRET", "\u00e9"):
            self.make_file(self.dir / name, name)
        flags = ["--rw", ".", "--hide=secret", "--hide=\u00e9", "--hide=build/keys"]
        script = "cat secret SECRET; touch Secret \u00e8; mkdir -p Build/keys"
        self.assertEqual(self.shell(script, flags=flags), "SECRET")
        self.assertEqual(
            sorted(os.listdir(self.dir)),
            ["Build", "SECRET", "Secret", "secret", "\u00e8", "\u00e9"],
        )


class OnExfat(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.need("mkfs.exfat", "mount.exfat-fuse")
        image = self.make_dir() / "image"
        self.host(f"truncate -s 8M {image}; mkfs.exfat {image}")
        command = ["mount", "-t", "exfat-fuse", "-o", "loop", image, self.dir]
        if subprocess.run(command, env=ENV, capture_output=True).returncode:
            self.skipTest("needs root, FUSE and a loop device")
        self.addCleanup(subprocess.run, ["umount", "--lazy", self.dir], check=True)

    def host(self, script):
        return subprocess.check_output(["bash", "-euc", script], cwd=self.dir, env=ENV, text=True)

    def test_every_spelling_leads_to_the_one_file(self):
        script = """for i in 1 2 3 4 5 6; do test ! -e Dir/miss$i; done
            cat dir/FILE DIR/\u00c9t\u00e9; echo more >> dir/file; cat Dir/File
            test ! -e dir/new; echo new > dir/NEW; cat dir/new; ls dir"""
        for flags in [], ["--rw", "."]:
            self.host("mkdir -p Dir; echo old > Dir/File; echo summer > Dir/\u00e9t\u00e9")
            self.assertCountEqual(
                self.shell(script, flags=flags).split(),
                ["old", "summer", "old", "more", "new", "File", "NEW", "\u00e9t\u00e9"],
            )
        self.shell("cat dir/file; rm DIR/FILE; test ! -e Dir/File; test ! -e dir/file")

    def test_a_hidden_path_is_hidden_under_every_spelling(self):
        self.host("mkdir -p App/keys; for f in App/{keys/id,.env,\u00e9}; do echo key > $f; done")
        hidden = [f"--hide={path}" for path in ("App/keys", "app/.ENV", "App/\u00e9")]
        script = """echo ready; read
            cat {App,APP}/{keys/id,KEYS/ID,.env,.Env,\u00c9,later$N,LATER$N} 2>/dev/null
            cd aPP; cat Keys/id .ENV 2>/dev/null; ls KEYS; ls | grep -i later$N
            find . -type f -size +0; echo end"""
        for n, flags in enumerate([[], ["--rw", "."], ["--ro", "."]]):
            hidden.append(f"--hide=App/later{n}")
            guest = self.start_script(f"N={n}; {script}", flags=flags + hidden)
            self.host(f"echo key > App/Later{n}")
            self.assertEqual(guest.communicate("\n")[0], "end\n", flags)
            self.host(f"rm App/Later{n}")
        attempts = ["echo x > APP/.ENV", "touch app/LATER2", "mv APP moved", "rm app/Keys/id"]
        for attempt in attempts:
            self.assertNotEqual(
                self.do("sh", "-c", attempt, flags=["--rw=.", *hidden]).returncode, 0
            )
        self.assertEqual(self.host("cat App/.env App/keys/id; ls"), "key\nkey\nApp\n")

    def test_protected_names_are_refused_under_every_spelling(self):
        self.host("mkdir -p repo/.git/hooks me; touch repo/.git/config")
        names = [".GIT/Hooks/x", ".git/CONFIG", ".git/hoo\u212as/x", ".git./con\ufb01g"]
        for path in [f"REPO/{name}" for name in names] + ["ME/.profile"]:
            home = ENV | {"HOME": str(self.dir / "me")}
            result = self.do("sh", "-c", f"echo x >> {path}", flags=["--rw", "."], env=home)
            self.assertNotEqual(result.returncode, 0, path)
        self.assertEqual(self.host("find . -type f -size +0"), "")

    # No inotify is relied on here.
    def test_the_hosts_changes_show_in_a_directory_that_is_asked_about_often(self):
        guest = self.start("bash", bufsize=1)
        for n in range(100):
            path = self.dir / f"file{n % 3}"
            path.unlink() if path.exists() else path.write_text(str(n))
            guest.stdin.write(f"[ -e {path.name} ] && echo $(<{path.name}) || echo gone\n")
            self.assertEqual(guest.stdout.readline(), f"{n if path.exists() else 'gone'}\n")
