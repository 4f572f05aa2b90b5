"""The `picket` command of an installed wheel."""

import os
import signal
import sys

from picket.binary import binary


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(binary(), ["picket", *sys.argv[1:]])


if __name__ == "__main__":
    main()
