"""In the fuzzers' container: SEED COUNT SECONDS. Starts damaged copies of the scene."""

import os
import re
import subprocess
import sys
import time
import zlib
from collections import Counter
from pathlib import Path
from random import Random

PICKET = ["/fuzz/picket", "--root=/tmp/state"]
FLAGS = ["--quiet", "--ro=/fuzz", "--user=0"]
CHECKSUM, CLOCKS, OBJECTS = 20, 24, 48
USE = "mkdir /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done"
FAULTS = re.compile(r"Sanitizer|runtime error|internal error|the Sentry (was|failed|ended)|it hung")
VALUES = [
    0,
    1,
    -1,
    2,
    64,
    4095,
    4096,
    65536,
    (1 << 31) - 1,
    1 << 31,
    1 << 47,
    (1 << 63) - 1,
    -(1 << 63),
]


def encode(value: int) -> bytes:
    rest, out = value << 1 ^ value >> 63, bytearray()
    while rest > 127:
        out.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*out, rest])


def mutate(state: bytes, random: Random) -> bytes:
    """Mostly puts one number in another's place, and mostly near the start of an object."""
    names = [found.end() for found in re.finditer(rb"[a-z_ ]{3,}", state[OBJECTS:])]
    for _ in range(random.choice((1, 1, 2, 3))):
        near = OBJECTS + random.choice(names) + int(random.expovariate(1 / 12))
        at = min(random.choice((near, near, random.randrange(OBJECTS, len(state)))), len(state) - 1)
        end = at + len(re.findall(rb"(?s)[\x80-\xff]*.", state[at : at + 10])[0])
        value = random.choice((random.choice(VALUES), random.randrange(200), state[at] // 2 + 1))
        state = state[:at] + (encode(value) if random.randrange(20) else b"") + state[end:]
    return state[:CHECKSUM] + zlib.crc32(state[CLOCKS:]).to_bytes(4, "little") + state[CLOCKS:]


def save_scene() -> Path:
    scene = ["python3", "-SI", "/fuzz/snapshot_scene.py"]
    subprocess.run([*PICKET, "up", "scene", *FLAGS, "--", *scene], check=True)
    ready = "until [ -e /tmp/ready ]; do sleep 0.1; done"
    subprocess.run([*PICKET, "exec", "--timeout=100", "scene", "sh", "-c", ready], check=True)
    subprocess.run([*PICKET, "snapshot", "--down", "scene", "/tmp/saved"], check=True)
    os.chmod("/tmp/saved/state", 0o600)
    return Path("/tmp/saved/state")


def start_copy(seconds: float) -> tuple[int, str]:
    command = [*PICKET, "do", *FLAGS, f"--timeout={seconds}", "--from=/tmp/saved", "sh", "-c", USE]
    try:
        result = subprocess.run(
            command, capture_output=True, errors="replace", timeout=seconds + 90
        )
    except subprocess.TimeoutExpired:
        return 125, "it hung"
    return result.returncode, result.stderr


def main() -> None:
    seed, count, seconds = map(int, sys.argv[1:])
    os.mkdir("work")
    os.chdir("work")
    path = save_scene()
    whole, deadline = path.read_bytes(), time.monotonic() + seconds
    status, said = start_copy(100)
    if status or FAULTS.search(said):
        sys.exit(f"finding: the undamaged snapshot gave {status}\n{said}")
    tally: Counter[str] = Counter()
    while tally.total() < count or time.monotonic() < deadline:
        path.write_bytes(mutate(whole, Random(f"{seed}/{tally.total()}")))
        status, said = start_copy(0.5)
        if FAULTS.search(said):
            print(f"finding: mutant {tally.total()}\n{said}", flush=True)
        tally["refused" if status == 125 else "loaded"] += 1
    print(f"{tally['loaded']} mutants loaded, and {tally['refused']} were refused")


if __name__ == "__main__":
    main()
