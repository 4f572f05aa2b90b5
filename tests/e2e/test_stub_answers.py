"""What a stub answers by itself is never late. Each script asserts that, on Linux first."""

import subprocess
import sys
from pathlib import Path

from harness import SandboxTest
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
            "lent_file.py",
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


class OnAContainersRoot(Scripts, EngineTest):
    def output_of(self, source, preparation):
        container = Container(self, "").with_python(source)
        container.process["cwd"] = "/tmp"
        subprocess.check_call(preparation, cwd=container.root / "tmp")
        return container.run().stdout
