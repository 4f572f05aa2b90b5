"""Access control lists, file capabilities, set-id bits and device nodes among the host's files."""

import os
import resource
import stat
import struct

from harness import AsOrdinaryUser, SandboxTest
from oci import Container, EngineTest

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
CAPABILITY = "security.capability"
NET_BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


def acl(user, permissions, other=4):
    """A list with one named user, and a mask that holds nothing back."""
    entries = [(1, 7, -1), (2, permissions, user), (4, 5, -1), (16, 7, -1), (32, other, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


class ListsTest(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.rw = ["--rw", str(self.dir)]
        self.file = self.make_file(self.dir / "f", "text\n")
        try:
            os.removexattr(self.file, ACCESS)
        except OSError:
            self.skipTest("the temporary directory has no access control lists")


class ListsUnderRoot(ListsTest):
    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("needs root, for a second user")
        super().setUp()

    def test_the_hosts_lists_are_obeyed(self):
        (self.dir / "d").mkdir()
        for name in ("d/inner", "granted"):
            self.make_file(self.dir / name, name + "\n")
        os.setxattr(self.file, ACCESS, acl(1000, 0))
        os.setxattr(self.dir / "d", ACCESS, acl(1000, 4, other=5))
        os.setxattr(self.dir / "granted", ACCESS, acl(1000, 4, other=0))
        script = """for user in 1000 1001; do
            setpriv --reuid $user --regid $user --clear-groups cat f d/inner granted || :; done"""
        for flags in ([], self.rw, ["--ro", self.dir]):
            self.assertEqual(self.shell(script, flags=flags), "granted\ntext\nd/inner\n")
        self.assertEqual(
            self.shell("echo >>f; touch d/new; " + script), "granted\ntext\n\nd/inner\n"
        )

    def test_a_list_that_the_host_sets_meanwhile_is_obeyed(self):
        (self.dir / "d").mkdir()
        self.make_file(self.dir / "d/f", "")
        script = "for i in $(seq 99); do : <f <d/f; done; echo ready; read; cat f d/f"
        guests = [
            self.start_script(script, flags=[*flags, "--user=1000:1000"]) for flags in ([], self.rw)
        ]
        for path in (self.file, self.dir / "d"):
            os.setxattr(path, ACCESS, acl(1000, 0))
        for guest in guests:
            self.assertEqual(guest.communicate("\n")[1].count("Permission denied"), 2)


class ListsAsUser(AsOrdinaryUser, ListsTest):
    def test_the_users_own_entry_is_mapped(self):
        os.setxattr(self.dir, DEFAULT, acl(self.uid, 6))
        for flags, user in (([], self.uid), (["--user=0:0"], 0)):
            script = f"""import os
assert os.getxattr(".", "{DEFAULT}") == {acl(user, 6)}
os.setxattr("f", "{ACCESS}", {acl(user, 1)})"""
            self.output("python3", "-c", script, flags=[*self.rw, *flags])
            self.assertEqual(os.getxattr(self.file, ACCESS), acl(self.uid, 1))
            os.removexattr(self.file, ACCESS)

    def test_copies_and_edits_work_and_keep_the_entries_of_others(self):
        os.setxattr(self.dir, DEFAULT, acl(1000, 6))
        script = "umask 77; mkdir d; echo a >d/f; cp -a d e; sed -i s/a/b/ e/f; stat -c %a e e/f"
        for flags in ([], self.rw):
            self.assertEqual(self.shell(script, flags=flags), "774\n664\n")
        self.assertEqual(os.getxattr(self.dir / "e", DEFAULT), acl(1000, 6))
        self.assertIn(struct.pack("<HHi", 2, 6, 1000), os.getxattr(self.dir / "e/f", ACCESS))


class RootTest(EngineTest):
    def container(self, source):
        container = Container(self, "").with_python(source)
        names = ["CAP_SETFCAP", "CAP_SETUID", "CAP_FSETID", "CAP_NET_BIND_SERVICE"]
        names += ["CAP_MKNOD", "CAP_CHOWN", "CAP_FOWNER"]
        container.process["capabilities"] = dict.fromkeys(
            ("bounding", "effective", "permitted"), names
        )
        container.process["noNewPrivileges"] = False
        return container


class Capabilities(RootTest):
    RUN = """
        os.setuid(1000)
        os.execv("/bin/busybox", ["grep", "CapEff", "/proc/self/status"])"""

    def test_those_in_an_image_are_given(self):
        for read_only in (False, True):
            container = self.container("\n        import os" + self.RUN)
            container.config["root"]["readonly"] = read_only
            os.setxattr(container.root / "bin/busybox", CAPABILITY, NET_BIND_SERVICE)
            self.assertEqual(container.run().stdout, "CapEff:\t0000000000000400\n")

    def test_a_container_sets_them_on_its_root(self):
        container = self.container(f"""
        import os
        os.setxattr("/bin/busybox", "{CAPABILITY}", {NET_BIND_SERVICE})
        with open("/etc/passwd", "a") as file:
            os.setxattr(file.name, "{CAPABILITY}", {NET_BIND_SERVICE})
            file.write("#")
        assert os.listxattr("/etc/passwd") == []{self.RUN}""")
        self.assertEqual(container.run().stdout, "CapEff:\t0000000000000400\n")
        self.assertEqual(os.getxattr(container.root / "bin/busybox", CAPABILITY), NET_BIND_SERVICE)

    def test_in_a_user_namespace_they_and_lists_hold_its_ids(self):
        container = self.container(f"""
        import os
        for name, value in (("{CAPABILITY}", {NET_BIND_SERVICE}), ("{ACCESS}", {acl(1000, 5)})):
            os.setxattr("/bin/busybox", name, value)
            assert os.getxattr("/bin/busybox", name) == value{self.RUN}""")
        ids = [{"containerID": 0, "hostID": 200000, "size": 2000}]
        container.linux |= {"uidMappings": ids, "gidMappings": ids}
        container.linux["namespaces"].append({"type": "user"})
        program = container.root / "bin/busybox"
        for path in (container.root, program):
            os.chown(path, 200000, 200000)
        self.assertEqual(container.run().stdout, "CapEff:\t0000000000000400\n")
        in_namespace = struct.pack("<6I", 0x03000001, 1 << 10, 0, 0, 0, 200000)
        self.assertEqual(os.getxattr(program, CAPABILITY), in_namespace)
        self.assertEqual(os.getxattr(program, ACCESS), acl(201000, 5))

    def test_picket_do_gives_none_to_a_host_file(self):
        file = self.make_file(self.dir / "f", "")
        script = f"import os; os.setxattr('f', '{CAPABILITY}', {NET_BIND_SERVICE})"
        self.assertIn("not supported", self.do("python3", "-c", script, flags=["--rw", "."]).stderr)
        self.assertEqual(os.listxattr(file), [])


class OnARoot(RootTest):
    def test_a_write_clears_only_the_set_id_bits_that_linux_does(self):
        container = self.container("""
            import os
            for user in (0, 1000):
                os.seteuid(user)
                for mode in (0o6755, 0o2644):
                    fd = os.open(f"/tmp/{user}-{mode:o}", os.O_CREAT | os.O_RDWR, mode)
                    os.write(fd, b"x"), os.ftruncate(fd, 5), os.posix_fallocate(fd, 0, 9)""")
        container.run()
        modes = {
            path.name: stat.S_IMODE(path.stat().st_mode) for path in container.root.glob("tmp/*")
        }
        self.assertEqual(
            modes, {"0-6755": 0o6755, "0-2644": 0o2644, "1000-6755": 0o755, "1000-2644": 0o2644}
        )

    def test_device_nodes_last_and_are_plain_files_on_the_host(self):
        container = self.container("")
        script = """cd /tmp; mknod -m 666 z c 1 5; mknod disk b 8 0; touch plain; chmod 1644 plain
            chown 5:6 z; mv z zero; ln zero link"""
        container.process["args"] = ["/bin/busybox", "sh", "-ec", script]
        container.run()
        script = """cd /tmp; stat -c '%n %A %u %t,%T %b' *; head -c2 zero | od -An -c; ! cat disk
            find . -type c | sort"""
        container.process["args"] = ["/usr/bin/sh", "-ec", script]
        expected = """disk brw-r--r-- 0 8,0 0 link crw-rw-rw- 5 1,5 0 plain -rw-r--r-T 0 0,0 0
            zero crw-rw-rw- 5 1,5 0 \\0 \\0 ./link ./zero"""
        self.assertEqual(container.run().stdout.split(), expected.split())
        self.assertTrue(all(path.is_file() for path in container.root.glob("tmp/*")))

    def test_descriptors_of_closed_files_make_room(self):
        container = self.container("""
            import os
            for i in range(600):
                open(f"/tmp/closed-{i}", "w").close()
            held = [open(f"/tmp/held-{i}", "w") for i in range(900)]
            os.system("echo forked")""")
        result = container.run(
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        )
        self.assertEqual(result.stdout, "forked\n")
