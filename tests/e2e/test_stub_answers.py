"""What a stub answers by itself is never late. Each script asserts that, on Linux first."""

import contextlib
import json
import stat
import subprocess
import sys
import termios
from pathlib import Path

from harness import BUILD, SandboxTest, wait_until
from host import children_of
from oci import Container, EngineTest


class Scripts:
    platforms = ("systrap",)

    def assert_timely(self, name, preparation):
        source = Path(__file__).with_name(name).read_text()
        command = ["bash", "-c", f'{preparation}; "$@"', "bash", sys.executable, "-c", source]
        self.assertEqual(subprocess.check_output(command, cwd=self.make_dir()), b"timely\n")
        self.assertEqual(self.output_of(source, ["bash", "-c", preparation]), "timely\n")

    def test_about_an_open_file(self):
        self.assert_timely(
            "delegated_file.py",
            "for i in {0..19}; do printf text > $i; done;"
            "for i in 0 1 2; do head -c $((3000 + i * 1096)) /dev/urandom > page$i; done",
        )

    def test_about_a_path(self):
        self.assert_timely(
            "repeated_stat.py", "for i in {0..19}; do mkdir $i; echo text > $i/f; done"
        )


class UnderAnOverlay(Scripts, SandboxTest):
    def output_of(self, source, preparation):
        subprocess.check_call(preparation, cwd=self.dir)
        return self.output("python3", "-c", source)


class OnTmpfs(Scripts, SandboxTest):
    def output_of(self, source, preparation):
        script = f'cd $(mktemp -d -p /dev/shm); {preparation[-1]}; python3 -c "$0"'
        return self.output("bash", "-c", script, source)


class OnAVolume(Scripts, SandboxTest):
    def output_of(self, source, preparation):
        subprocess.check_call(preparation, cwd=self.dir)
        return self.output("python3", "-c", source, flags=["--rw", "."])

    def files_held_by(self, guest):
        """What its Sentry and its gofer have open on the host, and whether for writing."""
        held = set()
        for pid in children_of(guest.pid):
            for link in Path(f"/proc/{pid}/fd").glob("*"):
                with contextlib.suppress(OSError):
                    held.add((link.readlink().name, bool(link.lstat().st_mode & stat.S_IWUSR)))
        if ("step", True) not in held:
            self.skipTest("only root may see the Sentry's descriptors")
        return held

    def assert_lets_go(self, is_wrong, *arguments):
        self.make_file(self.dir / "step", "0")
        guest = self.start(self.program("close_then_compute"), *arguments, flags=["--rw", "."])
        wait_until(lambda: (self.dir / "step").read_text() == "1", "the guest")
        wait_until(lambda: not any(map(is_wrong, self.files_held_by(guest))), "the close")
        self.assertIsNone(guest.poll())
        guest.kill()

    def test_a_guest_that_goes_on_computing_keeps_no_writer_open(self):
        for delay in ("0", "100000", "100000000"):
            self.assert_lets_go(lambda file: file == ("late-written", True), "write", delay)

    def test_a_guest_that_goes_on_computing_keeps_no_removed_file(self):
        self.assert_lets_go(lambda file: file[0].startswith("late-"), "remove")


class OnAContainersRoot(Scripts, EngineTest):
    def output_of(self, source, preparation):
        container = Container(self, "").with_python(source)
        container.process["cwd"] = "/tmp"
        subprocess.check_call(preparation, cwd=container.root / "tmp")
        return container.run().stdout


class UnderASeccompProfile(EngineTest):
    platforms = ("systrap",)

    def fast_path_under(self, profile):
        container = Container(self, "").with_python("")
        container.bind(BUILD / "tests/e2e-is_answered", "/is_answered", "ro")
        container.process["args"] = ["/is_answered"]
        container.linux["seccomp"] = profile
        return container.run().stdout

    def test_only_a_profile_that_looks_at_a_guarded_call_turns_it_off(self):
        """Podman's profile is derived from Docker's, as containerd's is."""
        path = Path("/usr/share/containers/seccomp.json")
        if not path.exists():
            self.skipTest(f"{path} is missing")
        profile = json.loads(path.read_text())
        rules = profile["syscalls"] = [
            rule
            for rule in profile["syscalls"]
            if "amd64" in rule.get("includes", {}).get("arches", ["amd64"])
            and "caps" not in rule.get("includes", {})
        ]
        self.assertEqual(self.fast_path_under(profile), "on\n")
        for call, expected in ("ioctl", "on\n"), ("fcntl", "off\n"):
            for rule in rules:
                rule["names"] = [name for name in rule["names"] if name != call]
            but_one = {"index": 1, "op": "SCMP_CMP_NE", "value": termios.TIOCSTI}
            rules.append({"names": [call], "action": "SCMP_ACT_ALLOW", "args": [but_one]})
            self.assertEqual(self.fast_path_under(profile), expected)
