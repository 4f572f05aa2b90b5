"""What a volume brings besides files: the host's Unix sockets, and its later mounts."""

import hashlib
import os
import socket
import subprocess
import threading
from pathlib import Path

from harness import wait_until
from host import Processes
from oci import WAITING, Container, EngineTest

CALL = """
    import socket
    for path in ("/v/socket", "/v/socket"):
        with socket.socket(socket.AF_UNIX) as stream:
            try:
                stream.connect(path)
                stream.sendall(b"ping")
                stream.shutdown(socket.SHUT_WR)
                print(stream.getpeername(), stream.makefile().read())
            except OSError as error:
                print(error.strerror)"""

ECHO = """
    import os, socket, struct, time
    os.umask(0o027)
    listener = socket.create_server("/v/socket", family=socket.AF_UNIX, backlog=0)
    print("ready")
    while True:
        with listener.accept()[0] as stream:
            data = stream.makefile("rb").read()
            if data == b"close":
                break
            peer = struct.unpack("3i", stream.getsockopt(1, socket.SO_PEERCRED, 12))
            stream.sendall(repr(peer).encode() if data == b"who" else data)
    listener.close()
    time.sleep(1000)"""


class Volume(EngineTest):
    def setUp(self):
        super().setUp()
        self.volume = self.make_dir()
        self.log = self.dir / "log"

    def container(self, source, *options):
        container = Container(self, WAITING)
        container.bind(self.volume, "/v", *options)
        return container.with_python(source) if source else container

    def run_with(self, container, *flags):
        return self.picket(
            f"--log={self.log}", *flags, "run", container.save(), container.id
        ).stdout


class UnixSockets(Volume):
    def listen(self, answer=lambda data: data + b" pong"):
        def serve():
            while True:
                try:
                    stream = listener.accept()[0]
                except OSError:
                    return
                with stream, stream.makefile("rb") as file:
                    if reply := answer(file.read()):
                        stream.sendall(reply)

        listener = socket.create_server(str(self.volume / "socket"), family=socket.AF_UNIX)
        threading.Thread(target=serve, daemon=True).start()
        self.addCleanup(listener.close)
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

    def send(self, data):
        stream = socket.socket(socket.AF_UNIX)
        self.addCleanup(stream.close)
        stream.connect(str(self.volume / "socket"))
        stream.settimeout(60)
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        return stream

    def answer(self, stream):
        with stream.makefile("rb") as file:
            return file.read()

    def is_refused(self):
        with socket.socket(socket.AF_UNIX) as stream:
            return stream.connect_ex(str(self.volume / "socket")) != 0

    def serving(self, mode):
        flags = (f"--host-uds={mode}", f"--log={self.log}")
        return self.container(ECHO).create(*flags).start().until_ready()

    def test_the_hosts_are_reached_only_with_open_or_all(self):
        self.listen()
        for flags in ((), ("--host-uds=create",)):
            self.assertEqual(
                self.run_with(self.container(CALL), *flags), "Connection refused\n" * 2
            )
        self.assertEqual(self.log.read_text().count("/v/socket has no listener"), 2)
        for flag in ("--host-uds=open", "--host-uds=all", "--fsgofer-host-uds"):
            output = self.run_with(self.container(CALL, "ro"), flag)
            self.assertEqual(output, "/v/socket ping pong\n" * 2)
        self.assert_refused("none, open, create or all, not 'yes'", "--host-uds=yes", "list")

    def test_one_can_be_bound_by_itself(self):
        self.listen()
        container = Container(self, "").with_python(CALL)
        container.bind(self.volume / "socket", "/v/socket")
        self.assert_refused("needs --host-uds=open", "run", container.save(), container.id)
        self.assertEqual(self.run_with(container, "--host-uds=open"), "/v/socket ping pong\n" * 2)

    def test_a_user_cannot_reach_a_forbidden_one_by_changing_a_symlink(self):
        self.listen()
        self.volume.chmod(0o1777)
        (self.volume / "socket").chmod(0o700)
        container = self.container("""
            import os, socket
            os.chdir("/dev/shm")
            socket.socket(socket.AF_UNIX).bind("own")
            if not (child := os.fork()):
                while True:
                    for target in ("own", "/v/socket"):
                        os.symlink(target, "new")
                        os.rename("new", "link")
            print(any(not socket.socket(socket.AF_UNIX).connect_ex("link") for _ in range(5000)))
            os.kill(child, 9)""")
        container.config["process"]["user"] = {"uid": 1000, "gid": 1000}
        self.assertEqual(self.run_with(container, "--host-uds=open"), "False\n")

    def test_all_that_was_sent_before_an_exit_arrives_but_no_descriptor(self):
        received = []
        self.listen(received.append)
        container = self.container("""
            import hashlib, os, socket
            stream, data = socket.socket(socket.AF_UNIX), os.urandom(3 << 20)
            stream.connect("/v/socket")
            try:
                socket.send_fds(stream, [b"x"], [0])
            except PermissionError:
                print(hashlib.md5(data).hexdigest())
            stream.sendall(data)
            os._exit(0)""")
        output = self.run_with(container, "--host-uds=open")
        wait_until(lambda: received, "the host has read to the end")
        self.assertEqual(output.strip(), hashlib.md5(received[0]).hexdigest())

    def test_the_host_and_other_sandboxes_reach_a_listener_with_create(self):
        self.serving("create")
        self.assertEqual((self.volume / "socket").stat().st_mode, 0o140750)
        messages = [os.urandom(size) for size in (*range(20), 2 << 20)]
        streams = [self.send(message) for message in messages]  # more than its backlog
        self.assertEqual([self.answer(stream) for stream in streams], messages)
        self.assertEqual(self.answer(self.send(b"who")), b"(0, 65534, 65534)")
        output = self.run_with(self.container(CALL), "--host-uds=open")
        self.assertEqual(output, "/v/socket ping\n" * 2)
        self.send(b"close")
        wait_until(self.is_refused, "the host's listener has gone with the guest's")

    def test_a_listener_is_private_without_create(self):
        self.serving("open")
        self.assertTrue(self.is_refused())
        wait_until(lambda: "--host-uds=create lets" in self.log.read_text(), "the log says so")

    def test_a_checkpoint_is_refused(self):
        container = self.serving("create")
        image = f"--image-path={self.dir}/image"
        self.assert_refused("Unix socket that reaches the host", "checkpoint", image, container.id)
        self.assertEqual(self.answer(self.send(b"alive")), b"alive")


class Messages(Volume):
    SIZES = (1, 0, 3, 65536, *range(600))  # more than all the queues on the way can hold

    def bound(self, kind):
        server = self.enterContext(socket.socket(socket.AF_UNIX, kind))
        server.bind(str(self.volume / "socket"))
        server.settimeout(60)
        return server

    def test_datagrams_go_out_whole_and_in_order_even_at_the_exit(self):
        server = self.bound(socket.SOCK_DGRAM)
        container = self.container(f"""
            import os, socket, time
            def new():
                return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            (connected := new()).connect("/v/socket")
            for n, size in enumerate({self.SIZES}):
                new().sendto(bytes(size), "/v/socket") if n % 2 else connected.send(bytes(size))
            for send in (lambda: connected.send(bytes(65537)),
                         lambda: socket.send_fds(connected, [b"x"], [0]),
                         lambda: socket.socket(socket.AF_UNIX).connect("/v/socket")):
                try:
                    send()
                except OSError as error:
                    print(error.errno)
            while not os.path.exists("/v/read"):
                time.sleep(0.01)
            connected.send(b"last")
            os._exit(0)""")
        refused = self.picket("run", container.save(), container.id, check=False)
        self.assertIn("Connection refused", refused.stderr)
        container.create("--host-uds=open").start()
        self.assertEqual(tuple(len(server.recv(1 << 17)) for _ in self.SIZES), self.SIZES)
        (self.volume / "read").touch()
        self.assertEqual(server.recv(9), b"last")
        self.assertEqual((container.wait(), container.output), (0, "90\n1\n91\n"))

    def test_a_datagram_sender_hears_that_the_server_has_gone_and_finds_the_next(self):
        server = self.bound(socket.SOCK_DGRAM)
        container = self.container("""
            import socket, time
            sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            sender.connect("/v/socket")
            print("ready")
            try:
                while sender.send(b"old"):
                    time.sleep(0.01)
            except ConnectionRefusedError:
                print("refused")
            while sender.connect_ex("/v/socket"):
                time.sleep(0.01)
            sender.send(b"new")
            sender.close()
            time.sleep(1000)""")
        container.create("--host-uds=open").start().until_ready()
        server.close()
        wait_until(lambda: "refused" in container.output, "it is refused")
        (self.volume / "socket").unlink()
        self.assertEqual(self.bound(socket.SOCK_DGRAM).recv(9), b"new")
        checkpoint = ("checkpoint", f"--image-path={self.dir}/image", container.id)
        wait_until(lambda: not self.picket(*checkpoint, check=False).returncode, "the flow ends")

    def test_seqpacket_sockets_keep_their_boundaries_both_ways(self):
        server = self.bound(socket.SOCK_SEQPACKET)
        server.listen()
        container = self.container(f"""
            import socket
            def new():
                return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            (listener := new()).bind("/v/own")
            listener.listen()
            (outward := new()).connect("/v/socket")
            inward = listener.accept()[0]
            for _ in range({len(self.SIZES)}):
                outward.send(inward.recv(1 << 17))
            print(inward.recv(9), inward.recv(9))""")
        container.create("--host-uds=all").start()
        receiver = self.enterContext(server.accept()[0])
        receiver.settimeout(60)

        def send_all():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sender:
                sender.connect(str(self.volume / "own"))
                for message in (*map(bytes, self.SIZES), b"", b"last"):
                    sender.send(message)

        threading.Thread(target=send_all, daemon=True).start()
        self.assertEqual(tuple(len(receiver.recv(1 << 17)) for _ in self.SIZES), self.SIZES)
        self.assertEqual((container.wait(), container.output), (0, "b'' b'last'\n"))


class Submounts(Volume):
    def setUp(self):
        super().setUp()
        self.mount(self.volume, "--make-shared")
        self.addCleanup(subprocess.run, ["umount", "--lazy", self.volume], check=True)

    def mount(self, place, *flags, kind="tmpfs"):
        place.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", kind, *flags, "test", place], check=True)

    def writable_for_gofer(self, container):
        """Its mounts, in which an export is named by its number. The root is the first."""
        table = Path(f"/proc/{Processes(container.pid).gofer}/mounts").read_text().splitlines()
        return {row.split()[1][1:] for row in table if row.split()[3].startswith("rw")}

    def test_ro_leaves_submounts_writable_and_rro_does_not(self):
        for name in ("a b", "a b/inner", "covered/under", "covered", "kernel", "state"):
            self.mount(self.volume / name)
        for name in ("a b/ro", "ro"):
            (self.volume / name).mkdir()
            self.mount(self.volume / name, "-r")
        self.mount(self.volume / "kernel/queues", kind="mqueue")
        self.mount(self.volume / "kernel/plain")
        self.state_root = self.volume / "state/picket"
        self.mount(self.volume / "proc", kind="proc")
        self.mount(self.volume / "proc/sys")  # as engines mask it
        script = 'cd /v; for at in . * */*; do touch "$at/made" 2>/dev/null && echo $at; done; :'
        writable = ["a b", "covered", "a b/inner", "kernel/plain"]
        for options, expected in ((["ro"], writable), (["rro"], []), (["ro", "rslave"], [])):
            container = self.container(None, *options)
            container.process["args"][-1] = script
            self.assertEqual(self.run_with(container).splitlines(), expected)
        self.assertTrue((self.volume / "a b/made").exists())

        container = self.container(None, "ro").create().start().until_ready()
        self.assertNotIn(".1", {at.split("/")[0] for at in self.writable_for_gofer(container)})
        self.assertRegex(
            container.exec("cat /proc/mounts").stdout, r"/v \S+ ro.*\n.* /v/a.040b \S+ rw"
        )
        container.clean_up()

    def test_a_submount_that_the_config_covers_is_read_only_on_the_host(self):
        for name in ("bound", "under/tmpfs", "listed", "masked", "open"):
            self.mount(self.volume / name)
        container = self.container(None, "ro")
        container.bind(self.volume / "bound", "/v/bound/", "ro")
        container.config["mounts"].append({"destination": "/v/under", "type": "tmpfs"})
        container.linux["readonlyPaths"] = ["/v/listed"]
        container.linux["maskedPaths"] = ["/v/masked"]
        container.create().start().until_ready()
        container.exec("touch /v/open/made")
        self.assertEqual(self.writable_for_gofer(container), {".0", ".2"})
        container.clean_up()

    def test_later_mounts_appear_only_under_a_writable_slave_bind(self):
        below = self.volume / "below"
        below.mkdir()
        self.make_file(below / "under", "")
        container = self.container(None, "rslave")
        container.bind(self.volume, "/private")
        container.bind(self.volume, "/ro", "rslave", "ro")
        container.bind(self.volume, "/rro", "rslave", "rro")
        container.create().start().until_ready()
        look = (
            "for i in $(seq 50); do a=$(echo /v/*/* /ro/*/* /private/*/* /rro/*/*); done; echo $a"
        )
        others = "/ro/below/under /private/below/under /rro/below/under\n"
        self.assertEqual(container.exec(look).stdout, f"/v/below/under {others}")
        self.mount(below)
        self.make_file(below / "over", "")
        self.assertEqual(container.exec(look).stdout, f"/v/below/over {others}")
        self.assertEqual(self.writable_for_gofer(container), {".0", ".1", ".1/below", ".2"})
        container.exec("echo written >/v/below/over")
        self.assertEqual((below / "over").read_text(), "written\n")
        unmount = ["umount", "--quiet", below]
        wait_until(lambda: not subprocess.run(unmount, capture_output=True).returncode, "it goes")
        self.assertEqual(container.exec(look).stdout, f"/v/below/under {others}")
