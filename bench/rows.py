"""What is measured. A row is a bash script that checks its result and prints seconds.

Each starts in an empty directory. $INPUTS is read-only, and $VOLUME writes through to the host.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Row:
    name: str
    script: str = ""  # empty for the rows that are measured from outside
    inputs: tuple[str, ...] = ()
    # For a network row, `script` is a server. This runs across a veth from it, with its address as
    # $1, checks the answers, and prints how many `unit`s went by in a second.
    client: str = ""
    port: int = 0
    unit: str = ""
    tools: tuple[str, ...] = ()
    waits: str = ""  # in place of `script`, for a row that measures memory once this has run
    overlay: bool = False  # asks picket for what runsc does by default


# Each is a bash script that makes the input "$1".
INPUTS = {
    "pandas": """/usr/bin/python3 -m venv "$1"
        "$1/bin/pip" install --quiet --no-index --find-links "$WHEELS" pandas""",
    "rows.csv": """seq 2000000 | awk '{ print $1 "," $1 % 97 "," $1 / 8 ",k" $1 % 13 }' >"$1" """,
    "text": """seq 1 7 100000000 | awk '{ print $1 * 31 % 1000003, $1 }' >"$1"
        truncate --size 20000000 "$1" """,
    "headers.tar": """cd /usr/include
        find . -name '*.h' -type f | sort | sed -n 1,1600p | tar --create --file "$1" -T -""",
    "million": """mkdir -p "$1"/{0..9}/{0..99}
        for directory in "$1"/*/*; do (cd "$directory"; touch {0..999}); done""",
}


def timed(name: str, work: str, check: str, before: str = "", inputs: str = "", n: int = 1) -> Row:
    """A row that times `work`, which does the operation `n` times."""
    script = f"""{before}
        start=${{EPOCHREALTIME/./}}
        {work}
        end=${{EPOCHREALTIME/./}}
        {check}
        echo "$(((end - start) * 1000 / {n}))e-9"
    """
    return Row(name, script, tuple(inputs.split()))


def micro(name: str) -> Row:
    return Row(name, f'exec "$INPUTS/micro" {name}')


def python(name: str, work: str, before: str = "", inputs: str = "pandas") -> Row:
    """A row that times Python statements, which assert their own result."""
    program = f"import time\n{before}\nstart = time.monotonic()\n{work}\n"
    program += "print(time.monotonic() - start)"
    script = f"cd \"$INPUTS\"; exec pandas/bin/python - <<'END'\n{program}\nEND"
    return Row(name, script, tuple(inputs.split()))


def iperf(name: str, flags: str) -> Row:
    client = f"""iperf3 --client "$1" --time 2 --json {flags} |
        jq --exit-status '.end.sum_received.bits_per_second / 1e9'"""
    server = "exec iperf3 --server"
    return Row(name, server, client=client, port=5201, unit="Gb", tools=("iperf3", "jq"))


def fio(name: str, pattern: str, engine: str) -> Row:
    """Random transfers of 4 KiB in a cached file. With io_uring, each call takes 32."""
    script = f"""fio --name=fill --filename=file --size=32m --bs=1m --rw=write >/dev/null
        fio --name=timed --filename=file --bs=4k --rw={pattern} --ioengine={engine} \\
            --invalidate=0 --iodepth=32 --iodepth_batch=32 --iodepth_batch_complete_max=32 \\
            --time_based --runtime=1 --minimal |
            awk -F ';' 'NF > 49 && $5 == 0 {{ print 1 / ($8 + $49) }}'"""
    return Row(name, script, tools=("fio",))


REDIS = Row(
    "redis",
    "exec redis-server --protected-mode no --save ''",
    client="""[ "$(redis-cli -h "$1" set key:__rand_int__ value)" = OK ]
        rate=$(redis-benchmark -h "$1" -t get -c 50 -n 100000 --csv | tail -n 1 | cut -d '"' -f 4)
        redis-cli -h "$1" info stats | tr -d '\\r' | grep -x keyspace_hits:100000 >/dev/null
        echo "${rate}e-3"
    """,
    port=6379,
    unit="k",
    tools=("redis-server", "redis-benchmark"),
)

NGINX = Row(
    "nginx",
    """head -c 30000 /dev/zero >page
        echo "daemon off; user root; pid $PWD/pid; error_log stderr; events {}
            http { access_log off; sendfile on; server { listen 80; root $PWD; } }" >conf
        exec nginx -c "$PWD/conf" -e stderr""",
    client="""[ "$(busybox wget -qO- "http://$1/page" | wc -c)" = 30000 ]
        wrk -t 1 -c 32 -d 2 "http://$1/page" |
            awk '/Non-2xx|Socket errors/ { exit 1 } /^Requests.sec/ { print $2 / 1000 }'""",
    port=80,
    unit="k",
    tools=("nginx", "wrk", "busybox"),
)

APPLICATIONS = [
    timed(
        "pip-sklearn",
        before="python3 -m venv env",
        work='env/bin/pip install --quiet --no-index --find-links "$INPUTS/wheels" scikit-learn',
        check="env/bin/python -c 'import sklearn.linear_model'",
        inputs="wheels",
    ),
    timed("venv", "python3 -m venv env", check="env/bin/python -c 'import pip'"),
    timed(
        "import-pandas",
        work="""out=$("$INPUTS/pandas/bin/python" -c 'import pandas; print(pandas.__name__)')""",
        check='[ "$out" = pandas ]',
        inputs="pandas",
    ),
    python(
        "read-csv",
        before="import pandas",
        work="assert pandas.read_csv('rows.csv', header=None)[0].sum() == 2000001000000",
        inputs="pandas rows.csv",
    ),
    timed(
        "compile-j2",
        before=r"""for i in {1..24}; do
            printf '#include <stdio.h>\nint main(void) { printf("%%d", %d); }\n' "$i" >"p$i.c"
        done""",
        work="make --silent -j2 CC=gcc CFLAGS=-O2 p{1..24}",
        check='[ "$(./p1)$(./p24)" = 124 ]',
    ),
    timed(
        "tar-git",
        work='tar -xf "$INPUTS/headers.tar"; git init -q; git add .; out=$(git status --short)',
        check='[ "$(wc -l <<<"$out")" = "$(tar -tf "$INPUTS/headers.tar" | wc -l)" ]',
        inputs="headers.tar",
    ),
    timed(
        "compress",
        work='cat "$INPUTS/text" | gzip >text.gz',
        check='gunzip <text.gz | cmp - "$INPUTS/text"',
        inputs="text",
    ),
    python(
        "matmul",
        before="import numpy\na = numpy.ones((2500, 2500))\nb = a + a",
        work="assert (a @ b)[7, 2499] == 5000",
    ),
    python(
        "alloc",
        work="for _ in range(4): assert len({i: str(i) for i in range(1500000)}) == 1500000",
    ),
]

ROWS = [
    *APPLICATIONS,
    micro("getppid"),
    micro("stat"),
    micro("open-read-close"),
    micro("stat-2-procs"),
    micro("pipe-pingpong"),
    micro("futex-pingpong"),
    micro("mmap-touch"),
    micro("fork"),
    timed(
        "fork-exec",
        work="out=$(sh -ec 'i=0; while [ $i -lt 500 ]; do /bin/true; i=$((i+1)); done; echo $i')",
        check='[ "$out" = 500 ]',
        n=500,
    ),
    micro("small-files"),
    replace(micro("small-files"), name="small-files-overlay", overlay=True),
    Row("small-files-volume", 'cd "$VOLUME"; exec "$INPUTS/micro" small-files'),
    fio("read-psync", "randread", "psync"),
    fio("read-io-uring", "randread", "io_uring"),
    fio("write-psync", "randwrite", "psync"),
    fio("write-io-uring", "randwrite", "io_uring"),
    iperf("tcp-in", ""),
    iperf("tcp-out", "--reverse"),
    REDIS,
    NGINX,
    Row("start"),
    Row("command"),
    Row("idle"),
]


def choose_rows(wanted: list[str], known: list[Row]) -> list[Row]:
    if unknown := set(wanted) - {row.name for row in known}:
        raise SystemExit(f"not a row: {', '.join(sorted(unknown))}")
    return [row for row in known if row.name in wanted or not wanted]
