"""Larger programs doing real work. Each test is skipped if its Debian package is not installed."""

import glob
import os
import shutil
import subprocess
from pathlib import Path

from harness import SandboxTest

# Waits until a command succeeds, as a server does once it is up.
UNTIL = 'until_ok() { for _ in {1..600}; do "$@" &>/dev/null && return; sleep 0.1; done; "$@"; }\n'
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"

RACY_C = """
#include <pthread.h>
#include <stdlib.h>
int shared;
void *bump(void *unused) { shared++; return 0; }
int main(int argc, char **argv) {
    pthread_t a, b;
    pthread_create(&a, 0, bump, 0), pthread_create(&b, 0, bump, 0);
    pthread_join(a, 0), pthread_join(b, 0);
    volatile char *bytes = malloc(4);
    bytes[argc == 2 ? 4 : 0] = 1;
    if (argc < 3) free((char *)bytes);
    bytes = 0;
}
"""

JAVA = """
public class Main {
    public static void main(String[] arguments) throws Exception {
        int caught = 0;
        for (int i = 0; i < 200000; i++)
            try { (i % 1000 == 0 ? null : "x").hashCode(); }
            catch (NullPointerException e) { caught++; }
        System.gc();
        var child = new ProcessBuilder("echo", "child").start();
        System.out.print(caught + " " + new String(child.getInputStream().readAllBytes()));
    }
}
"""

NODE_ON_RINGS = """
const fs = require("fs"), later = fs.promises;
Promise.all(Array.from({ length: 100 }, async (_, i) => {
    await later.writeFile(`${i}.new`, "x".repeat(i * 997));
    await later.rename(`${i}.new`, `${i}`);
    return (await later.readFile(`${i}`)).length + (await later.stat(`${i}`)).size;
})).then(sizes => {
    const info = fd => { try { return fs.readFileSync(`/proc/self/fdinfo/${fd}`) } catch {} };
    const used = fs.readdirSync("/proc/self/fd").some(fd => /SqHead:\\s*[1-9]/.test(info(fd)));
    console.log(sizes.every((size, i) => size == 2 * i * 997), used);
});
"""

NODE = """
const server = require("http").createServer((_, reply) =>
    require("child_process").exec("echo served", (_, output) => reply.end(output)));
server.listen(0, "127.0.0.1", async () => {
    const reply = await fetch(`http://127.0.0.1:${server.address().port}`);
    await require("fs").promises.writeFile("reply", await reply.text());
    process.exit(0);
});
"""

# The spinning goroutines give way only to preemption, which Go does with signals.
GO = """
package main
import ("fmt"; "os/exec"; "runtime"; "time")
func main() {
    for i := 0; i < runtime.NumCPU(); i++ { go func() { for {} }() }
    time.Sleep(20 * time.Millisecond)
    runtime.GC()
    output, _ := exec.Command("echo", "child").Output()
    fmt.Print(string(output))
}
"""

RUST = """
fn main() {
    let threads: Vec<_> = (1..5).map(|n| std::thread::spawn(move || n * n)).collect();
    println!("{}", threads.into_iter().map(|t| t.join().unwrap()).sum::<i32>());
}
"""

JUPYTER = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=100)
client.execute_interactive("print(6 * 7)", timeout=100)
manager.shutdown_kernel(now=True)
"""

SQLITE_WRITER = """
import sqlite3
db = sqlite3.connect("db", timeout=60, isolation_level=None)
for n in range(200):
    db.execute("insert into t values (?)", (n,))
"""

STRESSORS = """
    access brk chmod clock dentry dir dup epoll eventfd fallocate fcntl fifo flock fork futex get
    hdd inotify itimer kill link lockf malloc memfd mmap mprotect mq mremap msg msync open pipe poll
    pthread pty rename seek sem sem-sysv sendfile shm shm-sysv sigfd signal sigq sigsegv sock
    sockpair splice symlink tee timer timerfd udp utime vfork vm wait xattr
"""


class Application(SandboxTest):
    def need_root(self):
        if os.geteuid() != 0:
            self.skipTest("it needs a guest that is root")

    def save(self, name, text):
        self.make_file(self.dir / name, text)


class Languages(Application):
    def test_node(self):
        self.need("node")
        self.save("main.js", NODE)
        self.assertEqual(self.shell("node main.js; cat reply"), "served\n")

    def test_node_with_io_uring(self):
        self.need("node")
        if self.shell("node -p 'process.versions.uv.split(`.`)[1] < 45'") == "true\n":
            self.skipTest("libuv has io_uring from 1.45")
        self.save("main.js", NODE_ON_RINGS)
        self.assertEqual(self.shell("UV_USE_IO_URING=1 node main.js"), "true true\n")

    def test_fio_verifies_what_it_wrote_through_io_uring(self):
        self.need("fio")
        script = """fio --minimal --ioengine=io_uring --size=4m --rw=randrw --bsrange=1k-32k \\
            --iodepth=32 --iodepth_batch=16 --iodepth_batch_complete_max=32 --verify=crc32c \\
            --name=plain --name=threaded --thread --nonvectored=0 \\
            --name=registered --fixedbufs --registerfiles --sqthread_poll=1 | cut -d ';' -f 3,5"""
        self.assertEqual(self.shell(script), "plain;0\nthreaded;0\nregistered;0\n")

    def test_java(self):
        self.need("javac")
        self.save("Main.java", JAVA)
        self.assertEqual(self.output("java", "Main.java"), "200 child\n")

    def test_go(self):
        self.need("go")
        self.save("main.go", GO)
        self.assertEqual(self.shell("CGO_ENABLED=0 go build main.go; ./main"), "child\n")

    def test_rustc(self):
        if not shutil.which("rustc"):
            self.skipTest("rustc is not installed")
        root = subprocess.check_output(["rustc", "--print=sysroot"], text=True).strip()
        self.save("main.rs", RUST)
        script = f"{root}/bin/rustc main.rs; ./main"
        self.assertEqual(self.shell(script, flags=["--ro", root]), "30\n")

    def test_a_jupyter_kernel_runs_a_cell(self):
        if not Path("/usr/lib/python3/dist-packages/ipykernel").exists():
            self.skipTest("python3-ipykernel is not installed")
        self.assertEqual(self.output("python3", "-c", JUPYTER), "42\n")


class Checkers(Application):
    def report(self, compiler_flag, *command):
        self.save("racy.c", RACY_C)
        return self.do("sh", "-c", f'gcc -g {compiler_flag} racy.c && "$@"', "sh", *command)

    def test_address_sanitizer(self):
        self.assertEqual(self.report("-fsanitize=address", "./a.out").returncode, 0)
        overflow = self.report("-fsanitize=address", "./a.out", "overflow")
        self.assertIn("heap-buffer-overflow", overflow.stderr)
        leak = self.report("-fsanitize=address", "./a.out", "leak", "it")
        self.assertIn("4 byte(s) leaked in 1 allocation", leak.stderr)

    def test_thread_sanitizer(self):
        self.assertIn("data race", self.report("-fsanitize=thread", "./a.out").stderr)

    def test_valgrind(self):
        self.need("valgrind")
        report = self.report("", "valgrind", "--quiet", "./a.out", "overflow")
        self.assertIn("Invalid write of size 1", report.stderr)

    def test_stress_ng_verifies_its_work(self):
        self.need("stress-ng")
        each = [word for name in STRESSORS.split() for word in (f"--{name}=1", f"--{name}-ops=20")]
        sizes = ["--vm-bytes=8m", "--mmap-bytes=1m", "--hdd-bytes=4m", "--fallocate-bytes=4m"]
        result = self.do("stress-ng", "--verify", "--timeout=3", *each, *sizes)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("successful run completed", result.stderr)


class Servers(Application):
    def test_postgresql_with_pgbench(self):
        self.need_root()
        found = glob.glob("/usr/lib/postgresql/*/bin/pgbench")
        if not found:
            self.skipTest("postgresql is not installed")
        script = f"""
            cd /tmp; export PATH={Path(found[0]).parent}:$PATH PGHOST=/tmp PGDATABASE=postgres
            {{
                initdb data; pg_ctl -D data -o '-k /tmp' -l log start
                pgbench -i; pgbench -h 127.0.0.1 -c 4 -t 50
            }} >&2
            psql -Atc 'select count(*) from pgbench_history'; pg_ctl -D data stop >&2
        """
        self.assertEqual(self.output(*AS_NOBODY.split(), "bash", "-ec", script), "200\n")

    def test_redis_saves_in_the_background_and_loads_again(self):
        self.need("redis-server")
        script = """
            saved() { redis-cli info | grep -q rdb_bgsave_in_progress:0; }
            redis-server >log & until_ok redis-cli ping
            redis-benchmark -q -t incr -n 2000 -c 10 >log
            redis-cli bgsave; until_ok saved; redis-cli shutdown nosave; wait
            redis-server >log & until_ok sh -c 'redis-cli ping | grep PONG'
            redis-cli get counter:__rand_int__
        """
        self.assertEqual(self.shell(UNTIL + script), "Background saving started\n2000\n")

    def test_nginx_serves_a_file_and_reloads(self):
        self.need("nginx", "curl")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path /tmp;" for kind in kinds)
        server = f"sendfile on; access_log off; server {{ listen 8080; root {self.dir}; }}"
        self.save(
            "conf", f"worker_processes 2; pid /tmp/pid; events {{}} http {{ {temporary} {server} }}"
        )
        script = """
            nginx() { command nginx -e stderr -c "$PWD/conf" "$@"; }
            head -c 3M /dev/urandom >file; nginx
            curl -sS localhost:8080/file | cmp - file; nginx -s reload
            curl -sS -r 0-9 localhost:8080/file | wc -c; nginx -s quit
        """
        self.assertEqual(self.shell(script), "10\n")

    def test_sshd_logs_a_user_in_on_a_terminal(self):
        self.need("sshd")
        self.need_root()
        script = """
            mkdir -p /run/sshd /root; ssh-keygen -qt ed25519 -N '' -f key
            /usr/sbin/sshd -f /dev/null -h "$PWD/key" -o "AuthorizedKeysFile $PWD/key.pub" \\
                -o 'StrictModes no' -o 'PermitRootLogin yes' -E /tmp/log
            until_ok bash -c ': </dev/tcp/127.0.0.1/22'
            ssh -qtt -i key -o StrictHostKeyChecking=no 127.0.0.1 'whoami; tty' || cat /tmp/log
        """
        self.assertRegex(self.shell(UNTIL + script), r"^root\n/dev/pts/\d+\n$")

    def test_sqlite_in_wal_mode_from_two_processes(self):
        self.need("sqlite3")
        self.save("writer.py", SQLITE_WRITER)
        script = """
            sqlite3 db 'pragma journal_mode = wal; create table t (n)'
            python3 writer.py & python3 writer.py; wait $!
            sqlite3 db 'pragma integrity_check; select count(*), sum(n) from t'
        """
        for flags in ([], ["--rw", self.dir]):
            self.assertEqual(self.shell(script, flags=flags), "wal\nok\n400|39800\n")


class Administration(Application):
    def test_dpkg_installs_and_removes_a_package(self):
        self.need_root()
        script = r"""
            mkdir -p p/DEBIAN p/usr/bin /var/log
            printf '%s\n' 'Package: probe' 'Version: 1' 'Architecture: all' 'Maintainer: none' \
                'Description: probe' >p/DEBIAN/control
            printf '#!/bin/sh\necho installed\n' >p/usr/bin/picket-probe; chmod +x p/usr/bin/*
            { dpkg-deb --build p; dpkg -i p.deb; } >&2; picket-probe
            dpkg -r probe >&2; test ! -e /usr/bin/picket-probe
        """
        self.assertEqual(self.shell(script), "installed\n")

    def test_sudo_and_su(self):
        self.need("sudo")
        self.need_root()
        script = f"""
            echo 'nobody ALL=(ALL) NOPASSWD: /usr/bin/id' >/etc/sudoers.d/probe
            {AS_NOBODY} sudo id -u; {AS_NOBODY} sudo -n true || echo refused
            su -s /bin/sh nobody -c 'id -u'
        """
        self.assertEqual(self.shell(script), "0\nrefused\n65534\n")

    def test_rsync_keeps_everything(self):
        self.need("rsync")
        script = """
            cp -a /usr/include/linux from; ln -s nowhere from/link; ln from/fs.h from/twin
            mkfifo from/fifo; chmod 2750 from; rsync -aH --modify-window=-1 from/ /tmp/to
            list() { cd "$1"; find . -printf '%p %y %m %n %T@ %l\\n' | sort; cat ./*.h | cksum; }
            diff <(list from) <(list /tmp/to); rsync -aHi from/ /tmp/to; echo same
        """
        self.assertEqual(self.shell(script), "same\n")

    def test_ps_top_and_lsof_see_a_process(self):
        self.need("lsof")
        script = """
            sleep 100 3>held & until_ok grep -q 'S (sleeping)' /proc/$!/status
            until_ok grep -q sleep /proc/$!/comm
            ps -o ppid=,args= -p $! | xargs; top -bn1 -p $! | awk 'END { print $NF }'
            lsof -w -a -p $! -d 3 -Fn | tail -1
        """
        self.assertEqual(self.shell(UNTIL + script), f"2 sleep 100\nsleep\nn{self.dir}/held\n")
