"""`python -m heddle.auto_debug SOURCE --err-msg TEXT -o OUT`: `heddle reduce` in this Python."""

import sys

from heddle import _program
from heddle.__main__ import become_program

if __name__ == "__main__":
    become_program(["reduce", *sys.argv[1:]], _program.environment())
