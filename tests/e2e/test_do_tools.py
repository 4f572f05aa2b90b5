"""Everyday tools work at the first try or get a hint, and a project's flags can stand in a file."""

import shutil
import subprocess

from harness import ENV, AsOrdinaryUser
from live import LiveTest


class Tools(AsOrdinaryUser, LiveTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.home = self.make_dir()
        self.env = ENV | {"HOME": str(self.home)}

    def on_host(self, script):
        command = [*self.as_user[:-1], "sh", "-ec", script]
        subprocess.run(command, cwd=self.dir, env=self.env, check=True, capture_output=True)

    def test_a_program_that_runs_in_the_place_of_a_hidden_one_is_named(self):
        self.on_host(
            "mkdir -p ~/.pyenv/shims; cd ~/.pyenv/shims\n"
            "printf '#!/bin/sh\\necho mine $PYENV_VERSION' >python3; chmod +x python3"
        )
        path = f"{self.home}/.pyenv/shims:{ENV['PATH']}"
        env = self.env | {"PATH": path, "PYENV_VERSION": "9"}
        hint = (
            f"picket: {self.home}/.pyenv/shims/python3 is not in the sandbox, so /usr/bin/python3"
            f" runs in its place; show it with --ro {self.home}/.pyenv\n"
        )
        for argv in (["python3", "-V"], ["sh", "-c", "python3 -V; env python3 -V"]):
            self.assertEqual(self.do(*argv, env=env).stderr, hint)
        for argv in (["/usr/bin/python3", "-V"], ["ls"]):
            self.assertEqual(self.do(*argv, env=env).stderr, "")
        result = self.do("python3", env=env, flags=hint.split()[-2:])
        self.assertEqual((result.stdout, result.stderr), ("mine 9\n", ""))
        self.up(env=env)
        self.assertEqual([self.sh("python3 -V").stderr for _ in range(2)], [hint, hint])

    def test_git_has_the_callers_identity_and_no_more(self):
        self.need("git")
        self.on_host(
            "git init; git config --global include.path more; git config --global a.token secret\n"
            "git config -f ~/more user.name 'A \"B\" \\ C#'\n"
            "git config --global user.email a@b.test"
        )
        script = "git commit -qm x --allow-empty; git log -1 --format='%an <%ae>'"
        self.assertEqual(self.shell(script, env=self.env), 'A "B" \\ C# <a@b.test>\n')
        self.assertNotIn("secret", self.shell("git config --list", env=self.env))
        self.assertIn("<own>", self.shell(f"git config user.email own; {script}", env=self.env))
        hide = ["--hide", self.home / ".gitconfig"]
        self.assertEqual(self.do("git", "config", "user.name", env=self.env, flags=hide).stdout, "")
        self.assertNotIn("GIT", self.output("env", env=self.env, cwd=self.make_dir()))

    def test_git_outside_its_repository_gets_the_flag_that_shows_it(self):
        self.need("git")
        self.on_host(
            "git init main; cd main; mkdir sub; touch top sub/file; git add .\n"
            "git -c user.name=a -c user.email=b commit -m x; git worktree add ../tree"
        )
        main, tree = self.dir / "main", self.dir / "tree"
        cases = {
            main / "sub": f"--cow {main}",
            tree: f"--cow {main}/.git",
            tree / "sub": f"--cow {tree} --cow {main}/.git",
        }
        for cwd, flags in cases.items():
            said = self.do("sh", "-c", "git status; git log", cwd=cwd).stderr
            self.assertEqual(said.count(f"; show it with {flags}\n"), 1, said)
            self.assertEqual(self.output("git", "status", "-s", cwd=cwd, flags=flags.split()), "")
            self.assertEqual(self.do("git", "--version", cwd=cwd).stderr, "")

    def test_apt_installs_a_package(self):
        self.need("apt-get", "dpkg-deb")
        control = "Package: t-t\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n"
        self.on_host(
            f"mkdir -p t/DEBIAN t/opt; echo here >t/opt/t; printf '{control}' >t/DEBIAN/control\n"
            "dpkg-deb --build t t.deb"
        )
        # With no lists, it has no cache to build.
        install = [
            "apt-get",
            "-qy",
            "-o",
            "Dir::Etc::SourceParts=-",
            "-o",
            "Dir::Etc::SourceList=-",
        ]
        install += ["install", "./t.deb"]
        self.assertIn("--user root", self.do(*install).stderr)
        script = f"{' '.join(install)} >&2; cat /opt/t"
        self.assertEqual(self.shell(script, flags=["--user=root"]), "here\n")


class FileOfFlags(LiveTest):
    platforms = ("systrap",)
    TEXT = (
        "# ours\nrw = out  # results\n\n--env 'A=1 # 2'\n-e B=2\nro ~/tool\nquiet\nidle-timeout=1h"
    )

    def run_with(self, data, script, *flags, **options):
        (self.dir / "picket.flags").write_bytes(data)
        named = ["--flags", self.dir / "picket.flags", *flags]
        return self.do("sh", "-c", script, flags=named, **options)

    def test_it_means_the_same_however_it_was_saved_and_from_anywhere(self):
        home = self.make_dir()
        self.make_file(home / "tool", "shown")
        script = f'echo "$A,$B,$(cat ~/tool)" >{self.dir}/out/file'
        options = {"env": ENV | {"HOME": str(home)}}
        for encoding, newline, cwd in (
            ("utf-8", "\n", self.dir),
            ("utf-8-sig", "\r\n", self.make_dir()),
            ("utf-8", "\r", "/"),
        ):
            data = self.TEXT.replace("\n", newline).encode(encoding)
            result = self.run_with(data, script, "-e", "B=later", cwd=cwd, **options)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertEqual((self.dir / "out/file").read_text(), "1 # 2,later,shown\n")
            shutil.rmtree(self.dir / "out")
        self.up("--flags", "picket.flags", "--", "true", **options)
        self.assertEqual(self.run_in("echo $B"), "2\n")
        self.assertEqual(self.shell("echo ${B-unset}"), "unset\n")

    def test_a_mistake_names_the_file_and_the_cause(self):
        mistakes = {
            "net".encode("utf-16"): "not text in UTF-8",
            b"memory: 2G": "unknown flag --memory:",
            b"memory=lots": "--memory",
            b"ro": "needs a value",
            b"flags=picket.flags": "belong on the command line",
            b"--": "is not a flag",
        }
        for data, cause in mistakes.items():
            result = self.run_with(data, "true")
            self.assertEqual(result.returncode, 125)
            self.assertRegex(result.stderr, rf"picket.flags: .*{cause}")

    def test_the_program_cannot_change_it(self):
        for data, where in ((b"rw=.", "."), (b"rw=.:/src", "/src")):
            script = f"cd {where}; cat picket.flags; echo net >>picket.flags; rm picket.flags; >new"
            self.assertEqual(self.run_with(data, script).stdout, data.decode())
            self.assertEqual((self.dir / "picket.flags").read_bytes(), data)
            (self.dir / "new").unlink()
