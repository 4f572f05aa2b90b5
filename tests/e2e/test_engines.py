"""picket behind container engines. The scripts in tests/engines do the work."""

import subprocess

from harness import PICKET, ROOT, SandboxTest

CANNOT_RUN_HERE = 77


class Engine(SandboxTest):
    platforms = ("systrap",)

    def run_script(self, name):
        command = [ROOT / "tests/engines" / name, PICKET]
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if result.returncode == CANNOT_RUN_HERE:
            self.skipTest(result.stdout.strip())
        self.assertEqual(result.returncode, 0, f"\n{result.stdout}")


class Docker(Engine):
    def test_containers_behave_as_under_runc(self):
        self.run_script("docker.sh")


class RootlessDocker(Engine):
    def test_its_scopes_come_from_the_users_systemd(self):
        self.run_script("docker-rootless.sh")


class Podman(Engine):
    def test_containers_behave_as_under_runc(self):
        self.run_script("podman.sh")


class RootlessPodman(Engine):
    def test_containers_behave_as_under_runc(self):
        self.run_script("podman-rootless.sh")


class Containerd(Engine):
    def test_containers_behave_as_under_runc(self):
        self.run_script("containerd.sh")


class Kubernetes(Engine):
    def test_pods_behave_as_under_runc(self):
        self.run_script("kubernetes.sh")


class Systemd(Engine):
    def test_its_driver_works_without_a_bus(self):
        self.run_script("systemd.sh")
