"""The cgroups inside a sandbox, beside its own limits and in a snapshot."""

from live import LiveTest


class GuestCgroups(LiveTest):
    platforms = ("systrap",)

    def test_the_sandboxs_limits_cannot_be_raised(self):
        script = """cd /sys/fs/cgroup
            for file in memory.max pids.max cpu.max; do echo max 2>/dev/null >$file && exit 1; done
            cat memory.max pids.max
            echo +pids >cgroup.subtree_control; mkdir a; echo 100 >a/pids.max
            echo 0 >a/cgroup.procs
            for _ in $(seq 30); do sleep 1000 & done"""
        result = self.do("sh", "-c", script, flags=["--user=0", "--memory=1G", "--pids=10"])
        self.assertEqual(result.stdout, "1073741824\n10\n")
        self.assertIn("Cannot fork", result.stderr)

    def test_depth_and_number_are_limited(self):
        script = """cd /sys/fs/cgroup
            mkdir -p $(printf 'a/%.0s' {1..33}) 2>&1 | grep -c temporarily || true
            seq 16384 | xargs mkdir 2>&1 | wc -l || true
            head -1 cgroup.stat"""
        self.assertEqual(self.shell(script, flags=["--user=0"]), "1\n32\nnr_descendants 16384\n")

    def test_a_snapshot_keeps_the_tree_and_who_is_frozen(self):
        self.up("--user=0")
        self.run_in("""cd /sys/fs/cgroup; echo +memory +pids +cpu >cgroup.subtree_control
            mkdir -p a/b gone; chown 7 a/b/cgroup.procs; mkfifo /tmp/go /tmp/back
            echo 1G >a/memory.max; echo 5 >a/pids.max; echo 50000 >a/cpu.max
            sh -c 'echo 0 >a/b/cgroup.procs
                exec unshare -C sh -c "read _; cat /proc/self/cgroup"' \\
                <>/tmp/go 1<>/tmp/back 2>/dev/null 3<gone/cgroup.events &
            while [ /proc/$!/ns/cgroup -ef /proc/$$/ns/cgroup ]; do :; done
            rmdir gone; echo 1 >a/cgroup.freeze
            until grep -q 'frozen 1' a/cgroup.events; do :; done; echo >/tmp/go""")
        look = "cd /sys/fs/cgroup/a; cat *.max *.events b/cgroup.procs; stat -c %u b/cgroup.procs"
        before = self.run_in(look)
        self.succeed("snapshot", "--down", "box", "saved")
        self.up("--user=0", "--from=saved", name="copy")
        self.assertEqual(self.run_in(look, name="copy"), before)
        thaw = "exec </tmp/back; echo 0 >/sys/fs/cgroup/a/cgroup.freeze; head -1"
        self.assertEqual(self.run_in(thaw, name="copy"), "0::/\n")
