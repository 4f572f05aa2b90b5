"""Sockets and network namespaces in the copies of a sandbox."""

import socket

from harness import AsOrdinaryUser
from test_snapshots import SnapshotTest


class Sockets(SnapshotTest):
    platforms = ("systrap",)

    def test_unix_sockets_keep_names_queues_and_files_in_flight(self):
        self.check_copy(
            """
            import struct
            from socket import *
            listener = socket(AF_UNIX); listener.bind("/tmp/stream"); listener.listen()
            early = socket(AF_UNIX); early.connect("/tmp/stream")
            early.send(b"early"); early.close()
            box = socket(AF_UNIX, SOCK_DGRAM); box.bind("\\0box")
            with socket(AF_UNIX, SOCK_DGRAM) as gone:
                gone.bind("/tmp/gone"); gone.sendto(b"one", "\\0box"); gone.sendto(b"", "\\0box")
            a, b = socketpair(); c, d = socketpair(AF_UNIX, SOCK_SEQPACKET)
            server = create_server(("127.0.0.1", 7000))
            c.send(b"nested"); a.send(b"skip")
            send_fds(a, [b"files"], [d.fileno(), server.fileno(), b.fileno()])
            d.close(); server.close(); b.recv(2); a.shutdown(SHUT_WR)
            pause()
            print(listener.accept()[0].makefile().read(), box.recvfrom(9), box.recvfrom(9))
            data, files, *_ = recv_fds(b, 99, 3)
            d, server, same = (socket(fileno=fd) for fd in files)
            print(data, b.recv(1), d.recv(99), os.path.sameopenfile(same.fileno(), b.fileno()))
            create_connection(("127.0.0.1", 7000)).send(b"tcp"); print(server.accept()[0].recv(9))
            late = socket(AF_UNIX); late.connect("/tmp/stream")
            who = listener.accept()[0].getsockopt(SOL_SOCKET, SO_PEERCRED, 12)
            print(late.getpeername(), struct.unpack("iII", who)[0] == os.getpid())
            c.close(); print(d.recv(1))
            """,
            "early (b'one', '/tmp/gone') (b'', '/tmp/gone')\n"
            "b'ipfiles' b'' b'nested' True\nb'tcp'\n/tmp/stream True\nb''\n",
        )

    def test_sockets_in_shared_directories_and_files_that_are_only_in_flight(self):
        self.up_again("--rw=.")
        self.background(
            """
            import select
            from socket import *
            listeners = [create_server(name, family=AF_UNIX) for name in ("shared", "/tmp/gone")]
            os.link("/tmp/gone", "/tmp/other"); os.unlink("/tmp/gone")
            a, b = socketpair(); poller = select.epoll(); poller.register(b)
            files = [os.open("/dev/zero", 0), os.dup(poller.fileno()), *os.openpty()]
            send_fds(a, [b"x"], files); poller.close(); list(map(os.close, files))
            pause()
            for listener, name in zip(listeners, ("shared", "/tmp/other")):
                socket(AF_UNIX).connect(name); listener.accept()
            zero, poller, master, slave = recv_fds(b, 1, 4)[1]; os.write(master, b"key\\n")
            print(os.read(zero, 1), os.read(slave, 9), len(select.epoll.fromfd(poller).poll(0)))
            """
        )
        self.copy("copy", "--rw=.")
        for name in "copy", "box":
            self.assertEqual(self.go_on(name), "b'\\x00' b'key\\n' 1\n")

    def test_loopback_connections_keep_their_data_and_options(self):
        self.check_copy(
            """
            import select
            from socket import *
            listener = create_server(("", 7000), family=AF_INET6, dualstack_ipv6=True)
            def pair(host):
                return create_connection((host, 7000)), listener.accept()[0]
            a, b = pair("127.0.0.1"); a.setsockopt(IPPROTO_TCP, TCP_KEEPIDLE, 77)
            data = os.urandom(8 << 20); a.setblocking(False); sent = 0
            while select.select([], [a], [], 0)[1]:
                sent += a.send(data[sent:])
            a.close()
            c, d = pair("::1"); c.setsockopt(IPPROTO_TCP, TCP_KEEPIDLE, 77); c.send(b"ab!", MSG_OOB)
            poller = select.epoll(); poller.register(c, select.EPOLLIN | select.EPOLLET)
            d.send(b"seen"); poller.poll()
            waiting = [create_connection(("127.0.0.1", 7000)) for _ in range(3)]
            for number, client in enumerate(waiting):
                client.send(b"%d" % number)
            pause()
            print(b.makefile("rb").read() == data[:sent], c.getsockopt(IPPROTO_TCP, TCP_KEEPIDLE))
            print(d.recv(1, MSG_OOB), d.recv(9), poller.poll(0))
            d.send(b" and more"); print(len(poller.poll()), c.recv(99))
            print([listener.accept()[0].recv(1) for _ in waiting])
            try:
                create_server(("127.0.0.1", 7000))
            except OSError as error:
                print(error.errno)
            """,
            "True 77\nb'!' b'ab' []\n1 b'seen and more'\n[b'0', b'1', b'2']\n98\n",
        )

    def test_calls_that_wait_for_all_their_data_go_on_from_where_they_were(self):
        self.check_copy(
            """
            import select, threading
            from socket import *
            a, b = socketpair(); c, d = socketpair()
            data, results = os.urandom(4 << 20), {}
            calls = {
                "sent": lambda: send_fds(a, [data], [0]),
                "got": lambda: d.recv(6, MSG_WAITALL),
            }
            threads = [
                threading.Thread(target=lambda name=name: results.update({name: calls[name]()}))
                for name in calls
            ]
            c.send(b"abc")
            for thread in threads:
                thread.start()
            while select.select([d], [a], [], 0)[:2] != ([], []):
                os.sched_yield()
            pause()
            c.send(b"def")
            got, files = b"", 0
            while len(got) < len(data):
                part, more, *_ = recv_fds(b, 1 << 20, 9)
                got, files = got + part, files + len(more)
            for thread in threads:
                thread.join()
            print(got == data, files, results["sent"], results["got"])
            """,
            "True 1 4194304 b'abcdef'\n",
        )

    def test_batches_go_on_from_the_middle_of_a_message(self):
        self.check_copy(
            """
            import array, ctypes, select, threading
            from socket import *
            libc, results = ctypes.CDLL(None), []
            parts = [bytearray(os.urandom(size)) for size in (9, 1 << 20, 9)]
            copies = [bytearray(len(part)) for part in parts]
            def batch(call, end, buffers, flags):
                at = [ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in buffers]
                vectors = [array.array("Q", [p, len(each)]) for p, each in zip(at, buffers)]
                words = [n for v in vectors for n in (0, 0, v.buffer_info()[0], 1, 0, 0, 0, 0)]
                entries = (ctypes.c_ulong * 24)(*words)
                results.append((call(end.fileno(), entries, 3, flags, None), entries[7::8]))
            a, b = socketpair(); c, d = socketpair(); whole = b"".join(parts)
            calls = (libc.sendmmsg, a, parts, 0), (libc.recvmmsg, d, copies, MSG_WAITALL)
            threads = [threading.Thread(target=batch, args=call) for call in calls]
            c.send(whole[:99])
            for thread in threads:
                thread.start()
            while select.select([d], [a], [], 0)[:2] != ([], []):
                os.sched_yield()
            pause()
            c.sendall(whole[99:]); got = b.recv(len(whole), MSG_WAITALL)
            for thread in threads:
                thread.join()
            print(got == whole, copies == parts, *results)
            """,
            "True True (3, [9, 1048576, 9]) (3, [9, 1048576, 9])\n",
        )

    def test_a_namespace_keeps_its_addresses_settings_and_datagrams(self):
        self.up_again("--user=0")
        self.background(
            """
            import ctypes, fcntl, struct
            from socket import *
            assert ctypes.CDLL(None).unshare(0x50000000) == 0  # a user and a network namespace
            udp, news = socket(AF_INET, SOCK_DGRAM), socket(AF_NETLINK, SOCK_RAW)
            fcntl.ioctl(udp, 0x8914, struct.pack("16sH22x", b"lo", 1))
            news.bind((0, 0x10))
            body = struct.pack("BBBBiHH4s", AF_INET, 32, 0, 0, 1, 8, 2, inet_aton("10.1.2.3"))
            news.send(struct.pack("IHHII", 16 + len(body), 20, 0x401, 1, 0) + body)
            with open("/proc/sys/net/ipv4/ip_default_ttl", "w") as setting:
                setting.write("33")
            raw = socket(AF_INET, SOCK_RAW, IPPROTO_UDP)
            udp.bind(("10.1.2.3", 53)); udp.sendto(b"before", udp.getsockname())
            pause()
            udp.sendto(b"after", udp.getsockname())
            print(udp.recvfrom(9), udp.recv(9), raw.recv(99)[28:], raw.recv(99)[8])
            print(inet_aton("10.1.2.3") in news.recv(999))
            """
        )
        self.copy("copy", "--user=0")
        expected = "(b'before', ('10.1.2.3', 53)) b'after' b'before' 33\nTrue\n"
        self.assertEqual([self.go_on("copy"), self.go_on("box")], [expected] * 2)

    def test_a_copy_resets_connections_to_the_outside_and_publishes_its_own_ports(self):
        server = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port = server.getsockname()[1]
        flags = "-p0:7000", f"--allow-net=localhost:{port}"
        published = {"box": self.up_again(*flags)["ports"][0]["host"]}
        self.background(
            f"""
            from socket import *
            listener = create_server(("", 7000))
            outside = create_connection(("127.0.0.1", {port}))
            pause()
            listener.accept()[0].send(b"hello")
            try:
                print(outside.recv(9))
            except OSError as error:
                print(error.errno)
            """
        )
        published["copy"] = self.up("--from", self.save(), *flags, name="copy")["ports"][0]["host"]
        self.enterContext(server.accept()[0]).send(b"still")
        for name, expected in (("copy", "104\n"), ("box", "b'still'\n")):
            with socket.create_connection(("127.0.0.1", published[name]), 60) as client:
                self.assertEqual(self.go_on(name), expected)
                self.assertEqual(client.recv(9), b"hello")

    def test_a_corked_datagram_is_refused_by_name(self):
        self.background(
            """
            from socket import *
            udp = socket(AF_INET, SOCK_DGRAM); udp.bind(("127.0.0.1", 7000))
            udp.sendto(b"half", MSG_MORE, udp.getsockname())
            pause()
            udp.send(b" done"); print(udp.recv(99))
            """
        )
        self.assertIn("UDP_CORK", self.refused("snapshot", "box", self.store / "saved"))
        self.assertEqual(self.go_on("box"), "b'half done'\n")


class SocketsOfAnOrdinaryUser(AsOrdinaryUser, Sockets):
    platforms = ("ptrace",)
