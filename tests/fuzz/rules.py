"""The rules of differences.txt, whose opening paragraph explains their form."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from fuzz.builds import FUZZ
from fuzz.traces import Difference, Step, Trace

FORMAT = "# picket's differences from Linux, version 2"
CLAUSES = {"avoid": {"on", "after"}, "differs": {"on", "after", "linux", "picket"}}

Names = dict[str, str]


@functools.cache
def compiled(pattern: str, known: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    names = {name: re.escape(value) for name, value in known}

    def word(found: re.Match[str]) -> str:
        text = names.get(found[1], rf"(?P<{found[1]}>\w+)")
        names.setdefault(found[1], f"(?P={found[1]})")
        return rf"{text}\b"

    return re.compile(re.sub(r"\$([a-z]+)", word, pattern))


def match(pattern: str, text: str, names: Names) -> Names | None:
    """Gives `names` with those that the pattern binds."""
    found = compiled(pattern, tuple(names.items())).fullmatch(text)
    return found and names | {name: word for name, word in found.groupdict().items() if word}


def find_all(patterns: list[str], history: list[Step], names: Names) -> list[Step] | None:
    """The latest steps that match, one for each pattern."""
    if not patterns:
        return []
    for step in reversed(history):
        more = match(patterns[0], str(step), names)
        others = [other for other in history if other is not step] if more is not None else []
        if more is not None and (rest := find_all(patterns[1:], others, more)) is not None:
            return [step, *rest]
    return None


@dataclass(frozen=True)
class Rule:
    reason: str
    verb: str
    pattern: str
    clauses: dict[str, list[str]]

    def cause_of(self, difference: Difference) -> Step | None:
        names = match(self.pattern, str(difference.step), {})
        for side, words in zip(("linux", "picket"), difference.words(), strict=True):
            names = None if names is None else match(self.clauses[side][0], words, names)
        if names is None:
            return None
        earlier = find_all(self.clauses["after"], difference.history, names)
        return None if earlier is None else [*earlier, difference.step][0]


def read_rules() -> Iterable[Rule]:
    head, *paragraphs = (FUZZ / "differences.txt").read_text().split("\n\n")
    assert head.startswith(FORMAT)
    for paragraph in paragraphs:
        reason, *rules = re.split(r"\n\t(?!\t)", paragraph.strip())
        for rule in rules:
            (verb, pattern), *lines = (line.split(" ", 1) for line in rule.split("\n\t\t"))
            clauses = {name: [text for n, text in lines if n == name] for name in CLAUSES[verb]}
            assert all(name in clauses for name, _ in lines), rule
            assert verb == "avoid" or len(clauses["linux"]) == len(clauses["picket"]) == 1, rule
            yield Rule(" ".join(reason.split()), verb, pattern, clauses)


class Rules:
    """Those that hold on one filesystem, or none at all."""

    def __init__(self, filesystem: str | None) -> None:
        rules = read_rules() if filesystem else []
        here = [r for r in rules if all(filesystem in on.split(",") for on in r.clauses["on"])]
        self.avoids = [(r, compiled(r.pattern, ())) for r in here if r.verb == "avoid"]
        self.differs = [rule for rule in here if rule.verb == "differs"]

    def avoided(self, linux: Trace) -> dict[int, str]:
        """The lines to take out of a program, each with the reason. picket has no say in this."""
        lines = {}
        history: list[Step] = []
        for (_, left), step in linux.steps.items():
            text = "" if left else str(step)
            for rule, pattern in self.avoids:
                names = match(rule.pattern, text, {}) if pattern.fullmatch(text) else None
                if (
                    names is not None
                    and find_all(rule.clauses["after"], history, names) is not None
                ):
                    lines[step.line] = rule.reason
                    break
            else:
                history.append(step)
        return lines

    def explain(self, difference: Difference) -> tuple[Rule, int] | None:
        """Gives the rule, and the line that caused the difference."""
        for rule in self.differs:
            if cause := rule.cause_of(difference):
                return rule, cause.line
        return None
