"""--state."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import AsOrdinaryUser, SandboxTest

HOME = ["--env", "HOME=/home/someone"]
DESCRIBE = """find . ~ -mindepth 1 -printf '%p %y %m %U %n %l %T@ ' -type f -printf '%s %b' \
    -o -true -printf '' , -printf '\\n' | sort
    find . ~ -type f -size -9M -exec md5sum {} + | sort"""

# Makes each change with one call, and says so. With `show`, prints the tree after each.
STEPS = """
import os, sys
def show():
    print([(path, os.lstat(path).st_mode, os.lstat(path).st_nlink,
            os.path.isfile(path) and open(path).read(),
            [os.getxattr(path, name)[:1] for name in os.listxattr(path)])
           for path in sorted(f"{d}/{n}" for d, ds, fs in os.walk(".") for n in ds + fs)],
          flush=True)
steps = '''f = os.open("new", os.O_WRONLY | os.O_CREAT)
os.write(f, b"one")
os.fsync(f)
os.close(f)
f = os.open("old", os.O_WRONLY)
os.write(f, b"N")
os.rename("new", "dir/inner")
os.rename("dir", "moved")
os.setxattr("old", "user.a", b"1" * 64000)
os.setxattr("old", "user.a", b"2" * 64000)
os.setxattr("old", "user.a", b"3" * 64000)
os.truncate("moved/inner", 2)
os.unlink("old")
os.close(f)'''.splitlines()
if sys.argv[1] != "run": show()
if sys.argv[1] == "look": sys.exit()
if sys.argv[1] == "run": print("ready", flush=True); input()
for step in steps:
    exec(step)
    show() if sys.argv[1] == "show" else print(flush=True)
"""


class WithState(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        self.state = self.make_dir() / "state"
        self.files = self.state / "picket-state"
        self.flags = [*HOME, f"--state={self.state}"]

    def kept(self, script, *flags, **options):
        return self.shell(script, flags=[*self.flags, *flags], **options)

    def on_host(self, script):
        self.shell(script, flags=["--rw", "."])

    def refusal(self, *flags):
        result = self.do("true", flags=[*self.flags, *flags])
        self.assertEqual(result.returncode, 125, result.stderr)
        return result.stderr

    def log(self):
        return max((self.files / name for name in "01"), key=lambda path: path.stat().st_size)


class Keeping(WithState):
    def setUp(self):
        super().setUp()
        self.on_host("""mkdir -p old/deep moved/deep remade; ln -s same link
            for f in same changed gone mode old/deep/a moved/deep/b remade/c
            do echo $f >$f; done""")

    def test_each_run_starts_as_the_last_one_ended(self):
        scripts = (
            """echo more >>changed; rm -r gone old remade; mkdir remade; chmod 600 mode
            mv moved ~/far; mv link other; seq 99999 >big; ln big hard; mkfifo pipe; ln -s big sym
            truncate -s 1G sparse; : >empty; touch -d '2001-02-03 04:05:06.789' same big""",
            "mv remade old; echo x >old/x; rm big; echo y >>hard; : >changed; mv same mode",
            "rm -r ./* ~/*",
        )
        for script in scripts:
            seen = self.kept(f"{script}\n{DESCRIBE}")
            self.assertEqual(self.kept(DESCRIBE), seen, script)
        self.assertEqual(sorted(path.name for path in self.files.iterdir()), ["0", "1"])
        self.assertEqual((self.dir / "changed").read_text(), "changed\n")

    def test_programs_mappings_attributes_and_inode_numbers_are_kept(self):
        made = self.kept("""mv moved there; cp /bin/echo .; echo x >/tmp/dropped; stat -c %i echo
            python3 -c 'import mmap, os
f = os.open("m", os.O_RDWR | os.O_CREAT); os.ftruncate(f, 3); mmap.mmap(f, 0)[:] = b"map"
os.setxattr("there", "user.k", b"v")'""")
        script = """stat -c %i echo; ./echo $(cat m there/deep/b; ls /tmp/dropped moved 2>&-)
            python3 -c 'import os; print(os.getxattr("there", "user.k"))'"""
        self.assertEqual(self.kept(script), f"{made}mapmoved/deep/b\nb'v'\n")

    def test_what_was_written_outlasts_the_hosts_file(self):
        self.kept("echo more >>old/deep/a; echo new >old/deep/n; chmod 600 mode; rm moved/deep/b")
        self.on_host("mv old away; rm mode; echo host >same; echo host >moved/deep/h")
        seen = self.kept("cat old/deep/* same; ls moved/deep; test ! -e mode; echo z >old/z")
        self.assertEqual(seen, "old/deep/a\nmore\nnew\nhost\nh\n")
        self.on_host("mv away old; touch old/back")
        self.assertEqual(self.kept("ls old; tail -1 old/deep/a"), "back\ndeep\nz\nmore\n")

    def test_so_does_what_was_written_while_the_host_took_its_directory(self):
        script = """cd old/deep; echo 1 >>a; echo 2 >b; exec 3>>../../changed; echo ready; read -r
            sleep .1; stat . >/dev/null; echo 3 >&3; echo 4 >c; chmod 750 ."""
        picket = self.start_script(script, flags=self.flags)
        shutil.rmtree(self.dir / "old")
        (self.dir / "changed").unlink()
        self.assertEqual(picket.communicate("\n", timeout=60), ("", ""))
        self.assertEqual(self.kept("cat old/deep/*; test ! -e changed"), "old/deep/a\n1\n2\n4\n")

    def test_a_run_from_elsewhere_leaves_this_directorys_changes_alone(self):
        self.kept("echo here >f; echo home >~/f")
        churn = (
            "cat ~/f; python3 -c 'import os\nfor _ in range(3000): os.utime(os.getenv(\"HOME\"))'"
        )
        self.assertEqual(self.kept(churn, "--disk=1M", cwd=self.make_dir()), "home\n")
        self.assertLess(self.log().stat().st_size, 200_000)
        self.assertEqual(self.kept("cat f"), "here\n")

    def test_the_limit_counts_earlier_runs_and_a_full_disk_can_be_emptied(self):
        self.kept("head -c 3M /dev/zero >first", "--disk=4M")
        script = "yes >second || du -m second; for i in {1..9999}; do : >$i || break; done"
        self.assertEqual(self.kept(script, "--disk=4M"), "1\tsecond\n")
        self.kept("rm first [0-9]*; head -c 2M /dev/zero >third", "--disk=4M")

    def test_changes_to_a_layer_and_to_a_single_file_are_kept(self):
        layer, single = self.state.parent / "layer", self.state.parent / "single"
        self.shell("mkdir ~/d; echo a >~/d/a; echo b >~/d/b", flags=[*HOME, f"--keep={layer}"])
        self.flags += [f"--layer={layer}", f"--cow={self.make_file(single, 'one')}"]
        self.kept(f"echo more >>~/d/a; mv ~/d ~/e; echo two >>{single}")
        self.assertEqual(self.kept(f"ls ~; cat ~/e/* {single}"), "e\na\nmore\nb\nonetwo\n")
        self.assertEqual(single.read_text(), "one")

    def test_a_report_has_only_its_own_runs_changes(self):
        self.kept("echo 1 >a; echo 1 >b; echo 1 >>changed")
        self.kept("echo 2 >>b", f"--report={self.state.parent}/report")
        report = json.loads((self.state.parent / "report").read_text())
        self.assertEqual(report["files"]["sandbox"], {f"{self.dir}/b": "written"})

    def test_one_sandbox_at_a_time_and_a_kill_loses_nothing(self):
        script = "exec 3>open 4>gone; echo one >&3; echo two >&4; rm gone; echo ready; read -r"
        picket = self.start_script(script, flags=self.flags)
        self.assertIn("another sandbox is using it", self.refusal())
        picket.kill()
        picket.wait()
        self.assertEqual(self.kept("stat -c %s open; cat open; test ! -e gone"), "4\none\n")
        self.assertEqual(len(list(self.files.iterdir())), 3)

    def test_the_program_cannot_reach_the_directory(self):
        self.flags[-1] = "--state=state"
        script = "echo x >f; ls state/picket-state; cat state/hidden-v1; ! mv state away"
        self.assertEqual(self.kept(script, "--rw=."), "")


class KeepingAsUser(AsOrdinaryUser, Keeping):
    pass


class Damage(WithState):
    def test_a_directory_with_other_files_is_refused(self):
        self.state.mkdir()
        (self.state / "precious").touch()
        self.assertIn("holds other files", self.refusal())

    def test_damage_and_another_version_are_named_and_change_nothing(self):
        self.kept("echo x >a; echo y >b")
        log = self.log()
        whole = log.read_bytes()
        for at, message in (
            (0, "damaged"),
            (8, "another version"),
            (41, "damaged"),
            (70, "damaged"),
        ):
            damaged = whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]
            log.write_bytes(damaged)
            self.assertIn(message, self.refusal())
            self.assertEqual(log.read_bytes(), damaged)

    def test_an_unfinished_batch_is_dropped(self):
        self.kept("mkdir a; mv a b")
        log = self.log()
        whole = log.read_bytes()
        for torn in (whole[:-1], whole[:-200], whole[:-9] + bytes(5000)):
            log.write_bytes(torn)
            self.assertEqual(self.kept("ls"), "a\n")

    def test_a_link_in_it_leads_to_no_other_file(self):
        self.kept("echo x >f")
        (data,) = (path for path in self.files.iterdir() if path.name not in ("0", "1"))
        victim = self.make_file(self.state.parent / "victim", "secret")
        for link in (os.symlink, os.link):
            data.unlink()
            link(victim, data)
            result = self.do("sh", "-c", "cat f; echo changed >f", flags=self.flags)
            self.assertEqual((result.stdout, victim.read_text()), ("", "secret"))


class Sweep(WithState):
    def steps(self, mode):
        return ("python3", "-ISc", STEPS, mode)

    def run_until(self, call, count):
        """Has the Sentry killed as it makes that host call. Gives the steps that were done."""
        picket = self.start(*self.steps("run"), flags=self.flags)
        self.assertEqual(picket.stdout.readline(), "ready\n")
        children = Path(f"/proc/{picket.pid}/task/{picket.pid}/children").read_text().split()
        (sentry,) = (pid for pid in children if "sentry" in Path(f"/proc/{pid}/comm").read_text())
        inject = f"--inject={call}:signal=KILL:when={count}"
        strace = ["strace", "-f", "-o/dev/null", f"--trace={call}", inject, "-p", sentry]
        with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
            self.assertIn("attached", tracer.stderr.readline())
            return picket.communicate("\n", timeout=60)[0].count("\n")

    def test_a_kill_at_any_step_leaves_the_state_before_or_after_it(self):
        self.need("strace")
        if os.geteuid() != 0:
            self.skipTest("only root can trace the Sentry")
        self.on_host("mkdir dir; echo old >old; echo inner >dir/inner")
        self.flags.append("--disk=1M")  # so that the log is compacted on the way
        trees = self.output(*self.steps("show"), flags=self.flags).splitlines()
        self.assertEqual(self.log().name, "0")
        for call in ("pwritev2", "ftruncate", "fsync"):
            for count in itertools.count(1):
                shutil.rmtree(self.state)
                done = self.run_until(call, count)
                seen = self.output(*self.steps("look"), flags=self.flags).strip()
                self.assertIn(seen, trees[done : done + 2], (call, count))
                if done == len(trees) - 1:
                    break
            self.assertGreater(count, 2)
