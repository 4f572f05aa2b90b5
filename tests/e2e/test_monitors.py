"""What monitoring tools read from /proc inside a sandbox."""

from harness import SandboxTest


class Monitors(SandboxTest):
    platforms = ("systrap",)

    def test_the_load_counts_tasks_that_wait_for_a_cpu(self):
        script = """if True:
            import os, subprocess, time
            os.sched_setaffinity(0, {0})
            began = time.monotonic()
            for _ in range(6):
                subprocess.Popen(["sh", "-c", "while :; do :; done"])
            # One busy CPU alone would raise it by less than 1/60 a second.
            while os.getloadavg()[0] < 2 * (time.monotonic() - began + 1) / 60:
                assert time.monotonic() < began + 60
                time.sleep(0.1)
            print(open("/proc/pressure/cpu").read())"""
        some = self.output("python3", "-c", script)
        self.assertRegex(some, r"^some avg10=\d+\.\d\d avg60=\S+ avg300=\S+ total=[1-9]\d*\nfull ")

    def test_files_in_memory_count_as_shared_and_only_once(self):
        script = """if True:
            import mmap, time
            def figure(name):
                return int(open("/proc/meminfo").read().split(name)[1].split()[0]) >> 10
            with open("/dev/shm/file", "w+b", 0) as file:
                file.write(bytes([1]) * (40 << 20))
                while figure("Shmem:") + figure("Slab:") < 40:  # the figures may be old
                    time.sleep(0.02)
                print(figure("Shmem:") < 45, figure("Slab:") < 20)
                mapping = mmap.mmap(file.fileno(), 0)
                sum(mapping[::4096])
                while figure("AnonPages:") < 20:
                    more = bytes([1]) * (20 << 20)  # shows that the figures are new
                    time.sleep(0.02)
                print(figure("MemTotal:") - figure("MemFree:") - figure("AnonPages:") < 65)"""
        self.assertEqual(self.output("python3", "-c", script).split(), ["True"] * 3)

    def test_descriptors_and_packets_are_counted(self):
        script = """read -r before _ </proc/sys/fs/file-nr; exec 7</dev/null 8</dev/null
            read -r after _ </proc/sys/fs/file-nr; echo $((after - before))
            echo >/dev/udp/127.0.0.1/9; grep IcmpMsg /proc/net/snmp
            head -c 8 /proc/net/softnet_stat"""
        expected = "2\nIcmpMsg: InType3 OutType3\nIcmpMsg: 1 1\n00000002"
        self.assertEqual(self.shell(script), expected)

    def test_what_sockets_hold_is_counted_in_pages(self):
        script = """if True:
            import socket
            server = socket.create_server(("127.0.0.1", 0))
            client = socket.create_connection(server.getsockname())
            client.sendall(bytes(40000))
            print(open("/proc/net/sockstat").readlines()[1].split()[-1])"""
        self.assertGreaterEqual(int(self.output("python3", "-c", script)), 10)
