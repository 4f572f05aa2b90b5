"""Runs the libFuzzer targets in parsers/."""

import argparse
import re
import shutil
import subprocess
from random import Random

from fuzz.builds import CORPUS, FUZZ
from fuzz.container import contained, staged

MEMORY_MIB = 2048
INPUT_SECONDS = 30


def targets() -> list[str]:
    return sorted(source.stem for source in FUZZ.glob("parsers/*.c"))


def program_of(name: str) -> str:
    return f"tests/fuzz/fuzz-{name}"


def mutant(random: Random, seeds: list[bytes]) -> bytes:
    """For a counted round. libFuzzer's own choices follow edges, which depend on timing."""
    data = bytearray(random.choice(seeds))
    for _ in range(random.choice((1, 2, 4, 8))):
        at, size = random.randrange(len(data) + 1), random.choice((1, 1, 2, 4, 16))
        other = random.choice(seeds)
        borrowed = other[random.randrange(len(other) + 1) :][:size]
        piece = random.choice((random.randbytes(size), borrowed, bytes(size), b"\xff" * size, b""))
        data[at : at + random.choice((size, size, 0))] = piece
    return bytes(data)


def run(name: str, options: argparse.Namespace) -> bool:
    """Replays the kept corpus, or the files given, and then fuzzes. What it finds goes under
    BUILD/findings/, and the inputs that reached new code under BUILD/corpus/."""
    grown, findings = options.build / "corpus" / name, options.build / "findings"
    with staged(options.build / program_of(name)) as stage:
        command = [f"/fuzz/fuzz-{name}", f"-rss_limit_mb={MEMORY_MIB}", f"-seed={options.seed}"]
        command += [f"-timeout={INPUT_SECONDS}", f"-artifact_prefix=/fuzz/out/{name}-"]
        command += ["-print_final_stats=1"]
        command += [f"-max_total_time={options.seconds}" if options.seconds else "-runs=0"]
        for folder in (stage / "out/new", stage / "kept"):
            folder.mkdir()
            folder.chmod(0o777)
        for folder in [CORPUS / name] + ([grown] if options.resume else []):
            for file in folder.glob("*"):
                shutil.copyfile(file, stage / "kept" / file.name)
        random = Random(options.seed)
        seeds = [file.read_bytes() for file in sorted((CORPUS / name).glob("*"))]
        for number in range(options.inputs):
            (stage / f"kept/mutant-{number}").write_bytes(mutant(random, seeds or [b""]))
        if (CORPUS / f"{name}.dict").exists():
            shutil.copyfile(CORPUS / f"{name}.dict", stage / "dictionary")
            command.append("-dict=/fuzz/dictionary")
        for file in options.replay:
            shutil.copyfile(file, stage / "kept" / file.name)
        command += [f"/fuzz/kept/{file.name}" for file in options.replay] or [
            "/fuzz/out/new",
            "/fuzz/kept",
        ]
        result = subprocess.run(
            contained(stage, command, {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        shutil.copytree(stage / "out/new", grown, dirs_exist_ok=True)
        findings.mkdir(exist_ok=True)
        found = [shutil.copy(file, findings) for file in stage.glob(f"out/{name}-*")]
    lines = result.stdout.splitlines()
    if result.returncode or options.verbose:
        print(*[line for line in lines if not re.match(r"#\d+\t", line)][-150:], sep="\n")
    last = re.findall(r"^#(\d+)\t.* cov: (\d+)", result.stdout, re.MULTILINE) or [("0", "0")]
    mark = "FAIL" if result.returncode else "ok"
    print(f"{mark:4} {name}: {last[-1][0]} inputs, {last[-1][1]} edges", *found, flush=True)
    return result.returncode == 0
