"""A FUSE filesystem that takes every write, and reports a full quota once, at the next close.

    late_errors.py DIRECTORY COMMAND...

mounts it and runs the command, so start it in a mount namespace of its own. It refuses all locks.
The structures are those of <linux/fuse.h>, version 7.31.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
import threading

LOOKUP, FORGET, GETATTR, SETATTR, OPEN, WRITE, STATFS, RELEASE = 1, 2, 3, 4, 14, 16, 17, 18
FLUSH, INIT, GETLK, SETLK, CREATE, INTERRUPT, BATCH_FORGET = 25, 26, 31, 32, 35, 36, 42
POSIX_LOCKS, FLOCK_LOCKS = 1 << 1, 1 << 10
nodes, written = {}, set()


def attributes(node):
    mode = 0o40777 if node == 1 else 0o100666
    return struct.pack("=6Q10I", node, *[0] * 8, mode, 1, *[0] * 5)


def entry(node):
    return struct.pack("=Q32x", node) + attributes(node)


def answer(operation, node, body):
    """The reply's body, or an errno."""
    if operation == INIT:
        return struct.pack("=4I4xI40x", 7, 31, 0, POSIX_LOCKS | FLOCK_LOCKS, 4096)
    if operation == LOOKUP:
        return entry(nodes[body]) if body in nodes else errno.ENOENT
    if operation == CREATE:
        return entry(nodes.setdefault(body[16:], len(nodes) + 2)) + bytes(16)
    if operation in (GETATTR, SETATTR):
        return bytes(16) + attributes(node)
    if operation == WRITE:
        written.add(node)
        return body[16:20] + bytes(4)
    if operation == FLUSH and node in written:
        written.remove(node)
        return errno.EDQUOT
    plain = {OPEN: bytes(16), STATFS: bytes(80), FLUSH: b"", RELEASE: b""}
    return (plain | {GETLK: errno.ENOLCK, SETLK: errno.ENOLCK}).get(operation, errno.ENOSYS)


def serve(device):
    while True:
        request = os.read(device, 1 << 17)
        operation, unique, node = struct.unpack_from("=4xIQQ", request)
        if operation not in (FORGET, INTERRUPT, BATCH_FORGET):
            result = answer(operation, node, request[40:])
            error, body = (-result, b"") if isinstance(result, int) else (0, result)
            os.write(device, struct.pack("=IiQ", 16 + len(body), error, unique) + body)


if __name__ == "__main__":
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    if ctypes.CDLL(None).mount(b"late", sys.argv[1].encode(), b"fuse", 0, options.encode()):
        sys.exit("cannot mount FUSE")
    threading.Thread(target=serve, args=[device], daemon=True).start()
    sys.exit(subprocess.call(sys.argv[2:]))
