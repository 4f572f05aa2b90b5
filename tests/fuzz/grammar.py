"""Makes programs from the descriptions in calls/ and the rows of syscalls.def."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from random import Random

from fuzz.builds import FUZZ, TOP

Program = list[str]

VALUE = re.compile(r"<(<?)(\w+)>>?")
VARIABLE = re.compile(r"([$^>])([a-z]+)")
BOUND = re.compile(r"(?:^|>)([a-z]+)(\d)(?= = |[,}])")
WEIGHT = re.compile(r"(?:(\d+)\* ?)?(.*)")
VARIABLES_OF_A_KIND = 4
BAD_POINTER_ODDS = 0.01
NESTING_MAX = 2
# The topics that need a first line, and that line.
ISOLATED = {"propagation": "isolate 0", "overlays": "isolate 1"}
# Returning from no signal, or forking without `child`, would only derail the executor.
NEVER_BARE = {"rt_sigreturn", "fork", "vfork", "clone", "clone3"}


def syscall_rows(values: Collection[str]) -> dict[str, list[str]]:
    """For each argument of each syscall, the value that is named after its kind, or else one for
    its C type."""
    kinds = re.findall(r"KIND\((\w+), (\w+),", (TOP / "sentry/syscall/kinds.h").read_text())
    plain = {"gaddr": "<in_struct>", "unsigned": "<flags>"}
    value_of = {
        kind: f"<{kind.lower()}>" if kind.lower() in values else plain.get(c_type, "<int>")
        for kind, c_type in kinds
    }
    table = (TOP / "sentry/syscalls.def").read_text()
    rows = re.findall(r'^SYSCALL\(\d+, (\w+), \w+, ".*"(.*)\)$', table, re.MULTILINE)
    return {name: [value_of[kind] for kind in kinds.split(", ")[1:]] for name, kinds in rows}


def read_programs(files: list[Path]) -> list[Program]:
    """Those of one file are separated by empty lines."""
    texts = (text for file in files for text in file.read_text().split("\n\n"))
    return [[line for line in text.splitlines() if not line.startswith("#")] for text in texts]


def weighted(text: str) -> list[str]:
    found = WEIGHT.fullmatch(text)
    assert found
    return [found[2]] * int(found[1] or 1)


class Grammar:
    def __init__(self, sandboxed: bool) -> None:
        self.sandboxed = sandboxed
        self.values: dict[str, list[str]] = defaultdict(list)
        self.flags: set[str] = set()
        self.unions: dict[str, list[str]] = defaultdict(list)
        self.topics: dict[str, list[str]] = defaultdict(list)
        self.makers: dict[str, list[str]] = defaultdict(list)
        for name in ["values", "ordinary", "mounts"] + ["sandboxed"] * sandboxed:
            self.read((FUZZ / f"calls/{name}.txt").read_text())
        self.rows = syscall_rows(self.values)
        if sandboxed:
            self.topics["table"] = [name for name in self.rows if name not in NEVER_BARE]
        self.index()

    def index(self) -> None:
        """After the last file has been read."""
        common = {"descriptors", "sockets", "races", "faults", *ISOLATED}
        self.themes = [topic for topic in self.topics if topic not in common]
        self.words = {topic: set(" ".join(self.topics[topic]).split()) for topic in self.themes}
        self.members = {kind: self.kinds_in(kind) for kind in [*self.unions, *self.makers]}

    def read(self, text: str) -> None:
        topic = ""
        for line in re.sub(r"\n +", " ", text).splitlines():
            head, *words = line.split() or ["#"]
            if head.startswith("["):
                topic = head.strip("[]")
            elif head.startswith("$"):
                self.unions[head[1:]] += words
            elif head.startswith("<"):
                if words[0] == "flags":
                    self.flags.add(head.strip("<>"))
                    del words[0]
                self.values[head.strip("<>")] += [a for word in words for a in weighted(word)]
            elif not head.startswith("#"):
                templates = weighted(line)
                self.topics[topic] += templates
                for kind in set(re.findall(r"(?:^| |:)>([a-z]+)", templates[0])):
                    if f"${kind}" not in line:
                        self.makers[kind] += templates

    def themes_with(self, calls: set[str]) -> list[str]:
        return [theme for theme in self.themes if calls & self.words[theme] and theme != "table"]

    def kinds_in(self, kind: str) -> list[str]:
        inner = self.unions.get(kind)
        return [leaf for member in inner for leaf in self.kinds_in(member)] if inner else [kind]


class Writer:
    """Adds lines to a program, and keeps track of the variables that it has set."""

    def __init__(self, grammar: Grammar, random: Random, start: Program) -> None:
        self.grammar, self.random = grammar, random
        self.lines = list(start)
        self.variables = [(m[1], m[1] + m[2]) for line in start for m in BOUND.finditer(line)]
        count = min(random.choice((1, 1, 2)), len(grammar.themes))
        self.themes = random.sample(grammar.themes, count)
        self.nesting = 0

    def expand(self, text: str, chosen: dict[str, str]) -> str:
        def choose(found: re.Match[str]) -> str:
            repeated, name = found.groups()
            if repeated and name in chosen:
                return chosen[name]
            options = self.grammar.values[name]
            if name in self.grammar.flags:
                picks = self.random.choices(options, k=self.random.choice((0, 0, 1, 1, 2)))
                return "|".join(dict.fromkeys(picks)) or "0"
            value = self.expand(self.random.choice(options), chosen)
            return chosen.setdefault(name, value) if repeated else value

        return VALUE.sub(choose, text) if "<" in text else text

    def known(self, kind: str) -> list[str]:
        members = self.grammar.members[kind]
        return [name for of, name in self.variables if of in members]

    def use(self, kind: str) -> str:
        if not self.known(kind) and self.nesting <= NESTING_MAX:
            member = self.random.choice(self.grammar.members[kind])
            self.nesting += 1
            self.add(self.random.choice(self.grammar.makers[member]))
            self.nesting -= 1
        return self.random.choice(self.known(kind) or ["unset"])

    def resolve(self, line: str, latest: dict[str, str]) -> str:
        made: list[tuple[str, str]] = []

        def name_of(found: re.Match[str]) -> str:
            mark, kind = found.groups()
            if mark == ">":
                count = sum(of == kind for of, _ in self.variables + made)
                latest[kind] = f"{kind}{count % VARIABLES_OF_A_KIND}"
                made.append((kind, latest[kind]))
                return (">" if found.start() else "") + latest[kind]
            if mark == "$" or kind not in latest:
                latest[kind] = self.use(kind)
            return latest[kind]

        line = VARIABLE.sub(name_of, line)
        self.variables += made
        return line

    def add(self, template: str) -> None:
        if template.startswith("include "):
            return self.add_call(template.split()[1])
        chosen: dict[str, str] = {}
        latest: dict[str, str] = {}
        for line in template.split(" ; "):
            if line == "...":
                self.nesting += 1
                for _ in range(self.random.randint(1, 5) if self.nesting <= NESTING_MAX else 0):
                    self.add_any()
                self.nesting -= 1
                continue
            words = self.expand(line, chosen).replace("~", " ").split()
            at = 2 if words[1:2] == ["="] else 0
            missing = self.grammar.rows.get(words[at], [])[len(words) - at - 1 :]
            words += [self.expand(kind, chosen) for kind in missing]
            if self.random.random() < BAD_POINTER_ODDS * len(words):
                pick = self.random.randrange(len(words))
                if words[pick][0] in '"{[@?' and ">" not in words[pick]:
                    words[pick] = self.random.choice(("0", "8"))
            self.lines.append(self.resolve(" ".join(words), latest))

    def add_call(self, topic: str) -> None:
        self.add(self.random.choice(self.grammar.topics[topic]))

    def add_any(self) -> None:
        luck = self.random.random()
        if self.grammar.sandboxed and luck < 0.1:
            self.add_call("races" if luck < 0.04 else "faults")
        self.add_call("descriptors" if luck > 0.8 else self.random.choice(self.themes))


def generate(grammar: Grammar, random: Random, length: int) -> Program:
    writer = Writer(grammar, random, [])
    writer.lines += [ISOLATED[theme] for theme in writer.themes if theme in ISOLATED][:1]
    while len(writer.lines) < length:
        writer.add_any()
    return writer.lines
