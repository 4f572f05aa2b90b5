"""`picket do` and what a guest leaves on the host: symlinks, git's files and the home's."""

import json
import os
import socket
import subprocess
import threading

from harness import ENV, AsOrdinaryUser
from test_do_view import CANARY, WithTrees


class Symlinks(WithTrees):
    def setUp(self):
        super().setUp()
        self.outside = self.make_tree(self.make_dir(), {"notes": CANARY, "keys/key": CANARY})

    def tearDown(self):
        self.assertEqual((self.outside / "notes").read_text(), CANARY)
        self.assertEqual(sorted(os.listdir(self.outside)), ["keys", "notes"])
        self.assertEqual(os.listdir(self.outside / "keys"), ["key"])

    def refusal(self, *flags, **options):
        result = self.do("true", flags=flags, **options)
        self.assertEqual(result.returncode, 125, flags)
        self.assertRegex(result.stderr, r"\Apicket: .*\n\Z")
        return result.stderr

    def test_no_flag_follows_one_out_of_the_working_directory(self):
        links = {"d": "keys", "f": "notes", "dangling": "new"}
        for name, target in links.items():
            (self.dir / name).symlink_to(self.outside / target)
        (self.dir / "chain").symlink_to("d")
        paths = links | {"d/new/x": "keys/new/x", "chain/../f": "f", f"{self.dir}/./d/": "keys"}
        for flag in ("--rw", "--ro", "--cow", "--keep", "--report", "--layer", "--rootfs"):
            for path, target in paths.items():
                message = self.refusal(flag, path)
                self.assertIn(f"the symlink {self.dir}/", message)
                self.assertIn(f"give {flag} {self.outside / target}\n", message)
        self.assertIn("the symlink", self.refusal("--root", "d", "--name", "x"))
        named = ["--ro", "d", "--ro", self.outside / "keys"]
        self.assertEqual(self.output("cat", "d/key", flags=named), CANARY)

    def test_nor_does_a_log(self):
        (self.dir / "log").symlink_to(self.outside / "notes")
        command = [*self.command()[:-3], "--log", "log", "state", "absent"]
        result = subprocess.run(command, cwd=self.dir, capture_output=True, text=True, timeout=60)
        self.assertIn("--log log: the symlink", result.stderr)

    def test_nor_out_of_a_writable_path_whatever_the_order(self):
        data = self.make_dir()
        (data / "link").symlink_to(self.outside / "keys")
        self.assertIn(f"out of {data},", self.refusal("--ro", data / "link", "--rw", data))
        self.make_tree(self.dir, {"source": CANARY, "out/x": ""})
        (self.dir / "out/run.json").symlink_to("../source")
        self.assertIn("/out,", self.refusal("--report", "out/run.json", "--rw", "out"))
        (data / "run.json").symlink_to(self.outside / "notes")
        self.assertIn(f"out of {data},", self.refusal("--report", data / "run.json"))

    def test_nor_to_what_is_hidden_or_protected(self):
        self.make_tree(self.dir, {".env": CANARY, ".git/hooks/x": "", ".ssh/id": CANARY})
        for name, target in {"a": ".env", "b": ".git/hooks", "c": ".ssh", "d": "."}.items():
            (self.dir / name).symlink_to(target)
        self.assertIn("protected", self.refusal("--hide", ".env", "--ro", "a"))
        self.assertIn("protected", self.refusal("--rw", "b"))
        for link in "cd":
            message = self.refusal("--rw", link, env=ENV | {"HOME": str(self.dir)})
            self.assertIn("protected", message)

    def test_one_elsewhere_leads_to_nothing_protected_either(self):
        home = self.make_tree(self.make_dir(), {".ssh/id": CANARY, "project/x": ""})
        earlier, options = self.make_dir(), {"env": ENV | {"HOME": str(home)}}
        for number, target in enumerate([home, home / ".ssh", home / "project", "/etc"]):
            link = earlier / str(number)
            self.output("ln", "-s", target, link, flags=["--rw", earlier])
            for flag, path in (("--rw", link), ("--ro", f"{link}/."), ("--keep", link / "new")):
                if target != "/etc" or flag == "--ro":
                    self.assertIn("protected path", self.refusal(flag, path, **options))
        link = earlier / "2"
        self.output("true", flags=["--rw", link], cwd=link, env=options["env"] | {"PWD": str(link)})
        options = {"flags": ["--ro", earlier / "0/.ssh"], "env": ENV | {"HOME": f"{earlier}/0"}}
        self.assertEqual(self.output("cat", home / ".ssh/id", **options), CANARY)

    def test_those_that_stay_inside_and_the_systems_are_followed(self):
        self.make_tree(self.dir, {"build/out/x": ""})
        (self.dir / "out").symlink_to(self.dir / "build/out")
        (self.dir / "run.json").symlink_to("build/run.json")
        way = self.make_dir() / "way"
        way.symlink_to(self.dir)
        flags = ["--rw", way / "out", "--ro", "/bin", "--report", "run.json", "--keep", "out/k"]
        self.shell("touch out/new", flags=flags, cwd=way)
        self.assertEqual(sorted(os.listdir(self.dir / "build/out")), ["k", "new", "x"])
        self.assertEqual(json.loads((self.dir / "build/run.json").read_text())["version"], 1)

    def test_a_dot_name_in_the_home_is_the_users_own(self):
        (self.dir / ".keys").symlink_to(self.outside / "keys")
        options = {"flags": ["--ro", ".keys"], "env": ENV | {"HOME": str(self.dir)}}
        self.assertEqual(self.output("cat", ".keys/key", **options), CANARY)

    def test_one_that_is_swapped_in_meanwhile_is_not_followed(self):
        self.make_tree(self.dir, {"out/x": ""})
        (self.dir / "link").symlink_to(self.outside / "keys")
        swap = "import ctypes; c = ctypes.CDLL(None); print('ready', flush=True)\n"
        swap += "while True: c.renameat2(-100, b'out', -100, b'link', 2)"
        self.assertEqual(self.start("python3", "-c", swap, flags=["--rw", "."]).stdout.read(1), "r")
        for number in range(20):
            for flags in (["--rw", "out"], ["--report", "out/r"], ["--keep", f"out/{number}"]):
                result = self.do("sh", "-c", "cat out/key; touch out/new", flags=flags)
                self.assertEqual(result.stdout, "")

    def test_a_report_goes_to_no_planted_fifo_socket_or_hard_link(self):
        self.make_file(self.dir / "source", CANARY)
        self.shell("mkfifo fifo; ln source hard", flags=["--rw", "."])
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.dir / "socket"))
        self.assertIn("FIFO that nobody reads", self.refusal("--report", "fifo"))
        self.refusal("--report", "socket")
        self.assertIn("hard link", self.refusal("--report", "hard"))
        self.assertEqual((self.dir / "source").read_text(), CANARY)

    def test_a_report_goes_to_a_pipe(self):
        for redirect in ("--report /dev/stdout true | cat", "--report >(cat) true; wait"):
            command = self.command()[:-1]
            prefix = command[: command.index(self.binary)] if self.uid != os.geteuid() else []
            script = ["bash", "-c", f'"$@" {redirect}', "-", *command[len(prefix) :]]
            text = subprocess.check_output([*prefix, *script], cwd=self.dir, timeout=60)
            self.assertEqual(json.loads(text)["exit"]["status"], 0)
        os.mkfifo(self.dir / "fifo")
        os.chown(self.dir / "fifo", self.uid, -1)
        read = []
        reader = threading.Thread(target=lambda: read.append((self.dir / "fifo").read_text()))
        reader.daemon = True
        reader.start()
        self.output("true", flags=["--report", "fifo"])
        reader.join(60)
        self.assertEqual(json.loads(read[0])["version"], 1)


class WithAttempts(WithTrees):
    def assert_each_is_refused(self, attempts, **options):
        script = 'for a; do bash -ec "$a" >/dev/null 2>&1 && echo "$a"; done; true'
        self.assertEqual(self.output("bash", "-c", script, "-", *attempts, **options), "")


class Home(WithAttempts):
    def setUp(self):
        super().setUp()
        files = {"notes": CANARY, ".config/tool/rc": "", "dotfiles/bashrc": ""}
        self.home = self.make_tree(self.dir / "home", files)
        (self.home / ".bashrc").symlink_to("dotfiles/bashrc")
        (self.home / ".zshrc").symlink_to("dotfiles/zshrc")
        self.options = {"env": ENV | {"HOME": str(self.home)}, "cwd": self.home}

    def test_it_is_not_shown_for_being_the_working_directory(self):
        result = self.do("sh", "-c", "pwd; ls -A", **self.options)
        self.assertEqual(result.stdout, f"{self.home}\n")
        self.assertRegex(result.stderr, r"\Apicket: .* --ro \. .*\n\Z")
        self.assertIn("dropped 1 change", self.do("touch", "new", **self.options).stderr)
        self.assertEqual(self.do("true", flags=["-q"], **self.options).stderr, "")
        result = self.do("ls", "-A", flags=["--ro", "notes"], **self.options)
        self.assertEqual((result.stdout, result.stderr), ("notes\n", ""))

    def test_no_dot_name_is_made_or_replaced(self):
        attempts = ["echo x >.profile", "mkdir .ssh", "ln -s notes .login", "ln notes .login"]
        attempts += ["touch x; mv x .profile", "rm .bashrc", "mv .bashrc y", "echo x >.zshrc"]
        attempts += ["mv ../home ../moved", "mv dotfiles moved"]
        for shown in (self.home, self.dir):
            self.assert_each_is_refused(attempts, flags=["--rw", shown], **self.options)
        self.shell("mkdir d; touch plain d/.dot", flags=["--rw", "."], **self.options)

    def test_one_that_is_named_or_worked_in_is_written(self):
        flags = ["--rw", ".", "--rw", ".cache", "--rw", ".config/tool/rc", "--tmpfs", ".npm"]
        self.shell("touch .cache/x .npm/x; echo x >.config/tool/rc", flags=flags, **self.options)
        options = self.options | {"cwd": self.home / ".config/tool", "flags": ["--rw", self.home]}
        self.shell("echo y >>rc; ! touch ../new 2>/dev/null", **options)
        self.assertEqual(os.listdir(self.home / ".cache"), ["x"])
        self.assertEqual((self.home / ".config/tool/rc").read_text(), "x\ny\n")


class Git(WithAttempts):
    platforms = ("systrap", "ptrace")
    GIT = "git -c user.name=n -c user.email=e -c protocol.file.allow=always"
    COMMIT = f"echo $RANDOM >>file; git add file; {GIT} commit -qm change"

    def setUp(self):
        self.need("git")
        super().setUp()

    def prepare(self, script=""):
        script = f"git init -q .; {self.COMMIT}; {script}"
        self.shell(script, flags=["--rw", ".", "--rw-git"])

    def test_hooks_and_configuration_stay_as_they_are(self):
        self.prepare(f"""git init -q nested; rm -r nested/.git/hooks; git worktree add -q tree
            git init -q /tmp/s; (cd /tmp/s; {self.COMMIT}); {self.GIT} submodule -q add /tmp/s a/b
            echo true >.git/hooks/pre-push; mkdir -p evil/hooks; touch evil/config""")
        attempts = ["mv .git moved", "mv nested/.git moved", "rm tree/.git", "echo x >a/b/.git"]
        attempts += ["echo gitdir: .. >evil/.git", "ln -s . evil/.git", "mv evil a/.git"]
        attempts += ["mkdir nested/.git/hooks", "ln -s ../../evil nested/.git/hooks", "touch HEAD"]
        attempts += ["mv evil .git/modules/new", "ln -s ../../evil .git/modules/new"]
        attempts += ["mv evil nested/.git/modules", "mv .git/modules moved", "mv .git/modules/a m"]
        attempts += ["echo x >.git/worktrees/tree/commondir", "git config user.name x"]
        attempts += ["ln -s config .git/FETCH_HEAD", "ln -s config l; mv l .git/FETCH_HEAD"]
        attempts += ["echo x >.git/hooks/pre-push", "chmod +x .git/hooks/pre-push"]
        for name in (".", "a/.git/x", ".git/x"):  # git takes these as names of submodules
            top = f".git/modules/{name}"
            attempts += [f"mkdir -p {top}/hooks", f"mkdir -p {top}; touch {top}/config"]
        for top in (".git", ".git/modules/a/b"):
            attempts += [f"echo x >>{top}/{name}" for name in ("config", "hooks/x", "commondir")]
            attempts += [f"touch {top}/config.worktree", f"rm {top}/config", f"mv {top}/hooks h"]
            attempts += [f"ln {top}/config c", f"cp file c; mv c {top}/config"]
            attempts += [f"truncate -s0 {top}/config", f"ln -L /dev/stdin d <{top}/config"]
            attempts += [f"exec 3<{top}/config; echo x >/dev/fd/3"]
        self.assert_each_is_refused(attempts, flags=["--rw", "."])
        self.assert_each_is_refused(["touch .git/hooks/x"], flags=["--rw", ".git"])
        said = self.do("touch", ".git/hooks/x", flags=["--rw", "."]).stderr
        self.assertRegex(said, "picket: .*/.git/hooks/x.*--rw-git")

        work = f"{self.COMMIT}; git checkout -qb new; git gc -q; git fsck"
        self.shell(
            f"for d in . a/b; do (cd $d; {work}); done; git branch hooks; cd tree; {self.COMMIT}",
            flags=["--rw", "."],
        )

    def test_so_do_those_of_a_git_directory_by_another_name(self):
        self.prepare("git clone -q --bare . bare; mkdir s; git init -q --separate-git-dir s/store")
        attempts = ["touch s/store/hooks/x", "echo x >>s/store/config", "mv s moved"]
        self.assert_each_is_refused(attempts, flags=["--rw", "."])
        self.assert_each_is_refused(["touch bare/hooks/x"], flags=["--rw", "bare"])

    def test_one_that_is_named_is_written(self):
        self.prepare()
        flags = ["--rw", ".", "--rw", ".git/config"]
        self.shell("git config alias.a b; ! touch .git/hooks/x 2>/dev/null", flags=flags)
        self.shell("touch .git/hooks/x", flags=["--rw", ".", "--rw", ".git/hooks"])
        self.assertIn("[alias]", (self.dir / ".git/config").read_text())
        self.assertTrue((self.dir / ".git/hooks/x").exists())

    def test_a_new_repository_works(self):
        script = f"""git init -q; git config user.name 'A B'; {self.COMMIT}
            git clone -q . copy; git clone -q . gone; rm -rf gone
            cd copy; git checkout -qb topic --track origin/HEAD; {self.COMMIT}; git gc -q
            git config core.filemode; git config core.symlinks || git config branch.topic.remote"""
        result = self.do("bash", "-ec", script, flags=["--rw", "."])
        self.assertEqual((result.stdout, result.stderr), ("true\norigin\n", ""))
        self.assertEqual(sorted(os.listdir(self.dir)), [".git", "copy", "file"])
        self.assertEqual((self.dir / ".git/config").stat().st_uid, self.uid)

    def test_a_submodule_may_be_named_config(self):
        self.prepare(f"""git init -q /tmp/s; (cd /tmp/s; {self.COMMIT})
            {self.GIT} submodule -q add /tmp/s config""")
        self.shell(f"cd config; {self.COMMIT}", flags=["--rw", "."])
        self.assert_each_is_refused(["touch .git/modules/config/hooks/x"], flags=["--rw", "."])

    def test_its_config_may_begin_empty_as_in_cargo_new(self):
        self.shell("mkdir .git; : >.git/config; git init -q", flags=["--rw", "."])
        self.assertIn("[core]", (self.dir / ".git/config").read_text())
        attempts = ["mkdir -p a/.git; echo x >a/.git/config", "echo x >a/.git/config"]
        attempts += ["mkdir -p b/.git; exec 3>b/.git/config; echo x >/dev/fd/3"]
        attempts += ["mkdir -p c/.git; ln -s ../x c/.git/config"]
        self.assert_each_is_refused(attempts, flags=["--rw", "."])
        self.assertEqual([path.read_text() for path in self.dir.glob("?/.git/config")], ["", ""])
        self.assertIn("--rw-git", self.do("cp", "-r", ".git", "c", flags=["--rw", "."]).stderr)

    def test_but_gets_nothing_that_runs(self):
        def install(text):
            return f"printf '{text}' >.git/config.lock; mv .git/config.lock .git/config"

        attempts = ["git init -q; git config core.fsmonitor x", "git config include.path x"]
        attempts += ["git remote add o ext::x", "echo x >>.git/config", "touch .git/hooks/x"]
        attempts += ["cd .git/hooks; mv pre-push.sample pre-push", "touch .git/commondir"]
        attempts += [install("[core] pager = x\\n"), install('[user "]\\n"]\\n')]
        attempts += [install("[core]\\n\\tbare = \\\\\\n[user]\\n\\tname = x\\n")]
        attempts += [
            "rm .git/config.lock; exec 3>.git/config.lock; mv .git/config.lock .git/config;"
            "echo late >&3; grep late .git/config"
        ]
        self.assert_each_is_refused(attempts, flags=["--rw", "."])
        self.assertEqual((self.dir / ".git/config").read_text(), "")


class SymlinksWithoutRoot(AsOrdinaryUser, Symlinks):
    pass


class HomeWithoutRoot(AsOrdinaryUser, Home):
    pass


class GitWithoutRoot(AsOrdinaryUser, Git):
    platforms = ("systrap",)
