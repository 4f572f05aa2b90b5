"""A file's data, attributes and close are as timely as on Linux, also once those calls are hot.

Runs in a directory that has the files 0 to 19, each holding "text", and page0 to page2.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
import subprocess

libc = ctypes.CDLL(None)
names = iter(map(str, range(20)))
signal.signal(signal.SIGIO, signal.SIG_IGN)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return 0


for _ in range(100):
    fd = os.open("0", os.O_RDONLY)
    assert (os.fstat(fd), os.isatty(fd)) == (os.fstat(fd), False)
    assert [os.read(fd, 9), os.read(fd, 9), os.lseek(fd, 0, os.SEEK_CUR)] == [b"text", b"", 4]
    os.close(fd)
    for call in (os.close, os.fstat, lambda fd: os.lseek(fd, 0, os.SEEK_SET)):
        assert error_of(call, fd) == errno.EBADF
    assert os.open("0", os.O_RDONLY) == fd
    os.close(fd)


def bytes_read():
    with open("/proc/self/io") as counters:
        text = counters.read()
    return int(text.split()[1]), len(text)


# Whatever the last file's first read asked for, and wherever this one starts.
counted, total = bytes_read()
for size, start in [(size, start) for size in (9, 0, 1, 2, 3, 4) for start in (0, 0, 1, 4, 5)]:
    fd = os.open("0", os.O_RDONLY)
    os.lseek(fd, start, os.SEEK_SET)
    if size == 3:
        assert libc.read(fd, 8, 1) == (-1 if start < 4 else 0)
    first, second = os.read(fd, size), os.read(fd, 9)
    assert (first, second) == (b"text"[start:][:size], b"text"[start + size :])
    total += len(first + second)
    os.close(fd)
assert bytes_read()[0] == counted + total

# A page of one file after another, while signal frames share the replies.
pages = [os.pread(os.open(f"page{i}", os.O_RDONLY), 4096, 0) for i in range(3)]
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for i in range(20000):
    fd = os.open(f"page{i % 3}", os.O_RDONLY)
    assert os.read(fd, 4096) == pages[i % 3]
    os.close(fd)
signal.setitimer(signal.ITIMER_REAL, 0)


def changed_before_reading(change):
    """Gives the contents of a file that another process changes while this one makes no call."""
    name, step = next(names), mmap.mmap(-1, 1)
    if not (child := os.fork()):
        while not step[0]:
            os.sched_yield()
        change(name)
        step[0] = 2
        os._exit(0)
    os.read(os.open("0", os.O_RDONLY), 9)
    fd = os.open(name, os.O_RDONLY)
    step[0] = 1
    while step[0] == 1:
        pass
    contents = os.read(fd, 9)
    os.waitpid(child, 0)
    return contents


assert changed_before_reading(lambda name: os.write(os.open(name, os.O_WRONLY), b"n")) == b"next"
assert changed_before_reading(lambda name: os.truncate(name, 2)) == b"te"


def changed_while_open(change):
    """Gives the attributes and the rest of a file that another process has just changed."""
    name, asked, done = next(names), os.pipe(), os.pipe()
    if not (child := os.fork()):
        os.close(asked[1])
        os.read(asked[0], 1)
        change(name)
        os._exit(os.write(done[1], b"x"))
    os.close(done[1])
    fd = os.open(name, os.O_RDONLY)
    os.read(fd, 9)
    os.write(asked[1], b"x")
    os.read(done[0], 1)
    rest, status = os.read(fd, 9), os.fstat(fd)
    assert status == os.stat(f"/proc/self/fd/{fd}")
    os.waitpid(child, 0)
    for each in (fd, *asked, done[0]):
        os.close(each)
    return status, rest


def append(name):
    os.write(os.open(name, os.O_WRONLY | os.O_APPEND), b"more")


assert changed_while_open(append)[1] == b"more"
assert changed_while_open(lambda name: os.truncate(name, 5))[1] == b"\0"
assert changed_while_open(lambda name: os.chmod(name, 0o601))[0].st_mode == 0o100601
assert changed_while_open(lambda name: os.utime(name, (1, 2)))[0].st_mtime == 2
assert changed_while_open(lambda name: os.link(name, "link"))[0].st_nlink == 2
assert changed_while_open(os.unlink)[0].st_nlink == 0
assert changed_while_open(lambda name: os.rename("19", name))[0].st_nlink == 0
changed_while_open(lambda name: os.rename(name, "moved"))


def nothing(*_):
    pass


def around_close(before=nothing, after=nothing, first=nothing, flags=os.O_RDONLY):
    """Looks at a child that opens a file, closes it, and makes no other call."""
    name, step = next(names), mmap.mmap(-1, 2)
    if not (child := os.fork()):
        first(name)
        fd = step[1] = os.open(name, flags)
        while not step[0]:
            pass
        os.close(fd)
        step[0] = 2
        while True:
            pass
    try:
        while not step[1]:
            os.sched_yield()
        before(name, child, step[1])
        step[0] = 1
        while step[0] == 1:
            os.sched_yield()
        after(name, child, step[1])
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def is_not_listed(name, child, fd):
    assert str(fd) not in os.listdir(f"/proc/{child}/fd")
    assert not os.path.lexists(f"/proc/{child}/fd/{fd}")


def can_be_leased(name, child, fd):
    fcntl.fcntl(os.open(name, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)


def lock(name):
    fcntl.lockf(os.open(name, os.O_RDONLY), fcntl.LOCK_SH)


def can_be_locked(name, child, fd):
    fcntl.lockf(os.open(name, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)


def make_script(name):
    with open(name, "w") as script:
        script.write("#!/bin/sh\nexit 7\n")
    os.chmod(name, 0o755)


def is_busy(name, child, fd):
    assert error_of(subprocess.call, f"./{name}") == errno.ETXTBSY


def can_be_run(name, child, fd):
    assert subprocess.call(f"./{name}") == 7


IN_CLOSE_NOWRITE = 0x10


def watch(name, child, fd):
    global events
    events = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(events, name.encode(), IN_CLOSE_NOWRITE) > 0


def is_reported(name, child, fd):
    assert struct.unpack("iIII", os.read(events, 64))[1] == IN_CLOSE_NOWRITE
    os.close(events)


def is_not_reported(name, child, fd):
    watch(name, child, fd)
    os.kill(child, signal.SIGKILL)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert error_of(os.read, events, 64) == errno.EAGAIN
    os.close(events)


around_close(after=is_not_listed)
around_close(after=can_be_leased)
around_close(first=lock, after=can_be_locked)
around_close(before=watch, after=is_reported)
around_close(after=is_not_reported)
around_close(first=make_script, flags=os.O_WRONLY, after=can_be_run)
around_close(first=make_script, flags=os.O_WRONLY, before=is_busy, after=can_be_run)
print("timely")
