"""What fits under a memory limit on Linux fits here, and one hoard leaves room for the rest."""

from pathlib import Path

from harness import AsOrdinaryUser, SandboxTest
from oci import Container, EngineTest

SOURCE = Path(__file__).with_name("short_of_memory.py").read_text()
MEBIBYTES = 64
HOARDS = ("file-data", "mapped-file-data", "tmpfs-names", "messages")
HOARDS += ("pipes", "unix-sockets", "connections", "datagrams")
STREAMS = ("pipe", "unix", "packets", "tcp")


class Cases:
    platforms = ("systrap",)

    def check_each(self, function, arguments):
        for argument in arguments:
            with self.subTest(argument):
                self.check(function, argument)

    def test_the_rest_works_beside_any_hoard(self):
        self.check_each("the_rest_works_beside", HOARDS)

    def test_no_stream_waits_for_the_reader_of_another(self):
        self.check_each("streams_are_read_one_at_a_time", STREAMS)

    def test_a_stalled_sender_wakes_when_memory_returns(self):
        self.check_each("a_stalled_sender_wakes_when_memory_returns", STREAMS)
        self.check("a_message_waits_for_memory")

    def test_mapping_a_written_file_needs_no_second_copy(self):
        self.check_each("a_written_file_is_mapped", ("forwards", "backwards"))
        self.check("a_written_program_runs")

    def test_the_program_gets_what_the_sentry_no_longer_holds(self):
        hoards = ("file-data", "tmpfs-names", "connections")
        self.check_each("the_program_gets_what_was_given_back", hoards)
        self.check("drained_pipes_hold_nothing")

    def test_gaps_left_by_small_files_count(self):
        self.check("gaps_left_by_small_files_count")

    def test_cached_names_leave_room(self):
        self.check("cached_names_leave_room")

    def test_holes_cost_nothing(self):
        self.check("holes_cost_nothing")


class InDo(Cases, SandboxTest):
    def check(self, *argv):
        flags = [f"--memory={MEBIBYTES}M", "--tmpfs=/tmp"]
        self.output("python3", "-ISc", SOURCE, *argv, flags=flags)

    def test_the_rest_works_when_the_overlay_is_full_of_names(self):
        self.check("the_rest_works_beside", "root-names")


class BySampling(AsOrdinaryUser, InDo):
    pass


class InContainer(Cases, EngineTest):
    def check(self, *argv):
        container = Container(self, "").with_python(SOURCE).limit_memory(MEBIBYTES)
        container.process["args"] += argv
        container.process["rlimits"] = [{"type": "RLIMIT_NOFILE", "soft": 4096, "hard": 4096}]
        container.config["mounts"].append({"destination": "/tmp", "type": "tmpfs"})
        container.run()
