"""scripts/check-layers refuses code that depends on what lies above it."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import ROOT


class Floors(unittest.TestCase):
    def setUp(self):
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, path, text):
        (self.top / path).parent.mkdir(parents=True, exist_ok=True)
        (self.top / path).write_text(text + "\n")

    def check(self, *arguments):
        command = [ROOT / "scripts/check-layers", "--top", self.top, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    def test_downward_includes_and_x86_in_its_place_pass(self):
        self.write("sentry/task/a.c", '#include "sentry/mm/mm.h"\n#include <net/if.h>')
        self.write("sentry/arch/x86_64/a.c", "long n = regs.rax;")
        self.assertEqual(self.check(), (0, ""))

    def test_each_kind_of_fault_is_named(self):
        for path, line, complaint in [
            ("sentry/mm/a.c", '#include "sentry/task/task.h"', "may not include"),
            ("sentry/mm/a.c", "#include <sentry/task/task.h>", "may not include"),
            ("sentry/mm/a.c", '#include "sentry/mm/../task/task.h"', "may not include"),
            ("sentry/machine.c", '#include "sentry/fd/fdtable.h"', "may not include"),
            ("base/a.c", '#include "platform/platform.h"', "may not include"),
            ("sentry/fd/a.h", "struct task;", "may not name struct task"),
            ("sentry/attic/a.c", "", "attic has no floor"),
            ("sentry/task/a.c", "long n = t->regs.rax;", "rax belongs behind"),
            ("fs/a.c", "__builtin_ia32_pause();", "pause belongs behind"),
        ]:
            with self.subTest(path=path, line=line):
                self.write(path, line)
                status, output = self.check()
                (self.top / path).unlink()
                self.assertEqual(status, 1)
                self.assertRegex(output, f"^{path}.*{complaint}")

    def test_a_call_upward_is_found_without_an_include(self):
        self.write("sentry/mm/a.c", "void up(void); void down(void) { up(); }")
        self.write("sentry/task/b.c", "void down(void); void up(void) { down(); }")
        units = [
            {"file": "sentry/mm/a.c", "output": "a.o"},
            {"file": "sentry/task/b.c", "output": "b.o"},
        ]
        self.write("compile_commands.json", json.dumps(units))
        subprocess.check_call(["cc", "-c", *(unit["file"] for unit in units)], cwd=self.top)
        complaint = "sentry/mm/a.c: may not use up of sentry/task/b.c\n"
        self.assertEqual(self.check(self.top), (1, complaint))
