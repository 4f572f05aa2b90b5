"""Containers with user namespaces, and containers of ordinary users."""

import json
import os

from harness import AsOrdinaryUser
from oci import Container, EngineTest

FIRST_ID = 200000
MAP = [{"containerID": 0, "hostID": FIRST_ID, "size": 2000}]
MAPS = {"uidMappings": MAP, "gidMappings": MAP}


class UserNamespaces(EngineTest):
    def container(self, script):
        container = Container(self, script)
        container.linux |= MAPS
        container.linux["namespaces"].append({"type": "user"})
        held = ["CAP_CHOWN", "CAP_SYS_ADMIN", "CAP_DAC_OVERRIDE", "CAP_MKNOD"]
        container.process["capabilities"] = dict.fromkeys(
            ("bounding", "effective", "permitted"), held
        )
        for path in (container.root, container.root / "tmp"):
            os.chown(path, FIRST_ID, FIRST_ID)
        return container

    def test_ids_are_mapped_both_ways(self):
        container = self.container("""set -e; id -u; cat /proc/self/uid_map; hostname other
            touch /made /given; chown 5:6 /given; stat -c %u:%g /made /given /etc/passwd /dev""")
        expected = ["0", "0", str(FIRST_ID), "2000", "0:0", "5:6", "65534:65534", "0:0"]
        self.assertEqual(container.run().stdout.split(), expected)
        given = (container.root / "given").stat()
        self.assertEqual((given.st_uid, given.st_gid), (FIRST_ID + 5, FIRST_ID + 6))
        self.assertEqual((container.root / "made").stat().st_uid, FIRST_ID)

    def test_its_root_has_no_power_over_the_hosts_ids(self):
        script = (
            "echo >/etc/passwd; chown 0:0 /etc/passwd; touch /a; chown 2000 /a; mknod /dev/n c 1 3"
        )
        errors = self.container(script).run(check=False).stderr.splitlines()
        expected = ["Permission denied", "Operation not permitted", "Invalid argument"]
        self.assertEqual([line.split(": ")[-1] for line in errors], [*expected, expected[1]])

    def test_execs_and_members_join_it(self):
        container = self.container("sleep 1000").create().start()
        container.exec("touch /tmp/made", "-u", "1000:1000")
        self.assertEqual((container.root / "tmp/made").stat().st_uid, FIRST_ID + 1000)
        self.assert_refused("does not map", "exec", "-u", "2000", container.id, "true")
        script = "readlink /proc/self/ns/user"
        member = self.container(script)
        member.linux["namespaces"] = [
            {"type": kind, "path": f"/proc/{container.pid}/ns/{kind.removesuffix('work')}"}
            for kind in ("user", "network")
        ]
        self.assertEqual(member.run().stdout, container.exec(script).stdout)

    def test_a_bind_with_id_maps_keeps_the_containers_ids_on_the_host(self):
        volume = self.make_dir()
        container = self.container("stat -c %u /a /b /c; touch /a/made; chown 7 /b/made")
        container.bind(volume, "/a")
        container.config["mounts"][-1] |= MAPS
        container.bind(volume, "/b", "idmap")
        container.bind(volume, "/c")
        self.assertEqual(container.run().stdout, "0\n0\n65534\n")
        self.assertEqual((volume / "made").stat().st_uid, 7)
        self.assert_nothing_left(container)

    def test_a_bad_map_names_the_field(self):
        mistakes = {
            "uidMappings[1] overlaps": {"uidMappings": MAP * 2},
            "gidMappings is missing": {"gidMappings": []},
            "uidMappings[0].size must be from 1": {"uidMappings": [MAP[0] | {"size": 2**32 - 1}]},
            "has no user namespace": {"namespaces": []},
        }
        for message, change in mistakes.items():
            container = self.container("true")
            container.linux |= change
            self.assert_refused(message, "run", container.save(), container.id)


class WithoutRoot(AsOrdinaryUser, EngineTest):
    def picket_command(self, *arguments):
        return [*self.as_user, *super().picket_command(*arguments)[1:]]

    def test_a_container_runs_as_root_inside_and_as_the_user_outside(self):
        container = Container(self, "id -u; echo made >/tmp/file; stat -c %u /tmp/file")
        self.picket("spec", "--rootless", "--bundle", self.dir)
        container.linux |= json.loads((self.dir / "config.json").read_text())["linux"]
        os.chown(container.root, self.uid, self.uid)
        self.assertEqual(container.run().stdout, "0\n0\n")
        self.assertEqual((container.root / "tmp/file").stat().st_uid, self.uid)
        self.assert_refused(
            "no memory cgroup", "run", container.limit_memory(64).save(), container.id
        )
        container.linux |= MAPS
        self.assert_refused("may map only the caller", "run", container.save(), container.id)


class Groups(EngineTest):
    def test_a_long_list_is_sorted(self):
        container = Container(self, "grep Groups: /proc/self/status")
        container.process["user"] = {"uid": 0, "gid": 0, "additionalGids": [*range(1000, 0, -1)]}
        self.assertEqual(container.run().stdout.split()[1:], [*map(str, range(1, 1001))])
