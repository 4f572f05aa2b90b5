"""The instrumented builds that fuzzers run on."""

import json
import os
import subprocess
import sys
from pathlib import Path

FUZZ = Path(__file__).resolve().parent
TOP = FUZZ.parent.parent
CORPUS = FUZZ / "corpus"


def configure(build: Path, sanitizers: str, *options: str) -> None:
    if (build / "build.ninja").exists():
        return
    if sanitizers == "none":
        subprocess.run([TOP / "scripts/build"], check=True)
        return
    command = ["meson", "setup", "--werror", "-Dfuzz=true", "-Db_lundef=false"]
    command += [
        f"-Db_sanitize={sanitizers}",
        *options,
        str(build),
        str(TOP),
    ]
    subprocess.run(command, env={"CC": "clang"} | os.environ, stdout=subprocess.DEVNULL, check=True)


def make(build: Path, programs: list[str]) -> None:
    # meson lists the programs when it configures, so it must hear of a new or removed one.
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    known = {target["name"] for target in targets}
    sources = [Path(s) for t in targets for part in t["target_sources"] for s in part["sources"]]
    if not known.issuperset(Path(program).name for program in programs) or not all(
        source.exists() for source in sources if source.is_relative_to(FUZZ)
    ):
        command = ["meson", "setup", "--reconfigure", str(build), str(TOP)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    if subprocess.run(["ninja", "--quiet", jobs, *programs], cwd=build).returncode:
        sys.exit("the build failed")
