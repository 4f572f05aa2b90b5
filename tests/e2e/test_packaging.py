"""The help, the configuration file, `picket doctor`, and what the package installs."""

import os
import re
import shutil
import subprocess

from harness import BUILD, ENV, PICKET, ROOT, AsOrdinaryUser, SandboxTest

COMPLETE = """. /usr/share/bash-completion/bash_completion; . "$1"; shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}
_picket 2>/dev/null; echo "${COMPREPLY[@]}\""""

# Runs a command under a filter that gives unshare EPERM.
WITHOUT_UNSHARE = """import ctypes, os, struct, sys
steps = (0x20, 0, 0, 0), (0x15, 0, 1, 272), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
prctl(38, 1, 0, 0, 0)
prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])"""


class OnHost(SandboxTest):
    platforms = ("systrap",)

    def host(self, *argv, **options):
        defaults = {"capture_output": True, "text": True, "timeout": 200, "env": ENV}
        return subprocess.run(argv, cwd=self.dir, **defaults | options)


class Manual(OnHost):
    def test_the_help_and_the_usage_page_have_every_flag_of_do(self):
        source = (ROOT / "runtime/do/options.c").read_text()
        flags = set(re.findall(r'\{ "([a-z-]+)", \w+_argument', source)) | {"strace"}
        of_up = self.host(PICKET, "up", "-h").stdout.partition("Flags of exec")[0]
        pages = self.host(PICKET, "do", "-h").stdout + of_up
        self.assertEqual(set(re.findall(r"^  (?:-., )?--([a-z-]+)", pages, re.M)), flags)
        usage = "".join((ROOT / f"docs/reference/{page}.md").read_text() for page in ("do", "up"))
        self.assertEqual([flag for flag in flags if f"`--{flag}" not in usage], [])

    def test_every_command_is_in_the_help(self):
        commands = re.findall(r'\{ "(\w+)", command_', (ROOT / "runtime/main.c").read_text())
        pages = self.host(PICKET, "--help").stdout + self.host(PICKET, "create", "--help").stdout
        self.assertEqual(set(re.findall(r"^  ([a-z]+)\b", pages, re.M)), set(commands))

    def test_completion_offers_commands_flags_and_values(self):
        if not os.path.exists("/usr/share/bash-completion/bash_completion"):
            self.skipTest("bash-completion is not installed")
        self.make_file(self.dir / "some-file", "")
        cases = {
            "doc": "doctor",
            "--platform ptrace sys": "syscalls",
            "do --net --time": "--timeout",
            "do --ro x --platform p": "ptrace",
            "do --hide some": "some-file",
            "do -u 0 --net md5su": "md5sum",
            "up box --memory 1G --allow": "--allow-net",
            "up box --idle": "--idle-timeout",
            "up box -- md5su": "md5sum",
            "exec --timeout 5 box md5su": "md5sum",
            "down --gr": "--grace",
            "update --no": "--no-net",
            "delete --fo": "--force",
            "install pod": "podman",
            "image pu": "pull",
            "do --image oci-archive:so": "some-file",
        }
        for line, expected in cases.items():
            words = [ROOT / "packaging/picket.bash", PICKET, *line.split()]
            offered = self.host("bash", "-c", COMPLETE, "-", *words).stdout.split()
            self.assertIn(expected, offered, line)


class Configuration(OnHost):
    def run_with(self, data, *flags):
        (self.dir / "conf").write_bytes(data)
        return self.host(PICKET, "do", *flags, "true", env=ENV | {"PICKET_CONFIG": "conf"})

    def test_it_works_however_it_was_saved_or_names_the_cause(self):
        text = "strace = exit_group\n\n# a comment\nplatform=ptrace"
        for encoding in ("utf-8", "utf-8-sig"):
            for newline in ("\n", "\r\n", "\r"):
                result = self.run_with(text.replace("\n", newline).encode(encoding))
                self.assertEqual((result.returncode, result.stderr), (0, "[2] exit_group(0)\n"))
        self.assertEqual(self.run_with(text.encode(), "--strace=false").stderr, "")
        mistakes = {text.encode("utf-16"): "not text in UTF-8", b"platform=none\r\n": "'none'"}
        for data, cause in mistakes.items():
            result = self.run_with(data)
            self.assertEqual(result.returncode, 125)
            self.assertRegex(result.stderr, rf"\Apicket: conf: .*{cause}")


class Doctor(AsOrdinaryUser, OnHost):
    def test_it_passes_a_host_that_works_and_says_what_a_user_lacks(self):
        result = self.host(*self.as_user, "doctor")
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        self.assertRegex(result.stdout, r"ok +a sandbox")
        self.assertRegex(result.stdout, r"warning +memory cgroup .*\n +remedy: .*as root")

    def test_it_gives_the_remedy_where_user_namespaces_are_off(self):
        # The setting belongs to the user namespace, which is the test's own.
        script = f"echo 0 >/proc/sys/user/max_user_namespaces; {self.binary} doctor"
        result = self.host(*self.as_user[:-1], "unshare", "-Ur", "sh", "-ec", script)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"FAILED +user namespaces .*\n.*max_user_namespaces=")
        self.assertRegex(result.stdout, r"FAILED +a sandbox")

    def test_it_names_a_seccomp_filter_that_forbids_them(self):
        result = self.host("python3", "-c", WITHOUT_UNSHARE, PICKET, "doctor")
        self.assertRegex(result.stdout, r"FAILED +user namespaces .*\n.*seccomp=unconfined")

    def test_a_sandbox_starts_where_memfds_must_ask_to_be_executable(self):
        if os.geteuid() != 0 or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (
            6,
            6,
        ):
            self.skipTest("needs root, and vm.memfd_noexec for each pid namespace")
        for value, expected in ((1, "ran"), (2, "vm.memfd_noexec is 2")):
            script = f"echo {value} >/proc/sys/vm/memfd_noexec; {PICKET} do echo ran 2>&1"
            result = self.host("unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", script)
            self.assertIn(expected, result.stdout)


class Package(OnHost):
    def test_its_apparmor_profile_is_linked_only_where_it_can_be_loaded(self):
        def maintain(script, action):
            env = ENV | {"DPKG_ROOT": str(self.dir)}
            self.host(ROOT / "packaging" / script, action, env=env, check=True)
            return (self.dir / "etc/apparmor.d/picket").is_symlink()

        (self.dir / "etc/apparmor.d/abi").mkdir(parents=True)
        self.assertFalse(maintain("postinst", "configure"))
        (self.dir / "etc/apparmor.d/abi/4.0").touch()
        self.assertTrue(maintain("postinst", "configure"))
        self.assertTrue(maintain("postrm", "upgrade"))
        self.assertFalse(maintain("postrm", "remove"))

    def test_it_holds_a_binary_that_runs_and_the_manual(self):
        builder = {"DEBFULLNAME": "A & B", "DEBEMAIL": "test@example.invalid"}
        made = self.host(ROOT / "scripts/package", BUILD, env=os.environ | builder)
        self.assertEqual(made.returncode, 0, made.stderr)
        deb = made.stdout.strip()
        self.addCleanup(os.unlink, deb)
        self.host("dpkg-deb", "--extract", deb, ".", check=True)
        self.assertEqual(self.host("usr/bin/picket", "do", "echo", "ran").stdout, "ran\n")
        self.assertIn("glibc (= ", self.host("dpkg-deb", "--field", deb, "Built-Using").stdout)
        maintainer = self.host("dpkg-deb", "--field", deb, "Maintainer").stdout
        self.assertEqual(maintainer, "A & B <test@example.invalid>\n")
        for path in (
            "doc/picket/start.md",
            "doc/picket/copyright",
            "picket/apparmor",
            "bash-completion/completions/picket",
        ):
            self.assertTrue((self.dir / "usr/share" / path).is_file(), path)
        page = self.host("zcat", "usr/share/man/man1/picket.1.gz").stdout
        self.assertIn(r"\-\-timeout TIME", page)
        if shutil.which("groff"):
            self.assertEqual(self.host("groff", "-man", "-ww", "-z", input=page).stderr, "")
