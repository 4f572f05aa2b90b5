"""Saving a sandbox, and starting copies of it."""

import os
import textwrap

from harness import AsOrdinaryUser, wait_until
from live import LiveTest


class SnapshotTest(LiveTest):
    def setUp(self):
        super().setUp()
        self.store = self.make_dir()
        self.up()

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
        self.run_in("echo saved > /tmp/note")
        saved = self.save()
        script = "cat /tmp/note; echo changed > /tmp/note; exit 9"
        for _ in range(2):
            result = self.do("sh", "-c", script, flags=["--from", saved])
            self.assertEqual((result.returncode, result.stdout), (9, "saved\n"), result.stderr)

    def test_only_its_owner_can_read_it(self):
        saved = self.save()
        for path in (saved, *saved.iterdir()):
            self.assertEqual(os.stat(path).st_mode & 0o77, 0)


class CopiesOfAnOrdinaryUser(AsOrdinaryUser, Copies):
    platforms = ("systrap",)
