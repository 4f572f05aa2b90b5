"""What a volume brings besides files: the host's Unix sockets, and its later mounts."""

import hashlib
import os
import socket
import subprocess
import threading

from harness import wait_until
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


class Propagation(Volume):
    def mount(self, place, *flags):
        subprocess.run(["mount", "-t", "tmpfs", *flags, "test", place], check=True)

    def test_later_mounts_appear_under_a_slave_bind_that_is_writable(self):
        self.mount(self.volume, "--make-shared")
        self.addCleanup(subprocess.run, ["umount", "--lazy", self.volume], check=True)
        below = self.volume / "below"
        below.mkdir()
        self.make_file(below / "under", "")
        container = self.container(None, "rslave")
        container.bind(self.volume, "/private")
        container.bind(self.volume, "/ro", "rslave", "ro")
        container.create().start().until_ready()
        look = "for i in $(seq 50); do a=$(echo /v/*/* /private/*/* /ro/*/*); done; echo $a"
        others = "/private/below/under /ro/below/under\n"
        self.assertEqual(container.exec(look).stdout, f"/v/below/under {others}")
        self.mount(below)
        self.make_file(below / "over", "")
        self.assertEqual(container.exec(look).stdout, f"/v/below/over {others}")
        container.exec("echo written >/v/below/over")
        self.assertEqual((below / "over").read_text(), "written\n")
        unmount = ["umount", "--quiet", below]
        wait_until(lambda: not subprocess.run(unmount, capture_output=True).returncode, "it goes")
        self.assertEqual(container.exec(look).stdout, f"/v/below/under {others}")
