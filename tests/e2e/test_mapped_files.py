"""More files can be mapped than the host's limit on descriptors lets picket keep open."""

import fcntl
import io
import json
import os
import resource
import tarfile

from harness import ENV, AsOrdinaryUser, SandboxTest
from images import Layout, base_layer

LIMIT, COUNT = 512, 700

MAP_ALL = f"""
import ctypes, fcntl, os, sys
from ctypes import c_long as long, string_at
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.mremap.restype = long
MS_SYNC, MREMAP_MAYMOVE = 4, 1
def view_of(name, access=os.O_RDONLY, lock=False):
    fd = os.open(name, access)
    view = libc.mmap(None, 4096, 3 if access else 1, 1, fd, 0)
    assert view != -1, (name, os.strerror(ctypes.get_errno()))
    if lock:
        fcntl.flock(fd, fcntl.LOCK_EX)
    os.close(fd)
    return view
def map_all(directory, access=os.O_RDONLY):
    os.chdir(directory)
    views = [view_of(f"f{{i}}", access) for i in range({COUNT})]
    for i, view in enumerate(views):
        assert string_at(view, 4) == b"%04d" % i
    return views
"""


def lower_limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, LIMIT))


def archive(size):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for i in range(COUNT):
            info = tarfile.TarInfo(f"many/f{i}")
            info.size = size
            tar.addfile(info, io.BytesIO((b"%04d" % i).ljust(size, b"\0")))
    return data.getvalue()


class MappedFiles(SandboxTest):
    def plant(self, directory):
        for i in range(COUNT):
            (directory / f"f{i}").write_bytes((b"%04d" % i).ljust(4096) + b"more")
            (directory / f"f{i}").chmod(0o666)
        return directory

    def check(self, code, **options):
        self.output("python3", "-c", MAP_ALL + code, preexec_fn=lower_limit, **options)

    def test_of_the_working_directory_and_they_follow_a_copy_up(self):
        self.plant(self.dir)
        self.check("""
for i, view in enumerate(map_all(".")):
    with open(f"f{i}", "r+") as file:
        file.write("new")
    assert string_at(view, 3) == b"new", i
""")

    def test_of_a_read_only_mount_with_mremap_fork_and_maps(self):
        shown = self.plant(self.make_dir())
        code = f"""
views = map_all("{shown}")
assert open("/proc/self/maps").read().count(" {shown}/f") == len(views)
if os.fork():
    sys.exit(os.wait()[1] != 0)
for view in views:
    assert libc.msync(long(view), 4096, MS_SYNC) == 0
    grown = libc.mremap(long(view), 4096, 8192, MREMAP_MAYMOVE)
    assert string_at(grown + 4096, 4) == b"more"
    assert libc.munmap(long(grown), 8192) == 0
"""
        self.check(code, flags=[f"--ro={shown}"])

    def test_of_a_writable_mount_whose_files_the_host_replaces_moves_and_removes(self):
        shown = self.plant(self.make_dir())
        code = f"""
views = map_all("{shown}", os.O_RDWR)
print("ready", flush=True); input()
for i, view in enumerate(views):
    assert string_at(view, 4) == b"%04d" % i
    ctypes.memmove(view, b"mine", 4)
    if i % 100 < 4:
        assert libc.msync(long(view), 4096, MS_SYNC) == 0, i
assert libc.remap_file_pages(long(views[603]), 4096, 0, 1, 0) == 0
assert string_at(views[603], 4) == b"more"
"""
        process = self.start(
            "python3", "-c", MAP_ALL + code, flags=[f"--rw={shown}"], preexec_fn=lower_limit
        )
        self.assertEqual(process.stdout.readline(), "ready\n")
        (shown / "other").write_bytes(b"host")
        (shown / "other").rename(shown / "f600")
        (shown / "f601").rename(shown / "moved")
        (shown / "f602").unlink()
        errors = process.communicate("\n", timeout=120)[1]
        self.assertEqual(process.returncode, 0, errors)
        found = [(shown / name).read_bytes()[:4] for name in ("f600", "moved", "f603")]
        self.assertEqual(found, [b"host", b"mine", b"mine"])

    def test_a_mapping_keeps_its_lock_until_it_ends(self):
        shown = self.plant(self.make_dir())
        code = f"""
map_all("{shown}")
view = view_of("f650", os.O_RDWR, lock=True)
print("locked", flush=True); input()
libc.munmap(long(view), 4096)
print("unmapped", flush=True); input()
"""
        process = self.start(
            "python3", "-c", MAP_ALL + code, flags=[f"--rw={shown}"], preexec_fn=lower_limit
        )
        self.assertEqual(process.stdout.readline(), "locked\n")
        file = self.enterContext((shown / "f650").open())
        self.assertRaises(BlockingIOError, fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print(file=process.stdin, flush=True)
        self.assertEqual(process.stdout.readline(), "unmapped\n")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_a_program_can_be_run_once_its_writable_mapping_has_ended(self):
        shown = self.plant(self.make_dir())
        (shown / "program").write_text("#!/bin/sh\n")
        (shown / "program").chmod(0o777)
        code = f"""
map_all("{shown}")
libc.munmap(long(view_of("program", os.O_RDWR)), 4096)
print("ready", flush=True); input()
"""
        process = self.start(
            "python3", "-c", MAP_ALL + code, flags=[f"--rw={shown}"], preexec_fn=lower_limit
        )
        self.assertEqual(process.stdout.readline(), "ready\n")
        self.assertEqual(os.spawnl(os.P_WAIT, shown / "program", "program"), 0)

    def test_of_a_tmpfs_one_after_another(self):
        self.check(f"""
for i in range({COUNT}):
    with open(f"/dev/shm/f{{i}}", "w") as file:
        file.write("%04d" % i)
    view = view_of(file.name)
    assert string_at(view, 4) == b"%04d" % i
    libc.munmap(long(view), 4096)
""")

    def test_those_of_a_tmpfs_are_refused_while_programs_can_still_start(self):
        code = f"""
import errno, subprocess
def map_next():
    fd = os.open(f"/dev/shm/f{{len(views)}}", os.O_CREAT | access)
    return libc.mmap(None, 4096, 1, 1, fd, 0), os.close(fd)
views = []
while (view := map_next()[0]) != -1:
    views.append(view)
assert ctypes.get_errno() == errno.ENFILE and len(views) > {LIMIT} / 4, len(views)
subprocess.run(["sh", "-c", "cat /etc/passwd | sort"], check=True)
for view in views:
    libc.munmap(long(view), 4096)
assert map_next()[0] != -1, "refused although the others were unmapped"
"""
        for access in "os.O_RDONLY", "os.O_RDWR":
            with self.subTest(access=access):
                self.check(f"access = {access}{code}")

    def test_of_a_layer_whether_in_its_index_or_not(self):
        env = ENV | {"XDG_DATA_HOME": str(self.make_dir())}
        for size in 4, 8192:
            layer, data = self.make_dir(), archive(size)
            (layer / "layer.tar").write_bytes(data)
            (layer / "layer.json").write_text(json.dumps({"version": 1, "size": len(data)}))
            with self.subTest(size=size):
                self.check('map_all("/many")', flags=[f"--layer={layer}"], env=env)

    def test_of_an_image(self):
        env = ENV | {"XDG_DATA_HOME": str(self.make_dir())}
        for size in 4, 8192:
            layout = Layout(self.make_dir())
            image = layout.publish(layout.manifest([base_layer(), archive(size)]))
            with self.subTest(size=size):
                self.check('map_all("/many")', flags=["--image", image, "--ro=/usr"], env=env)


class MappedFilesAsUser(AsOrdinaryUser, MappedFiles):
    platforms = ("systrap",)
