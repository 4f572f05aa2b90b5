"""Debuggers, process tools and changes of user, which lean on ptrace, /proc and set-id bits."""

import gzip
import os
import re
import unittest

from harness import SandboxTest

PROGRAM = """
#include <pthread.h>
#include <stdio.h>
int total;
int add(int a, int b) { return a + b; }
void *work(void *unused) { total = add(20, 22); return 0; }
int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    pthread_join(thread, 0);
    printf("total %d\\n", total);
}
"""


class Debuggers(SandboxTest):
    def test_gdb_breaks_in_a_thread_calls_a_function_and_steps(self):
        self.need("gdb")
        self.make_file(self.dir / "sum.c", PROGRAM)
        commands = ["tbreak add", "run", "bt 2", "print add(1, 2)", "set var a = 1", "next"]
        commands += ["watch total", "cont", "delete", "cont"]
        script = " ".join(f"-ex '{command}'" for command in commands)
        output = self.shell(f"gcc -g -o sum sum.c -pthread; gdb -nx -batch {script} ./sum")
        self.assertRegex(output, r"Thread 2 .* add \(a=20, b=22\)")
        self.assertRegex(output, r"#1 .* in work ")
        self.assertIn("$1 = 3\n", output)
        self.assertIn("New value = 23\n", output)
        self.assertIn("total 23\n", output)

    def test_gdb_attaches_and_lets_go(self):
        self.need("gdb")
        output = self.shell(
            "mkfifo pipe; cat pipe & exec 3>pipe\n"
            "gdb -nx -batch -p $! -ex 'bt 1'; echo alive >&3; exec 3>&-; wait"
        )
        self.assertRegex(output, r"(?s)#0 .*detached\]\nalive\n")

    def test_strace_follows_children_and_injects_faults(self):
        self.need("strace")
        for mode in ("", "--seccomp-bpf"):
            with self.subTest(mode=mode):
                trace = self.shell(
                    f"strace -f {mode} -o trace -e trace=execve,mkdir -e inject=mkdir:error=EDQUOT"
                    " sh -c 'mkdir made; exit 0'; test ! -e made; cat trace"
                )
                self.assertRegex(trace, r'execve\(".*/mkdir", \["mkdir", "made"\]')
                self.assertRegex(trace, r'mkdir\("made", 0777\) += -1 EDQUOT .*INJECTED')
                self.assertEqual(re.findall(r"exited with (\d)", trace), ["1", "0"])


class ProcessTools(SandboxTest):
    def test_ps_and_top_show_true_figures(self):
        self.need("ps")
        hog = "import os; data = b'x' * (64 << 20); os.system('ps -o rss=,comm= $PPID; top -bn1')"
        ps, *top = self.output("python3", "-c", hog).splitlines()
        self.assertEqual(ps.split()[1], "python3")
        self.assertTrue(64 << 10 < int(ps.split()[0]) < 96 << 10, ps)
        self.assertRegex("\n".join(top), r"Tasks: +4 total")

    def test_every_file_of_proc_and_sys_can_be_read(self):
        # As on Linux: pagemap is huge, some take only writes, the loopback has no speed, and no
        # security module gives labels.
        unreadable = "-name mem -o -name pagemap -o -type f ! -perm -400 -o -path '*/lo/speed'"
        unreadable += " -o -path '*/lo/duplex' -o -path '/proc/[0-9]*' ! -path \"/proc/$$*\""
        unreadable += " -o -name attr"
        self.shell(
            f"find /proc /sys \\( {unreadable} \\) -prune -o -type f ! -path '*/fdinfo/*'"
            " -exec cat {} + >/dev/null"
        )

    def test_the_cpus_are_the_callers(self):
        one = {min(os.sched_getaffinity(0))}
        script = "nproc; grep -c ^processor /proc/cpuinfo; cat /sys/devices/system/cpu/online"
        output = self.shell(script, preexec_fn=lambda: os.sched_setaffinity(0, one))
        self.assertEqual(output, "1\n1\n0\n")

    def test_the_kernel_configuration_is_a_gzip_file(self):
        config = gzip.decompress(self.output("cat", "/proc/config.gz", text=False))
        self.assertIn(b"\nCONFIG_SYSVIPC=y\n", config)


@unittest.skipUnless(os.geteuid() == 0, "adding a user needs root")
class Users(SandboxTest):
    def test_su_drops_root_and_sudo_gives_it_back(self):
        self.need("sudo")
        output = self.shell(
            "useradd guest; echo 'guest ALL=(ALL) NOPASSWD: /usr/bin/id' > /etc/sudoers.d/guest\n"
            "su guest -c 'id -un; sudo id -un; sudo -n true || echo refused;"
            " setpriv --no-new-privs sudo id -un || echo disarmed'"
        )
        self.assertEqual(output, "guest\nroot\nrefused\ndisarmed\n")

    def test_a_user_builds_a_container_from_namespaces(self):
        inside = "hostname inner; uname -n; id -u; echo $$; echo /proc/[0-9]*"
        output = self.shell(
            "setpriv --reuid=9 --regid=9 --clear-groups"
            f" unshare --map-root-user --uts --pid --fork --mount-proc sh -c '{inside}'; uname -n"
        )
        self.assertEqual(output, f"inner\n0\n1\n/proc/1\n{os.uname().nodename}\n")
