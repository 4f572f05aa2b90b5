"""Holds one of nearly every kind of object that a snapshot has, and uses them all if it goes on."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import signal
import socket
import threading
import time

libc = ctypes.CDLL(None)
CLONE_NAMESPACES = 0x10000000 | 0x20000000 | 0x04000000 | 0x48020000  # all but time and cgroup

os.makedirs("a/b")
os.symlink("a/b", "link")
os.mkfifo("/tmp/fifo")
files = [os.open(name, os.O_RDWR | os.O_CREAT) for name in ("a/f", "/tmp/gone", "/tmp/fifo")]
files += [*os.pipe(), os.eventfd(1), os.pidfd_open(os.getpid()), libc.inotify_init()]
libc.inotify_add_watch(files[-1], b"/tmp", 0xFFF)
files += [
    os.memfd_create("m"),
    libc.timerfd_create(1, 0),
    libc.signalfd(-1, b"\0\2" + bytes(126), 0),
]
files += [os.open(name, os.O_RDONLY) for name in ("/proc/self/maps", "/proc/self/ns/uts", ".")]
listener = socket.create_server(("127.0.0.1", 7000))
named = socket.create_server("/tmp/socket", family=socket.AF_UNIX)
udp, early = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX)
udp.bind(("127.0.0.1", 7000))
udp.connect(udp.getsockname())
early.connect("/tmp/socket")
sockets = [udp, early, *socket.socketpair(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)]
sockets += [socket.create_connection(listener.getsockname()) for _ in range(2)]
sockets += [listener.accept()[0], listener, named]
socket.send_fds(early, [b"files"], [files[0], early.fileno()])
files += [each.fileno() for each in sockets] + [*os.openpty()]
files += [libc.mq_open(b"/queue", os.O_RDWR | os.O_CREAT, 0o600, None)]
libc.mq_send(files[-1], b"message", 7, 1)
libc.shmat(libc.shmget(1, 4096, 0o1600), 0, 0)
libc.semop(libc.semget(1, 2, 0o1600), b"\0\0\1\0\0\x10", 1)  # with SEM_UNDO
libc.msgsnd(libc.msgget(1, 0o1600), b"\1" + bytes(8), 1, 0)
for descriptor in files:
    with contextlib.suppress(OSError):
        os.write(descriptor, b"contents")
os.unlink("/tmp/gone")
os.link("a/f", "hard")
fcntl.lockf(files[0], fcntl.LOCK_EX, 3)
fcntl.flock(files[1], fcntl.LOCK_SH)
fcntl.fcntl(files[3], fcntl.F_SETOWN, os.getpid())
maps = [mmap.mmap(-1, 4096), mmap.mmap(files[0], 4), mmap.mmap(files[1], 4, mmap.MAP_PRIVATE)]
poll = select.epoll()
for descriptor in files[2:8]:
    poll.register(descriptor)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGALRM])
os.kill(os.getpid(), signal.SIGUSR1)
signal.setitimer(signal.ITIMER_REAL, 100, 100)
libc.timer_create(1, None, bytes(8))
libc.syscall(206, 4, ctypes.byref(ctypes.c_ulong()))  # io_setup
if os.fork() == 0:
    os._exit(0)
ready, telling = os.pipe()
if os.fork() == 0:
    os.setsid()
    libc.unshare(CLONE_NAMESPACES)
    libc.mount(b"none", b"a/b", b"tmpfs", 0, None)
    fcntl.ioctl(socket.socket(), 0x8914, b"lo".ljust(16, b"\0") + b"\1" + bytes(23))  # up
    os.login_tty(files[-2])
    libc.mount(b"/tmp", b"a", None, 0x1000, None)  # MS_BIND
    if os.fork() == 0:
        os.write(telling, b"x")
        signal.pause()
    os.wait()
os.read(ready, 1)
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
os.mkdir("/tmp/ready")
while not os.path.exists("/tmp/go"):
    time.sleep(0.01)
poll.poll(0)
for descriptor in files:
    with contextlib.suppress(OSError):
        os.set_blocking(descriptor, False)
        os.fstat(descriptor)
        os.read(descriptor, 512)
    with contextlib.suppress(OSError):
        os.write(descriptor, b"more\n")
for each in listener, named:
    with contextlib.suppress(OSError):
        each.accept()[0].recv(9, socket.MSG_DONTWAIT)
for area in maps:
    area[0] += 1
os.system(
    "cat /proc/*/stat /proc/*/mountinfo /proc/locks /proc/net/* /proc/sysvipc/*; "
    "ls -lR . /tmp; rm -r ./*; mkdir /tmp/done"
)
