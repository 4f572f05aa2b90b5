"""Makes a running process call the host as we choose, as whoever took it over could."""

import ctypes
import os
import signal
import struct
from pathlib import Path

from host import PTRACE_DETACH, PTRACE_INTERRUPT, PTRACE_SEIZE, WAIT_ALL, ptrace

PTRACE_SINGLESTEP, PTRACE_GETREGS, PTRACE_SETREGS = 9, 12, 13
# Places in struct user_regs_struct.
RAX, ORIG_RAX, RIP, RSP = 10, 15, 16, 19
ARGUMENTS = (14, 13, 12, 7, 9, 8)
Registers = ctypes.c_uint64 * 27
REFUSED = "refused by its filter"


class Puppet:
    """Holds the main thread, which must be asleep in a syscall, until the block ends."""

    def __init__(self, pid):
        self.pid = pid

    def __enter__(self):
        ptrace(PTRACE_SEIZE, self.pid)
        ptrace(PTRACE_INTERRUPT, self.pid)
        os.waitpid(self.pid, WAIT_ALL)
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)
        self.saved = Registers()
        ptrace(PTRACE_GETREGS, self.pid, 0, self.saved)
        self.instruction = self.saved[RIP] - 2
        self.free = self.saved[RSP] - 1024
        assert os.pread(self.memory, 2, self.instruction) == b"\x0f\x05"
        return self

    def __exit__(self, *_):
        os.close(self.memory)
        ptrace(PTRACE_SETREGS, self.pid, 0, self.saved)
        ptrace(PTRACE_DETACH, self.pid)

    @property
    def descriptors(self):
        return {int(fd.name): os.readlink(fd) for fd in Path(f"/proc/{self.pid}/fd").iterdir()}

    def place(self, data):
        """Gives the address of a copy on its stack. That is odd, so no call takes it for a page."""
        self.free = self.free - len(data) - 2 | 1
        os.pwrite(self.memory, data + b"\0", self.free)
        return self.free

    def message(self, address, data=b"x"):
        """Gives the address of a struct mmsghdr, which begins with a struct msghdr."""
        part = self.place(struct.pack("QQ", self.place(data), len(data)))
        return self.place(struct.pack("4Q32x", self.place(address), len(address), part, 1))

    def call(self, nr, *arguments):
        """Gives the result, or REFUSED."""
        registers = Registers(*self.saved)
        registers[RAX], registers[ORIG_RAX], registers[RIP] = nr, -1, self.instruction
        for index, value in zip(ARGUMENTS, (*arguments, *[0] * 6), strict=False):
            registers[index] = value
        ptrace(PTRACE_SETREGS, self.pid, 0, registers)
        stops = []
        while signal.SIGTRAP not in stops:  # which comes after a SIGSYS
            ptrace(PTRACE_SINGLESTEP, self.pid)
            stops.append(os.WSTOPSIG(os.waitpid(self.pid, WAIT_ALL)[1]))
        ptrace(PTRACE_GETREGS, self.pid, 0, registers)
        return REFUSED if signal.SIGSYS in stops else ctypes.c_int64(registers[RAX]).value
