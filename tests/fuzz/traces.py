"""What the executor says of a program, and where two such traces first differ."""

import re
from dataclasses import dataclass

from fuzz.grammar import Program

ENTRY = re.compile(
    r"^(\d+) ((?:<\S+> )*)(?:((?:descriptor|mount) \d+|file \S*): )?(.*)$", re.MULTILINE
)
STATUS_LINE = 1 << 16  # where the trace says how the program ended
STUCK = "status 0xffffffff"
NOTHING = "nothing"

Key = tuple[int, str]


@dataclass
class Step:
    """A line of the program, a mount, or a descriptor or a file that the program leaves behind."""

    line: int
    subject: str
    objects: str = ""  # only Linux names them
    result: str = ""  # followed by the signals that were caught
    interrupted: bool = False  # by the watchdog

    def __str__(self) -> str:
        return f"{self.subject} {self.objects}=> {self.result or NOTHING}"


class Trace:
    def __init__(self, program: Program, text: str) -> None:
        self.steps: dict[Key, Step] = {}  # in the order in which they ended
        for number, objects, left, words in ENTRY.findall(text):
            line = int(number)
            subject = left or (program[line].split(" = ")[-1] if line < len(program) else "end")
            step = self.steps.setdefault((line, left), Step(line, subject))
            step.objects += objects
            if words == "interrupted":
                step.interrupted = True
            elif words.startswith("caught "):
                step.result += f" {words}"
            elif words:
                step.result = words + step.result
                self.steps[line, left] = self.steps.pop((line, left))

    def result_of(self, key: Key) -> str:
        return self.steps[key].result if key in self.steps else ""

    def may_be_cut_short(self, key: Key) -> bool:
        """By the watchdog, which cannot tell a call that sleeps from one that waits for a CPU."""
        interrupted = key in self.steps and self.steps[key].interrupted
        return interrupted or self.result_of((STATUS_LINE, "")) == STUCK


@dataclass(frozen=True)
class Difference:
    key: Key
    step: Step  # with what the reference gave
    found: str
    history: list[Step]  # the reference's steps before it
    may_be_cut_short: bool

    def __str__(self) -> str:
        return f"{self.step} != {self.found or NOTHING}"

    def words(self) -> tuple[str, str]:
        """The two results, without the words that both begin and end with."""
        expected, found = self.step.result.split(), self.found.split()
        for end in (0, -1):
            while expected and found and expected[end] == found[end]:
                del expected[end], found[end]
        return " ".join(expected) or NOTHING, " ".join(found) or NOTHING

    def kind(self) -> str:
        """What stays the same while its program shrinks."""
        firsts = (text.split()[0] for text in (self.step.subject, *self.words()))
        return " ".join(re.sub(r'".*|\b(0x\w+|\d+)', "n", word) for word in firsts)


def first_difference(reference: Trace, subject: Trace) -> Difference | None:
    history: list[Step] = []
    for key, other in (reference.steps | subject.steps).items():
        step = reference.steps.get(key) or Step(other.line, other.subject)
        if step.result != subject.result_of(key):
            cut_short = reference.may_be_cut_short(key) or subject.may_be_cut_short(key)
            history += [
                parent  # which has begun, though it ends after its child
                for parent in reference.steps.values()
                if parent.subject.startswith("child ") and parent.line < step.line
            ]
            return Difference(key, step, subject.result_of(key), history, cut_short)
        history.append(step)
    return None
