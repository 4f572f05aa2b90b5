"""A sandbox as the host sees it: its processes, and the seccomp filters that they run under."""

import contextlib
import ctypes
import os
import struct
from pathlib import Path

ARCH_X86_64, ARCH_I386 = 0xC000003E, 0x40000003
X32_BIT = 0x40000000
# Allow, log, trace and notify: the verdicts after which the host may run the call.
PASSING_VERDICTS = {0x7FFF0000, 0x7FFC0000, 0x7FF00000, 0x7FC00000}
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GET_FILTER = 17, 0x4206, 0x4207, 0x420C
WAIT_ALL = 0x40000000
# open, stat, lstat, access, socket, connect, socketpair, execve, truncate, chdir, rename, mkdir,
# creat, unlink, readlink, chmod, chroot, mount, openat, newfstatat, unshare, open_by_handle_at,
# setns, bpf, execveat, io_uring's three, open_tree and openat2.
NEVER_ALLOWED = {2, 4, 6, 21, 41, 42, 53, 59, 76, 80, 82, 83, 85, 87, 89, 90, 161, 165, 257, 262}
NEVER_ALLOWED |= {272, 304, 308, 321, 322, 425, 426, 427, 428, 437}

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


def status_of(pid):
    """The fields of /proc/PID/status, which has none once the process has been reaped."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def is_running(pid):
    return status_of(pid).get("State", "Z")[0] not in "ZX"


def signal_all(pids, number):
    """The first signal may end the other processes too."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), number)


def children_of(pid):
    pids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return [child for child in pids if status_of(child).get("PPid") == str(pid)]


def memory_holds(pid, text):
    """Searches the pages that a process has written, in its mappings of up to 64 MiB."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, *_ = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            if rights == "rw-p" and end - start <= 64 << 20:
                memory.seek(start)
                if text in memory.read(end - start):
                    return True
    return False


class Processes:
    """The host processes of a running `picket do`."""

    def __init__(self, launcher):
        self.launcher = launcher
        children = children_of(launcher)
        (self.sentry,) = (pid for pid in children if status_of(pid)["Name"] == "picket-sentry")
        (self.gofer,) = (pid for pid in children if status_of(pid)["Name"] == "picket-gofer")
        self.stubs = children_of(self.sentry)
        self.all = [launcher, *children, *self.stubs]


def ptrace(request, pid, address=0, data=0):
    result = libc.ptrace(request, pid, address, data)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def filters_of(pid):
    """Reads a process's BPF programs back from the kernel, which needs CAP_SYS_ADMIN."""
    ptrace(PTRACE_SEIZE, pid)
    try:
        ptrace(PTRACE_INTERRUPT, pid)
        os.waitpid(pid, WAIT_ALL)
        programs = []
        for index in range(int(status_of(pid)["Seccomp_filters"])):
            code = ctypes.create_string_buffer(8 * ptrace(PTRACE_GET_FILTER, pid, index))
            ptrace(PTRACE_GET_FILTER, pid, index, code)
            programs.append(list(struct.iter_unpack("HBBI", code.raw)))
        return programs
    finally:
        ptrace(PTRACE_DETACH, pid)


def verdicts(program, arch, nr):
    """All that a program can answer to a call, whatever its arguments and address."""
    load, mask, jump, answer = 0x20, 0x54, 0x05, 0x06
    tests = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__, 0x45: int.__and__}
    found, seen, paths = set(), set(), [(0, None)]  # None is a value that the caller chooses
    while paths:
        at, value = path = paths.pop()
        if path in seen:
            continue
        seen.add(path)
        code, if_true, if_false, operand = program[at]
        if code == answer:
            found.add(operand & 0xFFFF0000)
        elif code == load:
            paths.append((at + 1, {0: nr, 4: arch}.get(operand)))
        elif code == mask:
            paths.append((at + 1, value and value & operand))
        elif code == jump:
            paths.append((at + 1 + operand, value))
        else:
            test = tests[code]
            outcomes = (True, False) if value is None else (test(value, operand),)
            paths += [(at + 1 + (if_true if held else if_false), value) for held in outcomes]
    return found


def allowed_calls(programs, arch=ARCH_X86_64, base=0):
    """The numbers from `base` on that can get through all of the programs."""
    return {
        nr
        for nr in range(1024)
        if all(verdicts(program, arch, base + nr) & PASSING_VERDICTS for program in programs)
    }
