"""Real programs that mount: libfuse filesystems, mount(8) and ip, and snapshots of their mounts."""

from harness import AsOrdinaryUser, SandboxTest
from test_snapshots import SnapshotTest

ROOT = ["--user=0"]


class Programs(SandboxTest):
    platforms = ("systrap",)

    def test_ip_names_a_network_namespace_without_privilege(self):
        self.need("ip", "unshare")
        script = "mount -t tmpfs none /run; ip netns add inner; ip netns list"
        self.assertEqual(self.output("unshare", "-Urnm", "sh", "-ec", script), "inner\n")

    def test_bindfs_mirrors_a_directory(self):
        self.need("bindfs")
        script = """
            cd /tmp; mkdir real seen; bindfs real seen; cd seen
            seq 200000 > long; echo end >> long; cp /bin/echo program; mkdir -p d/e; mkfifo fifo
            ln long d/hard; ln -s ../long d/soft; mv program d/e; chmod 640 long; touch $(seq 300)
            touch -d @1000 d/hard; truncate -s 3 7; d/e/program ran; rm 1??; rmdir d || echo kept
            survey() { find . -printf '%p %M %n %s %l\n' | sort; cksum long d/soft; }
            cmp <(survey) <(cd ../real; survey); stat -c %Y d/hard; ls | wc -l
            cd ..; umount seen; ls seen
        """
        self.assertEqual(self.shell(script, flags=ROOT), "ran\nkept\n1000\n203\n")

    def test_fuse_overlayfs_serves_a_user_namespace(self):
        self.need("fuse-overlayfs", "unshare")
        script = """
            cd /tmp; mkdir lower upper work merged; echo low > lower/a; touch lower/b
            fuse-overlayfs -o lowerdir=lower,upperdir=upper,workdir=work merged
            echo high >> merged/a; rm merged/b; ls merged; cat merged/a lower/a; umount merged
        """
        self.assertEqual(self.output("unshare", "-Urm", "sh", "-ec", script), "a\nlow\nhigh\nlow\n")

    def test_an_overlay_keeps_its_upper_layer_on_a_writable_path(self):
        self.make_file(self.dir / "file", "")
        flags = [*ROOT, "--rw=."]
        mount = "mount -t overlay none merged -o lowerdir=lower,upperdir=upper,workdir=work"
        first = f"""
            mkdir -p lower/d upper work merged; touch lower/d/old lower/gone; {mount}
            rm -r merged/d merged/gone; mkdir merged/d; touch merged/d/new
        """
        self.shell(first, flags=flags)
        self.assertTrue((self.dir / "upper/gone").is_file())
        self.assertEqual(
            self.shell(f"{mount}; find merged", flags=flags), "merged\nmerged/d\nmerged/d/new\n"
        )


class ProgramsOfAnOrdinaryUser(AsOrdinaryUser, Programs):
    pass


class Snapshots(SnapshotTest):
    platforms = ("systrap",)

    def test_a_copy_keeps_peer_groups_and_overlays(self):
        self.up_again(*ROOT)
        self.run_in(
            """
            cd /tmp; mkdir a peer slave lower upper work merged; mount --make-rshared /
            mount -t tmpfs none a; mount --bind a peer; mount --bind --make-slave a slave
            echo low | tee lower/kept lower/changed lower/gone > lower/open
            mount -t overlay none merged -o lowerdir=lower,upperdir=upper,workdir=work
            echo high >> merged/changed; rm merged/gone
            exec 3< merged/open; rm merged/open; sleep 1000 < /dev/null > /dev/null 2>&1 &
            """
        )
        self.copy()
        survey = """
            cd /tmp; cut -d ' ' -f 1,2,4- /proc/self/mountinfo; ls -i merged
            cat merged/* /proc/$(pgrep -xn sleep)/fd/3
            mkdir peer/x; mount -t tmpfs none peer/x; grep -c /x /proc/self/mountinfo
        """
        seen = self.run_in(survey, name="copy")
        self.assertEqual(seen, self.run_in(survey))
        self.assertTrue(seen.endswith("low\nhigh\nlow\nlow\n3\n"), seen)

    def test_fuse_is_refused_by_name(self):
        self.need("bindfs")
        self.up_again(*ROOT)
        self.run_in("mkdir /tmp/a /tmp/b; bindfs /tmp/a /tmp/b")
        self.assertRegex(self.refused("snapshot", "box", self.store / "saved"), "FUSE|/dev/fuse")
