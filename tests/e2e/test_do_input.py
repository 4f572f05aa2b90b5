"""The flags of `picket do`, as people type them."""

import json
import os
import shutil
import subprocess

from harness import ENV, AsOrdinaryUser, wait_until
from test_do_view import CANARY, WithTrees


class Input(WithTrees):
    def limit(self, flag, value, field):
        self.output("true", flags=[flag, value, "--report", "r.json"])
        return json.loads((self.dir / "r.json").read_text())["limits"][field]

    def test_sizes_times_and_cpus(self):
        sizes = {"512Mi": 512 << 20, "1TB": 1 << 40, "1.5 GiB": 3 << 29, "99999999b": 99999999}
        for text, size in sizes.items():
            self.assertEqual(self.limit("--memory", text, "memory_bytes"), size)
        for text, time in {
            "1h30m": 5400,
            "1m 30s": 90,
            "2min": 120,
            "1d1h1s500ms": 90001.5,
        }.items():
            self.assertEqual(self.limit("--timeout", text, "timeout_seconds"), time)
        self.assertEqual(self.limit("--cpus", "1000m", "cpus"), 1)

    def test_what_could_be_misread_is_refused_and_makes_nothing(self):
        mistakes = {
            "--timeout 1h30": "--timeout",
            "--timeout 30m1h": "--timeout",
            "--memory 1G512M": "--memory",
            "--tmpfs /x:size=1G": "no options",
            "--rw out:/out:ro": "no options",
            "--rw a,b": "one path",
            "--hide *.pem": "wildcard",
            "--rw result.txt": "make it first",
            "--rw --net": "a path is needed",
            "--report -": "a path is needed",
            "--keep=~/layer": "$HOME",
            "--hide=~/.ssh": "$HOME",
            "--net --network none": "contradicts",
            "--network none -p 8080:80": "contradicts",
            "--network host": "--net,",
            "--log file": "stderr",
            "--rw out --user no-such-user": "/etc/passwd",
            "--user 0:no-such-group": "/etc/group",
            "--user 4294967295": "--user",
        }
        for flags, cause in mistakes.items():
            result = self.do("true", flags=flags.split())
            self.assertEqual(result.returncode, 125, flags)
            self.assertIn(cause, result.stderr)
        self.assertEqual(os.listdir(self.dir), [])
        self.output("true", flags=["--network", "none"])

    def test_users_and_groups_are_named_as_in_the_guests_root(self):
        self.assertEqual(self.output("id", "-un", flags=["--user", "nobody"]), "nobody\n")
        self.need("busybox")
        files = {"etc/passwd": "# x\r\napp:x:70:71::/:\r\n", "etc/group": "a:x:72:b,app\nc:x:73:"}
        root = self.make_tree(self.make_dir(), files | {"bin/x": ""})
        shutil.copy(shutil.which("busybox"), root / "bin/sh")
        ids = ["sh", "-c", "echo $(id -u; id -G)"]
        for user, expected in {"app": "70 71 72", "app:c": "70 73", "5:a": "5 72"}.items():
            flags = ["--user", user, "--rootfs", root]
            self.assertEqual(self.output(*ids, flags=flags), f"{expected}\n")
        state = ["--root", self.make_dir()]
        self.start("sh", "-c", "read x", flags=[*state, "--name", "n", "--rootfs", root])
        command = [*self.command()[:-3], *state, "exec", "--user", "app:c", "n", *ids]
        options = {"env": ENV, "capture_output": True, "text": True, "timeout": 60}
        output = wait_until(lambda: subprocess.run(command, **options).stdout, "it has started")
        self.assertEqual(output.split()[:2], ["70", "73"])

    def test_rw_makes_a_missing_directory(self):
        flags = ["--rw", "out", "--rw", "build/v1.0/", "--user", "nobody"]
        self.shell("touch out/a build/v1.0/b", flags=flags)
        self.assertTrue((self.dir / "out/a").exists() and (self.dir / "build/v1.0/b").exists())

    def test_a_hidden_file_that_is_absent_stays_so(self):
        script = """echo ready; read -r; cat .env a/key; ls -A . a
            ln -s elsewhere b && [ -n "$RW" ] && echo linked"""
        hidden = ["--hide", ".env", "--hide", "a/key", "--hide", "b/key"]
        for flags in ([], ["--ro", "."], ["--rw", ".", "-e", "RW=1"]):
            cwd = self.make_dir()
            guest = self.start_script(script, flags=flags + hidden, cwd=cwd)
            self.make_tree(cwd, {".env": CANARY, "a/key": CANARY, "a/ok": ""})
            self.assertEqual(guest.communicate("\n", timeout=60)[0], ".:\na\n\na:\nok\n")
        self.assertEqual(self.do("touch", ".env", flags=["--rw", ".", *hidden]).returncode, 1)
        self.assertEqual(os.listdir(self.dir), [])


class InputWithoutRoot(AsOrdinaryUser, Input):
    pass
