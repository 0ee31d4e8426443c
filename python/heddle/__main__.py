"""The `heddle` command, and `python -m heddle`."""

import os
import signal
import sys
from typing import NoReturn

from heddle import _program


def become_program(arguments: list[str], environment: dict[str, str]) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(_program.path(), ["heddle", *arguments], environment)


def main() -> NoReturn:
    # An environment of heddle's own, such as pipx makes, has nothing that a job imports.
    become_program(sys.argv[1:], _program.environment(only_with_torch=True))


if __name__ == "__main__":
    main()
