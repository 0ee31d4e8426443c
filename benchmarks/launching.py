"""What the benchmarks that run `heddle launch` share."""

import argparse
import sys


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--heddle", default="build/bin/heddle")
    parser.add_argument("--device", default="cpu")
    return parser


def launch_command(arguments: argparse.Namespace) -> list[str]:
    where = ["--python", sys.executable, "--device", arguments.device]
    return [arguments.heddle, "launch", "-q", *where]
