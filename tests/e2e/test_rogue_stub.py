"""A guest that takes over its own stub harms only its own process, and leaves nothing behind."""

import re
import subprocess
import threading

from canaries import Canaries
from harness import PICKET, SandboxTest, wait_until
from host import Processes, children_of, status_of

PATIENCE_SECONDS = 40


class RogueStub(SandboxTest):
    platforms = ("systrap",)  # under ptrace a guest has no slot, and makes no host call

    def setUp(self):
        super().setUp()
        Canaries(self)
        self.program("rogue_stub")
        script = 'echo ready; while read -r how; do ./rogue_stub "$how"; done'
        self.sandbox = self.start_script(script)
        self.sentry = Processes(self.sandbox.pid).sentry

    def say(self, line):
        print(line, file=self.sandbox.stdin, flush=True)

    def expect(self, *lines):
        watchdog = threading.Timer(PATIENCE_SECONDS, self.sandbox.kill)
        watchdog.start()
        heard = [self.sandbox.stdout.readline().strip() for _ in lines]
        watchdog.cancel()
        self.assertEqual(heard, list(lines))

    def stub_states(self):
        return "".join(status_of(pid).get("State", "")[:1] for pid in children_of(self.sentry))

    def wait_for_stubs(self, guests):
        """Besides the guests' own and stopped ones, there are only the template and one spare."""
        wait_until(
            lambda: len(self.stub_states().replace("T", "")) == guests + 2, "stubs are reaped"
        )

    def tearDown(self):
        self.wait_for_stubs(1)
        wait_until(lambda: "Z" not in self.stub_states(), "no zombie is left")
        self.sandbox.stdin.close()
        self.assertEqual(self.sandbox.wait(20), 0)
        self.assertEqual(self.sandbox.stderr.read(), "")

    def test_clones_and_files_that_were_not_ordered_are_refused(self):
        self.say("ask")
        self.expect("granted 0", "killed 0 of 1")

    def test_a_fork_inherits_no_descriptor(self):
        self.say("look")
        self.expect("holds 0", "killed 0 of 1")

    def test_a_stub_that_is_kept_at_an_exec_wipes_itself(self):
        self.say("exec")
        self.expect("has a secret", "kept, has none", "killed 0 of 1")

    def test_tampering_ends_at_an_exec_once_rights_have_changed(self):
        for change in ("filter", "unshare", "hiding"):
            self.say(f"exec-after-{change}")
            self.expect("has a secret", "fresh, has none", "killed 0 of 1")

    def test_slots_that_are_used_again_hold_nothing_of_their_last_process(self):
        self.say("leave-secrets")
        self.expect("found 0", "killed 0 of 1")

    def test_slots_that_a_child_may_have_kept_are_not_used_again(self):
        self.say("spy")
        self.expect("saw 0", "killed 0 of 1")

    def test_hidden_children_do_not_pile_up(self):
        self.say("hide")
        self.expect("hidden")
        try:
            self.wait_for_stubs(3)
        finally:
            self.say("")
        self.expect("killed 0 of 1")

    def test_one_that_hides_a_child_and_disobeys_is_killed(self):
        self.say("hide-and-disobey")
        self.expect("killed 1 of 1")

    def test_nonsense_in_the_slot_ends_only_that_process(self):
        self.say("nonsense")
        self.expect("killed 60 of 60")

    def test_one_that_spoils_the_owner_word_is_killed(self):
        self.say("spoil")
        self.expect("killed 1 of 1")

    def test_one_that_stalls_in_an_order_can_be_killed(self):
        self.say("stall")
        self.expect("killed 1 of 1")

    def test_one_that_blocks_the_hosts_signals_can_be_killed(self):
        self.say("stall-with-signals-blocked")
        self.expect("killed 1 of 1")

    def test_an_approval_is_good_for_one_clone(self):
        self.say("replay")
        self.expect("granted 1", "killed 0 of 1")

    def test_a_forged_prefetch_shows_nothing_beyond_the_slot(self):
        self.say("forge")
        self.expect("its own memory", "killed 0 of 1")

    def test_a_forged_log_of_mappings_ends_only_that_process(self):
        self.say("forge-mappings")
        self.expect("killed 8 of 8")

    def test_one_that_keeps_the_lock_on_mappings_can_be_killed(self):
        self.say("stall-with-the-mapping-lock")
        self.expect("killed 1 of 1")

    def test_a_thread_whose_stub_is_slow_to_exit_is_joined(self):
        self.say("exit-slowly")
        self.expect("joined", "killed 0 of 1")

    def test_the_stub_of_a_thread_that_has_ended_is_stopped_and_then_killed(self):
        def is_stopped_after_an_exit():
            self.say("end-threads")
            self.expect("ended")
            return "T" in self.stub_states()

        wait_until(is_stopped_after_an_exit, "a stub is stopped")
        wait_until(lambda: "T" not in self.stub_states(), "it is killed")
        self.say("")
        self.expect("killed 0 of 1")


class Reach(SandboxTest):
    def test_only_the_listed_calls_reach_the_host_in_any_abi(self):
        canaries = Canaries(self)
        listing = subprocess.check_output([PICKET, "filters"], text=True).split("\n\n")[0]
        listed = {f"x86-64 {nr}" for nr in re.findall(r"^ *(\d+) ", listing, re.MULTILINE)}
        aims = (canaries.file, str(canaries.process.pid))
        reached = set(self.output(self.program("stub_reach"), "calls", *aims).splitlines())
        self.assertLessEqual(reached, listed)
        self.assertLessEqual(len(reached | listed), 12)
        # That munmap is among them shows that the program can tell.
        self.assertEqual("x86-64 11" in reached, self.platform == "systrap")


class KeptMappings(SandboxTest):
    platforms = ("systrap",)

    def setUp(self):
        super().setUp()
        Canaries(self)
        self.reach = self.program("stub_reach")

    def test_a_file_that_was_mapped_for_reading_cannot_be_written(self):
        shared = self.make_dir()
        file = self.make_file(shared / "file", "original\n")
        output = self.output(self.reach, "write", file, "/tmp/file", "file", flags=["--rw", shared])
        self.assertEqual(output, "original\n" * 3)
        self.assertEqual(file.read_text(), "original\n")

    def test_a_mapping_that_was_kept_never_shows_a_later_file(self):
        self.assertEqual(self.output(self.reach, "keep"), "0 of them changed\n")
