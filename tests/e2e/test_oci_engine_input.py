"""What particular engines and charts put into a config."""

import os
import subprocess

from host import children_of
from oci import WAITING, Container, EngineTest

TIME_WAIT = """
    import socket, time
    def write(name, value):
        with open(f"/proc/sys/net/ipv4/{name}", "w") as file:
            file.write(value)
    listener = socket.create_server(("127.0.0.1", 80))
    write("ip_local_port_range", "40000 40000")
    client = socket.create_connection(("127.0.0.1", 80))
    server = listener.accept()[0]
    client.close(), server.recv(1), server.close()
    closed = time.monotonic()
    while time.monotonic() < closed + 1.1:  # Linux reuses none that is younger than a second
        time.sleep(0.1)
    for value in "02":
        write("tcp_tw_reuse", value)
        print(socket.socket().connect_ex(("127.0.0.1", 80)))"""

SEGMENTS = """
    import ctypes, os
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    def count():
        print(len(open("/proc/sysvipc/shm").readlines()) - 1)
    address = libc.shmat(libc.shmget(0, 4096, 0o600), None, 0)
    if os.fork() == 0:
        libc.shmget(0, 4096, 0o600)
        count()
        os._exit(0)
    os.wait()
    count()
    libc.shmdt(ctypes.c_void_p(address))
    count()"""


class PinnedNamespaces(EngineTest):
    def pin(self, kind):
        path = self.make_file(self.make_dir() / kind, "")
        subprocess.run(["unshare", f"--{kind.removesuffix('work')}={path}", "true"], check=True)
        self.addCleanup(subprocess.run, ["umount", path], check=True)
        return {"type": kind, "path": str(path)}

    def container(self, *namespaces):
        container = Container(self, WAITING)
        container.linux["namespaces"] = [{"type": "pid"}, {"type": "mount"}, *namespaces]
        return container

    def seen(self, container, *kinds):
        return container.exec(";".join(f"readlink /proc/self/ns/{kind}" for kind in kinds)).stdout

    def test_containers_that_name_the_same_ones_are_a_pod_as_under_cri_o(self):
        pinned = [self.pin(kind) for kind in ("ipc", "uts", "network")]
        for shared in (pinned, pinned[:2]):  # the second has the host's network
            first, member = (self.container(*shared) for _ in range(2))
            for container in (first, member):
                container.create("--network=none").start()
            self.assertEqual(len(children_of(member.pid)), 1, "it has a gofer, and no Sentry")
            self.assertEqual(*(self.seen(it, "ipc", "uts", "net") for it in (first, member)))
            stranger = self.container(self.pin("ipc"), {"type": "network"}).create()
            self.assertEqual(len(children_of(stranger.pid)), 2)
            for container in (member, first):
                container.clean_up()

    def test_a_user_namespace_comes_with_its_maps_as_under_containerd_2(self):
        # picket only compares the files, so any pinned namespace can stand for it.
        pinned = [self.pin("uts") | {"type": "user"}, self.pin("network")]
        first, member = (self.container(*pinned) for _ in range(2))
        self.assert_refused("must map the id 0", "create", first.save(), first.id)
        for container in (first, member):
            maps = [{"containerID": 0, "hostID": 100000, "size": 65536}]
            container.linux |= {"uidMappings": maps, "gidMappings": maps}
            os.chown(container.root, 100000, 100000)
            container.create().start()
        self.assertEqual(member.exec("cat /proc/self/uid_map").stdout.split()[1], "100000")
        self.assertEqual(self.seen(first, "user"), self.seen(member, "user"))

    def test_a_path_that_is_no_such_namespace_is_refused(self):
        path = str(self.make_file(self.dir / "plain", ""))
        for kind, message in (("ipc", "cannot enter"), ("time", "not the namespace")):
            container = self.container({"type": kind, "path": path}, {"type": "network"})
            self.assert_refused(message, "create", container.save(), container.id)


class Mounts(EngineTest):
    def run_with_log(self, container):
        log = self.dir / "log"
        result = self.picket(f"--log={log}", "run", container.save(), container.id)
        return result.stdout.splitlines(), log.read_text()

    def test_only_the_sandboxs_own_devices_appear(self):
        container = Container(
            self,
            "head -c2 /dev/a/noughts | od -An -tx1; stat -c '%F %a %u %t:%T' /dev/a/noughts /gone\n"
            "echo x >/gone; cat /gone; ls /dev/kvm /dev/sda 2>/dev/null; echo x >/dev/null",
        )
        container.linux["devices"] = [
            {"path": "/dev/kvm", "type": "c", "major": 10, "minor": 232},
            {"path": "/dev/sda", "type": "b", "major": 8, "minor": 0},
            {"path": "/dev/null", "type": "c", "major": 1, "minor": 3, "fileMode": 0o20666},
            {"path": "/dev/a/noughts", "type": "c", "major": 1, "minor": 5}
            | {"fileMode": 0o644, "uid": 7},
        ]
        container.bind("/dev/null", "/gone")
        lines, log = self.run_with_log(container)
        nodes = [f"character special file {rest}" for rest in ("644 7 1:5", "666 0 1:3")]
        self.assertEqual(lines, [" 00 00", *nodes])
        self.assertIn("2 left out, such as /dev/kvm", log)

    def test_a_slave_bind_is_taken_and_a_shared_one_refused(self):
        container, volume = Container(self, "cat /v/file"), self.make_dir()
        self.make_file(volume / "file", "seen")
        container.bind(volume, "/v", "rslave", "ro")
        lines, log = self.run_with_log(container)
        self.assertEqual(lines, ["seen"])
        self.assertIn("will not appear under /v", log)
        container.bind(volume, "/w", "rshared")
        self.assert_refused("has 'rshared'", "run", container.save(), container.id)


class Sysctls(EngineTest):
    def test_the_safe_list_and_those_of_charts_are_set_in_both_spellings(self):
        ipv4 = {
            "ip_forward": "1",
            "ip_local_port_range": "2000\t3000",
            "ip_local_reserved_ports": "2100-2200",
            "ip_unprivileged_port_start": "0",
            "ping_group_range": "1\t2",
            "tcp_fin_timeout": "9",
            "tcp_keepalive_intvl": "9",
            "tcp_keepalive_probes": "3",
            "tcp_keepalive_time": "9",
            "tcp_max_syn_backlog": "99",
            "tcp_retries2": "5",
            "tcp_rmem": "4096\t8192\t65536",
            "tcp_sack": "1",
            "tcp_slow_start_after_idle": "0",
            "tcp_syn_retries": "2",
            "tcp_syncookies": "0",
            "tcp_tw_reuse": "1",
            "tcp_wmem": "4096\t8192\t65536",
        }
        values = {f"net.ipv4.{name}": value for name, value in ipv4.items()}
        values |= {"kernel.shm_rmid_forced": "1", "net.ipv6.conf.lo.disable_ipv6": "1"}
        container = Container(self, f"sysctl -n {' '.join(values)}; cat /proc/net/if_inet6")
        for separator in "./":
            container.linux["sysctl"] = {k.replace(".", separator): v for k, v in values.items()}
            self.assertEqual(container.run().stdout.splitlines(), list(values.values()))

    def test_ip_unprivileged_port_start_decides_who_may_bind(self):
        container = Container(self, "for port in 79 80; do httpd -p $port; echo $?; done")
        container.process["capabilities"] = {}
        container.linux["sysctl"] = {"net.ipv4.ip_unprivileged_port_start": "80"}
        self.assertEqual(container.run().stdout.split(), ["1", "0"])

    def test_tcp_tw_reuse_decides_whether_a_port_is_taken_again(self):
        container = Container(self, "").with_python(TIME_WAIT)
        for kind in ("bounding", "effective", "permitted"):
            container.process["capabilities"][kind] += ["CAP_NET_ADMIN"]
        self.assertEqual(container.run().stdout.split(), ["99", "0"])  # EADDRNOTAVAIL

    def test_shm_rmid_forced_removes_segments_that_nobody_has(self):
        container = Container(self, "").with_python(SEGMENTS)
        for value, counts in (("0", "2 2 2"), ("1", "2 1 0")):
            container.linux["sysctl"] = {"kernel.shm_rmid_forced": value}
            self.assertEqual(container.run().stdout.split(), counts.split())
