"""The OCI runtime's commands, and what a config.json asks for."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys

from harness import wait_until
from host import Processes, is_running, memory_holds
from oci import WAITING, Container, EngineTest, running


class Lifecycle(EngineTest):
    platforms = ("systrap", "ptrace")

    def test_create_start_kill_delete(self):
        container = Container(self, WAITING)
        container.config["annotations"] = {"org.example.key": "value"}
        state = container.create().state
        expected = {"id": container.id, "pid": container.pid, "status": "created"}
        expected |= {"bundle": str(container.bundle), "annotations": {"org.example.key": "value"}}
        self.assertEqual({key: state[key] for key in expected}, expected)
        self.assertEqual((container.bundle / "pid").read_text(), str(container.pid))
        self.assertEqual(container.output, "")

        self.assertEqual(container.start().status, "running")
        wait_until(lambda: container.output == "ready\n", "the container is ready")
        self.assert_refused("running", "start", container.id)
        self.assert_refused("running", "delete", container.id)
        self.assert_refused("already exists", "create", container.save(), container.id)
        self.assertEqual(self.picket("list", "-q").stdout, f"{container.id}\n")

        self.picket("kill", container.id)
        self.assertEqual((container.wait(), container.output), (3, "ready\nterm\n"))
        self.assertEqual((container.status, container.state["pid"]), ("stopped", 0))
        self.assert_refused("container not running", "kill", container.id, "9")
        self.picket("kill", "--all", container.id, "9")
        self.picket("delete", container.id)
        self.assert_nothing_left(container)
        for command in ("state", "kill", "delete", "start"):
            self.assert_refused("does not exist", command, container.id)

    def test_run_carries_stdio_and_the_exit_status_and_cleans_up(self):
        container = Container(self, "cat; echo $$ >&2; exit 42")
        result = container.run(input="text\n", check=False)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (42, "text\n", "1\n"))
        self.assert_nothing_left(container)

    def test_exec_joins_the_container(self):
        container = running(self, f"echo note >/dev/shm/note; {WAITING}")
        script = "cat /dev/shm/note /proc/1/comm; id -u; id -g; pwd; echo $A $HOME; exit 7"
        result = container.exec(script, "-u", "1000:5", "--cwd=/tmp", "-e", "A=b", check=False)
        self.assertEqual(result.stdout, "note\nsh\n1000\n5\n/tmp\nb /home/u\n")
        self.assertEqual(result.returncode, 7)
        self.assertEqual(container.exec("kill -KILL $$", check=False).returncode, 137)
        self.assert_refused("executable file not found in $PATH", "exec", container.id, "nothing")
        self.assertEqual(container.status, "running")

    def test_exec_takes_groups_and_capabilities_even_before_start(self):
        container = Container(self, WAITING)
        container.process |= {"user": {"uid": 0, "gid": 9}, "capabilities": {}}
        script = "id -G; grep CapBnd /proc/self/status"
        result = container.create().exec(script, "-u", "5", "-g", "7", "-c", "CAP_KILL")
        self.assertEqual(result.stdout, "9 7\nCapBnd:\t0000000000000020\n")

    def test_preserved_descriptors_reach_the_process(self):
        def passing(*arguments):
            command = ["sh", "-c", '"$@" 3<in 4>&1', "sh", *self.picket_command(*arguments)]
            return subprocess.check_output(command, cwd=self.dir, text=True, timeout=60)

        self.make_file(self.dir / "in", "text")
        container, other = Container(self, "cat <&3 >&4"), running(self)
        flags = ("--preserve-fds", "2")
        self.assertEqual(passing("run", *flags, container.save(), container.id), "text")
        self.assertEqual(passing("exec", *flags, other.id, *container.process["args"]), "text")
        flags += ("--log", self.dir / "log")
        self.assert_refused("descriptor 3, which is not open", "exec", *flags, other.id, "true")

    def test_run_can_keep_the_state(self):
        container = Container(self, "true")
        self.picket("run", "--keep", container.save(), container.id)
        self.assertEqual(container.status, "stopped")


class StandIns(EngineTest):
    def exec_detached(self, container, *argv):
        process, pid_file = self.dir / "process.json", self.dir / "pid"
        process.write_text(json.dumps(container.process | {"args": argv}))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.picket("exec", "-d", "-p", process, "--pid-file", pid_file, container.id, **quiet)
        return int(pid_file.read_text())

    def test_an_exec_is_signalled_and_killed_through_its_pid(self):
        container = running(self)
        for number, status in ((signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)):
            pid = self.exec_detached(container, "sleep", "987")
            wait_until(lambda: "987" in container.exec("ps").stdout, "it runs")
            os.kill(pid, number)
            self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), status)
            wait_until(lambda: "987" not in container.exec("ps").stdout, "it has gone")

    def test_an_exec_ends_with_its_container(self):
        container = running(self)
        pid = self.exec_detached(container, "sleep", "1000")
        self.picket("kill", container.id, "TERM")
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 137)

    def test_an_init_without_a_handler_ignores_all_but_sigkill(self):
        container = running(self, "echo ready; exec sleep 1000")
        self.picket("kill", container.id, "SIGTERM")
        self.assertEqual(container.exec("echo alive").stdout, "alive\n")
        self.picket("kill", container.id, "KILL")
        self.assertEqual((container.wait(), container.output), (137, "ready\n"))

    def test_kill_all_reaches_every_process(self):
        container = running(self, "sh -c 'echo ready; exec sleep 1000' & wait $!")
        self.picket("kill", "--all", container.id, "USR1")
        self.assertEqual(container.wait(), 128 + signal.SIGUSR1)

    def test_an_engine_that_enters_the_stand_in_finds_the_containers_root(self):
        container = running(self)
        script = "import ctypes, os; assert ctypes.CDLL(None).setns(0, 0) == 0; "
        inside = [sys.executable, "-c", script + "print(*sorted(os.listdir('/')))"]
        with open(f"/proc/{container.pid}/ns/mnt") as namespace:
            listing = subprocess.check_output(inside, stdin=namespace, text=True).split()
        self.assertEqual(listing, sorted(os.listdir(container.root)))

    def test_an_exec_sees_what_the_host_put_in_the_root(self):
        container = running(self)
        container.exec("mkdir /made; ls / /tmp; cat /new /etc/passwd || :")
        files = [container.root / name for name in ("new", "tmp/new", "made/new", "etc/passwd")]
        for file in files:
            file.unlink(missing_ok=True)
            file.write_text("new\n")
        self.assertEqual(container.exec("cat /new /*/new /etc/passwd").stdout, "new\n" * 4)

    def test_a_users_name_is_the_sandboxs_and_never_the_images(self):
        container = Container(self, WAITING).create("--overlay2=root:memory").start().until_ready()
        container.exec("echo u:x:7:8::/:/bin/sh >/etc/passwd")
        self.assertEqual(container.exec("id -u", "-u", "u").stdout, "7\n")
        as_user = ("exec", "-u", "u", container.id, "true")
        container.exec("rm /etc/passwd")
        self.assert_refused("'u' is neither a number nor a name", *as_user)
        container.exec("mkdir /etc/passwd")
        self.assert_refused("cannot read /etc/passwd", *as_user)
        self.assertEqual(container.exec("id -u", "-u", "5:6").stdout, "5\n")

    def test_a_created_container_can_be_killed_or_deleted(self):
        for command in ("kill", "delete"):
            container = Container(self, "echo ran").create()
            self.picket(command, container.id)
            self.assertEqual((container.wait(), container.output), (137, ""))

    def test_state_tells_the_truth_after_any_process_is_killed(self):
        for victim in ("launcher", "sentry", "gofer"):
            with self.subTest(victim):
                container = running(self)
                processes = Processes(container.pid)
                os.kill(getattr(processes, victim), signal.SIGKILL)
                self.assertIn(container.wait(), (137, -signal.SIGKILL))
                self.assertEqual(container.status, "stopped")
                self.picket("delete", container.id)
                self.assert_nothing_left(container)
                self.assertEqual([pid for pid in processes.all if is_running(pid)], [])

    def test_a_terminal_is_sent_to_the_console_socket(self):
        container = Container(self, "test -t 0 && stty size; read -r line; echo got $line")
        container.process |= {"terminal": True, "consoleSize": {"height": 30, "width": 90}}
        self.assert_refused("--console-socket", "create", container.save(), container.id)
        with socket.create_server(str(self.dir / "console"), family=socket.AF_UNIX) as server:
            # With pipes, this returns only if nothing that stays behind holds them.
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            container.create("--console-socket", self.dir / "console", **pipes).start()
            with server.accept()[0] as connection:
                (master,) = socket.recv_fds(connection, 64, 1)[1]
        self.addCleanup(os.close, master)

        def read_until(text):
            seen = b""
            while text not in seen:
                self.assertTrue(select.select([master], [], [], 20)[0], seen)
                seen += os.read(master, 4096)

        read_until(b"30 90\r\n")
        os.write(master, b"typed\n")
        read_until(b"got typed\r\n")
        self.assertEqual(container.wait(), 0)


class Config(EngineTest):
    def test_the_process_gets_what_the_config_says(self):
        script = """id -u; id -G; umask; ulimit -n; ulimit -Hn; hostname; pwd; echo $A $HOME
            grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status"""
        container = Container(self, script)
        container.config["hostname"] = "box"
        container.process["env"] += ["A=first", "A=second"]
        container.process |= {
            "cwd": "/tmp",
            "user": {"uid": 1000, "gid": 2000, "additionalGids": [7], "umask": 0o27},
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}],
            "capabilities": {"bounding": ["CAP_KILL", "CAP_CHOWN"]},
        }
        expected = "1000 2000 7 0027 100 200 box /tmp second /home/u "
        expected += "CapEff: 0000000000000000 CapBnd: 0000000000000021 NoNewPrivs: 1"
        self.assertEqual(container.run().stdout.split(), expected.split())

    def test_an_inherited_limit_on_descriptors_can_be_reached_and_spares_other_processes(self):
        container = Container(self, "").with_python("""
            import os, resource, signal
            reader, writer = os.pipe()
            if not os.fork():
                try:
                    while True:
                        last = os.open(f"/tmp/{os.urandom(8).hex()}", os.O_CREAT | os.O_RDWR)
                except OSError as error:
                    print(error.strerror, last + 1, *resource.getrlimit(resource.RLIMIT_NOFILE))
                    os.write(writer, b"x")
                    signal.pause()
            os.close(writer), os.read(reader, 1)
            os.system("echo alive >/tmp/other; cat /tmp/other")""")
        del container.process["rlimits"]
        command = self.picket_command("run", container.save(), container.id)
        output = subprocess.check_output(["prlimit", "--nofile=1024", *command], text=True)
        self.assertEqual(output, "Too many open files 896 896 896\nalive\n")

    def test_writes_reach_the_root_and_the_volumes(self):
        volume, file = self.make_dir(), self.make_file(self.dir / "file", "")
        container = Container(self, "echo 1 >/made; echo 2 >/new/volume/made; echo 3 >/dev/log")
        container.bind(volume, "/new/volume")
        container.bind(file, "/dev/log")
        container.run()
        written = (container.root / "made", volume / "made", file)
        self.assertEqual([path.read_text() for path in written], ["1\n", "2\n", "3\n"])

    def test_a_file_in_the_root_can_become_set_id(self):
        container = Container(self, "touch /made && chmod 4755 /made")
        container.run()
        self.assertEqual((container.root / "made").stat().st_mode & 0o7777, 0o4755)

    def test_the_sysctls_of_its_namespaces_are_set(self):
        values = {"net.core.somaxconn": "77", "kernel.shmmax": "8192", "fs.mqueue.msg_max": "5"}
        values |= {"kernel.sem": "1\t2\t3\t4", "kernel.domainname": "example.org"}
        container = Container(self, f"sysctl -n {' '.join(values)}")
        container.linux["sysctl"] = values
        self.assertEqual(container.run().stdout.splitlines(), list(values.values()))

    def test_the_seccomp_profile_binds_the_guest_and_its_execs(self):
        def refusal(name, **rest):
            return {"names": [name, "no_such_call"], "action": "SCMP_ACT_ERRNO", **rest}

        by_usr1 = [{"index": 1, "op": "SCMP_CMP_EQ", "value": signal.SIGUSR1}]
        rules = [refusal("mkdir", errnoRet=28), refusal("kill", args=by_usr1), refusal("getppid")]
        container = Container(self, f"mkdir /made 2>&1; {WAITING}")
        container.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}
        container.create().start()
        wait_until(lambda: "ready" in container.output, "the container is ready")
        self.assertIn("No space left on device", container.output)
        result = container.exec("kill -0 1 && echo $PPID; kill -USR1 1", check=False)
        self.assertEqual(result.stdout, f"{2**32 - 1}\n")  # -EPERM, unsigned
        self.assertIn("Operation not permitted", result.stderr)

    def test_the_seccomp_profile_binds_calls_that_are_newer_than_libseccomp(self):
        container = Container(self, "").with_python("""
            import ctypes
            print(ctypes.CDLL(None, use_errno=True).syscall(462, 0, 0, 0), ctypes.get_errno())""")
        rule = {"names": ["mseal"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}
        container.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}
        flags = ["SECCOMP_FILTER_FLAG_TSYNC", "SECCOMP_FILTER_FLAG_SPEC_ALLOW"]
        container.linux["seccomp"]["flags"] = flags
        self.assertEqual(container.run().stdout, "-1 28\n")

    def test_the_log_names_each_label_that_is_not_applied(self):
        container, log = Container(self, "true"), self.dir / "log"
        container.process |= {"apparmorProfile": "a", "selinuxLabel": "b"}
        container.linux["mountLabel"] = "c"
        self.picket("--log", log, "run", container.save(), container.id)
        for name in ("process.apparmorProfile", "process.selinuxLabel", "linux.mountLabel"):
            self.assertIn(f"{name} is not applied", log.read_text())

    def test_the_hosts_pids_and_ipc_become_private_ones_and_the_log_says_so(self):
        container, log = Container(self, "echo $$"), self.dir / "log"
        container.linux["namespaces"] = [{"type": "mount"}, {"type": "network"}]
        flags = ["SECCOMP_FILTER_FLAG_LOG"]
        container.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "flags": flags}
        result = self.picket("--log", log, "run", container.save(), container.id)
        self.assertEqual(result.stdout, "1\n")
        for words in ("host's pid namespace", "host's ipc namespace", "FLAG_LOG is not applied"):
            self.assertIn(words, log.read_text())

    def test_a_sentry_inherits_nothing_of_other_containers(self):
        stranger = Container(self, "true")
        stranger.process["env"].append("SECRET=hunter2")
        stranger.create()
        container = Container(self, "true")
        kept = [it for it in container.linux["namespaces"] if it["type"] != "network"]
        host_network = {"type": "network", "path": f"/proc/{os.getpid()}/ns/net"}
        container.linux["namespaces"] = [*kept, host_network]
        sentry = Processes(container.create("--network=none").pid).sentry
        self.assertTrue(memory_holds(sentry, container.id.encode()))
        self.assertFalse(memory_holds(sentry, b"hunter2"))

    def test_the_stand_in_can_load_nothing_from_the_image(self):
        if os.geteuid() != 0:
            self.skipTest("only root's stand-in enters the container's root")
        container = Container(self, "true")
        container.create()
        inert = os.ST_NOEXEC | os.ST_NOSUID | os.ST_NODEV
        self.assertEqual(os.statvfs(f"/proc/{container.pid}/root/bin").f_flag & inert, inert)

    def test_overlay2_on_a_disk_shows_the_room_of_that_disk(self):
        container = Container(self, "head -c 9M /dev/zero >/big; stat -f -c %a /")
        flag = f"--overlay2=root:dir={self.dir}"
        result = self.picket(flag, "run", container.save(), container.id)
        self.assertAlmostEqual(int(result.stdout), os.statvfs(self.dir).f_bavail, delta=1 << 20)
        self.assertEqual([list(d.iterdir()) for d in self.dir.glob("picket-disk-*")], [[]])

    def test_overlay2_takes_a_size(self):
        container = Container(
            self, "for n in 1 3; do dd if=/dev/zero of=/$n bs=${n}M count=1; echo $?; done"
        )
        for medium in ("memory", f"dir={self.dir}"):
            flag = f"--overlay2=root:{medium},size=2m"
            self.assertEqual(
                self.picket(flag, "run", container.save(), container.id).stdout, "0\n1\n"
            )
        self.assert_refused("a size such as", "--overlay2=root:self,size=", "list")

    def test_overlay2_drops_writes_to_the_root(self):
        container = Container(self, "echo 1 >/made; cat /made")
        result = self.picket("--overlay2=root:memory", "run", container.save(), container.id)
        self.assertEqual(result.stdout, "1\n")
        self.assertFalse((container.root / "made").exists())

    def test_read_only_and_masked_paths(self):
        volume = self.make_dir()
        script = """for path in /made /volume/made /dev/shm/made; do touch $path 2>&1; done
            cat /etc/passwd; ls /bin/hidden"""
        container = Container(self, script)
        (container.root / "bin/hidden/secret").mkdir(parents=True)
        container.bind(volume, "/volume", "ro")
        container.config["root"]["readonly"] = True
        container.linux["readonlyPaths"] = ["/dev/shm", "/absent"]
        container.linux["maskedPaths"] = ["/etc/passwd", "/bin/hidden", "/absent"]
        lines = container.run().stdout.splitlines()
        self.assertEqual([line.split(": ")[-1] for line in lines], ["Read-only file system"] * 3)

    def test_tmpcopyup_fills_a_tmpfs_with_what_it_covers(self):
        script = "cd /run/a; stat -c '%a %u %s %Y' file; cmp link /bin/busybox; ls | wc -l; : >new"
        container = Container(self, script)
        directory = container.root / "run/a"
        directory.mkdir(parents=True)
        shutil.copy("/bin/busybox", directory / "file")
        os.chown(directory / "file", 5, 5)
        os.chmod(directory / "file", 0o4644)
        os.utime(directory / "file", (7, 7))
        for name in ("link", *range(500)):
            (directory / str(name)).symlink_to("file")
        tmpfs = {"destination": "/run", "type": "tmpfs", "options": ["tmpcopyup"]}
        container.config["mounts"].append(tmpfs)
        result = container.run()
        size = os.path.getsize("/bin/busybox")
        self.assertEqual((result.stdout, result.stderr), (f"4644 5 {size} 7\n502\n", ""))
        self.assertFalse((directory / "new").exists())
        tmpfs["options"].append("size=64k")
        self.assert_refused("No space left on device", "run", container.save(), container.id)

    def test_a_mount_point_stays_inside_the_root(self):
        outside, volume = self.make_dir(), self.make_dir()
        self.make_file(volume / "file", "in the volume\n")
        container = Container(self, f"cat {outside}/point/file")
        (container.root / "link").symlink_to(f"../../../..{outside}")
        container.bind(volume, "/link/point")
        self.assertEqual(container.run().stdout, "in the volume\n")
        self.assertEqual(list(outside.iterdir()), [])

    def test_a_bad_config_names_the_field_and_leaves_nothing(self):
        def mount(**entry):
            return {"mounts": [{"destination": "/x", **entry}]}

        def process(**fields):
            return {"process": {"args": ["sh"], "cwd": "/", "env": ["PATH=/bin"], **fields}}

        def linux(**fields):
            return {"linux": container.linux | fields}

        container = Container(self, "true")
        flagged = {"defaultAction": "SCMP_ACT_ALLOW", "flags": ["LOUD"]}
        twice_limited = {"args": ["true"], "cwd": "/", "rlimits": [{"type": "RLIMIT_CORE"}] * 2}
        mistakes = [
            ("ociVersion must be 1.x", {"ociVersion": "2.0"}),
            ("process is missing", {"process": None}),
            ("process.args must be of type array", process(args="sh")),
            ("process.cwd must be an absolute path", process(cwd="x")),
            ("process.user.uid must be from 0", process(user={"uid": -1})),
            ("process.env[0] is not of the form", process(env=["A"])),
            ("cannot enter /etc/passwd", process(cwd="/etc/passwd")),
            ("executable file not found in $PATH", process(args=["absent"])),
            ("permission denied", process(args=["/etc/passwd"])),
            ("root.path is absent", {"root": {"path": "absent"}}),
            ("mounts[0].type is 'nfs'", mount(type="nfs")),
            ("mounts[0].source is /absent", mount(type="bind", source="/absent")),
            ("has 'sync'", mount(type="bind", source="/tmp", options=["mode=755", "sync"])),
            ("'RLIMIT_CORE' for the second time", {"process": twice_limited}),
            ("cannot mount /x", mount(type="tmpfs", options=["bogus=1"])),
            ("linux.devices[0].type is missing", linux(devices=[{"path": "/dev/x"}])),
            ("uidMappings must map the id 0", {"linux": {"namespaces": [{"type": "user"}]}}),
            ("'pid' for the second time", {"linux": {"namespaces": [{"type": "pid"}] * 2}}),
            ("mounts[0] has id maps", mount(type="tmpfs", options=["idmap"])),
            ("sysctl vm.swappiness", linux(sysctl={"vm.swappiness": "1"})),
            ("sysctl net.x.somaxconn", linux(sysctl={"net.x.somaxconn": "1"})),
            ("sysctl net.ipv4.tcp_sack", linux(sysctl={"net.ipv4.tcp_sack": "0"})),
            ("cpuset.cpus to 9999", linux(resources={"cpu": {"cpus": "9999"}})),
            ("flags[0] is 'LOUD'", linux(seccomp=flagged)),
            ("hook /bin/false failed", {"hooks": {"prestart": [{"path": "/bin/false"}]}}),
        ]
        good, log = container.config, self.dir / "log.json"
        for message, change in mistakes:
            with self.subTest(message):
                container.config = good | change
                flags = ("--log", log, "--log-format", "json")
                self.assert_refused(message, *flags, "create", container.save(), container.id)
                last = json.loads(log.read_text().splitlines()[-1])
                self.assertEqual(last["level"], "error")
                self.assertIn(message, last["msg"])
                self.assert_nothing_left(container)

    def test_a_config_as_editors_save_it(self):
        container = Container(self, "echo fine")
        text, file = json.dumps(container.config, indent=1), container.bundle / "config.json"
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(self.picket("run", "-b", container.bundle, container.id).stdout, "fine\n")
        for damaged in (text.encode("utf-16"), text[:100].encode()):
            file.write_bytes(damaged)
            self.assert_refused("not JSON in UTF-8", "run", "-b", container.bundle, container.id)

    def test_features_lists_what_is_supported(self):
        features = json.loads(self.picket("features").stdout)
        self.assertIn("rro", features["mountOptions"])
        self.assertLessEqual({"time", "user"}, set(features["linux"]["namespaces"]))
        self.assertEqual(len(features["hooks"]), 6)
        self.assertEqual(len(features["linux"]["capabilities"]), 41)

    def test_a_full_disk_gives_enospc_and_keeps_what_fitted(self):
        script = """for place in / /volume/; do
            echo kept >${place}small; cat /dev/zero >${place}big; rm ${place}big
            echo more >>${place}small && sync ${place}small; done 2>&1"""
        container, volume = Container(self, script), self.make_dir()
        container.bind(volume, "/volume")
        setting = f"""set -e; cd {container.bundle}; mv rootfs image; mkdir rootfs
            mount -t tmpfs -o size=8m disk rootfs; mount -t tmpfs -o size=1m disk {volume}
            cp -a image/. rootfs; "$@"; cat rootfs/small {volume}/small"""
        run = self.picket_command("run", container.save(), container.id)
        output = subprocess.check_output(
            ["unshare", "-m", "sh", "-c", setting, "sh", *run], text=True
        )
        endings = [line.split(": ")[-1] for line in output.splitlines()]
        self.assertEqual(endings, ["No space left on device"] * 2 + ["kept", "more"] * 2)


class Hooks(EngineTest):
    def hook(self, script, **rest):
        return [{"path": "/bin/sh", "args": ["sh", "-c", script], **rest}]

    def test_hooks_get_the_state_in_order(self):
        record = self.make_file(self.dir / "record", "")
        container = Container(self, "true")
        container.bind(record, str(record))
        kinds = ["prestart", "createRuntime", "createContainer", "startContainer"]
        kinds += ["poststart", "poststop"]
        script = f"(echo $KIND; /bin/cat; echo) >>{record}"
        container.config["hooks"] = {
            kind: self.hook(script, env=[f"KIND={kind}"]) for kind in kinds
        }
        pid = container.create().start().pid
        container.wait()
        self.picket("delete", container.id)
        lines = record.read_text().splitlines()
        self.assertEqual(lines[::2], kinds)
        states = [(state["status"], state["pid"]) for state in map(json.loads, lines[1::2])]
        later = [("created", pid), ("running", pid), ("stopped", 0)]
        self.assertEqual(states, [("creating", pid)] * 3 + later)

    def test_container_hooks_prepare_the_root_from_outside_and_inside(self):
        container = Container(self, "cat /outer /inner")
        container.config["hooks"] = {
            "createContainer": self.hook("readlink /proc/self/ns/net >outer"),
            "startContainer": [{"path": "/bin/busybox", "args": ["sh", "-c", "hostname >/inner"]}],
        }
        network = os.readlink(f"/proc/{container.create().pid}/ns/net")
        self.assertEqual((container.start().wait(), container.output), (0, f"{network}\npicket\n"))

    def test_a_create_container_hook_that_leaves_a_mount_in_the_root_is_refused(self):
        container, elsewhere = Container(self, "true"), self.make_dir()
        mount = "/bin/mount -t tmpfs hook"
        failures = {"it changed the mounts": self.hook(f"{mount} tmp")}
        failures |= {"status 3: why": self.hook("echo why; exit 3")}
        failures |= {"No such file": [{"path": "/absent"}]}
        for message, hook in failures.items():
            container.config["hooks"] = {"createContainer": hook}
            self.assert_refused(message, "create", container.save(), container.id)
            self.assert_nothing_left(container)
        harmless = f"{mount} {elsewhere} && {mount} tmp && /bin/umount tmp"
        container.config["hooks"] = {"createContainer": self.hook(harmless)}
        container.run()
        self.assertFalse(os.path.ismount(container.root / "tmp") or os.path.ismount(elsewhere))

    def test_a_create_container_hook_ends_at_its_timeout(self):
        container = Container(self, "true")
        hook = self.hook("echo $$ >pid; exec /bin/sleep 100", timeout=1)
        container.config["hooks"] = {"createContainer": hook}
        self.assert_refused("timed out", "create", container.save(), container.id)
        status = os.waitpid(int((container.root / "pid").read_text()), 0)[1]
        self.assertEqual(os.waitstatus_to_exitcode(status), -signal.SIGKILL)

    def test_a_failed_start_hook_stops_the_container(self):
        failures = {"status 3: why": self.hook("echo why; exit 3")}
        failures |= {"timed out": self.hook("sleep 100", timeout=1)}
        failures |= {"no such file": [{"path": "/absent"}]}
        for message, hook in failures.items():
            container = Container(self, "echo ran")
            container.config["hooks"] = {"startContainer": hook}
            self.assert_refused(message, "start", container.create().id)
            self.assertEqual((container.wait(), container.output), (137, ""))

    def test_a_start_that_hangs_can_be_deleted(self):
        container = Container(self, "true")
        container.config["hooks"] = {"startContainer": self.hook(">/hanging; sleep 1000")}
        command = self.picket_command("start", container.create().id)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as start:
            wait_until((container.root / "hanging").exists, "the hook runs")
            self.picket("delete", "--force", container.id)
        self.assertEqual(start.returncode, 125)
        self.assert_nothing_left(container)

    def test_a_failed_poststop_hook_does_not_stop_the_rest(self):
        container = Container(self, "true")
        container.config["hooks"] = {"poststop": self.hook("false") + self.hook(f">{self.dir}/ran")}
        container.run()
        self.assertTrue((self.dir / "ran").exists())
