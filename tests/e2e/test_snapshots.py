"""Saving a sandbox, and starting copies of it."""

import os
import resource
import shutil
import socket
import subprocess
import textwrap
import zlib

from harness import ENV, AsOrdinaryUser, wait_until
from images import Layout, base_layer
from live import LiveTest


class SnapshotTest(LiveTest):
    def setUp(self):
        super().setUp()
        self.store = self.make_dir()
        self.up()

    def up_again(self, *flags):
        self.succeed("down", "--grace=0", "box")
        return self.up(*flags)

    def save(self, directory="saved", name="box"):
        self.succeed("snapshot", name, self.store / directory)
        return self.store / directory

    def copy(self, name="copy", *flags):
        """Saves the sandbox, and starts a copy."""
        self.up("--from", self.save(f"for-{name}"), *flags, name=name)

    def background(self, program):
        """Leaves Python running `program`, which calls `pause()` where it is to be saved."""
        prelude = """
            import os, sys
            os.mkfifo("/tmp/go")
            sys.stdout = sys.stderr = open("/tmp/out", "w", buffering=1)
            def pause():
                open("/tmp/paused", "w").close()
                open("/tmp/go").read()
        """
        text = textwrap.dedent(prelude) + textwrap.dedent(program) + "\nprint('end')"
        self.make_file(self.dir / "program.py", text)
        self.run_in("python3 program.py </dev/null >/dev/null 2>&1 &")
        self.await_output("test -e /tmp/paused && echo paused || cat /tmp/out", "paused\n")

    def await_output(self, script, ending, name="box"):
        def output():
            text = self.sh(script, name=name).stdout
            self.assertNotIn("Traceback", text)
            return text if text.endswith(ending) else None

        return wait_until(output, f"the sandbox prints {ending!r}", timeout=60)

    def go_on(self, name):
        """Lets the program end, and gives what it printed."""
        self.run_in(": > /tmp/go", name=name)
        return self.await_output("cat /tmp/out", "end\n", name).removesuffix("end\n")

    def check_copy(self, program, expected):
        """The program must print the same in a copy as in the sandbox that runs on."""
        self.background(program)
        self.copy()
        self.assertEqual(self.go_on("copy"), expected)
        self.assertEqual(self.go_on("box"), expected)

    def refused(self, *words):
        result = self.picket(*words)
        self.assertEqual(result.returncode, 125, result.stderr)
        return result.stderr


class Copies(SnapshotTest):
    def test_files_keep_their_contents_names_and_attributes(self):
        for name in ("kept", "changed", "removed", "moved"):
            self.make_file(self.dir / name, "host\n")
        self.run_in(
            """
            for top in . /tmp /dev/shm; do
                mkdir -p $top/d/e; seq 100000 > $top/d/e/long; ln $top/d/e/long $top/d/hard
                ln -s e/long $top/d/soft; mkfifo $top/d/fifo; chmod 1751 $top/d
                truncate -s 1G $top/d/sparse; echo end >> $top/d/sparse
                touch -d 2001-02-03 $top/d/e
            done
            echo guest >> changed; rm removed; mv moved d/there
            """
        )
        survey = """
            find . /tmp /dev/shm -mindepth 1 -printf '%p %M %n %i %s %T@ %l\\n'
            cat changed kept d/there d/soft /tmp/d/hard | cksum; tail -c 4 d/sparse /tmp/d/sparse
        """
        self.copy()
        self.assertEqual(self.run_in(survey, name="copy"), self.run_in(survey))

    def test_written_zeros_stay_data_and_holes_stay_holes(self):
        self.check_copy(
            """
            def layout(fd):
                hole = os.lseek(fd, 0, os.SEEK_HOLE)
                return hole, os.lseek(fd, hole, os.SEEK_DATA), os.pread(fd, 3, 1 << 21)
            files = [os.open(f"{top}/f", os.O_RDWR | os.O_CREAT) for top in ("/dev/shm", "/tmp")]
            for fd in files:
                os.write(fd, bytes(300 << 10))
                os.pwrite(fd, b"end", 1 << 21)
            before = list(map(layout, files))
            pause()
            print(before[0], list(map(layout, files)) == before)
            """,
            "(307200, 2097152, b'end') True\n",
        )

    def test_a_scan_of_the_hosts_directory_goes_on_after_the_names_that_it_removed(self):
        volume = self.make_dir()
        for number in range(3000):
            self.make_file(volume / f"{number:040}", "")
        self.succeed("down", "box")
        self.up("--rw", volume)
        self.background(
            f"""
            for count, entry in enumerate(os.scandir("{volume}")):
                os.unlink(entry.path)
                if count == 1500:
                    pause()
            print(count + 1)
            """
        )
        self.succeed("snapshot", "--down", "box", self.store / "saved")
        self.up("--rw", volume, "--from", self.store / "saved", name="copy")
        self.assertEqual((self.go_on("copy"), list(volume.iterdir())), ("3000\n", []))

    def test_an_open_file_of_proc_may_be_about_a_later_or_a_closed_descriptor(self):
        self.check_copy(
            """
            later, closed = os.dup2(os.pipe()[0], 50), os.dup2(os.pipe()[0], 51)
            about = [open(f"/proc/self/fdinfo/{fd}") for fd in (later, closed)]
            os.close(closed)
            pause()
            print(about[0].readline().split())
            try:
                about[1].read()
            except FileNotFoundError:
                print("gone")
            """,
            "['pos:', '0']\ngone\n",
        )

    def test_processes_go_on_with_their_memory_and_descriptors(self):
        self.check_copy(
            """
            import mmap, signal, threading
            shared, private = mmap.mmap(-1, 4096), bytearray(os.urandom(3 << 20))
            before = hash(bytes(private)), os.getpid()
            r, w = os.pipe()
            gone = open("/tmp/gone", "w+b", buffering=0)
            os.unlink("/tmp/gone")
            gone.write(b"one ")
            if (child := os.fork()) == 0:
                gone.write(os.read(r, 3))
                shared[:5] = b"child"
                os._exit(7)
            if (zombie := os.fork()) == 0:
                os._exit(3)
            os.waitid(os.P_PID, zombie, os.WEXITED | os.WNOWAIT)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            os.kill(os.getpid(), signal.SIGUSR1)
            event = threading.Event()
            thread = threading.Thread(target=lambda: print(event.wait()))
            thread.start()
            pause()
            event.set()
            thread.join()
            os.write(w, b"two")
            print([os.waitpid(pid, 0)[1] >> 8 for pid in (child, zombie)], shared[:5], gone.tell())
            print(os.pread(gone.fileno(), 9, 0), signal.sigwait([signal.SIGUSR1]).name)
            print(before == (hash(bytes(private)), os.getpid()))
            """,
            "True\n[7, 3] b'child' 7\nb'one two' SIGUSR1\nTrue\n",
        )

    def test_do_runs_one_command_in_a_copy_that_is_thrown_away(self):
        self.run_in("echo saved > /tmp/note; exec 3</etc/resolv.conf; sleep 1000 >/dev/null 2>&1 &")
        saved = self.save()
        script = "cat /tmp/note; echo changed > /tmp/note; exit 9"
        for _ in range(2):
            result = self.do("sh", "-c", script, flags=["--from", saved])
            self.assertEqual((result.returncode, result.stdout), (9, "saved\n"), result.stderr)

    def test_only_its_owner_can_read_it(self):
        saved = self.save()
        for path in (saved, *saved.iterdir()):
            self.assertEqual(os.stat(path).st_mode & 0o77, 0)

    def test_saving_leaves_the_pages_of_a_fork_shared(self):
        self.background(
            """
            import re, signal, zlib
            heap = os.urandom(16 << 20)
            checksum = zlib.crc32(heap)
            if not os.fork():
                signal.pause()
            pause()
            private = re.search(r"Private_Dirty: +(.*) kB", open("/proc/self/smaps_rollup").read())
            print(int(private[1]) < 8 << 10, zlib.crc32(heap) == checksum)
            """
        )
        self.copy()
        self.assertEqual([self.go_on(name) for name in ("box", "copy")], ["True True\n"] * 2)


class Programs(SnapshotTest):
    def test_calls_that_wait_notice_nothing(self):
        self.check_copy(
            """
            import ctypes, select, signal, threading, time
            libc = ctypes.CDLL(None, use_errno=True)
            (r, w), (full, filling) = os.pipe(), os.pipe()
            poll = select.epoll()
            poll.register(r, select.EPOLLIN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            wanted, big = ctypes.c_ulong(1 << signal.SIGUSR1 - 1), bytes(1 << 20)
            calls = {
                "epoll": lambda: libc.epoll_wait(poll.fileno(), bytes(12), 1, 100000),
                "write": lambda: libc.write(filling, big, len(big)),
                "signal": lambda: libc.syscall(128, ctypes.byref(wanted), 0, 0, 8),
            }
            results = {}
            def call(name):
                results[name] = calls[name]()
            threads = [threading.Thread(target=call, args=[name]) for name in calls]
            for thread in threads:
                thread.start()
            select.select([full], [], [])
            if (stopped := os.fork()) == 0:
                os.kill(os.getpid(), signal.SIGSTOP)
                os._exit(5)
            os.waitpid(stopped, os.WUNTRACED)
            before = time.monotonic()
            pause()
            print(time.monotonic() > before, os.waitpid(stopped, os.WNOHANG))
            os.kill(stopped, signal.SIGCONT)
            os.write(w, b"x")
            os.kill(os.getpid(), signal.SIGUSR1)
            print(len(open(full, "rb").read(len(big))), os.waitpid(stopped, 0)[1] >> 8)
            for thread in threads:
                thread.join()
            print(sorted(results.items()))
            """,
            "True (0, 0)\n1048576 5\n[('epoll', 1), ('signal', 10), ('write', 1048576)]\n",
        )

    def test_restored_memory_behaves_as_any_other(self):
        self.check_copy(
            """
            import mmap
            areas = [mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE) for _ in range(4)]
            for area in areas:
                area.write(b"x" * len(area))
            vast = mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
            spots = [0, (1 << 30) - 1, 1 << 30, 12345 << 20, len(vast) - 1]
            for spot in spots:
                vast[spot] = 1
            pause()
            assert all(vast[spot] for spot in spots)
            dropped, grown, wiped, plain = areas
            dropped.madvise(mmap.MADV_DONTNEED, 4096, 4096)
            grown.resize(4 << 20)
            wiped.madvise(18)  # MADV_WIPEONFORK
            if os.fork() == 0:
                print(wiped[:].count(b"x"), plain[:].count(b"x"))
                plain[:] = bytes(len(plain))
                os._exit(0)
            os.wait()
            print([area[:].count(b"x") >> 12 for area in areas], grown[-1])
            """,
            "0 1048576\n[255, 256, 256, 256] 0\n",
        )

    def test_a_copy_of_hot_code_still_runs(self):
        self.check_copy(
            """
            import ctypes
            libc = ctypes.CDLL(None)
            place = ctypes.c_void_p(1 << 40)
            def install(code):
                libc.mmap(place, 4096, 3, 0x32, -1, 0)  # private, fixed and anonymous
                ctypes.memmove(place, code, len(code))
                libc.mprotect(place, 4096, 5)
            install(bytes.fromhex("b827000000 0f05 4889c0 c3"))  # getpid
            call = ctypes.CFUNCTYPE(ctypes.c_long)(place.value)
            for _ in range(5000):
                call()
            install(ctypes.string_at(place, 16))
            pause()
            print(call() == os.getpid())
            """,
            "True\n",
        )

    def test_event_files_and_locks_keep_their_state(self):
        self.check_copy(
            """
            import ctypes, fcntl, select
            libc = ctypes.CDLL(None)
            counter, watch = os.eventfd(3), libc.inotify_init()
            libc.inotify_add_watch(watch, b"/dev/shm", 0x100)  # IN_CREATE
            locked = open("/dev/shm/one", "w")
            fcntl.flock(locked, fcntl.LOCK_EX)
            poll = select.epoll()
            poll.register(counter, select.EPOLLIN | select.EPOLLET)
            poll.register(watch, select.EPOLLIN)
            poll.poll()
            pause()
            print(poll.poll(0) == [(watch, select.EPOLLIN)], os.eventfd_read(counter))
            open("/dev/shm/two", "w")
            print(os.read(watch, 99)[16::32], os.system("flock -n /dev/shm/one true") >> 8)
            """,
            "True 3\nb'ot' 1\n",
        )

    def test_copies_share_neither_writes_nor_randomness(self):
        self.background(
            """
            import mmap
            private, shared = bytearray(1 << 20), mmap.mmap(-1, 4096)
            private[0] = 1
            pause()
            private[0] += 1
            shared[0] += 1
            print(private[0], shared[0], os.urandom(16).hex())
            """
        )
        saved = self.save()
        for name in ("one", "two"):
            self.up("--from", saved, name=name)
        shutil.rmtree(saved)
        said = [self.go_on(name).split() for name in ("one", "two", "box")]
        self.assertEqual([words[:2] for words in said], [["2", "1"]] * 3)
        self.assertEqual(len({words[2] for words in said}), 3)

    def test_reserved_space_stays_reserved(self):
        self.run_in("fallocate -l 4M /tmp/a; : >/dev/shm/b; fallocate -nl 1M /dev/shm/b")
        self.copy()
        sizes = self.run_in("stat -c '%s %b' /tmp/a /dev/shm/b", name="copy")
        self.assertEqual(sizes, "4194304 8192\n0 2048\n")

    def test_a_second_snapshot_writes_only_what_changed(self):
        self.background("heap = os.urandom(32 << 20); pause(); print(len(heap))")
        self.run_in("head -c 16M /dev/urandom > /tmp/large")
        first = self.save("first")
        self.up("--from", first, name="copy")
        for name in ("box", "copy"):
            sizes = [path.stat() for path in self.save(name, name).iterdir()]
            self.assertLess(sum(s.st_size for s in sizes if s.st_nlink == 1), 8 << 20)
        shutil.rmtree(first)
        self.up("--from", self.store / "copy", name="third")
        self.assertEqual(self.go_on("third"), f"{32 << 20}\n")


class Failures(SnapshotTest):
    platforms = ("systrap",)

    def check_not_saved(self, pattern, **options):
        result = self.picket("snapshot", "box", self.store / "saved", **options)
        self.assertEqual(result.returncode, 125, result.stderr)
        self.assertRegex(result.stderr, pattern)
        self.assertEqual(os.listdir(self.store), [])

    def test_what_cannot_be_saved_is_named_and_runs_on(self):
        self.background(
            """
            import ctypes, signal
            if (child := os.fork()) == 0:
                signal.pause()
            ctypes.CDLL(None).ptrace(0x4206, child, 0, 0)  # PTRACE_SEIZE
            pause()
            os.kill(child, 9)
            print(os.wait()[1])
            """
        )
        self.check_not_saved("python3 is tracing")
        self.assertEqual(self.go_on("box"), "9\n")
        self.save()

    def test_a_write_that_fails_leaves_nothing(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

        self.background("heap = os.urandom(8 << 20); pause()")
        self.check_not_saved("File too large", preexec_fn=limit)
        self.go_on("box")

    def test_an_interrupt_leaves_nothing_or_all(self):
        self.background("heap = os.urandom(1 << 20) * 64; pause()")
        argv = self.argv("snapshot", "box", self.store / "saved")
        with subprocess.Popen(argv, env=ENV, stderr=subprocess.DEVNULL) as saving:
            wait_until(lambda: os.listdir(self.store), "it begins")
            saving.terminate()
        self.assertEqual(os.listdir(self.store), [] if saving.returncode else ["saved"])
        self.go_on("box")

    def test_a_directory_in_use_is_left_alone(self):
        self.make_file(self.store / "precious", "")
        self.assertIn("exists", self.refused("snapshot", "box", self.store))
        self.assertEqual(os.listdir(self.store), ["precious"])

    def test_it_grants_no_path(self):
        shared = self.make_dir()
        self.up_again("--rw", shared)
        self.run_in(f"sleep 1000 >{shared}/log 2>&1 &")
        saved = self.save()
        self.assertIn(str(shared), self.refused("up", "copy", "--from", saved))
        self.assertIn("log", self.refused("up", "copy", "--from", saved, "--ro", shared))
        self.up("--from", saved, "--rw", shared, name="copy")

    def test_a_mapped_file_that_has_changed_is_named(self):
        shutil.copy("/bin/sleep", self.dir / "nap")
        self.run_in("./nap 1000 >/dev/null 2>&1 & until grep -q nap /proc/$!/maps; do :; done")
        saved = self.save()
        os.utime(self.dir / "nap", (1, 1))
        self.assertRegex(self.refused("up", "copy", "--from", saved), "nap.* changed")

    def test_damage_and_later_versions_are_named(self):
        self.run_in("echo data > /tmp/file")
        saved = self.save()
        state = saved / "state"
        whole = state.read_bytes()
        state.chmod(0o600)
        cut = whole[:20] + zlib.crc32(whole[24:-9]).to_bytes(4, "little") + whole[24:-9]
        for text, said in (
            (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
            (cut, "damaged"),
            (whole[:16] + b"\x63" + whole[17:], "a later version"),
            (b"", "not a snapshot"),
        ):
            state.write_bytes(text)
            self.assertIn(said, self.refused("do", "--from", saved, "true"))
        state.write_bytes(whole)
        for path in set(saved.iterdir()) - {state}:
            path.unlink()
        self.assertIn("is missing", self.refused("do", "--from", saved, "true"))


class ShortForms(SnapshotTest):
    platforms = ("systrap",)

    def fork(self, *names):
        for name in names:
            self.addCleanup(self.picket, "delete", "--force", name)
        words = ["fork", f"--owner-fd={self.owner}", "box", *names]
        return self.picket(*words, pass_fds=[self.owner], cwd="/")

    def test_fork_gives_copies_the_flags_as_they_are_now(self):
        server = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port = server.getsockname()[1]
        self.make_file(self.dir / "flags", "--pids 99\n")
        self.make_file(self.dir / "report", "")
        rule = f"--allow-net=localhost:{port}"
        self.up_again("--rw=.", "--flags=flags", "--report=report", "-e", "A=b c", "-p0:80", rule)
        self.run_in("echo first > /tmp/note")
        self.assertEqual(self.fork("one", "two").stderr, "")
        self.succeed("update", "box", "--no-net", "--pids=77")
        self.assertEqual(self.fork("three").stderr, "")
        self.assertEqual(
            self.run_in("echo $A >> /tmp/note; cat /tmp/note", name="one"), "first\nb c\n"
        )
        self.assertEqual(self.run_in("cat /tmp/note; pwd", name="two"), f"first\n{self.dir}\n")
        for name, tasks, status in (("one", 99, 0), ("three", 77, 1)):
            stats = self.succeed("stats", name)
            self.assertRegex(stats, rf'"limit":{tasks}\b')
            self.assertEqual(self.state(name)["ports"], [])
            result = self.sh(f"bash -c ': >/dev/tcp/127.0.0.1/{port}'", name=name)
            self.assertEqual(result.returncode, status, result.stderr)
        self.sh("echo bad > flags; echo bad > report", name="one")
        self.assertNotIn(
            "bad", (self.dir / "flags").read_text() + (self.dir / "report").read_text()
        )

    def test_fork_gives_copies_no_more_privilege(self):
        self.up_again("--net-raw=false", "--allow-suid=false")
        self.assertEqual(self.fork("one").stderr, "")
        script = "grep CapBnd /proc/self/status; grep -vc nosuid /proc/mounts || true"
        self.assertEqual(self.run_in(script, "-u0", name="one"), self.run_in(script, "-u0"))

    def test_fork_starts_all_or_none(self):
        self.assertIn("taken", self.fork("one", "box").stderr)
        self.assertEqual(self.names(), ["box"])

    def test_rollback_keeps_the_name_the_ports_the_layer_and_the_owner(self):
        self.succeed("down", "box")
        self.owner, writing = os.pipe()
        self.addCleanup(os.close, self.owner)
        with open(writing, "w"):
            ports = self.up("-p0:80", "--keep", self.store / "layer")["ports"]
            self.run_in("echo old > note")
            saved = self.save()
            self.run_in("echo new > note")
            self.assertIn("runs on", self.refused("rollback", "box", self.dir))
            self.assertEqual(self.run_in("cat note"), "new\n")
            self.succeed("rollback", "box", saved, cwd="/")
            self.assertEqual(self.run_in("cat note"), "old\n")
            self.assertEqual(self.state()["ports"], ports)
        wait_until(lambda: "+old" in self.picket("diff", self.store / "layer").stdout, "it is kept")


class OnAnImage(SnapshotTest):
    platforms = ("systrap",)

    def test_a_copy_does_not_run_the_entrypoint_again(self):
        layout, env = Layout(self.make_dir()), ENV | {"XDG_DATA_HOME": str(self.make_dir())}
        image = layout.publish(layout.manifest([base_layer()]))
        self.succeed("down", "box")
        self.up("--image", image, "--entrypoint=sh", "--", "-c", "while :; do :; done", env=env)
        self.addCleanup(self.picket, "delete", "--force", "copy")
        self.succeed("rollback", "box", self.save(), env=env)
        self.succeed("fork", "box", "copy", env=env)
        self.assertEqual(self.commands("copy"), ["sh -c while :; do :; done"])


class ShortFormsOfAnOrdinaryUser(AsOrdinaryUser, ShortForms):
    pass


class CopiesOfAnOrdinaryUser(AsOrdinaryUser, Copies):
    platforms = ("systrap",)
