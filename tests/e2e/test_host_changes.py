"""The host's changes show on every kind of mount, to any call that could have had word of them."""

import fcntl
import json
import os
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import racing_files
from harness import ENV, AsOrdinaryUser, SandboxTest
from oci import Container, EngineTest

RACER = Path(racing_files.__file__).read_text()
# Enough for the busy directories to be followed through inotify, where that is allowed.
ROUNDS = 120


class Racing:
    def plant(self, top):
        for directory in racing_files.FIXED:
            (top / directory).mkdir(parents=True)
            os.chown(top / directory, self.uid, -1)

    def race(self, guest, top, reaches_host):
        host = racing_files.Changer(top, "h", 3)
        self.assertEqual(guest.stdout.readline(), "ready\n")
        for n in range(ROUNDS):
            for _ in range(1 + n % 7):
                host.change()
            print(json.dumps(host.model), file=guest.stdin, flush=True)
            said = guest.stdout.readline() or guest.stderr.read()
            self.assertEqual(said, "same\n", f"in round {n}")
        guests = json.loads(guest.communicate()[0])
        self.assertEqual(
            racing_files.differences(top, host.model | (guests if reaches_host else {})), ""
        )


class Changes(Racing, SandboxTest):
    platforms = ("systrap",)

    def race_in_directory(self, flags, role="writes"):
        self.plant(self.dir)
        guest = self.start("python3", "-c", RACER, ".", role, flags=flags)
        self.race(guest, self.dir, "--rw" in flags)

    def test_a_race_in_the_working_directory(self):
        self.race_in_directory([])

    def test_a_race_beneath_a_layer(self):
        self.plant(self.dir)
        layer = self.make_dir() / "layer"
        self.shell("touch one/deep own", flags=["--keep", layer])
        guest = self.start("python3", "-c", RACER, ".", "writes", flags=["--layer", layer])
        self.race(guest, self.dir, False)

    def test_a_race_on_a_writable_path(self):
        self.race_in_directory(["--rw", "."])

    def test_a_race_on_a_read_only_path(self):
        self.race_in_directory(["--ro", "."], "reads")

    def host(self, script):
        ids = {"user": self.uid, "group": self.uid} if self.uid != os.geteuid() else {}
        subprocess.run(["bash", "-euc", script], cwd=self.dir, check=True, **ids)

    def python(self, script, **options):
        guest = self.start("python3", "-uc", f"import fcntl, os, signal\n{script}", **options)
        self.assertEqual(guest.stdout.readline(), "ready\n")
        return guest

    def converse(self, *flags):
        shell = self.start("bash", flags=flags, bufsize=1)

        def ask(line, first=":"):
            shell.stdin.write(f"{first}; echo $({{ {line}; }} 2>&1)\n")
            return shell.stdout.readline().strip()

        ask.end = shell.communicate
        return ask

    def test_a_signal_gives_word(self):
        guest = self.python("""signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready")
for n in range(20):
    print(os.path.exists(str(n)))
    signal.sigwait([signal.SIGUSR1])
    print(os.path.exists(str(n)))""")
        for n in range(20):
            self.assertEqual(guest.stdout.readline(), "False\n")
            (self.dir / str(n)).touch()
            guest.send_signal(signal.SIGUSR1)
            self.assertEqual(guest.stdout.readline(), "True\n")

    def test_a_lock_gives_word(self):
        lock = self.enterContext(open(self.make_file(self.dir / "lock", "")))  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX)
        guest = self.python("""lock = open("lock")
print("ready")
while True:
    os.path.exists("new")
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        break
    except BlockingIOError:
        pass
print(os.path.exists("new"))""")
        (self.dir / "new").touch()
        lock.close()
        self.assertEqual(guest.stdout.readline(), "True\n")

    def test_a_program_that_only_polls_sees_each_change(self):
        self.host("mkdir d; echo 1 > grows")
        guest = self.python("""import ctypes
readlink, here = ctypes.CDLL(None).readlink, os.path.abspath("d").encode()
print("ready")
while not os.path.exists("new"): pass
fd = os.open("grows", 0)
print("made")
while os.fstat(fd).st_size == 2: pass
print("grown")
while readlink(here, ctypes.create_string_buffer(9), 9) < 0: pass
print("linked")""")
        for change, word in ("touch new", "made"), ("echo >> grows", "grown"):
            self.host(change)
            self.assertEqual(guest.stdout.readline(), f"{word}\n")
        self.host("rmdir d; ln -s new d")
        self.assertEqual(guest.stdout.readline(), "linked\n")

    def test_a_change_through_another_link_shows_on_a_busy_old_file(self):
        self.host("umask 22; mkdir busy other; echo 1 > busy/file; ln busy/file other")
        self.host("ln -s file busy/link")
        made = (self.dir / "busy/file").stat().st_ctime
        asks = [self.converse(*flags) for flags in ([], ["--ro", "."])]
        look = "cat busy/link; stat -Lc '%a %h' busy/link"
        while time.time() < made + 4.5:  # until a ctime can be trusted
            for ask in asks:
                self.assertEqual(ask(look), "1 644 2")
        changes = {
            "chmod 600 other/file": "1 600 2",
            "echo 2 >> other/file; rm other/file": "1 2 600 1",
            "umask 22; echo 3 > busy/new; ln -sf new busy/link": "3 644 1",
        }
        for change, seen in changes.items():
            self.host(change)
            self.assertEqual([ask(look) for ask in asks], [seen] * 2)

    def test_a_size_never_lags_behind_a_read(self):
        log = self.enterContext(open(self.make_file(self.dir / "log", ""), "ab", 0))  # noqa: SIM115
        guest = self.python("""fd, size = os.open("log", 0), 0
print("ready")
while size < 3000:
    size += len(os.read(fd, 4096))
    assert os.stat("log").st_size >= size and os.fstat(fd).st_size >= size""")
        for _ in range(3000):
            log.write(b"x")
        self.assertEqual(guest.communicate(), ("", ""))

    def test_a_moved_directory_keeps_its_files_and_learns_its_path(self):
        for n, flags in enumerate([[], ["--rw", "."]]):
            self.host(f"mkdir -p {n}/current/in {n}/attic; touch {n}/current/in/old {n}/attic/box")
            ask = self.converse(*flags)
            self.assertEqual(ask("ls", first=f"cd {n}/current/in"), "old")
            self.host(f"cd {n}; mv current/in attic/out; mkdir current/in; touch current/in/new")
            self.assertEqual(ask("ls; ls ..; /bin/pwd"), f"old box out {self.dir}/{n}/attic/out")

    def test_what_the_guest_wrote_outlasts_the_hosts_names(self):
        self.host("mkdir -p a/b gone/deep; for f in a/b/f gone/deep/f mode; do echo old > $f; done")
        layer = self.make_dir() / "layer"
        ask = self.converse("--keep", layer)
        ask("echo more >> a/b/f; echo own > a/b/g; echo more >> gone/deep/f; chmod 600 mode")
        self.host("rm -r a gone mode; mkdir -p a/b; echo new | tee a/b/f a/b/h mode >/dev/null")
        self.assertEqual(ask("ls . a/b"), ".: a gone mode a/b: f g h")
        self.assertEqual(ask("cat a/b/[fgh] gone/deep/f mode"), "old more own new old more new")
        ask.end()
        (archive,) = filter(tarfile.is_tarfile, layer.iterdir())
        with tarfile.open(archive) as saved:
            files = sorted(member.name for member in saved if member.isfile())
        top = self.dir.relative_to("/")
        self.assertEqual(files, [f"{top}/{name}" for name in ("a/b/f", "a/b/g", "gone/deep/f")])

    def test_what_the_guest_wrote_is_kept_though_the_host_closes_its_directory(self):
        self.host("mkdir -p a/b")
        layer = self.make_dir() / "layer"
        ask = self.converse("--keep", layer)
        ask("echo own > a/b/f")
        self.host("chmod 0 a")
        ask.end()
        self.host("chmod 755 a")
        self.assertEqual(self.shell("cat a/b/f", flags=["--layer", layer]), "own\n")

    def test_python_finds_a_module_that_the_host_adds_beside_its_own_files(self):
        guest = self.python("""open("own", "w").close()
try:
    import late
except ImportError:
    print("ready")
input()
import late""")
        self.host("echo 'print(1)' > late.py; touch -d tomorrow .")
        self.assertEqual(guest.communicate("\n")[0], "1\n")


class ChangesAsUser(AsOrdinaryUser, Changes):
    pass


class InContainers(Racing, EngineTest):
    def race_in_root(self, container, role, reaches_host):
        self.plant(container.root / "top")
        container.with_python(RACER).process["args"] += ["/top", role]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = self.picket_command("run", container.save(), container.id)
        guest = self.enterContext(subprocess.Popen(command, env=ENV, text=True, **pipes))
        self.addCleanup(guest.kill)
        self.race(guest, container.root / "top", reaches_host)

    def test_a_race_in_the_root(self):
        self.race_in_root(Container(self, ""), "writes", True)

    def test_a_race_in_a_read_only_root(self):
        container = Container(self, "")
        container.config["root"]["readonly"] = True
        self.race_in_root(container, "reads", False)

    def test_a_file_that_is_copied_over_is_read_and_appended_to(self):
        script = """trap 'cat f; echo more >> f; exit' TERM
            echo old > f; cat f; echo ready; sleep 1000 & wait"""
        container = Container(self, script).create().start().until_ready()
        (container.root / "f").unlink()
        (container.root / "f").write_text("copied\n")
        self.picket("kill", container.id)
        container.wait()
        self.assertEqual(container.output, "old\nready\ncopied\n")
        self.assertEqual((container.root / "f").read_text(), "copied\nmore\n")
