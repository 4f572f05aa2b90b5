"""Real programs, unmodified, with their results checked."""

import hashlib
import subprocess

from harness import ROOT, AsOrdinaryUser, SandboxTest

PYTHON_CONCURRENCY = """
import multiprocessing, subprocess, threading

total, lock = 0, threading.Lock()
def count():
    global total
    for _ in range(10000):
        with lock:
            total += 1
threads = [threading.Thread(target=count) for _ in range(8)]

def square(n):
    return n * n

if __name__ == "__main__":
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(total)
    print(subprocess.run(["rev"], input="abc\\n", capture_output=True, text=True).stdout, end="")
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(method, sum(pool.map(square, range(100))))
"""

FIT_A_MODEL = """
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

line = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
print(round(line.coef_[0], 6), round(line.intercept_, 6))
iris = load_iris(return_X_y=True)
print(RandomForestClassifier(n_jobs=2, random_state=0).fit(*iris).score(*iris))
"""


class Programs(SandboxTest):
    def test_echo(self):
        self.assertEqual(self.output("/bin/echo", "hello", "world"), "hello world\n")

    def test_bash_pipeline_with_coreutils(self):
        output = self.shell("seq 100000 | sort -rn | tac | tee numbers | sha256sum; wc -l <numbers")
        digest = hashlib.sha256("".join(f"{n}\n" for n in range(1, 100001)).encode()).hexdigest()
        self.assertEqual(output, f"{digest}  -\n100000\n")

    def test_static_busybox(self):
        linking = subprocess.run(["ldd", "/bin/busybox"], capture_output=True, text=True)
        self.assertIn("not a dynamic executable", linking.stderr)
        script = """mkdir a && seq 5 >a/f && tar -czf a.tgz a && rm -r a && tar -xzf a.tgz &&
            awk '{ sum += $1 } END { print sum }' a/f"""
        self.assertEqual(self.output("/bin/busybox", "sh", "-c", script), "15\n")

    def test_make_and_gcc_build_a_program_that_runs(self):
        for n in range(1, 5):
            self.make_file(self.dir / f"part{n}.c", f"int part{n}(void) {{ return {n * n}; }}\n")
        self.make_file(
            self.dir / "sum.c",
            """#include <stdio.h>
            int part1(void), part2(void), part3(void), part4(void);
            int main(void) { printf("%d\\n", part1() + part2() + part3() + part4()); }""",
        )
        self.make_file(self.dir / "Makefile", "CC=gcc\nsum: sum.o part1.o part2.o part3.o part4.o")
        self.assertEqual(self.shell("make --silent -j2; ./sum; make --question"), "30\n")

    def test_git_commits_and_packs(self):
        output = self.shell("""
            git init -q repo; cd repo
            git config user.name Test; git config user.email test@example.invalid
            for n in 1 2 3; do seq "${n}000" >file; git add file; git commit -qm "commit $n"; done
            git gc -q; git fsck --strict
            git log --format=%s; git show HEAD~2:file | wc -l
            git count-objects -v | grep -E '^(count|in-pack):'
        """)
        self.assertEqual(output, "commit 3\ncommit 2\ncommit 1\n1000\ncount: 0\nin-pack: 9\n")

    def test_python_with_threads_subprocess_and_multiprocessing(self):
        self.make_file(self.dir / "work.py", PYTHON_CONCURRENCY)
        expected = "80000\ncba\nfork 328350\nspawn 328350\nforkserver 328350\n"
        self.assertEqual(self.output("/usr/bin/python3", "work.py"), expected)

    def test_a_script_runs_through_its_interpreter_line(self):
        self.make_file(self.dir / "script", '#!/bin/sh\necho "$0" "$1"\n').chmod(0o755)
        self.assertEqual(self.output("./script", "argument"), "./script argument\n")


class ProgramsWithoutRoot(AsOrdinaryUser, Programs):
    platforms = ("systrap",)


class Packages(SandboxTest):
    def test_pip_installs_scikit_learn_which_fits_a_model(self):
        wheels = subprocess.check_output([ROOT / "scripts/fetch-wheels"], text=True).strip()
        self.make_file(self.dir / "fit.py", FIT_A_MODEL)
        script = f"""/usr/bin/python3 -m venv env
            env/bin/pip install --quiet --no-index --find-links '{wheels}' scikit-learn
            env/bin/python fit.py"""
        self.assertEqual(self.shell(script, flags=["--ro", wheels], timeout=400), "2.0 1.0\n1.0\n")
        self.assertFalse((self.dir / "env").exists())
