"""Runs the same programs on Linux and in picket, on picket's two platforms, or with its fast path
on and off, and reports and shrinks those that differ."""

import argparse
import itertools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random

from fuzz.builds import CORPUS, FUZZ, TOP
from fuzz.container import staged
from fuzz.grammar import ISOLATED, Grammar, Program, generate, read_programs
from fuzz.pair import (
    FAST_PATH_SIDES,
    LINUX,
    PATIENCE_MS,
    PICKET_VARIES,
    UNEXPLAINED,
    Case,
    Pair,
    Side,
)
from fuzz.rules import Rules
from fuzz.session import (
    FILESYSTEMS,
    HOSTS_FILESYSTEMS,
    PROGRAMS_PER_START,
    cpu_seconds,
    in_parallel,
    save,
    shrink,
)
from fuzz.traces import Difference

PROGRAMS = ["picket", "tests/fuzz/fuzz-executor"]
EXAMPLES = CORPUS / "differential/intended"  # which keep the lines that the rules avoid
PROGRAM_LINES = 30
ISOLATED_EVERY = 12
REPORTS_OF_A_KIND = 3
LOST = "crashed or hung"
FAILURES = (UNEXPLAINED, PICKET_VARIES, LOST)


def fast_path_themes(filesystem: str) -> list[str]:
    """The host's changes reach a watch when they will, so those two are never drawn together."""
    return (
        ["host", "looking", "streaming"]
        if filesystem in HOSTS_FILESYSTEMS
        else ["rights", "sharing"]
    )


def fresh_cases(
    name: str, options: argparse.Namespace, filesystem: str, numbers: range
) -> list[Case]:
    grammar = Grammar(sandboxed=False)
    ordinary = options.topic or grammar.themes
    if name == "fast-path":
        grammar.read((FUZZ / "calls/published.txt").read_text())
        grammar.index()
    if filesystem == "bind":  # where no file becomes set-id, as differences.txt says
        grammar.values["set_id_mode"] = ["0755"]
    cases = []
    for number in numbers:
        random = Random(f"{options.seed}/{number}")
        grammar.themes = ordinary
        if name == "fast-path" and not options.topic:
            others = [*ordinary, *["sharing", "streaming"] * 4]
            grammar.themes = random.choice([fast_path_themes(filesystem), others])
        if number % ISOLATED_EVERY == 0 and not options.topic:
            grammar.themes = [random.choice(list(ISOLATED))]
        cases.append(Case(generate(grammar, random, PROGRAM_LINES), screened=True))
    return cases


def batches(name: str, options: argparse.Namespace) -> Iterator[tuple[str, list[Case], range]]:
    """A filesystem, the kept programs to run on it, and the numbers of the fresh ones."""
    filesystems = options.filesystem or FILESYSTEMS
    kept = [
        (program, not options.replay and file != EXAMPLES)
        for file in options.replay or sorted(CORPUS.glob("differential/*"))
        for program in read_programs([file])
    ]
    deadline = time.monotonic() + (float("inf") if options.programs else options.seconds)
    total = options.programs or (1 << 40 if options.seconds else 0)
    size = min(PROGRAMS_PER_START * 3 // 4, -(-total // len(filesystems)))
    for turn, filesystem in enumerate(itertools.cycle(filesystems)):
        end = total if time.monotonic() < deadline else 0
        numbers = range(turn * size, min((turn + 1) * size, end))
        if turn >= len(filesystems) and not numbers:
            return
        # Each runs on one filesystem, and against Linux those that name a file run on all.
        share = [
            Case(program, screened)
            for at, (program, screened) in enumerate(kept if turn < len(filesystems) else [])
            if at % len(filesystems) == turn
            or options.replay
            or (name == "differential" and '"' in "".join(program))
        ]
        yield filesystem, share, numbers


class Round:
    def __init__(self, name: str, stage: Path, options: argparse.Namespace) -> None:
        self.name, self.stage, self.options = name, stage, options
        self.lock = threading.Lock()  # covers the rest
        self.batches = batches(name, options)
        self.verdicts: dict[str, Counter[str]] = {"kept": Counter(), "fresh": Counter()}
        self.reasons: Counter[str] = Counter()
        self.kinds: Counter[str] = Counter()
        self.lines = self.avoided = self.slowed = 0

    def pair_on(self, filesystem: str) -> Pair:
        against_linux = self.name == "differential"
        names = (LINUX, self.options.platform) if against_linux else ("systrap", "ptrace")
        names = FAST_PATH_SIDES if self.name == "fast-path" else names
        reference, subject = (Side(self.stage, name, filesystem) for name in names)
        return Pair(reference, subject, Rules(filesystem if against_linux else None))

    def keep(self, title: str, program: Program, notes: list[str]) -> None:
        prefix = re.sub(r"\W+", "-", f"{self.name} {title} ")[:80]
        text = "\n".join([*(f"# {note}" for note in notes), *program])
        path = save(self.options.build / "findings", prefix, [text])
        print(f"{path.name}: {' ; '.join(program)}", *notes, sep="\n    ", flush=True)

    def report(self, pair: Pair, filesystem: str, case: Case, difference: Difference) -> None:
        title, smallest = f"{case.verdict} {difference.kind()}", case

        def still_differs(lines: Program) -> bool:
            nonlocal smallest
            pair.compare([smaller := Case(lines, case.screened)], PATIENCE_MS[1])
            found = smaller.difference
            if not found or found.kind() != difference.kind() or pair.rules.explain(found):
                return False
            smallest = smaller
            return True

        with self.lock:
            self.kinds[title] += 1
            if self.kinds[title] > REPORTS_OF_A_KIND:
                return
        notes = [
            f"{side} gave, {count} of {results.total()} times: {result}"
            for side, results in case.results.items()
            for result, count in results.items()
        ]
        if len(notes) == len(case.results) and not self.options.replay:
            shrink(case.program, still_differs)
            notes = []
        last = smallest.difference or difference
        self.keep(f"{filesystem} {title}", smallest.program, [f"{last.step.line}: {last}", *notes])

    def count(self, origin: str, cases: list[Case]) -> None:
        with self.lock:
            for case in cases:
                self.verdicts[origin][case.verdict] += 1
                self.slowed += bool(case.cut_short)
                self.reasons.update(f"interrupted: {found.kind()}" for found in case.cut_short[:1])
                if origin == "fresh":
                    self.lines += len(case.program) + len(case.avoided) + len(case.intended)
                    self.avoided += len(case.avoided)
                    self.reasons.update(f"avoided: {reason}" for reason in case.avoided)
                    self.reasons.update(f"intended: {reason}" for reason in case.intended)

    def run_batch(self, job: int) -> bool:
        with self.lock:
            filesystem, kept, numbers = next(self.batches, ("", [], range(0)))
        if not filesystem:
            return False
        fresh = fresh_cases(self.name, self.options, filesystem, numbers)
        with closing(self.pair_on(filesystem)) as pair:
            sides = (pair.reference, pair.subject)
            for side in sides if self.options.replay and self.options.verbose else ():
                texts = side.texts([case.program for case in kept], PATIENCE_MS[1])
                print(f"{side.name}:", *texts, sep="\n")
            pair.judge(kept + fresh)
            for case in kept + fresh:
                if case.difference:
                    self.report(pair, filesystem, case, case.difference)
        self.count("kept", kept)
        self.count("fresh", fresh)
        # A crash or a hang counts even if it never comes again.
        for program, how in [loss for side in sides for loss in side.losses][:REPORTS_OF_A_KIND]:
            self.keep(f"{filesystem} lost", program, [how])
            with self.lock:
                self.kinds[LOST] += 1
        return True

    def summary(self) -> str:
        parts = [
            f"{verdicts.total()} {origin} programs"
            f" ({', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())})"
            for origin, verdicts in self.verdicts.items()
            if verdicts
        ]
        parts += [f"{self.avoided} of {self.lines} lines avoided"] * bool(self.avoided)
        parts += [f"{self.slowed} run again with a slower watchdog"] * bool(self.slowed)
        if (tally := self.stage / "out/hops").exists():
            counts = list(map(int, tally.read_text().split()))
            parts += [f"{sum(counts[::2])} restores, {sum(counts[1::2])} saves refused"]
        return ", ".join([*parts, f"{cpu_seconds(self.stage):.0f} s of CPU"])


def run(name: str, options: argparse.Namespace) -> bool:
    cpus = sorted(os.sched_getaffinity(0))

    def run_batch(job: int) -> bool:
        os.sched_setaffinity(0, {cpus[job % len(cpus)]})  # waking another CPU costs more
        return this.run_batch(job)

    hopping = [TOP / "tests/e2e/hopping.py"] * options.snapshots
    with staged(*(options.build / program for program in PROGRAMS), *hopping) as stage:
        this = Round(name, stage, options)
        in_parallel(options.jobs, run_batch)
        summary = this.summary()
    for what, count in (this.kinds + this.reasons).most_common() * options.verbose:
        print(f"{count:8} {what}")
    failed = any(kind.startswith(FAILURES) for kind in this.kinds)
    print(f"{'FAIL' if failed else 'ok':4} {name}: {summary}", flush=True)
    return not failed
