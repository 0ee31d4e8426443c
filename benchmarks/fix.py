"""Plants faults in correct kernels, and scores how `heddle fix` repairs them.

Usage: python3 benchmarks/fix.py plant MANIFEST... --out DIR [--seed S] [--each N] [--pairs P]
       python3 benchmarks/fix.py run DIR [--only REGEX] [--budget SECONDS]

Both take --heddle PATH and --jobs J. CUDA kernels need a GPU. fix_kernels/README.md describes the
manifests and the scores.
"""

import argparse
import ast
import contextlib
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fix_faults
import fix_tokens
from fix_faults import Fault

Json = dict[str, Any]
# A fault, and the file that it is in.
Planted = tuple[str, Fault]

LANGUAGES = ["c++", "cuda", "triton"]
CHECK_SECONDS = 150
THOROUGH_SECONDS = 60
# A kind is given up for a kernel after this many of its faults were harmless or did not compile.
TRIES_PER_KIND = 2
# These are to Python what an error from the compiler is to C.
NOT_A_PROGRAM = re.compile(r"\b(Name|UnboundLocal|Type|Attribute|Syntax|Compilation)Error")


def call_heddle(command: Sequence[str], folder: Path, seconds: float) -> tuple[int | None, Json]:
    """Returns the exit status, which is None after a timeout, and the report."""
    with subprocess.Popen(
        [*command, "--json", "-", "--quiet"],
        cwd=folder,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return None, {"error": f"no answer in {seconds:.0f} s"}
    try:
        return process.returncode, json.loads(output)
    except json.JSONDecodeError:
        return process.returncode, {"error": (errors or output)[-500:]}


@contextlib.contextmanager
def scratch_copy(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kernel-") as scratch:
        yield Path(shutil.copytree(folder, Path(scratch) / "kernel"))


def merge_into(file: Path, entries: list[Json]) -> list[Json]:
    """Adds entries to a JSON list, in place of those for the same case."""
    earlier = json.loads(file.read_text()) if file.exists() else []
    merged = list({entry["case"]: entry for entry in [*earlier, *entries]}.values())
    file.write_text(json.dumps(merged, indent=2) + "\n")
    return merged


def overlap(a: Planted, b: Planted) -> bool:
    return a[0] == b[0] and a[1].lines[0] <= b[1].lines[1] and b[1].lines[0] <= a[1].lines[1]


@dataclass
class Kernel:
    """An entry of a manifest, and how far the search for its faults has come."""

    entry: Json
    folder: Path
    chance: random.Random
    untried: list[Planted] = field(default_factory=list)
    kept: list[Planted] = field(default_factory=list)
    misses: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        python = self.entry["language"] == "triton"
        for file in self.entry["files"]:
            text, skipped = self.read(file["path"]), file.get("skip_lines", [])
            for fault in fix_faults.candidates(text, python, file.get("functions", [])):
                if not any(first <= fault.lines[0] <= last for first, last in skipped):
                    self.untried.append((file["path"], fault))

    def read(self, file: str) -> str:
        return (self.folder / file).read_text()

    def draw(self, pending: list[Planted], usage: Counter[str]) -> Planted | None:
        """Takes a fault on a new line, of the kind that this kernel and `usage` have least of."""
        taken = self.kept + pending
        free = [p for p in self.untried if not any(overlap(p, other) for other in taken)]
        if not free:
            return None
        own = Counter(fault.kind for _, fault in taken)

        def rank(kind: str) -> tuple[int, int]:
            return own[kind] + self.misses[kind] // TRIES_PER_KIND, usage[kind]

        best = min(rank(fault.kind) for _, fault in free)
        fault = fix_faults.pick([f for _, f in free if rank(f.kind) == best], self.chance)
        planted = next(p for p in free if p[1] is fault)
        self.untried.remove(planted)
        return planted

    def write(self, faults: Sequence[Planted], folder: Path) -> None:
        for file in {file for file, _ in faults}:
            here = [fault for name, fault in faults if name == file]
            (folder / file).write_text(fix_faults.apply(self.read(file), here))

    def check(self, faults: Sequence[Planted], heddle: str) -> tuple[int | None, Json]:
        with scratch_copy(self.folder) as folder:
            self.write(faults, folder)
            return call_heddle([heddle, "check", *self.entry["args"]], folder, CHECK_SECONDS)

    def fails(self, faults: Sequence[Planted], heddle: str) -> bool:
        status, report = self.check(faults, heddle)
        return status == 1 and not NOT_A_PROGRAM.search(json.dumps(report))

    def save(self, faults: Sequence[Planted], case: str, out: Path) -> Json:
        shutil.rmtree(out / case, ignore_errors=True)
        shutil.copytree(self.folder, out / case, copy_function=shutil.copyfile)
        self.write(faults, out / case)
        for path in (out / case).rglob("*"):
            os.utime(path, (0, 0))  # A later time would give the faulty file away.
        records = []
        for file, fault in faults:
            text = self.read(file)
            earlier = [f for name, f in faults if name == file and f.start < fault.start]
            shift = fix_faults.apply(text, earlier).count("\n") - text.count("\n")
            original, faulty = fix_faults.describe(text, fault)
            line = fault.lines[0] + shift
            records.append(
                {"file": file, "kind": fault.kind, "line": line}
                | {"original": original, "faulty": faulty}
            )
        return {
            "case": case,
            "kernel": self.entry["name"],
            "language": self.entry["language"],
            "args": self.entry["args"],
            "faults": records,
        }


def find_faults(kernels: list[Kernel], wanted: int, heddle: str, pool: ThreadPoolExecutor) -> None:
    """Works in rounds, so that the faults depend on the seed and not on the number of jobs."""
    while True:
        usage: dict[str, Counter[str]] = {language: Counter() for language in LANGUAGES}
        for kernel in kernels:
            usage[kernel.entry["language"]].update(fault.kind for _, fault in kernel.kept)
        trials: list[tuple[Kernel, Planted]] = []
        for _ in range(wanted):
            for kernel in kernels:
                pending = [planted for owner, planted in trials if owner is kernel]
                counts = usage[kernel.entry["language"]]
                if len(kernel.kept + pending) < wanted and (drawn := kernel.draw(pending, counts)):
                    counts[drawn[1].kind] += 1
                    trials.append((kernel, drawn))
        if not trials:
            return
        verdicts = pool.map(lambda trial: trial[0].fails([trial[1]], heddle), trials)
        for (kernel, planted), fails in zip(trials, verdicts, strict=True):
            if fails:
                kernel.kept.append(planted)
            else:
                kernel.misses[planted[1].kind] += 1
            print(f"{kernel.entry['name']}: {len(kernel.kept)} of {wanted}", file=sys.stderr)


def plant(options: argparse.Namespace) -> int:
    kernels = [
        Kernel(
            entry, file.parent / entry["folder"], random.Random(f"{options.seed} {entry['name']}")
        )
        for file in options.manifests
        for entry in json.loads(file.read_text())
        if entry["language"] in options.language and re.search(options.only, entry["name"])
    ]
    out, heddle, each = options.out, options.heddle, options.each
    expected = len(kernels) * (each + options.pairs)
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(lambda kernel: kernel.check([], heddle), kernels))
        for kernel, (status, report) in zip(list(kernels), verdicts, strict=True):
            if status != 0:
                print(f"{kernel.entry['name']} is left out, as it does not pass: {report}")
                kernels.remove(kernel)
        find_faults(kernels, each + 2 * options.pairs, heddle, pool)

        # Faults that were found late are of other kinds than the early ones.
        for kernel in kernels:
            kernel.chance.shuffle(kernel.kept)
        groups = [(k, [planted]) for k in kernels for planted in k.kept[:each]]
        pairs = [(k, k.kept[i : i + 2]) for k in kernels for i in range(each, len(k.kept) - 1, 2)]
        failing = pool.map(lambda pair: pair[0].fails(pair[1], heddle), pairs)
        groups += [pair for pair, fails in zip(pairs, failing, strict=True) if fails]

    cases = []
    for kernel in kernels:
        name = kernel.entry["name"]
        shutil.copytree(kernel.folder, out / "originals" / name, dirs_exist_ok=True)
        own = [faults for owner, faults in groups if owner is kernel]
        cases += [kernel.save(faults, f"{name}_{i}", out) for i, faults in enumerate(own)]
    if cases:
        merge_into(out / "faults.json", cases)
    print(f"Planted {len(cases)} of {expected} cases in {out}.")
    return 0 if len(cases) == expected else 1


def without_redundant_parentheses(words: list[str]) -> list[str]:
    """Drops the pairs in C that group nothing which precedence would not group anyway."""
    levels = {"=": -1, "?": 0, ":": 0, "||": 0.2, "&&": 0.4, "|": 0.6, "^": 0.8}
    levels = fix_tokens.PRECEDENCE | dict.fromkeys(fix_tokens.ASSIGNMENTS, -1) | levels
    partner = fix_tokens.match_brackets(words)
    for first, last in sorted(partner.items()):
        if words[first] != "(" or not 0 < first < last < len(words) - 1:
            continue
        before, after = words[first - 1], words[last + 1]
        is_call = before in (")", "]", ">>>") or (before.isidentifier() and before != "return")
        if is_call or words[first + 1] in fix_tokens.TYPES:
            continue
        inner, at = [], first + 1
        while at < last:
            if words[at] in levels or words[at] == ",":
                inner.append(levels.get(words[at], -2))
            at = max(at, partner.get(at, at)) + 1
        weakest = min(inner, default=10)
        left = 9 if before in ("!", "~") else levels.get(before, -2)
        right = 9 if after in ("[", ".", "->") else levels.get(after, -2)
        if weakest > left and weakest >= right:
            rest = words[:first] + words[first + 1 : last] + words[last + 1 :]
            return without_redundant_parentheses(rest)
    return words


def normal_form(file: Path) -> object:
    """What is left of a source without white space, comments and redundant parentheses."""
    text = file.read_text()
    if file.suffix == ".py":
        with contextlib.suppress(SyntaxError):
            return ast.dump(ast.parse(text))
        return text
    # Without their sign, preprocessor lines are tokenized like the rest.
    tokens = fix_tokens.tokenize(text.replace("#", "@"), python=False)
    return without_redundant_parentheses([token.text for token in tokens])


def judge(patch: str, case: Json, root: Path, heddle: str) -> tuple[str, str]:
    """Returns the outcome of a patch, and a remark."""
    original = root / "originals" / case["kernel"]
    with scratch_copy(root / case["case"]) as folder:
        command = ["patch", "-p1", "--batch", "--no-backup-if-mismatch"]
        applied = subprocess.run(command, input=patch, cwd=folder, capture_output=True, text=True)
        if applied.returncode != 0:
            return "wrong", "the patch does not apply"
        files = [path.relative_to(original) for path in original.rglob("*") if path.is_file()]
        changed = [f for f in files if (folder / f).read_bytes() != (original / f).read_bytes()]
        if all(normal_form(folder / f) == normal_form(original / f) for f in changed):
            return "original", ""
        if Path("reference.py") in changed:
            return "wrong", "the patch changes the reference"

        def check(where: Path, flags: list[str], seconds: float) -> int | None:
            return call_heddle([heddle, "check", *case["args"], *flags], where, seconds)[0]

        remark = ""
        for flags in (["--seed", "101"], ["--seed", "202", "--thorough"]):
            thorough = "--thorough" in flags
            status = check(folder, flags, THOROUGH_SECONDS if thorough else CHECK_SECONDS)
            if status is None and thorough:
                flags.remove("--thorough")
                status = check(folder, flags, CHECK_SECONDS)
            if status == 1 and check(original, flags, CHECK_SECONDS) != 1:
                return "wrong", f"it fails with {' '.join(flags)}"
            if status != 0:
                remark = f"{' '.join(flags)} could not tell it from the original"
        return "other", remark


def is_suspected(fault: Json, suspects: list[Json], main_file: str) -> bool:
    """For a deleted statement, the line on either side of the gap counts."""
    first, last = fault["line"], fault["line"] + fault["faulty"].count("\n")
    if not fault["faulty"]:
        first -= 1
    return any(
        first <= suspect["line"] <= last
        and Path(suspect.get("file") or main_file).name == Path(fault["file"]).name
        for suspect in suspects[:3]
    )


def run_case(case: Json, options: argparse.Namespace) -> Json:
    command = [options.heddle, "fix", *case["args"], "--budget", f"{options.budget:g}"]
    with scratch_copy(options.folder / case["case"]) as folder:
        start = time.monotonic()
        status, report = call_heddle(command, folder, 2 * options.budget + CHECK_SECONDS)
        seconds = time.monotonic() - start
    patch, suspects = report.get("patch") or "", report.get("suspects") or []
    if status == 0 and report.get("fixed") and patch:
        outcome, remark = judge(patch, case, options.folder, options.heddle)
    else:
        outcome, remark = "unrepaired" if status == 1 else "error", str(report.get("error", ""))
    main_file = case["args"][0].split(":")[0]
    return case | {
        "outcome": outcome,
        "remark": remark,
        "status": status,
        "patch": patch,
        "suspects": suspects,
        "suspected": any(is_suspected(fault, suspects, main_file) for fault in case["faults"]),
        "candidates": report.get("candidates"),
        "seconds": round(seconds, 1),
    }


def result_line(result: Json) -> str:
    def squeeze(text: str) -> str:
        return " ".join(text.split())

    parts = [f"{result['case']:28} {result['outcome']:10} {result['seconds']:6.1f} s"]
    for fault in result["faults"]:
        change = f"`{squeeze(fault['original'])}` => `{squeeze(fault['faulty'])}`"
        parts.append(f"{fault['kind']} at {fault['file']}:{fault['line']} {change}")
    if changes := re.findall(r"^(?!--- |\+\+\+ )[-+].*", result["patch"], re.M):
        parts.append("patch " + " ".join(f"`{squeeze(line)}`" for line in changes))
    if result["outcome"] == "unrepaired":
        parts.append("suspected" if result["suspected"] else "not suspected")
    return " | ".join(filter(None, [*parts, squeeze(result["remark"])]))


def print_summary(results: list[Json]) -> None:
    singles = [result for result in results if len(result["faults"]) == 1]
    groups = {name: [r for r in singles if r["language"] == name] for name in LANGUAGES}
    groups |= {"singles": singles, "pairs": [r for r in results if len(r["faults"]) > 1]}
    outcomes = ["original", "other", "wrong", "unrepaired", "error"]
    columns = ["cases", "repaired", *outcomes, "suspected", "median s"]
    print("\n" + " " * 8 + "".join(f"{column:>11}" for column in columns))
    for name, group in groups.items():
        if not group:
            continue
        counts = Counter(result["outcome"] for result in group)
        row = [
            len(group),
            counts["original"] + counts["other"],
            *(counts[outcome] for outcome in outcomes),
            sum(r["suspected"] for r in group if r["outcome"] == "unrepaired"),
            round(statistics.median(result["seconds"] for result in group), 1),
        ]
        print(f"{name:8}" + "".join(f"{value:>11}" for value in row))


def run(options: argparse.Namespace) -> int:
    cases = [
        case
        for case in json.loads((options.folder / "faults.json").read_text())
        if case["language"] in options.language and re.search(options.only, case["case"])
    ]
    if not cases:
        sys.exit(f"No case in {options.folder} matches.")
    file = options.folder / "results.json"
    if not options.only and options.language == LANGUAGES:
        file.unlink(missing_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for result in pool.map(lambda case: run_case(case, options), cases):
            print(result_line(result), flush=True)
            results = merge_into(file, [result])
    print_summary(results)
    return 0


def main() -> int:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--heddle", default="build/bin/heddle")
    common.add_argument("--jobs", type=int, default=1)
    common.add_argument("--language", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    common.add_argument("--only", default="", metavar="REGEX", help="of the names to take")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)

    planter = commands.add_parser("plant", parents=[common], help="make faulty kernels")
    planter.add_argument("manifests", nargs="+", type=Path)
    planter.add_argument("--out", type=Path, required=True)
    planter.add_argument("--seed", type=int, default=0)
    planter.add_argument("--each", type=int, default=5, help="cases with one fault, per kernel")
    planter.add_argument("--pairs", type=int, default=0, help="cases with two faults, per kernel")
    planter.set_defaults(action=plant)

    runner = commands.add_parser("run", parents=[common], help="repair them and score the patches")
    runner.add_argument("folder", type=Path)
    runner.add_argument("--budget", type=float, default=60, help="seconds for each repair")
    runner.set_defaults(action=run)

    options = parser.parse_args()
    if not (heddle := shutil.which(options.heddle)):
        parser.error(f"{options.heddle} is not a program. Give heddle's path with --heddle.")
    options.heddle = os.path.abspath(heddle)
    return int(options.action(options))


if __name__ == "__main__":
    sys.exit(main())
