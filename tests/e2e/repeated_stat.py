"""A stat that has been asked many times sees each change at once.

Runs in a directory that has the directories 0 to 19, each with the file `f`.
"""

import mmap
import os
import signal
import stat
import threading

directories = iter([os.path.abspath(str(n)) for n in range(20)])


def status_or_error(path, **how):
    try:
        status = os.stat(path, **how)
    except OSError as error:
        return error.errno
    # Not the access time, which reading ahead may change on the host.
    return status[: stat.ST_ATIME], status.st_blocks, status.st_mtime_ns, status.st_ctime_ns


def statuses(paths):
    return [status_or_error(path) for path in paths]


def assert_seen(change, first=lambda: None):
    """Another process makes the change, while this one makes no call but stat."""
    top, step = next(directories), mmap.mmap(-1, 1)
    os.chdir(top)
    first()
    if not (child := os.fork()):
        while not step[0]:
            os.sched_yield()
        change()
        step[0] = 2
        os._exit(0)
    paths = [top, f"{top}/f"]
    for _ in range(200):
        before = statuses(paths)
    step[0] = 1
    while step[0] == 1:
        statuses(paths)
    after = statuses(paths)
    assert before != after == statuses(f"/proc/self/root{path}" for path in paths), top
    os.waitpid(child, 0)


def open_writer():
    global writer
    writer = os.open("f", os.O_WRONLY | os.O_APPEND)


assert_seen(lambda: os.chmod("f", 0o601))
assert_seen(lambda: os.utime("f", (1, 2)))
assert_seen(lambda: os.utime(".", (1, 2)))
assert_seen(lambda: os.truncate("f", 1))
assert_seen(lambda: open_writer() or os.write(writer, b"more"))
assert_seen(lambda: os.write(writer, b"more"), first=open_writer)
assert_seen(lambda: os.link("f", "../link"))
assert_seen(lambda: os.unlink("f"))
assert_seen(lambda: os.rename("f", "g"))
assert_seen(lambda: os.rename("../19/f", "f"))
assert_seen(lambda: os.rename(os.getcwd(), "../moved"))
assert_seen(lambda: os.mkdir("new"))
assert_seen(lambda: os.mknod("new"), first=lambda: os.utime(".", (1, 2)))

top = next(directories)
os.symlink("f", f"{top}/link")
for _ in range(200):
    kinds = [os.stat(f"{top}/link", follow_symlinks=each).st_mode >> 12 for each in (True, False)]
    assert kinds == [0o10, 0o12]
    assert statuses([f"{top}/f", f"{top}/f/", f"{top}/ff"])[1:] == [20, 2]
    os.chdir(top)
    here = os.stat("f")
    os.chdir("../18")
    assert here != os.stat("f")

# Signals and other threads come between a question and its answer.
signal.signal(signal.SIGALRM, lambda *_: os.stat("/"))
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
expected = {path: status_or_error(path) for path in directories if not path.endswith("19")}
wrong = []


def ask_often():
    wrong.extend(p for p in [*expected] * 500 if statuses([p, p]) != [expected[p]] * 2)


threads = [threading.Thread(target=ask_often) for _ in range(2)]
for thread in threads:
    thread.start()
ask_often()
for thread in threads:
    thread.join()
signal.setitimer(signal.ITIMER_REAL, 0)
print(wrong or "timely")
