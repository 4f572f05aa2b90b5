"""The binary is built to make a flaw in it hard to use."""

import re
import subprocess
import unittest

from harness import BUILD, PICKET, has_sanitizer


def output_of(*command):
    return subprocess.check_output(command, text=True, errors="replace")


class Hardening(unittest.TestCase):
    def setUp(self):
        # Of the machine code: by default nm shows what the link-time optimiser is given.
        self.needed = output_of("nm", "--target=elf64-x86-64", "-u", BUILD / "libkernel.a")
        if has_sanitizer():
            self.skipTest("a build with a sanitizer is not hardened")

    def test_it_is_a_static_pie_with_full_relro_and_no_writable_code(self):
        headers = output_of("readelf", "--wide", "--program-headers", "--dynamic", PICKET)
        self.assertRegex(headers, r"FLAGS_1.* NOW PIE")
        self.assertIn("GNU_RELRO", headers)
        self.assertRegex(headers, r"GNU_STACK.* RW ")
        self.assertNotRegex(headers, r"INTERP|NEEDED|TEXTREL| RWE ")

    def test_its_stacks_and_buffers_are_checked(self):
        self.assertIn("__stack_chk_fail", self.needed)
        self.assertIn("__memcpy_chk", self.needed)
        self.assertNotRegex(self.needed, r" (sprintf|printf)\n")

    def test_every_file_is_compiled_with_zeroed_locals_and_stack_probes(self):
        units = output_of("readelf", "--debug-dump=info", "--dwarf-depth=1", PICKET)
        ours = re.findall(r"producer .*(GNU C.*)\n(?:.*\n){1,3}?.*DW_AT_name .*: \.\./(.*)", units)
        if not ours:
            self.skipTest("only gcc's debugging information records its flags")
        self.assertIn("runtime/main.c", [name for _, name in ours])
        for flag in ("trivial-auto-var-init=zero", "stack-clash-protection", "stack-protector"):
            self.assertEqual([name for flags, name in ours if f" -f{flag}" not in flags], [], flag)
