"""The everyday jobs. Each is a bash script that does real work and checks its result.

A job is timed whole, from outside, so all that it needs is made beforehand, in $INPUTS.
"""

from rows import Row

# Each is a bash script that makes the input "$1".
JOB_INPUTS = {
    "configure": """mkdir -p "$1"; cd "$1"
        cat >configure.ac <<'END'
AC_INIT([sample], [1])
AC_CONFIG_HEADERS([config.h])
AC_PROG_CC
AC_PROG_SED
AC_PROG_AWK
AC_CHECK_HEADERS([fcntl.h limits.h poll.h pthread.h sys/epoll.h sys/event.h sys/mman.h windows.h])
AC_CHECK_FUNCS([accept4 getrandom kqueue memmem pipe2 posix_spawn strlcpy strndup])
AC_CHECK_SIZEOF([long])
AC_SEARCH_LIBS([cos], [m])
AC_OUTPUT
END
        autoconf; autoheader""",
    "repository": """mkdir -p "$1"; cd "$1"
        (cd /usr/lib/python3.11; find . -name '*.py' -not -path './test/*' | tar -cT -) | tar -x
        git init -q -b main; git add .; git -c user.name=- -c user.email=- commit -qm first
        git gc -q""",
    "suite": """mkdir -p "$1"; cd "$1"
        for i in {1..30}; do cat >"test_$i.py" <<END
import json, subprocess, pytest

@pytest.mark.parametrize("n", range(10))
def test_round_trip(tmp_path, n):
    (tmp_path / "data").write_text(json.dumps(list(range(n * $i))))
    assert len(json.loads((tmp_path / "data").read_text())) == n * $i

def test_program():
    assert subprocess.check_output(["expr", "$i", "+", "1"]) == b"$((i + 1))\\n"
END
        done""",
    "java": """mkdir -p "$1"; cd "$1"
        for i in {1..60}; do cat >"C$i.java" <<END
import java.util.*;
class C$i {
    static int sum() { return List.of($i, 1).stream().mapToInt(x -> x).sum(); }
    public static void main(String[] a) { System.out.println(sum() + C$((i % 60 + 1)).sum()); }
}
END
        done""",
    "c++": """mkdir -p "$1"; cd "$1"
        for i in {1..6}; do cat >"p$i.cc" <<END
#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>
#include <vector>
int f$i() { std::map<std::string, std::vector<int>> m{{"a", {3, $i}}}; return m["a"].back(); }
END
        done
        echo 'int f1(), f6(); int main() { return f1() + f6() - 7; }' >main.cc
        printf 'all: main.o %s\\n\\tg++ $^ -o $@\\n' "$(echo p{1..6}.o)" >Makefile""",
    "rust": """mkdir -p "$1/src"; cd "$1"
        printf '[package]\\nname = "top"\\nversion = "1.0.0"\\nedition = "2021"\\n' >Cargo.toml
        echo '[dependencies]' >>Cargo.toml
        for i in {1..6}; do
            mkdir -p "c$i/src"
            printf '[package]\\nname = "c%d"\\nversion = "1.0.0"\\n' "$i" >"c$i/Cargo.toml"
            echo "pub fn f() -> usize {
                (0..$i).map(|n| n.to_string()).collect::<String>().len() }" >"c$i/src/lib.rs"
            echo "c$i = { path = \\"c$i\\" }" >>Cargo.toml
        done
        echo 'fn main() { println!("{}", c1::f() + c6::f()); }' >src/main.rs""",
    "go": """mkdir -p "$1"; cd "$1"
        echo 'module top' >go.mod
        for i in {1..12}; do
            mkdir -p "p$i"
            echo "package p$i; import \\"net/http\\"
                func F() string { return http.StatusText(200) }" >"p$i/p.go"
        done
        echo "package main; import ($(printf '_ "top/p%d"; ' {2..12}) \\"top/p1\\"; \\"fmt\\")
            func main() { fmt.Println(p1.F()) }" >main.go""",
    "cluster.tar": """cd "$(mktemp -d)"; chmod 777 .
        [ "$UID" != 0 ] || as="setpriv --reuid=nobody --regid=nogroup --clear-groups"
        ${as-} /usr/lib/postgresql/*/bin/initdb --no-sync --wal-segsize=1 -U bench data >/dev/null
        tar -cf "$1" data; rm -r "$PWD" """,
}

AWAIT = """await() {
    for _ in {1..1000}; do (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null && return; sleep 0.02; done
    exit 1
}"""


def job(name: str, script: str, inputs: str = "", tools: str = "") -> Row:
    return Row(name, script, tuple(inputs.split()), tools=tuple(tools.split()))


JOBS = [
    job(
        "configure",
        """"$INPUTS/configure/configure" --quiet; grep -q 'define HAVE_PIPE2 1' config.h""",
        inputs="configure",
        tools="autoconf gcc",
    ),
    job(
        "shell-loop",
        """sh -ec 'for i in $(seq 250); do
            name=$(basename "/some/file$i.txt" .txt); echo "$name" | tr a-z A-Z >>names
        done'
        [ "$(sort -u names | wc -l)" = 250 ]""",
    ),
    job(
        "search",
        """cd "$INPUTS/pandas"
        for word in DataFrame 'def _' deprecated TODO; do grep -rIl "$word" . >/dev/null; done
        [ "$(find . -name '*.py' -size +1k | wc -l)" -gt 1000 ]""",
        inputs="pandas",
    ),
    job(
        "git",
        """cd "$VOLUME"; git clone -q "file://$INPUTS/repository" .
        git config user.name -; git config user.email -; git checkout -qb topic
        for directory in asyncio email encodings json xml; do
            find "$directory" -name '*.py' -exec sed -i '1i # changed' {} +
            git status --short >/dev/null; git commit -qam "$directory"
        done
        git checkout -q main; git merge -q topic; [ "$(git log --oneline | wc -l)" = 6 ]""",
        inputs="repository",
        tools="git",
    ),
    job(
        "interpreters",
        """for _ in {1..8}; do
            [ "$(python3 -c 'import argparse, json, logging; print(1)')" = 1 ]
            [ "$(perl -MPOSIX -MFile::Temp -e 'print 1')" = 1 ]
            [ "$(node -p 1)" = 1 ]
        done""",
        tools="perl node",
    ),
    job(
        "test-suite",
        """cp "$INPUTS"/suite/*.py .; python3 -m pytest -q | grep '330 passed' >/dev/null""",
        inputs="suite",
        tools="pytest-3",
    ),
    job(
        "sqlite",
        """rows=$({
            echo 'pragma synchronous = off; create table t(k primary key, v);'
            seq 5000 | sed 's/.*/insert into t values (&, hex(randomblob(40)));/'
            echo 'select count(*) from t;'
        } | sqlite3 data)
        [ "$rows" = 5000 ]""",
        tools="sqlite3",
    ),
    job(
        "node-files",
        """node -e 'const fs = require("fs/promises"), assert = require("assert");
        Promise.all([...Array(20).keys()].map(async d => {
            await fs.mkdir(`d${d}`);
            for (let f = 0; f < 100; f++) await fs.writeFile(`d${d}/${f}`, "x".repeat(f * 20));
            for (const f of await fs.readdir(`d${d}`))
                assert.equal((await fs.readFile(`d${d}/${f}`)).length, f * 20);
            await fs.rm(`d${d}`, { recursive: true });
        }))'""",
        tools="node",
    ),
    job(
        "javac",
        """javac -d . "$INPUTS"/java/*.java; [ "$(java C1)" = 5 ]""",
        inputs="java",
        tools="javac",
    ),
    job(
        "http",
        f"""{AWAIT}
        node -e 'require("http").createServer((_, r) => r.end("x".repeat(2000))).listen(8000)' &
        await 8000
        ab -q -k -c 8 -n 5000 http://127.0.0.1:8000/ | grep 'Failed requests: *0$' >/dev/null
        kill $!""",
        tools="node ab",
    ),
    job(
        "redis",
        f"""{AWAIT}
        redis-server --save '' >/dev/null & await 6379
        redis-benchmark -t incr -c 20 -n 60000 >/dev/null
        [ "$(redis-cli get counter:__rand_int__)" = 60000 ]; kill $!""",
        tools="redis-server",
    ),
    job(
        "c++",
        """cp "$INPUTS"/c++/* .; make --silent -j2; ./all""",
        inputs="c++",
        tools="g++ make",
    ),
    job(
        "cargo",
        """cp -r "$INPUTS"/rust/* .; [ "$(cargo run --quiet --offline)" = 7 ]""",
        inputs="rust",
        tools="cargo",
    ),
    job(
        "go-build",
        """cp -r "$INPUTS"/go/* .; go build -buildvcs=false; [ "$(./top)" = OK ]""",
        inputs="go",
        tools="go",
    ),
    job(
        "pgbench",
        f"""{AWAIT}
        cd "$(mktemp -d)"; chmod 755 .; tar -xf "$INPUTS/cluster.tar"
        [ "$UID" != 0 ] || as="setpriv --reuid=nobody --regid=nogroup --clear-groups"
        ${{as-}} /usr/lib/postgresql/*/bin/postgres -D data -F -k '' 2>/dev/null & await 5432
        PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
        export PGHOST=127.0.0.1 PGUSER=bench PGDATABASE=postgres
        timeout 20 sh -c "until pg_isready -q; do sleep 0.02; done"
        pgbench -iq 2>/dev/null; pgbench -c 4 -t 400 2>&1 | grep 1600/1600 >/dev/null
        kill -QUIT $!; wait""",
        inputs="cluster.tar",
        tools="pgbench",
    ),
    job(
        "browser",
        """echo '<p id=p></p><script>p.textContent = 6 * 7</script>' >page.html
        chromium --headless --no-sandbox --disable-gpu --dump-dom page.html 2>/dev/null |
            grep '>42<' >/dev/null""",
        tools="chromium",
    ),
]
