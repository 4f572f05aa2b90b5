"""The differential fuzzer must fail on a wrong result, whatever its rules say of the program."""

import argparse
import copy
import os
import re
import shutil
import unittest
from contextlib import closing

from fuzz.container import staged
from fuzz.differential import EXAMPLES, PROGRAMS, fresh_cases
from fuzz.grammar import read_programs
from fuzz.pair import (
    LINUX,
    LINUX_VARIES,
    PATIENCE_MS,
    PICKET_VARIES,
    UNEXPLAINED,
    Case,
    Pair,
    Side,
)
from fuzz.rules import Rules, read_rules
from fuzz.traces import first_difference
from harness import BUILD

PIPE = "pipe2 {l:>reader0,l:>writer0} O_NONBLOCK"
WATCH = 'watcher0 = inotify_init1 0 ; inotify_add_watch watcher0 "." IN_ALL_EVENTS'
EVENT = "event0 = eventfd2 3 EFD_NONBLOCK"

# Each program holds the cause of some rule. Then come a right result, and a wrong one for it.
MADE_UP = {
    "file bytes after two splices": (
        f'file0 = open "d/b" O_RDONLY 0 ; file1 = creat "c" 0644 ; {PIPE} ; '
        "splice file0 0 writer0 0 10 0 ; splice reader0 0 file1 0 10 0",
        r'(file /c: .*)"ABCDEFGHIJ"',
        r'\1"ABCDEXXXXX"',
    ),
    "pipe bytes after a splice, and a write to another file": (
        f'file0 = open "d/b" O_RDONLY 0 ; file1 = creat "c" 0644 ; {PIPE} ; '
        "splice file0 0 writer0 0 10 0 ; write file1 [10] 10 ; read reader0 [10] 10",
        r'10 "ABCDEFGHIJ"',
        '10 "klmnopqrst"',
    ),
    "a SIGIO that never comes": (
        f"{PIPE} ; fcntl reader0 F_SETOWN 2 ; fcntl reader0 F_SETFL O_ASYNC ; write writer0 [1] 1",
        r"\d+ caught signal=29 .*\n",
        "",
    ),
    "an eventfd's count, beside a watched FIFO": (
        f'mknod "c" S_IFIFO|0644 0 ; {WATCH} ; {EVENT} ; read event0 [8] 8',
        r'8 "\\3',
        r'8 "\\4',
    ),
    "an eventfd that is not ready, beside a watched chown": (
        f'{EVENT} ; {WATCH} ; chown "a" 1000 1000',
        "descriptor 0: poll=0x5",
        "descriptor 0: poll=0x4",
    ),
    "the size of a file of mode 600, beside a watched FIFO": (
        f'mknod "c" S_IFIFO|0644 0 ; {WATCH} ; file0 = creat "b" 0600 ; write file0 [10] 10',
        "mode=100600 links=1 size=10",
        "mode=100600 links=1 size=0",
    ),
    "the size of one file, after a write from a bad address to another": (
        'file0 = creat "b" 0644 ; write file0 8 10 ; stat "a" @stat',
        r"(?m)^(\d+ 0 mode=100644 links=1) size=5000",
        r"\1 size=4999",
    ),
    "a lock that nobody holds, after two that are held": (
        'file0 = open "a" O_RDWR 0 ; fcntl file0 F_SETLK {w:F_WRLCK,z:6,q:5,q:5,l:0} ; '
        "fcntl file0 F_SETLK {w:F_WRLCK,z:6,q:20,q:5,l:0} ; "
        "fcntl file0 F_OFD_GETLK {w:F_WRLCK,z:6,q:0,q:0,l:0}",
        "1:0x5 2:0x5",
        "1:0x7 2:0x5",
    ),
}


def wrong_results(right):
    """Another outcome, each word left out or changed, and a signal from nowhere."""
    yield from ("0", "77", "EIO", f"{right} caught signal=10 code=0 pid=2 uid=1000 value=0")
    words = right.split()
    for at, word in enumerate(words):
        for other in ([], [re.sub(r"\w(?=\W*$)", lambda last: "37"[last[0] == "3"] * 3, word)]):
            yield " ".join(words[:at] + other + words[at + 1 :])


class Tampered(Side):
    """Gives a wrong result, in so many of its runs."""

    def __init__(self, stage, name, filesystem, right, wrong, times=1000):
        super().__init__(stage, name, filesystem)
        self.right, self.wrong, self.times = right, wrong, times

    def texts(self, programs, patience_ms):
        texts = super().texts(programs, patience_ms)
        for at, text in enumerate(texts[: self.times]):
            texts[at] = re.sub(self.right, self.wrong, text)
            self.times -= texts[at] != text
        return texts


class FuzzerTest(unittest.TestCase):
    platforms = ("systrap",)

    def setUp(self):
        if not shutil.which("bwrap"):
            self.skipTest("bubblewrap is not installed")
        self.stage = self.enterContext(staged(*(BUILD / program for program in PROGRAMS)))

    def side(self, name, filesystem, *tampering, **options):
        kind = Tampered if tampering else Side
        return self.enterContext(closing(kind(self.stage, name, filesystem, *tampering, **options)))

    def verdict(self, reference, subject, program, filesystem="tmpfs"):
        case = Case(program.split(" ; "), screened=True)
        Pair(reference, subject, Rules(filesystem if reference.name == LINUX else None)).judge(
            [case]
        )
        return case.verdict

    def test_made_up_results_are_rejected(self):
        for filesystem in ("tmpfs", "bind"):
            linux, picket = self.side(LINUX, filesystem), self.side("systrap", filesystem, "", "")
            for what, (program, picket.right, picket.wrong) in MADE_UP.items():
                with self.subTest(what, filesystem=filesystem):
                    self.assertEqual(self.verdict(linux, picket, program, filesystem), UNEXPLAINED)

    def test_a_difference_that_comes_once_is_blamed_on_its_side(self):
        program, wrong = f"{EVENT} ; read event0 [8] 8", (r'8 "\\3', r'8 "\\4')
        for names, odd, verdict in (
            ((LINUX, "systrap"), "systrap", PICKET_VARIES),
            ((LINUX, "systrap"), LINUX, LINUX_VARIES),
            (("systrap", "ptrace"), "systrap", PICKET_VARIES),
            (("systrap", "ptrace"), "ptrace", PICKET_VARIES),
        ):
            with self.subTest(names=names, odd=odd):
                sides = [self.side(name, "tmpfs", *wrong, times=int(name == odd)) for name in names]
                self.assertEqual(self.verdict(*sides, program), verdict)

    def real_traces(self, filesystem, cases):
        """Linux's and picket's, for each case."""
        linux, picket = self.side(LINUX, filesystem), self.side("systrap", filesystem)
        expected = Pair(linux, picket, Rules(filesystem)).expected(cases, PATIENCE_MS[1])
        found = picket.run([case.program for case in cases], PATIENCE_MS[1])
        return zip(expected, found, strict=True)

    def test_results_that_are_planted_in_real_traces_are_rejected(self):
        rules, planted = Rules("bind"), 0  # on which most rules hold
        cases = [Case(program, screened=False) for program in read_programs([EXAMPLES])]
        cases += fresh_cases(
            "differential", argparse.Namespace(seed=1, topic=None), "bind", range(40)
        )
        for linux, picket in self.real_traces("bind", cases):
            for key, step in linux.steps.items():
                # Only this step differs, so that each is judged, even those after an intended one.
                changed = copy.copy(linux)
                changed.steps = linux.steps | {key: copy.copy(step)}
                right = (step.result, picket.result_of(key))
                for wrong in {*wrong_results(right[0]), *wrong_results(right[1])} - {*right}:
                    changed.steps[key].result = wrong
                    difference = first_difference(linux, changed)
                    self.assertIsNone(rules.explain(difference), str(difference))
                    planted += 1
        self.assertGreater(planted, 10000)

    def test_each_rule_that_explains_a_difference_has_an_example(self):
        if not os.uname().release.startswith("7.3."):
            self.skipTest("the rules describe Linux 7.3")
        cases = [Case(program, screened=False) for program in read_programs([EXAMPLES])]
        differences = [first_difference(*traces) for traces in self.real_traces("bind", cases)]
        rules = [rule for rule in read_rules() if rule.verb == "differs"]
        self.assertEqual(len(cases), len(rules), "move the example of a removed rule to `findings`")
        for rule, difference in zip(rules, differences, strict=True):
            self.assertTrue(difference and rule.cause_of(difference), rule.pattern)
