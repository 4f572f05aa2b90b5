"""Landlock, keyrings and seccomp listeners in snapshots."""

from test_snapshot_rings import PRELUDE
from test_snapshots import SnapshotTest


class Rights(SnapshotTest):
    def test_a_domain_and_an_unfinished_ruleset_keep_their_rules(self):
        self.check_copy(
            PRELUDE
            + """
    READ, TRUNCATE = 4, 1 << 14
    def ruleset(*paths):
        rules = call(444, packed("QQQ", READ | TRUNCATE, 0, 2), 24, 0)  # and a scope for signals
        for path in paths:
            call(445, rules, 1, packed("=Qi", READ | TRUNCATE, os.open(path, os.O_PATH)), 0)
        return rules
    def may(function, *arguments):
        try:
            return function(*arguments) is not False
        except PermissionError:
            return False
    for name in "abc":
        os.mkdir(name)
        open(f"{name}/file", "w").close()
    later = ruleset("a")
    libc.prctl(38, 1, 0, 0, 0)
    call(446, ruleset("a", "b/file", "/tmp/go"), 0)
    writer = os.open("c/file", os.O_WRONLY)
    pause()
    print([may(open, f"{name}/file") for name in "abc"], may(os.ftruncate, writer, 0))
    call(446, later, 0)
    print([may(open, f"{name}/file") for name in "abc"], may(os.kill, 1, 0))
            """,
            "[True, True, False] False\n[True, False, False] False\n",
        )

    def test_keys_keep_their_numbers_and_their_keyrings(self):
        self.check_copy(
            PRELUDE
            + """
    session = call(250, 1, b"named")
    inner = call(248, b"keyring", b"inner", 0, 0, session)
    key = call(248, b"user", b"a", b"secret", 6, inner)
    users = call(248, b"user", b"b", b"x", 1, -4)
    call(250, 3, call(248, b"user", b"revoked", b"x", 1, -2))
    before = open("/proc/keys").read()
    pause()
    payload = packed("8x")
    print(call(249, b"user", b"a", 0, 0) == key, call(250, 11, key, payload, 8), payload.value)
    print(call(250, 10, -4, b"user", b"b", 0) == users, open("/proc/keys").read() == before)
            """,
            "True 6 b'secret'\nTrue True\n",
        )

    def test_a_call_that_awaits_its_listener_still_needs_an_answer(self):
        self.check_copy(
            PRELUDE
            + """
    import fcntl
    code = packed("HxxI HBBI HxxI HxxI", 0x20, 0, 0x15, 0, 1, 110, 6, 0x7FC00000, 6, 0x7FFF0000)
    libc.prctl(38, 1, 0, 0, 0)
    listener = call(317, 1, 8, packed("HQ", 4, at(code)))
    if os.fork() == 0:
        os._exit(os.getppid())
    select.select([listener], [], [])
    pause()
    select.select([listener], [], [])
    asked = fcntl.ioctl(listener, 0xC0502100, bytes(80))
    fcntl.ioctl(listener, 0xC0182101, asked[:8] + struct.pack("q8x", 77))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
            """,
            "77\n",
        )
