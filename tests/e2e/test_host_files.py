"""The overlay, --rw and --ro, and what the host and the guest see of each other's changes."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import AsOrdinaryUser, SandboxTest


class FilesTest(SandboxTest):
    platforms = ("systrap",)

    def host(self, script, cwd=None):
        """Runs a script on the host as the test's user."""
        options = {"user": self.uid, "group": self.uid} if self.uid != os.geteuid() else {}
        command = ["bash", "-euc", script]
        return subprocess.check_output(command, cwd=cwd or self.dir, text=True, **options)

    def python(self, script, **options):
        return self.output("python3", "-c", "import os\n" + script, **options)

    def converse(self, flags):
        """Gives a function that runs a line in a guest shell, and returns its line of output."""
        shell = self.start("bash", flags=flags, bufsize=1)

        def ask(line, first=":"):
            shell.stdin.write(f"{first}; echo $({{ {line}; }} 2>/dev/null || echo failed)\n")
            return shell.stdout.readline().strip()

        return ask

    def assert_shuffles_as_linux(self, flags):
        script = shutil.copy(Path(__file__).with_name("shuffle_files.py"), self.dir)
        for seed in "123":
            self.host("""rm -rf native guest; mkdir -p native/{a,b}/{a,b,c}; cd native
                for f in c {a,b}/d {a,b}/{a,b}/{a,c}; do echo $f > $f; done
                ln c a/a/b; ln a/d b/b/d; ln -s a/b d; cp -a . ../guest""")
            expected = self.host(f"{sys.executable} {script} native {seed}")
            seen = self.output("python3", script, "guest", seed, flags=flags)
            for ours, theirs in zip(seen.splitlines(), expected.splitlines(), strict=True):
                self.assertEqual(ours, theirs, f"seed {seed}")

    def assert_scan_meets_each_survivor_once(self, flags):
        self.host("mkdir d; cd d; touch $(seq -f old-%060g 1500)")
        script = """
for i in range(1500):
    open(f"d/new-{i:060}", "w").close()
before, seen = os.listdir("d"), []
for n, entry in enumerate(os.scandir("d")):
    seen.append(entry.name)
    if n % 2:
        os.unlink(entry.path)
    else:
        open("spare", "w").close()
        os.rename("spare", entry.path)
print(len(before), sorted(seen) == sorted(before), len(os.listdir("d")))"""
        self.assertEqual(self.python(script, flags=flags), "3000 True 1500\n")


class Overlay(FilesTest):
    def test_random_changes_behave_as_on_linux(self):
        self.assert_shuffles_as_linux([])

    def test_a_scan_meets_each_survivor_once(self):
        self.assert_scan_meets_each_survivor_once([])

    def test_a_private_mapping_beside_a_writer_shows_its_first_write(self):
        self.make_file(self.dir / "f", "old")
        script = """import mmap, os
fd = os.open("f", os.O_RDWR); m = mmap.mmap(fd, 0, access=mmap.ACCESS_COPY)
os.write(fd, b"new"); print(m[:].decode())"""
        self.assertEqual(self.output("python3", "-c", script), "new\n")

    def test_a_mapping_beside_a_writer_shows_its_first_write(self):
        self.host("printf old > f")
        script = """import mmap, os
writer = os.open("f", os.O_RDWR)
view = mmap.mmap(os.open("f", os.O_RDONLY), 3, prot=mmap.PROT_READ)
os.write(writer, b"new")
print(view[:])"""
        self.assertEqual(self.output("python3", "-c", script), "b'new'\n")

    def test_the_host_keeps_its_files_whatever_the_guest_does(self):
        self.host("mkdir -p d/e; echo one > d/f; echo two > d/e/g; ln -s f d/l")
        survey = "find . -printf '%p %m %s %T@ %n\\n' | sort; cat d/f d/e/g"
        before = self.host(survey)
        self.shell("echo x >> d/f; chmod 0 d/f; ln d/e/g h; touch d/e; mv d/e e; rm -rf d e")
        self.assertEqual(self.host(survey), before)

    def test_a_directory_made_over_a_removed_one_is_opaque(self):
        self.host("mkdir -p d/e; touch d/f d/e/g")
        script = "! rmdir d 2>/dev/null; rm -r d; mkdir d; touch d/new; ls -A d; test ! -e d/f"
        self.assertEqual(self.shell(script), "new\n")

    def test_numbers_links_and_times_survive_a_copy_up_and_a_rename(self):
        self.host("mkdir d; echo old > d/f; ln d/f d/g; touch -d @1000 d/f")
        script = """
            stat -c '%d %i' d d/f; chmod 600 d/f; stat -c '%Y %a' d/g
            echo new >> d/f; mv d e; stat -c '%d %i' e e/g; cat e/g; ls -i e | wc -l"""
        lines = self.shell(script).splitlines()
        self.assertEqual(lines[:2], lines[3:5])
        self.assertEqual([lines[2], *lines[5:]], ["1000 600", "old", "new", "2"])

    def test_a_file_that_was_open_before_the_copy_up_sees_the_writes(self):
        self.host("echo old > f")
        self.assertEqual(self.shell("exec 3< f; echo new >> f; cat <&3"), "old\nnew\n")

    def test_a_copy_up_keeps_holes_and_extended_attributes(self):
        self.host("truncate -s 200M f; echo end >> f")
        try:
            os.setxattr(self.dir / "f", "user.colour", b"red")
        except OSError:
            self.skipTest("the temporary directory has no extended attributes")
        script = """
os.pwrite(os.open("f", os.O_WRONLY), b"x", 0)
os.setxattr("f", "user.size", b"9")
print(os.stat("f").st_blocks < 1000, os.pread(os.open("f", 0), 9, 200 << 20))
print(sorted(os.listxattr("f")), os.getxattr("f", "user.colour"))"""
        self.assertEqual(
            self.python(script), "True b'end\\n'\n['user.colour', 'user.size'] b'red'\n"
        )

    def test_a_file_that_the_host_replaced_is_looked_up_again(self):
        self.host("echo old > saved; echo old > removed")
        ask = self.converse([])
        self.assertEqual(ask("stat -c %s saved removed"), "4 4")
        self.host("echo longer > new; mv new saved; rm removed")
        self.assertEqual(ask("cat saved; stat -c %s saved"), "longer 7")
        self.assertEqual(ask("cat removed || test -e removed"), "failed")

    def test_system_files_belong_to_root(self):
        self.assertEqual(self.shell("stat -c '%u %g' /usr/bin /etc/passwd"), "0 0\n0 0\n")


class Binds(FilesTest):
    def setUp(self):
        super().setUp()
        self.rw = ["--rw", self.dir]

    def test_random_changes_behave_as_on_linux(self):
        self.assert_shuffles_as_linux(self.rw)
        survey = "find . -printf '%p %M %n %l\\n' -type f -exec cksum {} + | sort"
        self.assertEqual(
            self.host(survey, self.dir / "guest"), self.host(survey, self.dir / "native")
        )

    def test_a_scan_meets_each_survivor_once(self):
        self.assert_scan_meets_each_survivor_once(self.rw)

    def test_the_hosts_changes_show_at_once(self):
        for flag in ("--rw", "--ro"):
            ask = self.converse([flag, self.dir])
            self.assertEqual(ask("cat data/key"), "failed")
            self.host("mkdir v1 v2; echo one > v1/key; echo two > v2/key; ln -s v1 data")
            self.assertEqual(ask("cat data/key"), "one")
            self.host("ln -s v2 next; mv -T next data; rm -r v1")
            self.assertEqual(ask("cat data/key; ls"), "two data v2")
            self.host("echo three > new; mv new v2/key; chmod 604 v2/key")
            self.assertEqual(ask("stat -c '%s %a' data/key; cat v2/key"), "6 604 three")
            self.host("rm -r data v2; echo file > v2")
            self.assertEqual(ask("cat v2 v2/key"), "file failed")
            self.host("rm v2")

    def test_a_directory_stays_itself_when_the_host_renames_it(self):
        self.host("mkdir -p current/in attic; touch current/old current/in/file")
        ask = self.converse(self.rw)
        self.assertEqual(ask("ls", first="cd current"), "in old")
        self.host("mv current attic/retired; mkdir current; touch current/precious")
        self.assertEqual(ask("rm old; mv in/file moved; ln moved in/link; ls"), "in moved")
        self.assertEqual(
            self.host("find * -type f | sort").split(),
            ["attic/retired/in/link", "attic/retired/moved", "current/precious"],
        )

    def test_a_renamed_directory_is_protected_and_hidden_by_its_new_path(self):
        self.host("mkdir -p tree/.git tree/a; echo key > tree/a/key")
        tree = self.dir / "tree"
        ask = self.converse(["--rw", tree, "--hide", tree / "later"])
        self.assertEqual(ask("ls", first="cd tree/a"), "key")
        self.host("mv tree/a tree/.git/hooks")
        self.assertEqual(ask("cat key; touch pre-commit"), "key failed")
        self.host("mv tree/.git/hooks tree/later")
        self.assertEqual(ask("cat key || ls key"), "failed")
        self.host("mv tree/later outside")
        self.assertEqual(ask("cat key || touch new"), "failed")
        self.assertEqual(self.host("ls outside"), "key\n")

    def test_inotify_reports_the_hosts_changes_and_the_guests_own_once(self):
        script = """import ctypes, os, struct
libc = ctypes.CDLL(None)
CHANGES, fd = 0xFCE, libc.inotify_init()
libc.inotify_add_watch(fd, b".", CHANGES)
os.mkdir("guest")
while data := os.read(fd, 4096):
    while data:
        _, mask, _, size = struct.unpack_from("iIII", data)
        print(hex(mask), data[16 : 16 + size].strip(b"\\0").decode(), flush=True)
        data = data[16 + size :]"""
        guest = self.start("python3", "-c", script, flags=self.rw)
        self.assertEqual(guest.stdout.readline(), "0x40000100 guest\n")
        self.host("echo x > a; mv a b; rm b")
        expected = ["0x100 a", "0x2 a", "0x8 a", "0x40 a", "0x80 b", "0x200 b"]
        self.assertEqual([guest.stdout.readline().strip() for _ in expected], expected)

    def test_inotify_reports_a_close_for_writing_of_each_writer_and_no_other(self):
        script = """import ctypes, os
libc = ctypes.CDLL(None)
IN_CLOSE_WRITE, fd = 8, libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(fd, b".", IN_CLOSE_WRITE)
os.close(os.open("read", os.O_RDONLY | os.O_CREAT))
os.mknod("made")
for writer in [os.open("f", os.O_WRONLY | os.O_CREAT) for _ in range(2)]:
    os.close(writer)
    print(os.read(fd, 4096)[16:].strip(b"\\0"), flush=True)"""
        guest = self.start("python3", "-c", script, flags=self.rw)
        self.assertEqual(guest.stdout.read(), "b'f'\nb'f'\n")

    def test_locks_hold_between_the_guest_and_the_host(self):
        script = """import fcntl, os, sys
from fcntl import *
reader, writer = os.open("f", os.O_RDONLY), os.open("f", os.O_RDWR)
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except BlockingIOError:
        print("busy", flush=True)"""
        ours = self.enterContext(open(self.make_file(self.dir / "f", ""), "r+"))  # noqa: SIM115
        guest = self.start("python3", "-c", script, flags=self.rw, bufsize=1)

        def ask(line):
            guest.stdin.write(line + "\n")
            return guest.stdout.readline().strip()

        def is_free(byte):
            try:
                fcntl.lockf(ours, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except BlockingIOError:
                return False
            return fcntl.lockf(ours, fcntl.LOCK_UN, 1, byte) is None

        ask("lockf(reader, LOCK_SH, 3, 0), lockf(writer, LOCK_EX, 2, 4)")
        ask("lockf(reader, LOCK_UN, 1, 1)")
        self.assertEqual([byte for byte in range(8) if is_free(byte)], [1, 3, 6, 7])
        fcntl.lockf(ours, fcntl.LOCK_EX, 1, 7)
        self.assertEqual(ask("lockf(reader, LOCK_SH | LOCK_NB, 2, 6)"), "busy")
        ask("os.close(os.open('f', 0))")
        self.assertTrue(all(map(is_free, range(8))))

        fcntl.flock(ours, fcntl.LOCK_SH)
        self.assertEqual(ask("flock(writer, LOCK_EX | LOCK_NB)"), "busy")
        guest.stdin.write("flock(reader, LOCK_EX)\n")
        fcntl.flock(ours, fcntl.LOCK_UN)
        self.assertEqual(guest.stdout.readline(), "None\n")
        self.assertRaises(BlockingIOError, fcntl.flock, ours, fcntl.LOCK_SH | fcntl.LOCK_NB)
        ask("os.close(reader)")
        fcntl.flock(ours, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_a_fifo_is_one_pipe_under_two_mounts(self):
        self.host("mkdir inner; mkfifo fifo; ln fifo inner/fifo")
        flags = [*self.rw, "--ro", self.dir / "inner"]
        self.assertEqual(self.shell("echo met > fifo & cat inner/fifo", flags=flags), "met\n")

    def test_sync_and_read_ahead_pass_the_sentrys_filter(self):
        script = """
files = [os.open(str(n), os.O_RDWR | os.O_CREAT) for n in range(100)]
for fd in files:
    os.write(fd, b"data")
os.sync()
os.posix_fadvise(files[0], 0, 0, os.POSIX_FADV_WILLNEED)
print(os.system("sync -f . && sync 0 ."))"""
        self.assertEqual(self.python(script, flags=self.rw), "0\n")

    def test_shared_mappings_are_the_hosts_pages(self):
        self.host("printf 'abcd' > f")
        script = """
import mmap
fd = os.open("f", os.O_RDWR)
reader, writer = mmap.mmap(fd, 4, prot=mmap.PROT_READ), mmap.mmap(fd, 4)
writer[0:1] = b"X"
os.pwrite(fd, b"Y", 1)
print(reader[:], os.pread(fd, 4, 0))"""
        self.assertEqual(self.python(script, flags=self.rw), "b'XYcd' b'XYcd'\n")
        self.assertEqual(self.host("cat f"), "XYcd")

    def test_a_program_that_the_guest_wrote_runs_on_the_host_meanwhile(self):
        self.assertEqual(self.converse(self.rw)("cp /bin/echo say; ./say guest"), "guest")
        self.assertEqual(self.host("./say host"), "host\n")

    def test_a_hosts_fifo_is_the_guests_own_pipe(self):
        self.host("mkfifo fifo")
        hosts = os.open(self.dir / "fifo", os.O_RDWR | os.O_NONBLOCK)
        self.addCleanup(os.close, hosts)
        os.write(hosts, b"host\n")
        script = "echo guest > fifo & cat fifo; mkfifo made"
        self.assertEqual(self.shell(script, flags=self.rw), "guest\n")
        self.assertEqual(os.read(hosts, 100), b"host\n")
        self.assertTrue((self.dir / "made").is_fifo())

    def test_renames_of_a_directory_do_not_disturb_work_inside_it(self):
        script = """
import threading
os.makedirs("a/in")
inside, done = os.open("a/in", os.O_RDONLY), threading.Event()
def work(name):
    for _ in range(150):
        os.close(os.open(name, os.O_CREAT | os.O_EXCL, dir_fd=inside))
        os.rename(name, name + "2", src_dir_fd=inside, dst_dir_fd=inside)
        os.chmod(name + "2", 0o600, dir_fd=inside)
        os.unlink(name + "2", dir_fd=inside)
    print("done", flush=True, end="")
workers = [threading.Thread(target=work, args=name) for name in "xyz"]
for worker in workers:
    worker.start()
while any(worker.is_alive() for worker in workers):
    os.rename("a", "b")
    os.rename("b", "a")"""
        self.assertEqual(self.python(script, flags=self.rw), "done" * 3)

    def test_a_file_that_is_being_replaced_can_always_be_opened(self):
        script = """
open("f", "w").close()
if os.fork() == 0:
    for _ in range(500):
        open("new", "w").close()
        os.rename("new", "f")
    os._exit(0)
while os.waitpid(-1, os.WNOHANG) == (0, 0):
    open("f", "r+").close()
    open("f").close()
print("always")"""
        self.assertEqual(self.python(script, flags=self.rw), "always\n")


class OverlayAsUser(AsOrdinaryUser, Overlay):
    pass


class BindsAsUser(AsOrdinaryUser, Binds):
    def test_a_supplementary_group_still_gives_access(self):
        secret = self.dir / "secret"
        secret.write_text("for the group\n")
        os.chown(secret, 0, 777)
        secret.chmod(0o640)
        command = self.command("cat", "secret", flags=self.rw)
        self.assertNotEqual(self.do("cat", "secret", flags=self.rw).returncode, 0)
        command[command.index("--clear-groups")] = "--groups=777"
        self.assertEqual(subprocess.check_output(command, cwd=self.dir), b"for the group\n")
