"""Makes seeded random changes to a tree and prints all that it sees, to be compared with Linux."""

import ctypes
import os
import random
import stat
import sys

AT_FDCWD, RENAME_EXCHANGE = -100, 2
libc = ctypes.CDLL(None, use_errno=True)
dice = random.Random(int(sys.argv[2]))
os.chdir(sys.argv[1])
held = []


def name():
    return "/".join(dice.choice("abcd") for _ in range(dice.choice((1, 1, 2, 2, 2, 3))))


def summary(status):
    size = 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    links = 0 if stat.S_ISDIR(status.st_mode) else status.st_nlink
    return oct(status.st_mode), size, links


def hold():
    flags = dice.choice((os.O_RDONLY, os.O_RDWR, os.O_RDWR | os.O_CREAT, os.O_RDWR | os.O_TRUNC))
    held.append(os.open(name(), flags, 0o644))
    if len(held) > 6:
        os.close(held.pop(0))


def exchange():
    if libc.renameat2(AT_FDCWD, name().encode(), AT_FDCWD, name().encode(), RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "")


def some_fd():
    return dice.choice(held) if held else -1


def listing():
    with os.scandir(name()) as entries:
        return sorted((e.name, e.is_symlink(), e.is_dir(follow_symlinks=False)) for e in entries)


STEPS = [
    hold,
    hold,
    exchange,
    listing,
    lambda: os.mkdir(name()),
    lambda: os.rmdir(name()),
    lambda: os.unlink(name()),
    lambda: os.rename(name(), name()),
    lambda: os.link(name(), name(), follow_symlinks=False),
    lambda: os.symlink(name(), name()),
    lambda: os.readlink(name()),
    lambda: os.chmod(name(), dice.choice((0o700, 0o755))),
    lambda: os.truncate(name(), dice.randrange(20)),
    lambda: summary(os.lstat(name())),
    lambda: os.path.samefile(name(), name()),
    lambda: summary(os.fstat(some_fd())),
    lambda: os.fchmod(some_fd(), dice.choice((0o711, 0o750))),
    lambda: os.pread(some_fd(), 30, 0),
    lambda: os.pwrite(some_fd(), b"%d" % dice.randrange(1000), dice.randrange(20)),
]

for number in range(1500):
    step = dice.randrange(len(STEPS))
    try:
        print(number, step, STEPS[step]())
    except OSError as error:
        print(number, step, "errno", error.errno)
