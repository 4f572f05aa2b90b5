"""Objects of IPC and terminals in the copies of a sandbox."""

import os
import subprocess

from harness import ENV
from test_snapshots import SnapshotTest


class Ipc(SnapshotTest):
    platforms = ("systrap",)

    def test_system_v_objects_keep_their_ids_contents_and_adjustments(self):
        self.check_copy(
            """
            import ctypes, struct
            libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
            sem, queue = libc.semget(1, 2, 0o1600), libc.msgget(2, 0o1600)
            kept, doomed = libc.shmget(3, 5000, 0o1600), libc.shmget(0, 5000, 0o600)
            at = libc.shmat(kept, 0, 0); ctypes.memmove(at, b"kept", 4)
            libc.shmdt(ctypes.c_void_p(at))
            at = libc.shmat(doomed, 0, 0); libc.shmctl(doomed, 0, 0)
            for kind in (5, 4):
                libc.msgsnd(queue, struct.pack("qb", kind, 65 + kind), 1, 0)
            def semop(index, change, flags=0):
                assert libc.semop(sem, struct.pack("Hhh", index, change, flags), 1) == 0
            if (child := os.fork()) == 0:
                semop(0, 3, 0x1000)  # SEM_UNDO
                semop(1, -1)
                ctypes.memmove(at, b"child", 5)
                os._exit(0)
            semop(0, -1); semop(0, 1)
            pause()
            print(libc.semget(1, 0, 0) == sem, libc.semctl(sem, 0, 12))  # GETVAL
            semop(1, 1); os.wait()
            print(libc.semctl(sem, 0, 12), ctypes.string_at(at))
            print(ctypes.string_at(libc.shmat(libc.shmget(3, 0, 0), 0, 0)))
            libc.shmdt(ctypes.c_void_p(at)); print(libc.shmctl(doomed, 2, bytes(200)))  # IPC_STAT
            message = ctypes.create_string_buffer(9)
            print(libc.msgrcv(queue, message, 1, 4, 0), message.raw[8:], libc.msgget(0, 0o600))
            """,
            "True 3\n0 b'child'\nb'kept'\n-1\n1 b'E' 1\n",
        )

    def test_posix_queues_keep_their_messages_and_notices(self):
        self.check_copy(
            """
            import ctypes, signal, struct
            libc = ctypes.CDLL(None)
            def make(name):
                return libc.mq_open(name, os.O_RDWR | os.O_CREAT, 0o600, None)
            def take(queue):
                text = ctypes.create_string_buffer(8192)
                libc.mq_receive(queue, text, 8192, None)
                return text.value
            named = make(b"/named")
            for text, priority in (b"low", 1), (b"high", 9), (b"later", 9):
                libc.mq_send(named, text, len(text), priority)
            assert libc.unshare(0x18000000) == 0  # a user and an IPC namespace
            closed = make(b"/closed"); libc.mq_send(closed, b"own", 3, 0); os.close(closed)
            gone = make(b"/gone"); libc.mq_unlink(b"/gone")
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            libc.mq_notify(gone, struct.pack("qii48x", 0, signal.SIGUSR1, 0))
            pause()
            print(take(named), take(named), take(named), take(make(b"/closed")))
            libc.mq_send(gone, b"new", 3, 0)
            print(signal.sigwaitinfo([signal.SIGUSR1]).si_code, take(gone))
            """,
            "b'high' b'later' b'low' b'own'\n-3 b'new'\n",
        )


class Terminals(SnapshotTest):
    platforms = ("systrap",)

    def test_a_terminal_keeps_its_lines_modes_and_session(self):
        self.check_copy(
            """
            import pty, signal, termios
            gone, hung_up = os.openpty(); os.close(gone)
            master, slave = os.openpty(); termios.tcsetwinsize(master, (11, 22))
            os.write(master, b"whole\\nhalf")
            child, its = pty.fork()
            if child == 0:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                os.write(os.open("/dev/tty", os.O_RDWR), b"up")
                os.read(0, 1)
            os.read(its, 2)
            pause()
            os.write(master, b"\\x7ft\\n")
            print(os.read(slave, 99), os.read(slave, 99), os.read(master, 99), os.read(hung_up, 1))
            print(os.ttyname(slave), termios.tcgetwinsize(slave), os.ttyname(os.openpty()[1]))
            os.write(its, b"\\x03"); print(os.wait()[1])
            """,
            "b'whole\\n' b'halt\\n' b'whole\\r\\nhalf\\x08 \\x08t\\r\\n' b''\n"
            "/dev/pts/1 (11, 22) /dev/pts/3\n2\n",
        )

    def test_the_terminal_of_a_command_is_dev_null_in_a_copy(self):
        master, slave = os.openpty()
        self.addCleanup(os.close, master)
        script = "echo ready; read line; echo $? $line > /tmp/out"
        argv = self.argv("exec", "-it", "box", "sh", "-c", script)
        process = subprocess.Popen(argv, env=ENV, stdin=slave, stdout=slave, stderr=slave)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        os.close(slave)
        self.assertEqual(os.read(master, 5), b"ready")
        self.copy()
        os.write(master, b"typed\n")
        self.await_output("cat /tmp/out", "0 typed\n")
        self.await_output("cat /tmp/out", "1\n", "copy")
