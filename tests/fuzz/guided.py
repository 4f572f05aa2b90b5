"""Mutates programs towards code that has not run, inside a picket that is built with sanitizers."""

import argparse
import itertools
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

from fuzz.builds import CORPUS
from fuzz.container import staged
from fuzz.grammar import Grammar, Program, Writer, generate, read_programs
from fuzz.session import (
    FILESYSTEMS,
    HUNG,
    PROGRAMS_PER_START,
    Lost,
    Session,
    cpu_seconds,
    in_parallel,
    in_picket,
    save,
    shrink,
)

PROGRAMS = ["tests/fuzz/picket-probed", "tests/fuzz/fuzz-executor"]
PROGRAM_LINES, PROGRAM_LINES_MAX = 24, 80
PATIENCE_MS = 3
LEAK = "the account ends"
CLEAN = f"picket: {LEAK} at 0 bytes\n"
NO_EXIT = f"{HUNG} on exit\n"
# What picket rightly says when the probe has failed an allocation.
SHORTAGE = re.compile(r"picket: a file that .* has open was lost: ENOMEM\n")
ANY_HIT = bytes([0] + [1] * 255)
NUMBER = re.compile(r"(?<=[ :])(-?\d\w*|[A-Z][\w|]*)(?=[ ,}]|$)")
FRAME = re.compile(r"(#\d+) .*\(\S*picket(?:-probed)?\+(0x\w+)\).*")
NOISE = re.compile(r"(?s:Shadow bytes.*)|.*(Thread T\d+ .*created by|Location is).*\n(.+\n)*\n")
ENVIRONMENT = {
    # A confined Sentry cannot start a symbolizer.
    "ASAN_OPTIONS": "symbolize=0:allocator_may_return_null=1:max_allocation_size_mb=512:"
    "quarantine_size_mb=32:malloc_context_size=12",
    "UBSAN_OPTIONS": "symbolize=0:print_stacktrace=1",
    "TSAN_OPTIONS": "symbolize=0:allocator_may_return_null=1:atexit_sleep_ms=0",
}


def raced(grammar: Grammar, random: Random, program: Program) -> Program:
    """Runs some of its lines twice at once."""
    at = random.randrange(len(program) + 1)
    writer = Writer(grammar, random, program[:at])
    writer.add("jitter <odds> ; race <thread_flags> <repeats>")
    return [*writer.lines, *program[at : at + random.randint(1, 12)], "end", *program[at:]]


def mutate(grammar: Grammar, random: Random, corpus: list[Program]) -> Program:
    program = random.choice(corpus)
    for _ in range(random.choice((1, 2, 4))):
        at = random.randrange(len(program) + 1)
        end = min(at + random.randint(1, 4), len(program))
        writer = Writer(grammar, random, program[:at])
        rest = program[at:]
        match random.randrange(8):
            case 0:
                rest = program[end:]
            case 1:
                other = random.choice(corpus)
                writer.lines += other[random.randrange(len(other) + 1) :][:PROGRAM_LINES]
            case 2:
                writer.add_call("faults")
            case 3:
                writer.lines, rest = raced(grammar, random, program), []
            case 4 if rest and not re.search(r"\b(race|child|clone3) ", rest[0]):
                if number := random.choice([*NUMBER.finditer(rest[0]), None]):
                    wild = writer.resolve(writer.expand("<wild>", {}), {})
                    rest[0] = rest[0][: number.start()] + wild + rest[0][number.end() :]
            case _:
                names = {line.split(" = ")[-1].split()[0] for line in program[max(at - 2, 0) : end]}
                writer.themes = grammar.themes_with(names) or writer.themes
                for _ in range(random.randint(1, 4)):
                    writer.add_any()
        program = (writer.lines + rest)[:PROGRAM_LINES_MAX]
    return program


def symbolize(stage: Path, report: str, program: str = "picket-probed") -> str:
    def place(frame: re.Match[str]) -> str:
        command = ["addr2line", "-fips", "-e", str(stage / program), frame[2]]
        text = subprocess.run(command, capture_output=True, text=True).stdout
        return f"{frame[1]} {' '.join(text.split())}"

    return FRAME.sub(place, NOISE.sub("", report))


class Fuzzer:
    def __init__(self, name: str, stage: Path, options: argparse.Namespace) -> None:
        self.name, self.stage, self.options = name, stage, options
        self.edges = 0  # a byte for each
        self.corpus: list[Program] = []
        self.count = self.stalls = 0
        self.failures: set[str] = set()

    def counters(self) -> Path:
        """Each job has its own."""
        return self.stage / f"out/counters-{threading.get_ident()}"

    def start(self, filesystem: str) -> Session:
        self.counters().touch()
        self.counters().chmod(0o666)
        environment = ENVIRONMENT | {"PICKET_EDGE_COUNTERS": f"/fuzz/out/{self.counters().name}"}
        command = in_picket(
            "picket-probed", f"--platform={self.options.platform}", filesystem, privileged=True
        )
        return Session(self.stage, command, environment)

    def complaint_about(self, filesystem: str, texts: list[str]) -> str:
        """What a fresh sandbox has against these programs; empty if nothing."""
        session, reason = self.start(filesystem), ""
        try:
            traces = session.run([text.splitlines() for text in texts], PATIENCE_MS, False)
            if self.options.replay and self.options.verbose:
                print(*traces, sep="\n")
        except Lost as lost:
            reason = f"{lost}\n"
        report = reason + SHORTAGE.sub("", session.close())
        return "" if report == CLEAN else report or NO_EXIT

    def report(self, filesystem: str, programs: list[Program], complaint: str) -> None:
        kind = kind_of(complaint)
        texts = ["\n".join(program) for program in programs]
        findings, prefix = self.options.build / "findings", f"{self.name}-{filesystem}-"
        path = save(findings, prefix, texts)
        save(findings, f"{path.name}-report-", [complaint := symbolize(self.stage, complaint)])
        print(f"{kind}: all that the sandbox ran is in {path}", flush=True)

        def fails(some: list[str]) -> bool:
            return kind_of(self.complaint_about(filesystem, some)) == kind

        if kind in self.failures:
            return
        if kind == HUNG and not fails(texts):  # a starved machine looks the same
            self.stalls += 1
            return
        self.failures.add(kind)
        print(complaint, flush=True)
        if fails(texts[-1:]):
            texts = texts[-1:]
        elif kind == LEAK and fails(texts):
            texts = shrink(texts, fails)
        if len(texts) == 1 and kind != HUNG:
            texts = ["\n".join(shrink(texts[0].splitlines(), lambda p: fails(["\n".join(p)])))]
            print("    " + texts[0].replace("\n", "\n    "))
        path = save(findings, prefix, texts)
        print(f"saved as {path}", flush=True)

    def take_new_edges(self) -> bool:
        # Never reset: a counter that wraps to 0 was seen before, or will be again.
        hits = int.from_bytes(self.counters().read_bytes().translate(ANY_HIT)) | self.edges
        grew, self.edges = hits != self.edges, hits
        return grew

    def run_sandbox(self, filesystem: str, programs: Iterator[Program], is_new: bool) -> None:
        session, done, reason = self.start(filesystem), [], ""
        try:
            for program in programs:
                done.append(program)
                session.run([program], PATIENCE_MS, False)
                self.count += 1
                grew = self.take_new_edges()
                # Edges depend on timing, and a counted round must be the same each time.
                if program and (grew or self.options.programs):
                    self.corpus.append(program)
                if program and grew and is_new:
                    save(self.options.grown, "", ["\n".join(program)])
        except Lost as lost:
            reason = f"{lost}\n"
        complaint = reason + SHORTAGE.sub("", session.close())
        if complaint != CLEAN:
            self.report(filesystem, done, complaint or NO_EXIT)


def kind_of(complaint: str) -> str:
    """The same for two reports of one fault."""
    kinds = rf"SUMMARY: .*|internal error.*|.* runtime error|{HUNG}|{LEAK}(?! at 0 )"
    found = re.search(kinds, complaint)
    return found[0] if found else complaint[:80]


def run(name: str, options: argparse.Namespace) -> bool:
    grammar, random = Grammar(sandboxed=True), Random(options.seed)
    grammar.themes = options.topic or grammar.themes
    # The probe reports from `picket do`, which has no root that writes through.
    filesystems = [name for name in options.filesystem or FILESYSTEMS if name != "root"]
    if not filesystems:
        sys.exit(f"{name} cannot run on a container's root")
    files = options.replay or sorted(CORPUS.glob("syscalls/*"))
    grown = sorted(options.grown.glob("*")) if options.resume else []
    kept = read_programs(files)
    with staged(*(options.build / program for program in PROGRAMS)) as stage:
        fuzzer = Fuzzer(name, stage, options)
        if options.replay:
            for filesystem in filesystems:
                complaint = fuzzer.complaint_about(filesystem, ["\n".join(p) for p in kept])
                fuzzer.failures |= {complaint} - {""}
                print(symbolize(stage, complaint), end="")
            return not fuzzer.failures
        for filesystem in filesystems:
            fuzzer.run_sandbox(filesystem, iter(kept), is_new=False)
        if name == "races":  # which counts no edges, and mutates what `syscalls` has grown
            fuzzer.corpus += read_programs(grown)
        elif grown:
            resumed = iter(read_programs(grown))

            def resume(job: int) -> bool:
                if share := list(itertools.islice(resumed, PROGRAMS_PER_START)):
                    fuzzer.run_sandbox("tmpfs", iter(share), is_new=False)
                return bool(share)

            in_parallel(options.jobs, resume)
        deadline = time.monotonic() + (0 if options.programs else options.seconds)
        last = fuzzer.count + options.programs

        def is_wanted() -> bool:
            return fuzzer.count < last or time.monotonic() < deadline

        def mutants() -> Iterator[Program]:
            for _ in range(
                min(PROGRAMS_PER_START, options.programs // len(filesystems) or 1 << 30)
            ):
                if not is_wanted():
                    return
                is_fresh = len(fuzzer.corpus) < 100 or random.random() < 0.3
                program = (
                    generate(grammar, random, PROGRAM_LINES)
                    if is_fresh
                    else mutate(grammar, random, fuzzer.corpus)
                )
                yield raced(grammar, random, program) if name == "races" else program

        turns = itertools.cycle(filesystems)

        def explore(job: int) -> bool:
            if is_wanted():
                fuzzer.run_sandbox(next(turns), mutants(), is_new=True)
            return is_wanted()

        in_parallel(1 if options.programs else options.jobs, explore)
        summary = f"{fuzzer.count} programs, {fuzzer.edges.bit_count()} edges"
        summary += f", {cpu_seconds(stage):.0f} s of CPU"
        summary += f", {fuzzer.stalls} stalls that did not replay" * bool(fuzzer.stalls)
    print(f"{'FAIL' if fuzzer.failures else 'ok':4} {name}: {summary}", flush=True)
    return not fuzzer.failures
