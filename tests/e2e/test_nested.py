"""Container engines and systemd inside a sandbox. The scripts in tests/nested do the work."""

import os
import re
import shutil
from pathlib import Path

from harness import ENV, ROOT, AsOrdinaryUser, SandboxTest
from oci import Container, EngineTest, running

SECONDS = 300


class Engines:
    platforms = ("systrap",)

    def follow(self, script, *programs):
        self.need("busybox", "jq", *programs)
        result = self.run_as_root(shutil.copytree(ROOT / "tests/nested", self.dir / "n") / script)
        self.assertEqual(result.returncode, 0, f"\n{result.stdout}\n{result.stderr}")

    def test_runc_and_crun(self):
        self.follow("runtimes.sh", "runc", "crun")

    def test_buildah_and_podman(self):
        self.follow("podman.sh", "buildah", "podman")

    def test_docker_and_compose(self):
        self.follow("docker.sh", "curl", "dockerd", "docker-compose")

    def test_systemd(self):
        self.follow("systemd.sh", "runc", "systemctl")


class InDo(Engines, AsOrdinaryUser, SandboxTest):
    def run_as_root(self, script):
        return self.do(script, flags=["--user", "0"], timeout=SECONDS)


class InPod(Engines, EngineTest):
    def run_as_root(self, script):
        """In a privileged member of a pod, on the host's /usr, and with any newer Docker."""
        pod, member = running(self), Container(self, script.as_posix())
        shutil.rmtree(member.root / "bin")
        for name in ("bin", "sbin", "lib", "lib64"):
            (member.root / name).symlink_to(f"usr/{name}")
        for shown in ("/usr", "/etc/alternatives", "/etc/cni", "/etc/containers", script.parent):
            if Path(shown).exists():
                member.bind(shown, str(shown), "ro")
        if (newer := os.environ.get("PICKET_ENGINES")) and os.path.isdir(newer):
            member.bind(newer, "/newer", "ro")
        for name in ("hosts", "resolv.conf"):
            (member.root / "etc" / name).touch()
        for mount in member.config["mounts"]:
            if mount["type"] == "sysfs":
                mount["options"].remove("ro")
        for namespace in member.linux["namespaces"]:
            if namespace["type"] == "network":
                namespace["path"] = f"/proc/{pod.pid}/ns/net"
        header = Path("/usr/include/linux/capability.h").read_text()
        every = re.findall(r"^#define (CAP_\w+)\s+\d+$", header, re.M)
        member.process["capabilities"] = dict.fromkeys(
            ("bounding", "effective", "permitted"), every
        )
        path = f"/newer/usr/sbin:/newer/usr/bin:{ENV['PATH']}"
        member.process |= {"env": [f"PATH={path}"], "noNewPrivileges": False, "rlimits": []}
        member.linux |= {"maskedPaths": [], "readonlyPaths": []}
        return self.picket("run", member.save(), member.id, check=False, timeout=SECONDS)
