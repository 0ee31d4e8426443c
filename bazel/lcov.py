#!/usr/bin/env python3
"""Bazel's two coverage steps: one test's gcov files to lcov, and all tests' lcov files to one."""

import argparse
import collections
import gzip
import json
from collections.abc import Iterator
from pathlib import Path

Counts = Iterator[tuple[str, int, int]]  # A source, one of its lines, and how often that ran.


def read_gcov(folder: Path) -> Counts:
    for report in folder.rglob("*.gcov.json.gz"):
        for source in json.loads(gzip.decompress(report.read_bytes()))["files"]:
            for line in source["lines"]:
                # Threads race on the counters, and a count derived from them can fall below zero.
                yield source["file"].removeprefix("./"), line["line_number"], abs(line["count"])


def read_lcov(report: Path) -> Counts:
    source = ""
    for line in report.read_text().splitlines():
        key, _, value = line.partition(":")
        if key == "SF":
            source = value
        elif key == "DA":
            number, count = value.split(",")[:2]
            yield source, int(number), int(count)


def format_lcov(counts: Counts) -> str:
    sources: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for source, line, count in counts:
        if source.startswith("heddle/") and not source.startswith("heddle/testing/"):
            sources[source][line] += count
    return "".join(
        f"SF:{source}\n"
        + "".join(f"DA:{line},{count}\n" for line, count in sorted(lines.items()))
        + f"LH:{sum(map(bool, lines.values()))}\nLF:{len(lines)}\nend_of_record\n"
        for source, lines in sorted(sources.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--coverage_dir", "--reports_file", "--output_file"):
        parser.add_argument(name, type=Path)
    arguments, _ = parser.parse_known_args()
    if arguments.reports_file:
        reports = arguments.reports_file.read_text().splitlines()
        counts = (count for report in reports for count in read_lcov(Path(report)))
        arguments.output_file.write_text(format_lcov(counts))
    else:
        arguments.output_file.write_text(format_lcov(read_gcov(arguments.coverage_dir)))


if __name__ == "__main__":
    main()
