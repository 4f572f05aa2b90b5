"""A guest that takes over its own stub harms only its own process, and leaves nothing behind."""

from harness import SandboxTest, wait_until
from host import Processes, children_of, status_of


class RogueStub(SandboxTest):
    platforms = ("systrap",)  # under ptrace a guest has no slot, and makes no host call

    def setUp(self):
        super().setUp()
        self.program("rogue_stub")
        script = 'echo ready; while read -r how; do ./rogue_stub "$how"; done'
        self.sandbox = self.start_script(script)
        self.sentry = Processes(self.sandbox.pid).sentry

    def say(self, line):
        print(line, file=self.sandbox.stdin, flush=True)

    def expect(self, *lines):
        for line in lines:
            self.assertEqual(self.sandbox.stdout.readline().strip(), line)

    def wait_for_stubs(self, guests):
        """Besides the guests' own, there are only the template and one spare."""
        wait_until(lambda: len(children_of(self.sentry)) == guests + 2, "stubs are reaped")

    def tearDown(self):
        self.wait_for_stubs(1)
        self.assertNotIn("Z", [status_of(pid)["State"][0] for pid in children_of(self.sentry)])
        self.sandbox.stdin.close()
        self.assertEqual(self.sandbox.wait(20), 0)
        self.assertEqual(self.sandbox.stderr.read(), "")

    def test_clones_and_files_that_were_not_ordered_are_refused(self):
        self.say("ask")
        self.expect("granted 0", "killed 0 of 1")

    def test_a_fork_inherits_no_descriptor(self):
        self.say("look")
        self.expect("holds 0", "killed 0 of 1")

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

    def test_one_that_stalls_in_an_order_can_be_killed(self):
        self.say("stall")
        self.expect("killed 1 of 1")

    def test_a_thread_whose_stub_is_slow_to_exit_is_joined(self):
        self.say("exit-slowly")
        self.expect("joined", "killed 0 of 1")
