"""What a program learns of its own memory: from a core file, from /proc, and after a snapshot."""

from pathlib import Path

from harness import AsOrdinaryUser, SandboxTest
from host import Processes
from oci import Container, EngineTest
from test_snapshots import SnapshotTest

CRASHER = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
pthread_barrier_t both;
char *note;
void *idle(void *unused) { pthread_barrier_wait(&both); for (;;) pause(); }
void give_up(int reason) { abort(); }
int main(void) {
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&(pthread_t){ 0 }, 0, idle, 0);
    pthread_barrier_wait(&both);
    note = strdup("on the heap");
    give_up(42);
}
"""


class Views(SandboxTest):
    def test_an_idle_sandbox_takes_no_huge_pages(self):
        setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
        if not setting.exists() or "[always]" not in setting.read_text():
            self.skipTest("this host gives none unasked")
        for pid in Processes(self.start_script("echo ready; read").pid).all:
            self.assertRegex(Path(f"/proc/{pid}/smaps_rollup").read_text(), "AnonHugePages: +0 ")

    def test_gdb_reads_the_threads_and_heap_of_a_core(self):
        self.need("gdb", "gcc")
        self.make_file(self.dir / "crash.c", CRASHER)
        output = self.shell(
            """
            [ "$(ulimit -Hc)" = unlimited ] || { echo limited; exit; }
            gcc -g -o crash crash.c -pthread
            (ulimit -c unlimited; ./crash) || true
            gdb -nx -batch -ex 'thread apply all bt' -ex 'print note' crash core
            """
        )
        if output == "limited\n":
            self.skipTest("the hard limit forbids cores")
        for expected in ("signal SIGABRT", "give_up (reason=42)", " idle (", '"on the heap"'):
            self.assertIn(expected, output)

    def test_root_chooses_the_name_of_a_core(self):
        output = self.shell(
            """
            [ "$(ulimit -Hc)" = unlimited ] || { echo limited; exit; }
            ! echo '|/bin/cat' 2>/dev/null >/proc/sys/kernel/core_pattern
            echo '/tmp/%e.%s.%u.%%%z' >/proc/sys/kernel/core_pattern
            ulimit -c unlimited
            sh -c 'echo -n ../x >/proc/self/comm; kill -SEGV $$' || ls -A /tmp
            """,
            flags=["--user", "0"],
        )
        if output == "limited\n":
            self.skipTest("the hard limit forbids cores")
        self.assertIn("..!x.11.0.%", output.split())

    def test_a_nested_proc_does_not_get_around_read_only_settings(self):
        output = self.shell(
            """
            nested() { unshare -Urpf --mount-proc echo mounted 2>/dev/null || echo refused; }
            nested; mount --bind -r /proc/sys /proc/sys; nested
            """,
            flags=["--user", "0"],
        )
        self.assertEqual(output.split(), ["mounted", "refused"])

    def test_root_sees_no_frame_and_no_cache_of_the_hosts_files(self):
        script = """if True:
            import ctypes, mmap, os, struct
            libc = ctypes.CDLL(None, use_errno=True)
            memory = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE); memory[0] = 1
            page = ctypes.addressof(ctypes.c_char.from_buffer(memory)) // 4096
            word, = struct.unpack("Q", os.pread(os.open("/proc/self/pagemap", 0), 8, page * 8))
            print(word >> 63, word % (1 << 55))
            libc.syscall(451, os.open("/usr/bin/env", 0), bytes(16), bytes(40), 0)  # cachestat
            print(os.strerror(ctypes.get_errno()))
            print(int(open("/proc/self/smaps_rollup").read().split("Pss:")[1].split()[0]) > 500)
            """
        self.assertEqual(
            self.output("python3", "-c", script, flags=["--user", "0"]),
            "1 0\nOperation not permitted\nTrue\n",
        )


class ViewsOfAnOrdinaryUser(AsOrdinaryUser, Views):
    platforms = ("systrap",)


class InAContainer(EngineTest):
    platforms = ("systrap",)

    def test_mappings_have_resident_sizes(self):
        container = Container(self, "cat /proc/self/smaps")
        self.assertRegex(container.run().stdout, r"\nPss: +[1-9]")


class Copies(SnapshotTest):
    platforms = ("systrap",)

    def test_names_and_counts_of_faults_are_kept(self):
        self.check_copy(
            """
            import ctypes, mmap, resource
            libc = ctypes.CDLL(None)
            memory = mmap.mmap(-1, 4 << 20, flags=mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_NOHUGEPAGE); memory.madvise(mmap.MADV_DONTDUMP)
            memory.write(bytes([1]) * (1 << 20))
            at = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            libc.prctl(0x53564D41, *map(ctypes.c_long, (0, at, 4 << 20)), b"arena")  # PR_SET_VMA
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            pause()
            print(sum(memory[::4096]), resource.getrusage(resource.RUSAGE_SELF).ru_minflt > before)
            entry = open("/proc/self/smaps").read().split("[anon:arena]")[1]
            print(" dd " in entry.split("VmFlags:")[1].split("\\n")[0])
            """,
            "256 True\nTrue\n",
        )
