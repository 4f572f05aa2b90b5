"""Runs the same programs on Linux and in picket, and explains or shrinks each difference."""

import argparse
import itertools
import os
import re
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

from fuzz.builds import CORPUS, FUZZ
from fuzz.container import staged
from fuzz.grammar import Grammar, Program, generate, read_programs
from fuzz.session import (
    FILESYSTEMS,
    PROGRAMS_PER_START,
    Lost,
    Session,
    cpu_seconds,
    in_parallel,
    in_picket,
    save,
    shrink,
)

INTENDED = FUZZ / "differences.txt"
FORMAT = "# picket's intended differences, version 1"
PROGRAMS = ["picket", "tests/fuzz/fuzz-executor"]
PROGRAM_LINES = 30
STATUS_LINE = 1 << 16  # where the trace says how the program ended
HASTY_MS, CAREFUL_MS = 4, 20
CONFIRMATIONS = 2
REPORTS_OF_A_KIND = 3
ON_LINUX = "exec /fuzz/fuzz-executor in /dev/shm"


@dataclass(frozen=True)
class Difference:
    line: int
    call: str
    linux: str
    picket: str
    history: str  # the lines that ran before it, each with what Linux said

    def __str__(self) -> str:
        return f"{self.call} => {self.linux} != {self.picket}"

    def kind(self) -> str:
        """What stays the same while its program shrinks."""
        name = self.call.split(" = ")[-1].split()[0]
        linux, picket = (
            re.split(r"[ ;]", re.sub("<.*?> ", "", t)) for t in (self.linux, self.picket)
        )
        words = next((pair for pair in zip(linux, picket, strict=False) if pair[0] != pair[1]), ())
        return re.sub(r'".*|\b(0x\w+|\d+)', "n", " ".join([name, *words]))


@dataclass(frozen=True)
class Rule:
    reason: str
    pattern: re.Pattern[str]
    after: re.Pattern[str]


def read_rules(verb: str, filesystem: str) -> list[Rule]:
    """The file's opening paragraph explains its form."""
    head, *paragraphs = INTENDED.read_text().split("\n\n")
    assert head.startswith(FORMAT)
    return [
        Rule(paragraph.partition("\n")[0], re.compile(pattern), re.compile(after))
        for paragraph in paragraphs
        for where, pattern, after in re.findall(
            rf"^\t(?:on (\S+) )?{verb} (.*?)(?: after (.*))?$", paragraph, re.MULTILINE
        )
        if filesystem in (where.split(",") if where else FILESYSTEMS)
    ]


def by_line(trace: str) -> dict[int, list[str]]:
    entries = defaultdict(list)
    for entry in trace.splitlines():
        line, _, text = entry.partition(" ")
        entries[int(line)].append(text)
    return entries


def first_difference(program: Program, linux: str, picket: str) -> Difference | None:
    if linux == picket:
        return None
    ours, theirs = by_line(picket), by_line(linux)
    for line in [*theirs, *ours]:  # in the order that Linux finished them
        if sorted(ours[line]) != sorted(theirs[line]):
            only = [
                sorted(set(a[line]) - set(b[line])) for a, b in ((theirs, ours), (ours, theirs))
            ]
            call = program[line] if line < len(program) else "finally"
            said = [
                "; ".join(side) or " ".join(["nothing", *trace[STATUS_LINE]])
                for side, trace in zip(only, (theirs, ours), strict=True)
            ]
            ran = program if "child " in call else program[:line]
            history = (f"{text} => {' '.join(theirs.get(at, []))}" for at, text in enumerate(ran))
            return Difference(line, call, said[0], said[1], " ; ".join(history))
    return None


class Pair:
    """Linux and picket, side by side."""

    def __init__(self, stage: Path, filesystem: str, options: argparse.Namespace) -> None:
        self.stage, self.verbose = stage, options.replay and options.verbose
        self.filesystem, platform = filesystem, options.platform
        self.commands = (ON_LINUX, in_picket("picket", filesystem, f"--platform={platform}"))
        self.intended = read_rules("differs", filesystem)
        self.erased = re.compile(
            "|".join(r.pattern.pattern for r in read_rules("erase", filesystem))
        )
        self.sessions: dict[str, Session] = {}
        self.losses: list[tuple[Program, str]] = []

    def traces(self, command: str, programs: list[Program], careful: bool) -> list[str]:
        if not programs:
            return []
        session = self.sessions.get(command)
        if not session or session.count + len(programs) > PROGRAMS_PER_START:
            if session:
                session.close()
            session = self.sessions[command] = Session(self.stage, command, {})
        try:
            done = session.run(programs, CAREFUL_MS if careful else HASTY_MS, careful)
        except Lost as lost:
            last_words = " ".join(self.sessions.pop(command).close().split())
            done = [*lost.done, f"0 {lost}: {last_words}\n"]
            side = "Linux" if command == ON_LINUX else "picket"
            self.losses.append((programs[len(lost.done)], f"{side}: {lost}: {last_words}"))
        rest = self.traces(command, programs[len(done) :], careful)
        return [self.erased.sub("", trace) for trace in done] + rest

    def compare(self, programs: list[Program], careful: bool) -> list[Difference | None]:
        # A program's ports follow from its number in the session.
        if len({session.count for session in self.sessions.values()}) > 1:
            self.close()
        linux, picket = (self.traces(command, programs, careful) for command in self.commands)
        if self.verbose:
            print("Linux:", *linux, "picket:", *picket, sep="\n")
        return list(map(first_difference, programs, linux, picket))

    def reason_for(self, difference: Difference) -> str | None:
        for rule in self.intended:
            if rule.pattern.search(str(difference)) and rule.after.search(difference.history):
                return rule.reason
        return None

    def close(self) -> None:
        while self.sessions:
            self.sessions.popitem()[1].close()


class Judge:
    """Shared by the jobs, which only append to it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.verdicts: list[str] = []
        self.reasons: list[str] = []
        self.unexplained: list[str] = []

    def report(self, pair: Pair, program: Program, difference: Difference) -> None:
        def differs(lines: Program) -> Difference | None:
            (found,) = pair.compare([lines], careful=True)
            same = found and found.kind() == difference.kind() and not pair.reason_for(found)
            return found if same else None

        small = shrink(program, lambda lines: differs(lines) is not None)
        name = re.sub(r"\W+", "-", f"differential {pair.filesystem} {difference.kind()} ")[:80]
        path = save(self.options.build / "findings", name, ["\n".join(small)])
        last = differs(small) or difference
        print(f"{path.name}: {' ; '.join(small)}\n    {last}", flush=True)

    def verdict_on(self, pair: Pair, program: Program, found: Difference | None) -> str:
        if not found:
            return "same on a second try"
        if reason := pair.reason_for(found):
            self.reasons.append(reason)
            return "differ as intended"
        if not all(pair.compare([program] * CONFIRMATIONS, careful=True)):
            return "same on a later try"
        self.unexplained.append(found.kind())
        if self.unexplained.count(found.kind()) <= REPORTS_OF_A_KIND and not pair.verbose:
            self.report(pair, program, found)
        return "unexplained"

    def judge(self, stage: Path, filesystem: str, programs: list[Program]) -> None:
        """A difference counts if it is seen each time, since neither side is free of timing."""
        with closing(Pair(stage, filesystem, self.options)) as pair:
            first = pair.compare(programs, careful=False)
            suspects = [program for program, found in zip(programs, first, strict=True) if found]
            self.verdicts.extend(["same"] * (len(programs) - len(suspects)))
            for program, found in zip(suspects, pair.compare(suspects, careful=True), strict=True):
                self.verdicts.append(self.verdict_on(pair, program, found))
        # A crash or a hang counts even if it never comes again.
        for program, how in pair.losses[:REPORTS_OF_A_KIND]:
            path = save(self.options.build / "findings", "differential-lost-", ["\n".join(program)])
            print(f"{path.name}: on {filesystem}, {how}", flush=True)
            self.unexplained.append("lost")


def run(name: str, options: argparse.Namespace) -> bool:
    judge = Judge(options)
    grammar = Grammar(sandboxed=False)
    grammar.themes = options.topic or grammar.themes
    kept = read_programs(options.replay or sorted(CORPUS.glob(f"{name}/*")))
    filesystems = options.filesystem or FILESYSTEMS
    deadline = time.monotonic() + (float("inf") if options.programs else options.seconds)
    total = options.programs or (1 << 40 if options.seconds else 0)
    size = min(PROGRAMS_PER_START * 3 // 4, -(-total // len(filesystems))) or 1
    batches = zip(range(0, total, size), itertools.cycle(filesystems))
    cpus = sorted(os.sched_getaffinity(0))

    def run_batch(job: int) -> bool:
        os.sched_setaffinity(0, {cpus[job % len(cpus)]})  # waking another CPU costs more
        first, filesystem = next(batches, (total, ""))
        if first == total or time.monotonic() > deadline:
            return False
        seeds = [f"{options.seed}/{n}" for n in range(first, min(first + size, total))]
        programs = [generate(grammar, Random(seed), PROGRAM_LINES) for seed in seeds]
        judge.judge(stage, filesystem, programs)
        return True

    with staged(*(options.build / program for program in PROGRAMS)) as stage:
        for filesystem in filesystems:
            judge.judge(stage, filesystem, kept)
        in_parallel(options.jobs, run_batch)
        counts = {"programs": len(judge.verdicts)} | dict(Counter(judge.verdicts))
        counts["s of CPU"] = round(cpu_seconds(stage))
    for reason, count in Counter(judge.unexplained + judge.reasons).most_common() * options.verbose:
        print(f"{count:8} {reason}")
    summary = ", ".join(f"{count} {what}" for what, count in counts.items())
    print(f"{'FAIL' if judge.unexplained else 'ok':4} {name}: {summary}", flush=True)
    return not judge.unexplained
