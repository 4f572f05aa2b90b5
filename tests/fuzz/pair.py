"""Two kernels side by side, and the verdict on a program that both have run."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fuzz.grammar import Program
from fuzz.rules import Rules
from fuzz.session import HOSTS_FILESYSTEMS, PROGRAMS_PER_START, Lost, Session, in_picket
from fuzz.traces import Difference, Trace, first_difference

LINUX = "Linux"
FAST_PATH_SIDES = ("fast-path=off", "fast-path=on")
# The watchdog's, in turn, for as long as it may be the cause of a difference.
PATIENCE_MS = (4, 40, 400)
REPEATS = 6

SAME, INTENDED, UNEXPLAINED = "same", "differ as intended", "unexplained"
LINUX_VARIES, PICKET_VARIES = "vary on Linux", "vary in picket"


class Side:
    """Linux, or picket on a platform, or with its fast path on or off."""

    def __init__(self, stage: Path, name: str, filesystem: str) -> None:
        self.stage, self.name = stage, name
        if name == LINUX:
            self.command = "exec /fuzz/fuzz-executor in /dev/shm"
        elif name in FAST_PATH_SIDES:
            with_host = filesystem in HOSTS_FILESYSTEMS
            self.command = in_picket("picket", f"--{name}", filesystem, not with_host, with_host)
        else:
            self.command = in_picket("picket", f"--platform={name}", filesystem, privileged=False)
        if (stage / "hopping.py").exists():
            hopping = "PICKET_HOPS=/fuzz/out/hops exec python3 /fuzz/hopping.py /fuzz/picket do"
            self.command = self.command.replace("exec /fuzz/picket do", hopping)
        self.session: Session | None = None
        self.losses: list[tuple[Program, str]] = []

    def texts(self, programs: list[Program], patience_ms: int) -> list[str]:
        done: list[str] = []
        while rest := programs[len(done) :]:
            if self.session and self.session.count == PROGRAMS_PER_START:
                self.close()
            session = self.session = self.session or Session(self.stage, self.command, {})
            room = PROGRAMS_PER_START - session.count
            try:
                done += session.run(rest[:room], patience_ms, self.name == LINUX)
            except Lost as lost:
                how = f"{self.name}: {lost}: {' '.join(self.close().split())}"
                self.losses.append((rest[len(lost.done)], how))
                done += [*lost.done, f"0 {lost}\n"]
        for program, text in zip(programs, done, strict=True):
            if complaint := re.search("bad program: .*", text):  # on which both sides would agree
                self.losses.append((program, complaint[0]))
        return done

    def run(self, programs: list[Program], patience_ms: int) -> list[Trace]:
        return list(map(Trace, programs, self.texts(programs, patience_ms)))

    def close(self) -> str:
        session, self.session = self.session, None
        return session.close() if session else ""


@dataclass
class Case:
    """A program, which loses lines while it is judged."""

    program: Program
    screened: bool  # whether the rules take out the lines that they avoid
    verdict: str = SAME
    difference: Difference | None = None
    avoided: list[str] = field(default_factory=list)  # a reason for each line
    intended: list[str] = field(default_factory=list)
    cut_short: list[Difference] = field(default_factory=list)  # one for each slower watchdog
    results: dict[str, Counter[str]] = field(default_factory=dict)  # of each side, on repeating

    def drop(self, lines: set[int]) -> None:
        assert max(lines) < len(self.program), "a rule names no cause in the program"
        self.program = [text for at, text in enumerate(self.program) if at not in lines]


class Pair:
    def __init__(self, reference: Side, subject: Side, rules: Rules) -> None:
        self.reference, self.subject, self.rules = reference, subject, rules

    def expected(self, cases: list[Case], patience_ms: int) -> list[Trace]:
        """The reference's traces, once no line is left that the rules avoid."""
        traces = self.reference.run([case.program for case in cases], patience_ms)
        changed = []
        for at, case in enumerate(cases):
            if case.screened and (lines := self.rules.avoided(traces[at])):
                case.avoided += lines.values()
                case.drop(set(lines))
                changed.append(at)
        again = self.expected([cases[at] for at in changed], patience_ms) if changed else []
        for at, trace in zip(changed, again, strict=True):
            traces[at] = trace
        return traces

    def compare(self, cases: list[Case], patience_ms: int) -> None:
        expected = self.expected(cases, patience_ms)
        found = self.subject.run([case.program for case in cases], patience_ms)
        for case, *traces in zip(cases, expected, found, strict=True):
            case.difference = first_difference(*traces)

    def explain(self, case: Case) -> None:
        """Compares it again until it has no difference, or one that nothing explains."""
        while case.difference:
            if intended := self.rules.explain(case.difference):
                # The rest of the program must agree once the cause is gone.
                case.verdict = INTENDED
                case.intended.append(intended[0].reason)
                case.drop({intended[1]})
            elif case.difference.may_be_cut_short and len(case.cut_short) + 1 < len(PATIENCE_MS):
                case.cut_short.append(case.difference)
            else:
                return
            self.compare([case], PATIENCE_MS[len(case.cut_short)])

    def blame(self, case: Case, difference: Difference) -> str:
        """Repeats it, to see whether a side disagrees with itself."""
        firsts = {self.reference: difference.step.result, self.subject: difference.found}
        for side, first in firsts.items():
            traces = side.run([case.program] * REPEATS, PATIENCE_MS[len(case.cut_short) or 1])
            case.results[side.name] = Counter(
                [first, *(t.result_of(difference.key) for t in traces)]
            )
        expected, found = map(set, case.results.values())
        if self.reference.name == LINUX and len(expected) > 1:
            return LINUX_VARIES if found <= expected else UNEXPLAINED
        return PICKET_VARIES if len(expected) > 1 or len(found) > 1 else UNEXPLAINED

    def judge(self, cases: list[Case]) -> None:
        self.compare(cases, PATIENCE_MS[0])
        for case in cases:
            self.explain(case)
            if case.difference:
                case.verdict = self.blame(case, case.difference)

    def close(self) -> None:
        self.reference.close()
        self.subject.close()
