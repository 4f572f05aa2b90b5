"""A config.json means what it means to runc."""

import json
import os
import subprocess

from harness import AsOrdinaryUser
from oci import Container, EngineTest, running

WRITES = "touch /tmp/made 2>/dev/null && echo writable || echo read-only"


def shout(value):
    """With the names of all fields in capitals."""
    if isinstance(value, dict):
        maps = ("annotations", "sysctl")
        return {key.upper(): it if key in maps else shout(it) for key, it in value.items()}
    return [shout(it) for it in value] if isinstance(value, list) else value


class Reading(EngineTest):
    def container(self, script):
        return Container(self, script)

    def run_with(self, container, members, **options):
        """Runs it with that text in place of its root."""
        rest = json.dumps({key: it for key, it in container.config.items() if key != "root"})
        (container.bundle / "config.json").write_text(f"{rest[:-1]}, {members}}}")
        return self.picket("run", "-b", container.bundle, container.id, **options)

    def test_a_key_matches_in_any_case_and_the_last_holds(self):
        container = self.container(WRITES)
        cases = {
            '"readOnly": true': "read-only",
            '"readonly": false, "READONLY": true': "read-only",
            '"READONLY": true, "readonly": false': "writable",
            '"readonly": false, "readOnly": false, "readonly": true': "read-only",
            '"readonly": null, "read\\u004fnly": true': "read-only",
            '"readonly": true}, "root": {': "read-only",
            '"readonly": false}, "ROOT": {"readonly": true}, "root": {': "read-only",
            '"read_only": true': "writable",
        }
        for members, expected in cases.items():
            with self.subTest(members):
                result = self.run_with(container, f'"root": {{"path": "rootfs", {members}}}')
                self.assertEqual(result.stdout, f"{expected}\n")

    def test_the_two_letters_that_fold_to_ascii_match_too(self):
        container = self.container("cat /etc/passwd")
        members = (
            '"root": {"path": "rootfs"}, "linux": {"ma\\u017f\\u212aedPaths": ["/etc/passwd"]}'
        )
        self.assertEqual(self.run_with(container, members).stdout, "")

    def test_what_is_ambiguous_or_not_json_is_refused(self):
        container = self.container(WRITES)
        cases = {
            '"readonly": true, "readOnly": null': "root.readonly is given twice",
            '"x": 1}, "mounts": [{"destination": "/x"}], "x": {': "mounts is given twice",
            '"readonly": true, "readonly\\u0000": false': "a key holds a NUL",
            '"readonly": true /* why */': "not JSON",
            '"x": ' + "[" * 100000: "not JSON",
        }
        for members, message in cases.items():
            result = self.run_with(
                container, f'"root": {{"path": "rootfs", {members}}}', check=False
            )
            self.assertEqual(result.returncode, 125)
            self.assertIn(message, result.stderr)

    def test_the_keys_of_maps_keep_their_case(self):
        container = self.container("")
        container.config["annotations"] = {"key": "first", "Key": "other", "again": "last"}
        text = json.dumps(shout(container.config)).replace('"again"', '"key"')
        (container.bundle / "config.json").write_text(text)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.picket("create", "-b", container.bundle, container.id, **quiet)
        self.assertEqual(container.state["annotations"], {"key": "last", "Key": "other"})
        result = container.exec("echo $A $TERM; pwd", "-e", "A=b", "--cwd=/tmp")
        self.assertEqual(result.stdout, "b xterm\n/tmp\n")
        other = self.container("")
        other.linux["sysctl"] = {"kernel.SHMMAX": "8192"}
        self.assert_refused("kernel.SHMMAX", "run", other.save(), other.id)

    def test_a_process_file_is_read_alike_and_inherits_capabilities(self):
        container = self.container("exec sleep 1000").create().start()
        script = ["sh", "-c", "pwd; grep CapBnd /proc/self/status"]
        process = shout({"args": script, "cwd": "/tmp", "env": ["PATH=/bin"]})
        file = self.make_file(self.dir / "process", json.dumps(process))
        expected = container.exec(script[-1], "--cwd=/tmp").stdout
        self.assertEqual(self.picket("exec", "-p", file, container.id).stdout, expected)

    def test_a_time_namespace_is_accepted_but_not_with_offsets(self):
        container = self.container("echo fine")
        container.linux["namespaces"].append({"type": "time"})
        container.linux["timeOffsets"] = {"monotonic": {"secs": 0, "nanosecs": 0}}
        self.assertEqual(container.run().stdout, "fine\n")
        for offset in ({"secs": -5}, {"nanosecs": 1}):
            container.linux["timeOffsets"]["boottime"] = offset
            self.assert_refused("linux.timeOffsets", "run", container.save(), container.id)

    def test_a_missing_working_directory_is_made_but_not_for_an_exec(self):
        for read_only in (False, True):
            container = self.container("pwd; stat -c '%a %u' . ..")
            container.config["root"]["readonly"] = read_only
            container.process["cwd"] = "/tmp/new/deeper/"
            self.assertEqual(container.run().stdout, "/tmp/new/deeper\n755 0\n755 0\n")
        volume = self.make_dir()
        container.bind(volume, "/tmp/new")
        container.create()
        self.assertTrue((volume / "deeper").is_dir())
        self.assertNotEqual(container.exec("true", "--cwd=/absent", check=False).returncode, 0)

    def test_a_working_directory_is_made_inside_the_root(self):
        container, outside = self.container("pwd -P"), self.make_dir()
        (container.root / "link").symlink_to(f"../../../..{outside}")
        container.process["cwd"] = "/link/new"
        self.assertEqual(container.run().stdout, f"{outside}/new\n")
        self.assertEqual(list(outside.iterdir()), [])

    def with_submount(self, container, volume):
        below = volume / "below"
        below.mkdir()
        (below / "covered").touch()
        subprocess.run(["mount", "-t", "tmpfs", "below", below], check=True)
        self.addCleanup(subprocess.run, ["umount", below], check=True)
        (below / "mounted").touch()
        mount = {"destination": "/volume", "type": "bind", "source": str(volume)}
        container.config["mounts"].append(mount)
        return mount

    def test_only_a_recursive_bind_shows_submounts(self):
        container = self.container("ls /volume/below")
        mount = self.with_submount(container, self.make_dir())
        for options in (["rbind"], ["rbind", "bind"]):
            mount["options"] = options
            self.assertEqual(container.run().stdout, "mounted\n")
        mount["options"] = ["bind"]
        if self.uid == 0:
            self.assertEqual(container.run().stdout, "covered\n")
        else:
            self.assert_refused("without its submounts", "run", container.save(), container.id)

    def test_no_later_option_undoes_a_recursive_one(self):
        container = self.container(WRITES)
        container.bind(self.make_dir(), "/tmp", "rro", "rw")
        self.assertEqual(container.run().stdout, "read-only\n")

    def test_a_tmpfs_takes_the_mode_of_what_it_covers(self):
        container = self.container("stat -c %a /private /new")
        (container.root / "private").mkdir(0o710)
        for path in ("/private", "/new"):
            container.config["mounts"].append({"destination": path, "type": "tmpfs"})
        self.assertEqual(container.run().stdout, "710\n1777\n")

    def test_empty_values(self):
        container = self.container("echo $HOME")
        container.process["env"].append("HOME=")
        container.linux["seccomp"] = {}
        hook = {"path": "/bin/sh", "args": ["sh", "-c", 'test -z "$LC_ALL"'], "env": []}
        container.config["hooks"] = {"prestart": [hook]}
        self.assertEqual(container.run().stdout, "/root\n")


class ReadingWithoutRoot(AsOrdinaryUser, Reading):
    def picket_command(self, *arguments):
        return [*self.as_user, *super().picket_command(*arguments)[1:]]

    def container(self, script):
        container, scratch = Container(self, script), self.make_dir()
        self.picket("spec", "--rootless", "--bundle", scratch)
        container.linux |= json.loads((scratch / "config.json").read_text())["linux"]
        os.chown(container.root, self.uid, self.uid)
        return container


class ReadingForRoot(EngineTest):
    def test_the_resources_of_an_update_match_in_any_case(self):
        container = running(self)
        self.picket("update", "-r", "-", container.id, input='{"Pids": {"limit": 9, "LIMIT": 77}}')
        self.assertEqual(container.exec("cat /sys/fs/cgroup/pids.max").stdout, "77\n")

    def test_only_a_containers_time_namespace_can_be_joined(self):
        first, member = running(self), Container(self, "echo fine")
        time = {"type": "time", "path": f"/proc/{first.pid}/ns/time"}
        member.linux["namespaces"].append(time)
        self.assertEqual(member.run().stdout, "fine\n")
        network = next(it for it in member.linux["namespaces"] if it["type"] == "network")
        network["path"] = f"/proc/{first.pid}/ns/net"
        self.assertEqual(member.run().stdout, "fine\n")
        time["path"] = f"/proc/{os.getpid()}/ns/time"
        self.assert_refused("not the namespace of a running", "run", member.save(), member.id)
