"""io_uring and AIO in snapshots."""

from test_snapshots import SnapshotTest

PRELUDE = """
    import ctypes, mmap, select, socket, struct
    libc = ctypes.CDLL(None)
    def call(*arguments):
        return libc.syscall(*(ctypes.c_long(a) if type(a) is int else a for a in arguments))
    def at(buffer):
        return ctypes.addressof(buffer)
    def packed(*fields):
        return ctypes.create_string_buffer(struct.pack(*fields))
"""

RING = """
    params = packed("8xI108x", 1 << 16 | setup)  # IORING_SETUP_NO_SQARRAY
    ring = call(425, 8, params)
    queues, entries = mmap.mmap(ring, 4096), mmap.mmap(ring, 4096, offset=0x10000000)
    sq_tail, cq_head, cq_tail, cqes = struct.unpack_from("44xI32xII12xI", params)
    def word(offset):
        return struct.unpack_from("I", queues, offset)[0]
    def submit(name, opcode, flags=0, fd=0, off=0, address=0, size=0, priority=0, who=0):
        tail = word(sq_tail)
        fields = opcode, flags, priority, fd, off, address, size, name, who
        struct.pack_into("BBHiQQI4xQ2xH20x", entries, tail % 8 * 64, *fields)
        struct.pack_into("I", queues, sq_tail, tail + 1)
        if not flags & LINK:
            call(426, ring, 8, 0, 0, 0, 0)
    def reap(count):
        call(426, ring, 0, count, 1, 0, 0)
        heads = range(word(cq_head), word(cq_tail))
        print(sorted(struct.unpack_from("Qi", queues, cqes + i % 16 * 16) for i in heads))
        struct.pack_into("I", queues, cq_head, heads.stop)
    NOP, READV, TIMEOUT, WRITE, RECV, PROVIDE = 0, 1, 11, 23, 27, 31
    FIXED, DRAIN, LINK, SELECT = 1, 2, 4, 32
"""


class Rings(SnapshotTest):
    def test_requests_in_flight_go_on(self):
        self.check_copy(
            PRELUDE
            + "    setup = 0"
            + RING
            + """
    reader, writer = os.pipe()
    near, far = socket.socketpair()
    call(427, ring, 2, packed("i", reader), 1)
    os.close(reader)
    data, provided = packed("4x"), packed("8x")
    part, late = packed("QQ", at(data), 4), packed("qq", 1000, 0)
    submit(1, PROVIDE, fd=2, address=at(provided), size=4)
    submit(2, READV, FIXED | LINK, address=at(part), size=1)
    submit(3, WRITE, fd=far.fileno(), address=at(data), size=4)
    submit(4, RECV, SELECT, near.fileno(), priority=2)  # many times
    submit(5, TIMEOUT, off=4, address=at(late), size=1)
    submit(6, NOP, DRAIN)
    part[:8] = bytes(8)
    pause()
    reap(1)
    os.write(writer, b"word")
    reap(3)
    far.close()
    reap(3)
    print(provided.value)
            """,
            "[(1, 0)]\n[(2, 4), (3, 4), (4, 4)]\n[(4, 0), (5, 0), (6, 0)]\nb'word'\n",
        )

    def test_a_refused_chain_a_personality_and_mapped_buffers_are_kept(self):
        self.check_copy(
            PRELUDE
            + "    setup = 3 << 12  # one issuer, who must ask for completions"
            + RING
            + """
    near, far = socket.socketpair()
    data, negative = packed("8x"), packed("qq", -1, 0)
    call(427, ring, 22, packed("8xIHH24x", 2, 0, 1), 1)  # IOU_PBUF_RING_MMAP
    group = mmap.mmap(ring, 4096, offset=0x80000000)
    struct.pack_into("QIHHQIH", group, 0, at(data), 4, 0, 2, at(data) + 4, 4, 1)
    who = call(427, ring, 9, 0, 0)
    submit(1, RECV, SELECT, near.fileno(), size=8, priority=16, who=who)  # a bundle
    submit(2, NOP, LINK)
    submit(3, 200, LINK)
    submit(4, TIMEOUT, address=at(negative), size=1)
    pause()
    far.send(b"bundled")
    submit(5, NOP, who=who)
    reap(5)
    print(data.value, group[14])
            """,
            "[(1, 7), (2, -125), (3, -22), (4, -22), (5, 0)]\nb'bundled' 2\n",
        )

    def test_an_aio_poll_completes_into_the_ring(self):
        self.check_copy(
            PRELUDE
            + """
    context = ctypes.c_ulong()
    call(206, 4, ctypes.byref(context))
    reader, writer = os.pipe()
    counter = os.eventfd(0)
    poll = packed("Q8xHxxIQ24xII", 7, 5, reader, select.POLLIN, 1, counter)
    call(209, context, 1, packed("Q", at(poll)))
    pause()
    os.write(writer, b"x")
    os.eventfd_read(counter)
    head, tail, name, events = struct.unpack("8xII16xQ8xq", ctypes.string_at(context.value, 56))
    print(head, tail, name, events & select.POLLIN, call(207, context))
            """,
            "0 1 7 1 0\n",
        )
