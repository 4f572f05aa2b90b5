"""Setting an engine up: `picket install`, the settings file, and flags written for runsc."""

import json
import shutil
import subprocess
import sys
import tomllib

from harness import ENV, PICKET, ROOT
from oci import Container, EngineTest, make_root

GVISOR_CLIENT = """from gvisor.sandbox import Sandbox
for network in ("none", "sandbox"):
    with Sandbox(network=network, env={"A": "b"}) as sandbox:
        print(sandbox.exec("sh", "-c", "echo $A $C $PWD", env={"C": "d"}, cwd="/usr")[0], end="")"""


class Install(EngineTest):
    def printed(self, engine):
        return self.picket("install", engine).stdout

    def written(self, engine, old):
        file = self.dir / "new" / engine
        if old is not None:
            file = self.make_file(self.dir / engine, old)
        self.picket("install", engine, f"--write={file}")
        text = file.read_text()
        self.picket("install", engine, f"--write={file}")
        self.assertEqual(file.read_text(), text, "a second run changes nothing")
        return text

    def test_the_entries_name_the_binary(self):
        docker = json.loads(self.printed("docker"))
        self.assertEqual(docker["runtimes"]["picket"]["path"], str(PICKET))
        podman = tomllib.loads(self.printed("podman"))
        self.assertEqual(podman["engine"]["runtimes"]["picket"], [str(PICKET)])
        (plugin,) = tomllib.loads(self.printed("containerd"))["plugins"].values()
        options = plugin["containerd"]["runtimes"]["picket"]["options"]
        self.assertEqual(options["BinaryName"], str(PICKET))
        self.assert_refused("install needs one of", "install", "lxc")

    def test_it_says_that_dockers_builds_need_a_variable(self):
        result = self.picket("install", "docker", f"--write={self.dir}/daemon.json")
        self.assertIn(f"DOCKER_BUILDKIT_RUNC_COMMAND={PICKET} ", result.stderr)

    def test_the_shipped_manifest_is_the_printed_one(self):
        shipped = (ROOT / "packaging/runtimeclass.yaml").read_text()
        self.assertEqual(self.printed("kubernetes"), shipped)

    def test_the_daemon_sets_script_installs_and_restarts_containerd_once(self):
        manifest = (ROOT / "packaging/daemonset.yaml").read_text()
        script = manifest.partition("- |\n")[2].partition("      containers:")[0]
        image, node = self.dir, self.dir / "host"
        for root in (image, node):
            make_root(root)
        for directory in ("usr/local/bin", "proc"):
            (node / directory).mkdir(parents=True)
        self.make_file(node / "bin/systemctl", '#!/bin/sh\necho "$@"\n').chmod(0o755)
        shutil.copy(PICKET, image / "picket")
        outer = f'mount --rbind /proc {node}/proc; exec chroot {image} sh -ec "$0"'
        for expected in ("restart containerd\n", ""):
            command = ["unshare", "--mount", "sh", "-ec", outer, script]
            result = subprocess.run(command, capture_output=True, text=True)
            self.assertEqual((result.returncode, result.stdout), (0, expected), result.stderr)
        self.assertIn('"/usr/local/bin/picket"', (node / "etc/containerd/config.toml").read_text())

    def test_writing_keeps_the_rest_of_the_file(self):
        old = {"debug": True, "runtimes": {"crun": {"path": "/bin/crun"}}}
        new = json.loads(self.written("docker", json.dumps(old)))
        old["runtimes"]["picket"] = {"path": str(PICKET)}
        self.assertEqual(new, old)
        for engine in ("docker", "podman", "kubernetes"):
            self.assertEqual(self.written(engine, None), self.printed(engine))

    def test_containerd_gets_the_table_of_its_version_and_keeps_runc(self):
        plugins = {
            None: "grpc.v1.cri",
            "version = 2": "grpc.v1.cri",
            "version=3\r\n": "cri.v1.runtime",
        }
        for old, plugin in plugins.items():
            table = tomllib.loads(self.written("containerd", old))["plugins"][
                f"io.containerd.{plugin}"
            ]
            self.assertEqual(list(table["containerd"]["runtimes"]), ["runc", "picket"])

    def test_a_file_that_cannot_take_the_entry_is_left_alone(self):
        cases = [
            ("docker", "{", "not JSON"),
            ("docker", '{"runtimes": []}', "runtimes must be of type object"),
            ("containerd", "root = '/x'", "version = 2"),
            ("podman", '[engine.runtimes]\npicket = ["/x"]\ncrun = []\n', "replaced whole"),
        ]
        for engine, text, message in cases:
            file = self.make_file(self.dir / "file", text)
            self.assert_refused(message, "install", engine, f"--write={file}")
            self.assertEqual(file.read_text(), text)


class Settings(EngineTest):
    def test_settings_come_from_a_file_unless_a_flag_overrides_them(self):
        file = self.dir / "picket.conf"
        text = '# a=b\n\n overlay2 = "root:memory" # why\nnetwork=none # why\nrootless # why\n'
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        env = {"PICKET_CONFIG": str(file)}
        container = Container(self, "touch /made")
        container.run(env=env)
        self.assertFalse((container.root / "made").exists())
        self.picket("--overlay2=none", "run", container.save(), container.id, env=env)
        self.assertTrue((container.root / "made").exists())
        mistakes = {b"#\rcolour=red": "unknown flag --colour", "debug".encode("utf-16"): "not text"}
        for text, message in mistakes.items():
            file.write_bytes(text)
            self.assertIn(f"{file}: {message}", self.picket("list", env=env, check=False).stderr)

    def test_runscs_flags_keep_working_and_the_log_names_those_not_honoured(self):
        honoured = ["--strace=true", "--debug=false", "--rootless=false", "--ignore-cgroups"]
        honoured += ["--overlay2=root:self"]
        others = ["--platform=kvm", "--profile-cpu=x", "--directfs=false"]
        others += ["--file-access", "shared", "--buffer-pooling"]
        logs = ["--debug-log", f"{self.dir}/debug/", "--log", self.dir / "log"]
        container = Container(self, "touch /made; echo fine").limit_memory(1)
        result = self.picket(*honoured, *others, *logs, "run", container.save(), container.id)
        self.assertEqual((result.stdout, result.stderr), ("fine\n", ""))
        self.assertFalse((container.root / "made").exists())
        notes = (self.dir / "log").read_text().splitlines()
        self.assertEqual(len(notes), 5, notes)
        for note, flag in zip(notes, (word for word in others if word != "shared"), strict=True):
            self.assertRegex(note, f"{flag.split('=')[0]}.* is not honoured")
        self.assertIn("exit_group(", (self.dir / "debug/picket.log").read_text())
        self.assert_refused("--overlay is not honoured", "--overlay", "list")

    def test_runscs_spellings_and_its_shims_file(self):
        text = 'log_level = "info"\n[runsc_config]\n  overlay2 = "root:memory"\n  debug = "True"\n'
        env = {"PICKET_CONFIG": str(self.make_file(self.dir / "runsc.toml", text))}
        container = Container(self, "touch /made")
        container.save()
        flags = ["-debug-log", f"{self.dir}/%ID%/%COMMAND%.log", "-gso=0", "-dcache", "9"]
        flags += ["-log-format=json-k8s", "run", container.id, "-bundle", container.bundle]
        self.picket(*flags, env=env)
        self.assertFalse((container.root / "made").exists())
        lines = (self.dir / container.id / "run.log").read_text().splitlines()
        self.assertEqual({json.loads(line)["level"] for line in lines}, {"warning", "debug"})

    def test_gvisors_python_package_runs_on_it(self):
        install = ["-m", "pip", "install", "-q", f"--target={self.dir}", "gvisor==2026.10.22.0"]
        if subprocess.run(
            ["timeout", "60", sys.executable, *install], capture_output=True
        ).returncode:
            self.skipTest("pip cannot install gvisor")
        env = ENV | {"RUNSC_PATH": str(PICKET), "PYTHONPATH": str(self.dir)}
        output = subprocess.check_output([sys.executable, "-c", GVISOR_CLIENT], env=env, text=True)
        self.assertEqual(output, "b d /usr\n" * 2)

    def test_flags_that_tighten_hold_for_later_commands_too(self):
        container = Container(self, "sleep 1000")
        process = container.process | {"user": {"uid": 1000}}
        process["args"] = ["grep", "CapBnd", "/proc/self/status"]
        process["capabilities"] = {"bounding": ["CAP_NET_RAW", "CAP_CHOWN"]}
        file = self.make_file(self.dir / "process.json", json.dumps(process))
        tight = ["--net-raw=false", "--allow-suid=false"]
        for flags, bounding, is_nosuid in (([], 0x2001, False), (tight, 1, True)):
            container.create(*flags).start()
            shown = self.picket("exec", f"--process={file}", container.id).stdout
            self.assertEqual(int(shown.split()[1], 16), bounding)
            self.assertEqual("nosuid" in container.exec("head -1 /proc/mounts").stdout, is_nosuid)
            container.clean_up()

    def test_an_annotation_sets_only_a_flag_that_the_node_lists(self):
        container = Container(self, "touch /made")

        def annotated(key, value):
            container.config["annotations"] = {key: value}
            return "run", container.save(), container.id

        allowed = "--pod-flags=overlay2,network"
        for key in ("picket.flag.overlay2", "dev.gvisor.flag.overlay2"):
            self.picket(allowed, *annotated(key, "root:memory"))
        self.assertFalse((container.root / "made").exists())
        self.assert_refused("does not list", *annotated("picket.flag.overlay2", "root:memory"))
        self.assert_refused("does not list", allowed, *annotated("picket.flag.debug", "true"))
        for name, value in (("network", "host"), ("overlay2", f"root:dir={self.dir}")):
            self.assert_refused(
                "only the node's", allowed, *annotated(f"picket.flag.{name}", value)
            )
        self.assert_refused("but not 'log'", "--pod-flags=log", *annotated("other", ""))
        log = self.dir / "log"
        self.picket(f"--log={log}", *annotated("dev.gvisor.flag.overlay2", "root:memory"))
        self.assertIn("overlay2 is not applied", log.read_text())
        self.assertTrue((container.root / "made").exists())
