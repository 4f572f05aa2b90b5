"""Run in a sandbox of 64 MiB, with the name of a function and its arguments."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource
import select
import shutil
import socket
import subprocess
import sys
import threading

MIB = 1 << 20
PIECE = bytes(range(256)) * 256
IPC_RMID, IPC_NOWAIT = 0, 0o4000
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextlib.contextmanager
def until(*errors):
    try:
        yield
    except OSError as error:
        if error.errno not in errors:
            raise
    else:
        raise AssertionError("never refused")


def write_file(path, size):
    with open(path, "wb", buffering=0) as file:
        while file.tell() < size:
            file.write(PIECE[file.tell() % len(PIECE) :])


def touch_memory(size):
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        for at in range(0, size, mmap.PAGESIZE):
            memory[at] = 1
        select.select([], [], [], 0.3)  # for a sampler to see it


# Each stream is a descriptor to write and one to read.
def pipe():
    return os.pipe()[::-1]


def unix():
    return [end.detach() for end in socket.socketpair()]


def packets():
    return [end.detach() for end in socket.socketpair(type=socket.SOCK_SEQPACKET)]


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        return client.detach(), server.accept()[0].detach()


def fill(fd, piece=PIECE):
    os.set_blocking(fd, False)
    with until(errno.EAGAIN):
        while True:
            os.write(fd, piece)


# Each hoard takes all that it can, and has `undo` give it back.
def file_data(undo):
    with until(errno.ENOSPC):
        write_file("/tmp/hoard", 64 * MIB)
    undo.callback(os.unlink, "/tmp/hoard")


def mapped_file_data(undo):
    fd = os.memfd_create("hoard")
    undo.callback(os.close, fd)
    os.write(fd, PIECE)
    undo.enter_context(mmap.mmap(fd, 0))
    with until(errno.ENOSPC):
        for _ in range(1024):
            os.write(fd, PIECE)


def names(undo, within="/dev/shm"):
    os.mkdir(f"{within}/hoard")
    undo.callback(lambda: [os.rmdir(f"{within}/hoard/{n:0200}") for n in range(count)])
    with until(errno.ENOSPC):
        for count in range(200_000):
            os.mkdir(f"{within}/hoard/{count:0200}")


def streams(undo, make):
    for _ in range(450):
        ends = make()
        for end in ends:
            undo.callback(os.close, end)
        fill(ends[0])


def datagrams(undo):
    sender = undo.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    for _ in range(400):
        receiver = undo.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        receiver.bind(("127.0.0.1", 0))
        for _ in range(4):
            sender.sendto(PIECE[:60000], receiver.getsockname())


def send_message(queue, flags):
    return checked(libc.msgsnd(queue, b"\1".ljust(8 + 8192, b"\0"), 8192, flags))


def messages(undo):
    with until(errno.ENOMEM, errno.EAGAIN):
        for _ in range(8000):
            queue = checked(libc.msgget(0, 0o1600))
            undo.callback(libc.msgctl, queue, IPC_RMID, None)
            send_message(queue, IPC_NOWAIT)
            send_message(queue, IPC_NOWAIT)


HOARDS = {
    "file-data": file_data,
    "mapped-file-data": mapped_file_data,
    "tmpfs-names": names,
    "root-names": lambda undo: names(undo, os.getcwd()),
    "pipes": lambda undo: streams(undo, pipe),
    "unix-sockets": lambda undo: streams(undo, unix),
    "connections": lambda undo: streams(undo, tcp),
    "datagrams": datagrams,
    "messages": messages,
}


def the_rest_works_beside(hoard):
    with contextlib.ExitStack() as undo:
        HOARDS[hoard](undo)
        script = "head -c 1000000 /dev/zero | wc -c"
        assert subprocess.check_output(["sh", "-c", script]).strip() == b"1000000"
        if not hoard.endswith(("names", "data")):
            write_file("/tmp/note", 2 * len(PIECE))
        elif hoard.endswith("data"):
            open("/tmp/note", "w").close()
        for make in (unix, tcp):
            writer, reader = make()
            assert os.read(reader, os.write(writer, b"hello")) == b"hello"
    write_file("/tmp/afterwards", 30 * MIB)


def streams_are_read_one_at_a_time(kind):
    """The one that is read must not wait for memory that the others hold."""

    def send(fd):
        with open(fd, "wb", buffering=0) as file:
            for _ in range(8):
                assert file.write(PIECE) == len(PIECE)

    pairs = [globals()[kind]() for _ in range(12)]
    with contextlib.ExitStack() as undo:
        file_data(undo)
        for writer, _ in pairs:
            threading.Thread(target=send, args=[writer], daemon=True).start()
        for _, reader in reversed(pairs):
            data = b"".join(iter(lambda fd=reader: os.read(fd, len(PIECE)), b""))
            assert data == PIECE * 8


def a_stalled_sender_wakes_when_memory_returns(kind):
    make = globals()[kind]
    with contextlib.ExitStack() as undo:
        file_data(undo)
        for _ in range(40):  # the last has only what an empty stream always gets
            writer, _ = make()
            fill(writer, PIECE[:16384])
        level, edge = select.poll(), select.epoll()
        level.register(writer, select.POLLOUT)
        edge.register(writer, select.EPOLLOUT | select.EPOLLET)
        assert not level.poll(120) and not edge.poll(0)
    assert edge.poll(20) and level.poll(0)
    assert os.write(writer, PIECE[:16384]) > 0


def a_message_waits_for_memory():
    with contextlib.ExitStack() as undo:
        file_data(undo)
        with until(errno.EAGAIN):
            for _ in range(1000):
                queue = checked(libc.msgget(0, 0o1600))
                send_message(queue, IPC_NOWAIT)
                send_message(queue, IPC_NOWAIT)
        sent = []
        sender = threading.Thread(target=lambda: sent.append(send_message(queue, 0)), daemon=True)
        sender.start()
        sender.join(0.12)
        assert sender.is_alive()
    sender.join(20)
    assert sent == [0]


def a_written_file_is_mapped(order):
    count = 32 * MIB // mmap.PAGESIZE
    with open("/tmp/file", "w+b", buffering=0) as file:
        for page in range(count) if order == "forwards" else reversed(range(count)):
            os.pwrite(file.fileno(), page.to_bytes(4) * 1024, page * mmap.PAGESIZE)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
            for page in range(0, count, 61):
                at = page * mmap.PAGESIZE
                assert memory[at : at + 4] == page.to_bytes(4)
            touch_memory(MIB)
        for page in range(count):
            assert file.read(mmap.PAGESIZE) == page.to_bytes(4) * 1024


def a_written_program_runs():
    shutil.copy("/usr/bin/true", "/tmp/true")
    with open("/tmp/true", "ab") as file:
        for _ in range(36 * MIB // len(PIECE)):
            file.write(PIECE)
    subprocess.run(["/tmp/true"], check=True)
    touch_memory(MIB)


def the_program_gets_what_was_given_back(hoard):
    with contextlib.ExitStack() as undo:
        HOARDS[hoard](undo)
    touch_memory(40 * MIB)


def gaps_left_by_small_files_count():
    with until(errno.ENOSPC):
        for count in range(200_000):
            with open(f"/tmp/{count}", "wb") as file:
                file.write(PIECE[:1500])
    for number in range(count):
        if number % 8:
            os.unlink(f"/tmp/{number}")
    with contextlib.ExitStack() as undo:
        file_data(undo)
        touch_memory(MIB)
    for number in range(count // 2):
        with open(f"/tmp/{number}", "wb") as file:
            file.write(PIECE[:1500])


def cached_names_leave_room():
    for number in range(70000):
        assert not os.path.exists(f"/tmp/{number:0200}")
    write_file("/tmp/file", 36 * MIB)


def drained_pipes_hold_nothing():
    for _ in range(900):
        writer, reader = pipe()
        assert len(os.read(reader, os.write(writer, PIECE))) == len(PIECE)
    touch_memory(36 * MIB)


def holes_cost_nothing():
    with open("/tmp/sparse", "w+b", buffering=0) as file:
        for at in range(0, 1024 * MIB, 2 * MIB):
            os.pwrite(file.fileno(), b"x", at)
        with mmap.mmap(file.fileno(), 0) as memory:
            assert memory[2 * MIB] == ord("x")
    libc.shmat.restype = ctypes.c_void_p
    segment = checked(libc.shmget(0, ctypes.c_size_t(512 * MIB), 0o1600))
    ctypes.memset(libc.shmat(segment, None, 0) + 256 * MIB, 1, 1)
    with mmap.mmap(-1, 512 * MIB) as shared:
        shared[256 * MIB] = 1
        touch_memory(32 * MIB)


resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
globals()[sys.argv[1]](*sys.argv[2:])
