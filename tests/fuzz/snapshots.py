"""Starts damaged snapshots in a picket that is built with sanitizers."""

import argparse
import subprocess
from pathlib import Path

from fuzz import guided
from fuzz.container import contained, staged

PROGRAMS = ["picket"]
INPUTS_FOR_A_MUTANT = 25  # since each starts a sandbox


def run(name: str, options: argparse.Namespace) -> bool:
    scripts = Path(__file__).parent.glob("snapshot_*.py")
    numbers = [options.seed, options.inputs // INPUTS_FOR_A_MUTANT, options.seconds]
    command = ["python3", "/fuzz/snapshot_mutator.py", *map(str, numbers)]
    with staged(options.build / PROGRAMS[0], *scripts) as stage:
        result = subprocess.run(
            contained(stage, command, guided.ENVIRONMENT), capture_output=True, text=True
        )
        failed = bool(result.returncode) or "finding: " in result.stdout
        if failed:
            print(guided.symbolize(stage, result.stdout + result.stderr, PROGRAMS[0]))
    summary = result.stdout.rstrip().rpartition("\n")[2]
    print(f"{'FAIL' if failed else 'ok':4} {name}: {summary}", flush=True)
    return not failed
