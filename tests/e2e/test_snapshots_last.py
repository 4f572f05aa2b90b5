"""Snapshots last: through later builds, and through being saved again and again."""

import glob
import os
import re
import shutil
import subprocess
import tarfile
import unittest
from pathlib import Path

from harness import ENV, PICKET, SandboxTest, wait_until
from hopping import Hopper
from live import LiveTest

STORED = Path(__file__).parent / "stored-snapshots"
TOP = STORED.parents[2]
# Files that a restore opens again by their names, or that refuse a snapshot.
WITHOUT_A_KIND = """
    fs/goferfs/descriptors.c fs/goferfs/directory.c fs/index/contents.c fs/index/indexfs.c
    fs/index/union.c fs/overlay/copy_up.c fs/overlay/listing.c fs/tmpfs/directory.c
    fs/fuse/connection.c fs/fuse/file.c fs/overlayfs/file.c fs/overlayfs/listing.c
    sentry/cgroup/fs.c sentry/mm/secret.c sentry/published/view.c
    sentry/ipc/mqueue.c sentry/ipc/mqueue_directory.c sentry/proc/entry.c
    sentry/proc/memory.c sentry/tty/devpts.c
"""


class Sources(unittest.TestCase):
    platforms = ("systrap",)

    def test_each_kind_of_file_says_how_it_is_saved(self):
        silent = {
            str(path.relative_to(TOP))
            for folder in ("fs", "net", "sentry")
            for path in (TOP / folder).rglob("*.c")
            for ops in re.findall(r"(?s)struct file_ops \w+ = \{.*?\};", path.read_text())
            if ".saved_as" not in ops
        }
        self.assertEqual(silent - set(WITHOUT_A_KIND.split()), set())


class Stored(LiveTest):
    def setUp(self):
        super().setUp()
        self.flags = ["--quiet", f"--rootfs={self.dir}/root", "--user=0"]

    def store(self, version):
        """For PICKET_STORE_SNAPSHOT=VERSION, before the format moves on to the next."""
        (self.dir / "root").mkdir()
        program = self.dir / "root/program"
        build = ["cc", "-Os", "-s", "-static", "-nostdlib", "-fno-stack-protector", "-estart"]
        subprocess.run([*build, "-mstackrealign", STORED / "program.c", "-o", program], check=True)
        os.utime(program, (0, 0))
        argv = self.argv("do", "--name=box", *self.flags, "/program")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, cwd="/", env=ENV, **pipes) as process:
            process.stdout.readline()
            self.succeed("snapshot", "--down", "box", "saved")
        pack = ["tar", "--remove-files", "-czf", STORED / f"{version}.tar.gz", "root", "saved"]
        subprocess.run(pack, cwd=self.dir, check=True)

    def test_each_version_opens_in_this_build(self):
        if os.environ.get("PICKET_STORE_SNAPSHOT") and self.platform == "systrap":
            self.store(os.environ["PICKET_STORE_SNAPSHOT"])
        archives = sorted(STORED.glob("*.tar.gz"))
        self.assertTrue(archives)
        for stored in archives:
            with self.subTest(stored.name):
                self.restore(stored)

    def restore(self, stored):
        for name in ("root", "saved"):
            shutil.rmtree(self.dir / name, ignore_errors=True)
        with tarfile.open(stored) as archive:
            archive.extractall(self.dir)
        words = ["do", f"--platform={self.platform}", *self.flags, f"--from={self.dir}/saved"]
        result = self.picket(*words, input="input ", cwd="/")
        if "made on a CPU" in result.stderr:
            self.skipTest(result.stderr.strip())
        self.assertEqual((result.returncode, result.stdout), (7, "input pipe file "), result.stderr)


NODE = """
const fs = require("fs"), crypto = require("crypto");
(async function work() {
    const kept = new Map();
    for (let i = 0; !fs.existsSync(process.argv[1]); i++) {
        const bytes = crypto.randomBytes(5000);
        await fs.promises.writeFile(`/tmp/${i % 50}`, bytes);
        kept.set(i % 50, bytes.toString("hex"));
        for (const [name, hex] of kept)
            if (fs.readFileSync(`/tmp/${name}`, "hex") != hex) process.exit(1);
        await new Promise(done => setTimeout(done, 1));
        if (!i) console.log("working");
    }
})();
"""
JAVA = """
class Work {
    public static void main(String[] words) {
        System.out.println("working");
        while (!new java.io.File(words[0]).exists())
            if (java.util.stream.IntStream.range(0, 50000).parallel().mapToObj(Integer::toString)
                    .mapToLong(Long::parseLong).sum() != 1249975000L)
                System.exit(1);
    }
}
"""
BUILD = """
for name in a b c; do echo "int $name(void) { return 1; }" > $name.c; done
echo 'int a(void), b(void), c(void); int main(void) { return a() + b() + c() - 3; }' > sum.c
echo 'sum: sum.o a.o b.o c.o' > Makefile
echo working
until [ -e "$0" ]; do make -sBj4; ./sum; done
"""
POSTGRESQL = """
export PGHOST=/tmp PGDATABASE=postgres; cd /tmp
initdb -NA trust data >/dev/null
pg_ctl -D data -o '-k /tmp -c shared_buffers=8MB' -l log start >/dev/null
pgbench -iq 2>/dev/null
pgbench -nc2 -T1000 -h 127.0.0.1 >/dev/null & clients=$!
pgbench -nc2 -T1000 >/dev/null & clients="$clients $!"
connected="select count(*) from pg_stat_activity where application_name = 'pgbench'"
until [ "$(psql -Atc "$connected")" = 4 ]; do sleep 0.05; done
echo working
until [ -e "$0" ]; do sleep 0.05; done
for client in $clients; do kill -ALRM $client; wait $client; done
sums='(select coalesce(sum(delta), 0) from pgbench_history) = sum(abalance) from pgbench_accounts'
[ "$(psql -Atc "select $sums")" = t ] && ! grep -E 'ERROR|FATAL|PANIC' log
"""
GO = """
package main
import ("bytes"; "crypto/rand"; "io"; "net"; "net/http"; "os")
func check(err error) { if err != nil { panic(err) } }
func main() {
    listener, err := net.Listen("tcp", "127.0.0.1:7000"); check(err)
    go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
        body, err := io.ReadAll(r.Body); check(err); w.Write(body)
    }))
    answered := make(chan bool)
    for i := 0; i < 4; i++ {
        go func(closes bool) {
            client := http.Client{Transport: &http.Transport{DisableKeepAlives: closes}}
            for sent := make([]byte, 300000); ; answered <- true {
                rand.Read(sent)
                answer, err := client.Post("http://127.0.0.1:7000", "", bytes.NewReader(sent))
                check(err)
                got, err := io.ReadAll(answer.Body); check(err)
                if !bytes.Equal(got, sent) { panic("it differs") }
            }
        }(i%2 == 0)
    }
    <-answered; println("working")
    for _, err := os.Stat(os.Args[1]); err != nil; _, err = os.Stat(os.Args[1]) { <-answered }
    for i := 0; i < 20; i++ { <-answered }
}
"""
JUPYTER = """
import os, sys
os.environ |= {"HOME": "/tmp", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=100)
client.execute_interactive("count = 0")
count = 0
while count < 2 or not os.path.exists(sys.argv[1]):
    reply = client.execute_interactive("count += 1", user_expressions={"count": "count"})
    count += 1
    assert reply["content"]["user_expressions"]["count"]["data"]["text/plain"] == str(count)
    if count == 1:
        print("working", flush=True)
client.stop_channels()
manager.shutdown_kernel(now=True)
os._exit(0)  # before a destructor of jupyter_client complains
"""


class TenSaves(SandboxTest):
    """Each program checks its own work, until the file that it is given exists."""

    platforms = ("systrap",)

    def survive(self, *argv, flags=()):
        self.need(argv[0])
        shared = self.make_dir()
        log = self.enterContext(open(shared / "log", "a"))
        flags = [f"--platform={self.platform}", f"--ro={shared}", *flags]
        options = {"cwd": self.dir, "env": ENV, "stdin": subprocess.DEVNULL}
        argv = [*argv, shared / "stop"]
        hopper = Hopper([PICKET], flags, argv, stdout=log, stderr=log, **options)
        self.addCleanup(hopper.close)
        wait_until((shared / "log").read_text, "it starts", timeout=100)

        def has_hopped():
            self.assertIsNone(hopper.process.poll(), (shared / "log").read_text())
            self.assertEqual(hopper.refusals, {})
            return hopper.hop() and hopper.hops == 10

        wait_until(has_hopped, "it is restored ten times", timeout=100)
        (shared / "stop").touch()
        self.assertEqual(hopper.process.wait(60), 0)
        self.assertEqual((shared / "log").read_text(), "working\n")

    def test_node(self):
        self.survive("node", "-e", NODE)

    def test_java(self):
        self.need("javac")
        subprocess.run(["javac", self.make_file(self.dir / "Work.java", JAVA)], check=True)
        self.survive("java", "-Xmx64m", "Work")

    def test_a_parallel_build(self):
        self.need("make", "cc")
        self.survive("sh", "-ec", BUILD)

    def test_postgresql_under_pgbench(self):
        found = glob.glob("/usr/lib/postgresql/*/bin/initdb")
        if not found:
            self.skipTest("postgresql is not installed")
        script = f"PATH={Path(found[0]).parent}:$PATH" + POSTGRESQL
        self.survive("sh", "-ec", script, flags=["--user=65534"] if os.getuid() == 0 else [])

    def test_a_go_server(self):
        self.need("go")
        build = ["go", "build", self.make_file(self.dir / "server.go", GO)]
        env = ENV | {"CGO_ENABLED": "0", "GOCACHE": self.make_dir()}
        subprocess.run(build, cwd=self.dir, env=env, check=True)
        self.survive(self.dir / "server")

    def test_a_jupyter_kernel(self):
        if subprocess.run(
            ["python3", "-c", "import ipykernel"], env=ENV, capture_output=True
        ).returncode:
            self.skipTest("ipykernel is not installed")
        self.survive("python3", "-c", JUPYTER)
