"""Random changes to a tree, each also made to a model. The host and the guest both run this.

They share the directories in FIXED, and each has names of its own in those. The guest changes its
files and looks at the host's until it is sent the host's model, and then compares the tree with
both models.
"""

import json
import os
import random
import select
import stat
import sys

FIXED = ["one", "one/deep", "two"]


class Changer:
    """The model maps a path to a type letter, a mode and contents."""

    def __init__(self, top, prefix, seed):
        self.top, self.prefix, self.random = top, prefix, random.Random(seed)
        self.model = {}

    def names_in(self, directory):
        return [f"{directory}/{self.prefix}{n}" for n in range(3)]

    def any_path(self):
        own = [path for path, (kind, *_) in self.model.items() if kind == "d"]
        directories = FIXED + [path for path in own if path.count("/") < 3]
        return self.random.choice(self.names_in(self.random.choice(directories)))

    def within(self, top):
        return [path for path in self.model if f"{path}/".startswith(f"{top}/")]

    def write(self, path, text, how):
        with open(f"{self.top}/{path}", how) as file:
            file.write(text)

    def create(self, path, text):
        kind, real = self.random.choice("fffddl"), f"{self.top}/{path}"
        if kind == "l":
            os.symlink(text, real)
            self.model[path] = ["l", 0o777, text]
            return
        os.mkdir(real) if kind == "d" else self.write(path, text, "x")
        os.chmod(real, 0o755)
        self.model[path] = [kind, 0o755, "" if kind == "d" else text]

    def change(self):
        path, other = self.any_path(), self.any_path()
        real, text = f"{self.top}/{path}", "x" * self.random.randrange(1, 99)
        if path not in self.model:
            self.create(path, text)
            return
        entry = self.model[path]
        action = self.random.choice(["remove", "move", "chmod", "append", "rewrite", "replace"])
        if action == "remove":
            for gone in sorted(self.within(path), reverse=True):
                (os.rmdir if self.model.pop(gone)[0] == "d" else os.unlink)(f"{self.top}/{gone}")
        elif action == "move" and other not in self.model and not other.startswith(path):
            os.rename(real, f"{self.top}/{other}")
            for moved in self.within(path):
                self.model[other + moved[len(path) :]] = self.model.pop(moved)
        elif action == "chmod" and entry[0] != "l":
            entry[1] = 0o705 | self.random.randrange(8) << 3
            os.chmod(real, entry[1])
        elif action in ("append", "rewrite") and entry[0] == "f":
            self.write(path, text, "a" if action == "append" else "w")
            entry[2] = text + entry[2] * (action == "append")
        elif action == "replace" and entry[0] == "f":
            self.write(f"{path}.new", text, "x")
            os.chmod(f"{real}.new", entry[1])
            os.rename(f"{real}.new", real)
            entry[2] = text


def describe(path):
    status = os.lstat(path)
    kind, contents = stat.filemode(status.st_mode)[0].replace("-", "f"), ""
    if kind == "l":
        contents = os.readlink(path)
    elif kind == "f":
        with open(path) as file:
            contents = file.read()
    if kind != "d" and status.st_size != len(contents):
        contents += f" but a size of {status.st_size}"
    return [kind, stat.S_IMODE(status.st_mode), contents]


def differences(top, model):
    """By listings, and by names that are not listed."""
    found, left = {}, list(FIXED)
    while left:
        directory = left.pop()
        listed = sorted(os.listdir(f"{top}/{directory}"))
        if len(set(listed)) != len(listed):
            return f"{directory} lists {listed}"
        for name in (f"{prefix}{n}" for prefix in "gh" for n in range(3)):
            if os.path.lexists(f"{top}/{directory}/{name}") != (name in listed):
                return f"{directory} lists {listed}, and disagrees on {name}"
        for path in {f"{directory}/{name}" for name in listed} - set(FIXED):
            found[path] = describe(f"{top}/{path}")
            left += [path] * (found[path][0] == "d")
    wrong = [path for path in found | model if found.get(path) != model.get(path)]
    return "; ".join(f"{path} is {found.get(path)}, not {model.get(path)}" for path in wrong)


def play_guest(top, writes):
    own, hosts = Changer(top, "g", 1), Changer(top, "h", 2)
    print("ready", flush=True)
    while True:
        while not select.select([0], [], [], 0)[0]:
            if writes:
                own.change()
            try:
                describe(f"{top}/{hosts.any_path()}")
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                pass
            except OSError as error:  # readlink of what is no longer a link
                assert error.errno == 22, error
        if not (line := sys.stdin.readline()):
            print(json.dumps(own.model))
            return
        hosts.model = json.loads(line)
        print(differences(top, hosts.model | own.model) or "same", flush=True)


if __name__ == "__main__":
    play_guest(sys.argv[1], sys.argv[2] == "writes")
