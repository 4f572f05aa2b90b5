"""What `picket do` hides by default, and --hide, --tmpfs, --rootfs and --cwd."""

import os
import shutil
import socket
import subprocess

from harness import ENV, AsOrdinaryUser, SandboxTest

CANARY = "the canary\n"
SEARCH = "grep -rs canary"


class WithTrees(SandboxTest):
    platforms = ("systrap",)

    def make_tree(self, top, files):
        """`files` maps paths to their text, or to that and a mode."""
        for name, spec in files.items():
            text, mode = spec if isinstance(spec, tuple) else (spec, 0o644)
            for parent in reversed((top / name).parents):
                if not parent.exists():
                    parent.mkdir()
                    os.chown(parent, self.uid, -1)
            self.make_file(top / name, text).chmod(mode)
        return top


class Secrets(WithTrees):
    """In a mount namespace where /etc and /opt are the test's own."""

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("only root can put canaries in the place of /etc")
        super().setUp()
        files = {"passwd": "root:x:0:0::/root:/bin/sh\n", "shadow": (f"root:{CANARY}", 0o640)}
        files |= {"ssh/host_key": (CANARY, 0o600), "ssh/config": "open\n", "private/key": CANARY}
        self.etc = self.make_tree(self.make_dir(), files)
        (self.etc / "private").chmod(0o710)
        files = {"app/token": (CANARY, 0o600), "app/run": ("#!/bin/sh\necho ran\n", 0o750)}
        self.opt = self.make_tree(self.make_dir(), files)
        self.cwd = self.dir
        self.plain_command, self.command = self.command, self.command_among_canaries

    def command_among_canaries(self, *argv, flags=()):
        script = f'mount --bind {self.etc} /etc; mount --bind {self.opt} /opt; cd {self.cwd}; "$@"'
        return ["unshare", "-m", "sh", "-ec", script, "-", *self.plain_command(*argv, flags=flags)]

    def test_what_not_everyone_may_read_is_absent(self):
        script = f"""cat /etc/ssh/host_key /etc/private/key /opt/app/token 2>&1 | grep -c 'No such'
            {SEARCH} /etc /opt || ls -A /etc/ssh /etc/private"""
        expected = "3\n/etc/private:\n\n/etc/ssh:\nconfig\n"
        self.assertEqual(self.output("sh", "-c", script, flags=["--user", "0"]), expected)

    def test_root_finds_a_shadow_file_without_passwords(self):
        self.assertEqual(self.output("cat", "/etc/shadow", flags=["-u", "0"]), "root:*:::::::\n")

    def test_working_in_etc_shows_no_more(self):
        for self.cwd in ("/etc", "/etc/ssh", "/opt"):
            self.assertEqual(self.shell(f"{SEARCH} . /etc /opt || echo none"), "none\n")

    def test_hide_holds_in_a_system_directory_that_is_a_symlink(self):
        real = self.make_tree(self.make_dir(), {"key": CANARY, "ok": "ok\n"})
        link = f'mount -t tmpfs none /var/lib; ln -s {real} /var/lib/dpkg; "$@"'
        for hidden, expected in (("/var/lib/dpkg/key", "ok\n"), ("/var/lib/dpkg", "")):
            inner = self.plain_command("sh", "-c", "cat /var/lib/dpkg/*", flags=["--hide", hidden])
            command = ["unshare", "-m", "sh", "-ec", link, "-", *inner]
            result = subprocess.run(
                command, cwd=self.dir, capture_output=True, text=True, timeout=60
            )
            self.assertEqual(result.stdout, expected, result.stderr)
            self.assertNotIn("picket:", result.stderr)

    def test_a_project_under_opt_is_shown_whole(self):
        self.cwd = "/opt/app"
        self.assertEqual(self.output("cat", "token"), CANARY)

    def test_a_refusal_names_the_flag_that_shows_the_secret(self):
        self.assertIn("show it with --ro /opt/app\n", self.do("/opt/app/run").stderr)
        self.assertEqual(self.output("/opt/app/run", flags=["--ro", "/opt/app"]), "ran\n")
        shadow = self.output("cat", "/etc/shadow", flags=["--ro", "/etc/shadow"])
        self.assertEqual(shadow, f"root:{CANARY}")


class Home(WithTrees):
    def setUp(self):
        super().setUp()
        files = {".ssh/id": CANARY, ".netrc": CANARY, "keys/aws": CANARY, "notes": "open\n"}
        self.home = self.make_tree(self.dir / "home", files | {".config/tool/rc": "rc\n"})
        (self.home / ".aws").symlink_to("keys")
        self.options = {"env": ENV | {"HOME": str(self.home)}, "cwd": self.home}

    def test_a_home_that_is_worked_in_keeps_its_dot_files_to_itself(self):
        for flags in (["--ro", "."], ["--rw", "."], ["--rw", self.dir]):
            script = f"{SEARCH} . .aws/ || cat notes"
            self.assertEqual(self.shell(script, flags=flags, **self.options), "open\n")

    def test_they_cannot_be_moved_or_written_either(self):
        script = "echo x >>.netrc; echo x >.ssh/authorized_keys; mv .ssh moved; cd ..; mv home h"
        self.do("sh", "-c", script, flags=["--rw", self.dir], **self.options)
        self.assertEqual((self.home / ".netrc").read_text(), CANARY)
        self.assertEqual(os.listdir(self.home / ".ssh"), ["id"])

    def test_one_that_is_named_is_shown(self):
        for flags in (["--ro", ".config/tool"], ["--ro", ".", "--ro", ".config/tool"]):
            self.assertEqual(self.shell("cat .config/tool/rc", flags=flags, **self.options), "rc\n")
        self.assertEqual(self.shell("cat .netrc", flags=["--ro", ".netrc"], **self.options), CANARY)

    def test_a_home_below_the_working_directory_is_empty(self):
        self.assertEqual(self.shell("ls -A ~; touch ~/new", **self.options | {"cwd": self.dir}), "")

    def test_a_hosts_socket_in_the_working_directory_leads_nowhere(self):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.dir / "agent"))
            server.listen()
            (self.dir / "agent").chmod(0o777)
            script = "import socket; socket.socket(socket.AF_UNIX).connect('agent')"
            self.assertIn("ConnectionRefusedError", self.do("python3", "-c", script).stderr)


class Flags(WithTrees):
    def setUp(self):
        super().setUp()
        self.make_tree(self.dir, {".env": CANARY, "a/b/key": CANARY, "c/key": CANARY, "ok": "ok\n"})

    def test_hide_empties_files_and_directories(self):
        hidden = ["--hide", ".env", "--hide", "a/b", "--hide", "c"]
        script = f"mv a moved 2>/dev/null || :; {SEARCH} . || cat ok .env; ls -A c"
        for flags in ([], ["--ro", "."], ["--rw", "."]):
            self.assertEqual(self.shell(script, flags=flags + hidden), "ok\n")
        self.assertEqual((self.dir / "a/b/key").read_text(), CANARY)

    def test_a_hidden_file_that_the_host_saves_anew_stays_hidden(self):
        for flags in ([], ["--rw", "."]):
            script = "echo ready; read -r; cat .env ok; ls -A"
            guest = self.start_script(script, flags=[*flags, "--hide", ".env"])
            self.make_file(self.dir / "next", CANARY).replace(self.dir / ".env")
            self.assertEqual(guest.communicate("\n", timeout=60)[0], "ok\n.env\na\nc\nok\n")

    def test_hidden_directories_stay_apart(self):
        self.assertEqual(self.shell("touch a/new; ls c", flags=["--hide", "a", "--hide", "c"]), "")

    def test_hide_takes_the_working_directory_or_a_system_one(self):
        script = "pwd; ls -A; touch new; test ! -e /etc/passwd"
        flags = ["--hide", ".", "--hide", "/etc"]
        self.assertEqual(self.shell(script, flags=flags), f"{self.dir}\n")

    def test_of_hide_and_ro_the_later_holds(self):
        self.assertEqual(self.shell("ls c", flags=["--ro", "c", "--hide", "c"]), "")
        self.assertEqual(self.shell("ls c", flags=["--hide", "c", "--ro", "c"]), "key\n")

    def test_tmpfs_is_empty_writable_and_never_reaches_the_host(self):
        flags = ["--rw", ".", "--tmpfs", "c", "--tmpfs", "/scratch/new"]
        script = "ls -A c; echo x >c/key; echo x >/scratch/new/file; stat -fc %T c"
        self.assertEqual(self.shell(script, flags=flags), "tmpfs\n")
        self.assertEqual((self.dir / "c/key").read_text(), CANARY)

    def test_rootfs_replaces_the_system_and_is_left_unchanged(self):
        if not shutil.which("busybox"):
            self.skipTest("busybox is not installed")
        root = self.make_tree(self.make_dir(), {"etc/shadow": ("own\n", 0o600), "bin/x": ""})
        shutil.copy(shutil.which("busybox"), root / "bin/sh")
        script = "cat /etc/shadow ok; rm /bin/x; test ! -e /usr && test -e /proc/self"
        self.assertEqual(self.output("sh", "-c", script, flags=["--rootfs", root]), "own\nok\n")
        self.assertEqual(sorted(os.listdir(root)), ["bin", "etc"])
        self.assertTrue((root / "bin/x").exists())
        self.assertIn("not in the --rootfs", self.do("python3", flags=["--rootfs", root]).stderr)

    def test_cwd_chooses_where_the_program_starts(self):
        for cwd, expected in {"a/b": self.dir / "a/b", "/usr/": "/usr", "/tmp": "/tmp"}.items():
            self.assertEqual(self.output("pwd", flags=["--cwd", cwd]), f"{expected}\n")
        elsewhere = self.make_dir()
        self.assertIn(f"--ro {elsewhere}\n", self.do("pwd", flags=["--cwd", elsewhere]).stderr)

    def test_a_hidden_command_or_interpreter_names_the_flag_that_works(self):
        prefix = self.make_tree(self.make_dir(), {"bin/tool": ("#!/bin/sh\necho ran\n", 0o755)})
        self.make_tree(self.dir, {"script": (f"#!{prefix}/bin/tool\n", 0o755)})
        (self.dir / "link").symlink_to(prefix / "bin/tool")
        env = ENV | {"PATH": f"{ENV['PATH']}:{prefix}/bin"}
        for command in ("tool", f"{prefix}/bin/tool", "./script", "./link"):
            result = self.do(command, env=env)
            self.assertEqual(result.returncode, 127)
            self.assertRegex(result.stderr, rf"\Apicket: {command}: .* --ro {prefix}\n\Z")
            self.assertEqual(self.output(command, env=env, flags=["--ro", prefix]), "ran\n")

    def test_a_script_with_windows_line_endings_is_named_as_such(self):
        self.make_tree(self.dir, {"script": ("#!/bin/sh\r\necho ran\r\n", 0o755)})
        self.assertIn("Unix line endings", self.do("./script").stderr)


class SecretsWithoutRoot(AsOrdinaryUser, Secrets):
    pass


class HomeWithoutRoot(AsOrdinaryUser, Home):
    pass


class FlagsWithoutRoot(AsOrdinaryUser, Flags):
    pass
