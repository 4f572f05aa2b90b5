"""The Python package as pip installs it, and its extras under their real clients."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ENV, ROOT, SandboxTest

QUICKLY = "--config-settings=setup-args=-Doptimization=0"
USER = 12345


def checked(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    result = subprocess.run(command, stdin=subprocess.DEVNULL, **options)
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


class PackageTest(SandboxTest):
    platforms = ("systrap",)

    @classmethod
    def setUpClass(cls):
        fetch = [ROOT / "scripts/fetch-clients"]
        cls.clients = Path(subprocess.check_output(fetch, text=True).strip())
        cls.packages = next(cls.clients.glob("lib/*/site-packages"))
        cls.top = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="picket-test-")))
        cls.top.chmod(0o755)

    @classmethod
    def install(cls, *what):
        """Into a new virtual environment."""
        cls.venv = cls.top / "venv"
        checked("/usr/bin/python3", "-m", "venv", "--without-pip", cls.venv)
        checked(cls.clients / "bin/pip", "--python", cls.venv / "bin/python", "install", *what)
        cls.env = ENV | {"PATH": f"{cls.venv}/bin:{ENV['PATH']}"}

    def follow(self, page):
        """Runs a page's Python blocks as one program, in a small project, as an ordinary user."""
        self.need("pytest")
        self.make_file(self.dir / "a.py", "def add(a, b):\n    return a - b\n")
        self.make_file(self.dir / "test_a.py", "from a import add\ndef test(): assert add(1, 1)\n")
        blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
        self.assertTrue(blocks)
        user, home = {}, self.make_dir()
        if os.geteuid() == 0:
            checked("chown", "-R", f"{USER}:{USER}", self.dir, home)
            user = {"user": USER, "group": USER, "extra_groups": []}
        environment = self.env | {"HOME": str(home)}
        return checked("python", "-c", "\n".join(blocks), cwd=self.dir, env=environment, **user)

    def assert_the_readmes_example_runs(self):
        printed = self.follow("README.md")
        self.assertRegex(printed, r"(?s)1 failed.*\n-    return a - b\n\+    return a \+ b\n")
        self.assertIn("a + b", (self.dir / "a.py").read_text())


class FromGit(PackageTest):
    def test_the_readmes_example_runs(self):
        self.need("git")
        if not (ROOT / ".git").exists():
            self.skipTest("this tree is not a git checkout")
        self.install(QUICKLY, f"git+file://{ROOT}")
        self.assert_the_readmes_example_runs()


class FromAWheel(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        checked(cls.clients / "bin/pip", "wheel", QUICKLY, "--wheel-dir", cls.top, ROOT)
        cls.install(*cls.top.glob("picket_sandbox-*.whl"))

    def add_clients(self):
        path = next(self.venv.glob("lib/*/site-packages")) / "clients.pth"
        path.write_text(f"{self.packages}\n")
        self.addCleanup(path.unlink)

    def passes(self, module):
        """The count of its cases, all of which must pass."""
        self.add_clients()
        suite = shutil.copy(ROOT / f"tests/clients/{module}.py", self.dir)
        command = ["python", "-m", "pytest", "-q", "--asyncio-mode=auto", suite]
        printed = checked(*command, cwd=self.dir, env=self.env | {"HOME": str(self.make_dir())})
        self.assertNotRegex(printed.splitlines()[-1], "skipped")
        return int(re.findall(r"(\d+) passed", printed)[-1])

    def test_the_readmes_example_runs(self):
        self.assert_the_readmes_example_runs()

    def test_the_guide_for_agents_can_be_followed(self):
        self.assertIn("+    return a + b", self.follow("docs/guides/agents.md"))

    def test_it_brings_the_command(self):
        self.assertEqual(checked("picket", "do", "echo", "hi", cwd=self.dir, env=self.env), "hi\n")

    def test_langchains_suite_passes(self):
        self.assertGreaterEqual(self.passes("test_deepagents"), 85)

    def test_inspects_checks_pass(self):
        self.need("adduser")
        self.assertGreaterEqual(self.passes("test_inspect"), 51)

    def test_the_mcp_client_is_served(self):
        self.assertEqual(self.passes("test_mcp"), 1)

    def test_notebooks_run(self):
        self.assertEqual(self.passes("test_jupyter"), 2)

    def test_the_guide_for_notebooks_can_be_followed(self):
        self.add_clients()
        page, home = ROOT / "docs/guides/notebooks.md", self.make_dir()
        checked(ROOT / "tests/examples.py", page, cwd=self.dir, env=self.env | {"HOME": str(home)})
