"""Taking samples: a row under a peer, in directories of its own."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from network import SERVER_ADDRESS, inside, veth_pair
from peers import Peer, Place
from rows import INPUTS, Row

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "picket"
PROGRAMS = ("micro", "growth")
STARTS = 20
IDLE_SECONDS = 2
CLIENT_SECONDS = 90  # iperf3 spins for ever if its server dies
SERVER_END_SECONDS = 2
# A server may have to notice that this first client has left.
AWAIT_PORT = """for _ in {1..100}; do
    if timeout 1 bash -c ": <>/dev/tcp/$1/$2" 2>/dev/null; then exec sleep 0.3; fi
    sleep 0.1
done; echo 'the server did not start' >&2; exit 1"""
BASH = ["bash", "-euo", "pipefail", "-c"]
TIMEOUT_SECONDS = 600


@dataclass
class Sample:
    value: float  # seconds (for each unit, in a network row), or bytes
    cpu_seconds: float
    rounds: tuple[float, ...] = ()  # for a median, the values that it is of


class RowFailed(Exception):
    pass


def machine_cpu_seconds() -> float:
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:8]]
    idle = ticks[3] + ticks[4]
    return (sum(ticks) - idle) / os.sysconf("SC_CLK_TCK")


@contextmanager
def new_place(row: Row, cpu: int | None) -> Iterator[Place]:
    with tempfile.TemporaryDirectory(prefix="picket-bench-", dir=CACHE.parent) as scratch:
        place = Place(CACHE, Path(scratch), cpu=cpu, overlay=row.overlay)
        place.work.mkdir()
        place.volume.mkdir()
        yield place


def environment(place: Place) -> dict[str, str]:
    return place.env | {"PATH": f"{place.env['PATH']}:{os.environ['PATH']}"}


def run_checked(command: list[str], place: Place, stderr: int = subprocess.PIPE) -> str:
    result = subprocess.run(
        command,
        cwd=place.work,
        env=environment(place),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode:
        said = result.stderr or result.stdout
        raise RowFailed(f"exit status {result.returncode}: {said.strip()[:2000]}")
    return result.stdout


def measure_script(script: str, peer: Peer, place: Place) -> Sample:
    with peer([*BASH, script], place) as command:
        before = machine_cpu_seconds()
        output = run_checked(command, place)
        return Sample(float(output), machine_cpu_seconds() - before)


def measure_service(row: Row, peer: Peer, place: Place) -> Sample:
    near, far = place.scratch / "server", place.scratch / "client"
    with (
        veth_pair(near, far),
        peer([*BASH, row.script], replace(place, network=near)) as command,
        subprocess.Popen(
            command,
            cwd=place.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as server,
    ):
        try:
            run_checked(
                inside(far, *BASH, AWAIT_PORT, "bash", SERVER_ADDRESS, str(row.port)), place
            )
            before = machine_cpu_seconds()
            client = ["timeout", str(CLIENT_SECONDS), *BASH, row.client, "bash", SERVER_ADDRESS]
            rate = run_checked(inside(far, *client), place)
            return Sample(1 / float(rate), machine_cpu_seconds() - before)
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(SERVER_END_SECONDS)
            server.kill()


def measure_start(peer: Peer, place: Place) -> Sample:
    with peer(["/bin/true"], place) as command:
        before = machine_cpu_seconds()
        times = []
        for _ in range(STARTS):
            start = time.monotonic()
            run_checked(command, place)
            times.append(time.monotonic() - start)
        return Sample(statistics.median(times), (machine_cpu_seconds() - before) / STARTS)


def process_tree(process: Path) -> Iterator[Path]:
    yield process
    children = []
    with suppress(OSError):  # it, or one of its threads, may end at any time
        for listing in process.glob("task/*/children"):
            with suppress(OSError):
                children += listing.read_text().split()
    for child in children:
        yield from process_tree(process.parent / child)


@contextmanager
def waiting(argv: list[str], peer: Peer, place: Place) -> Iterator[list[Path]]:
    """Runs a command that ends in `cat`, and gives its host processes once that waits."""
    pipe = subprocess.PIPE
    with (
        peer(argv, place) as command,
        subprocess.Popen(
            command, cwd=place.work, env=environment(place), stdin=pipe, stdout=pipe, bufsize=0
        ) as process,
    ):
        assert process.stdin and process.stdout
        process.stdin.write(b"x")
        if process.stdout.read(1) != b"x":
            raise RowFailed("cat did not answer")
        time.sleep(0.5)
        yield list(process_tree(Path(f"/proc/{process.pid}")))


def kibibytes(file: Path, field: str) -> int:
    return int(file.read_text().partition(f"\n{field}:")[2].split()[0])


def measure_peak(script: str, peer: Peer, place: Place) -> Sample:
    """The most memory that any host process has held, of those that outlast the script."""
    before = machine_cpu_seconds()
    with waiting([*BASH, f"{script}\nexec cat"], peer, place) as tree:
        peak = max(kibibytes(member / "status", "VmHWM") for member in tree)
        return Sample(peak * 1024, machine_cpu_seconds() - before)


def measure_idle(peer: Peer, place: Place) -> Sample:
    """The PSS of all host processes of a waiting `cat`, and their CPU seconds in each second."""

    def cpu_seconds(tree: list[Path]) -> float:
        files = [path for process in tree for path in process.glob("task/*/schedstat")]
        return sum(int(path.read_text().split()[0]) for path in files) / 1e9

    with waiting(["cat"], peer, place) as tree:
        before = cpu_seconds(tree)
        time.sleep(IDLE_SECONDS)
        cpu = (cpu_seconds(tree) - before) / IDLE_SECONDS
        return Sample(sum(kibibytes(member / "smaps_rollup", "Pss") for member in tree) * 1024, cpu)


def measure(row: Row, peer: Peer, cpu: int | None = None) -> Sample:
    with new_place(row, cpu) as place:
        if row.client:
            return measure_service(row, peer, place)
        if row.script:
            return measure_script(row.script, peer, place)
        if row.waits:
            return measure_peak(row.waits, peer, place)
        return measure_idle(peer, place) if row.name == "idle" else measure_start(peer, place)


def prepare(rows: list[Row], peers: list[str], build: Path) -> None:
    targets = [f"bench/{program}" for program in PROGRAMS]
    targets += ["picket"] if any("picket" in peer for peer in peers) else []
    subprocess.run(["ninja", "--quiet", *targets], cwd=build, check=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS:
        fresh = shutil.copy(build / "bench" / program, CACHE / f"{program}.{os.getpid()}")
        os.replace(fresh, CACHE / program)
    names = {name for row in rows for name in row.inputs}
    if names & {"wheels", "pandas"}:
        subprocess.run([ROOT / "scripts/fetch-wheels"], stdout=subprocess.DEVNULL, check=True)
    make_inputs(rows, INPUTS)


def make_inputs(rows: list[Row], scripts: dict[str, str]) -> None:
    for name in sorted({name for row in rows for name in row.inputs} & scripts.keys()):
        made = CACHE / f".made-{name}"
        if not made.exists():
            command = ["bash", "-euc", scripts[name], "bash", str(CACHE / name)]
            subprocess.run(command, env=os.environ | {"WHEELS": f"{CACHE}/wheels"}, check=True)
            made.touch()


def run_row(
    row: Row, peers: dict[str, Peer], rounds: dict[str, int], cpu: int | None = None
) -> dict[str, Sample | None]:
    return run_rounds(row.name, peers, rounds, lambda peer: measure(row, peer, cpu))


def run_rounds(
    what: str, peers: dict[str, Peer], rounds: dict[str, int], take: Callable[[Peer], Sample]
) -> dict[str, Sample | None]:
    """The medians of interleaved rounds for each peer, or None where it failed."""
    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    failed = set()
    for done in range(max(rounds.values())):
        # What one peer frees can speed the next, so none always follows the same one.
        order = list(peers)[:: -1 if done % 2 else 1]
        for name in (name for name in order if name not in failed and done < rounds[name]):
            try:
                samples[name].append(take(peers[name]))
            except (RowFailed, ValueError, subprocess.SubprocessError) as error:
                print(f"{what} failed under {name}: {error}", file=sys.stderr)
                failed.add(name)

    def median(taken: list[Sample]) -> Sample:
        values, seconds = [s.value for s in taken], [s.cpu_seconds for s in taken]
        return Sample(statistics.median(values), statistics.median(seconds), tuple(values))

    return {name: None if name in failed else median(samples[name]) for name in peers}


def enter_private_mounts() -> None:
    """Starts this program again in a mount namespace that keeps the bundles off the host."""
    if os.geteuid() == 0 and not os.environ.get("BENCH_HAS_PRIVATE_MOUNTS"):
        os.environ["BENCH_HAS_PRIVATE_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.argv])
