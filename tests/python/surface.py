"""Lists what programs can rely on: flags, JSON fields, and the parameters of the Python package.

Run as a script, it prints a release's surface.txt.
"""

import inspect
import json
import pathlib
import re
import subprocess
import tempfile

import heddle
from heddle import _program

RELEASED = pathlib.Path(__file__).parent / "released"
COMMANDS = ["check", "diff", "fix", "reduce", "mesh", "launch", "info", "fabric"]
COMMANDS += ["triage", "forecast", "fabric diagnose", "fabric compare", "fabric plot"]
EXAMPLES = pathlib.Path(__file__).absolute().parents[2] / "examples"
JOB = "import os, sys\nsys.exit(len(os.getpid()))\n"
REPORTS = {
    "check": "check kernel.c --op softmax",
    "diff": "diff released/0.1/two_ranks released/0.1/one_rank",
    "fix": "fix kernel.c --op softmax -o repaired.c",
    "reduce": "reduce job.py --err-msg TypeError -o small.py",
    "mesh": "mesh --mesh 2x2 --shape 4,4 --placements S0,Psum --to R,R",
    "launch": "launch --device cpu job.py",
    "triage": "triage released/0.2/watched",
    "forecast": "forecast --device cpu --nnodes 1,2 -n 2 decoder.py --size tiny",
    "fabric": "fabric --simulate 8 -s pairwise --fault gpu=1:0.5",
}


def output(folder, line):
    command = [_program.path(), *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600).stdout


def fields(value, path=""):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield path + name
            yield from fields(inner, f"{path}{name}.")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, path)


def parameters(function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        by_place = one.kind == one.POSITIONAL_OR_KEYWORD
        default = "" if one.default is one.empty else f"={one.default!r}"
        yield f"{place if by_place else ''}:{one.name}{default}"


def members(name, value):
    yield name, set(parameters(value)) if inspect.isfunction(value) else set()
    for inner in vars(value) if inspect.isclass(value) else ():
        member = getattr(value, inner)
        if not inner.startswith("_") or (inner.endswith("__") and inspect.isfunction(member)):
            yield from members(f"{name}.{inner}", getattr(member, "__func__", member))


def current():
    surface = {}
    for name in heddle.__all__:
        surface.update(members(f"heddle.{name}", getattr(heddle, name)))
    del surface["heddle.DTensor.__init__"], surface["heddle.Report.__init__"]  # Internal.
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "kernel.c").write_text((EXAMPLES / "kernels/softmax_faulty.c").read_text())
        (folder / "decoder.py").write_text((EXAMPLES / "train_decoder.py").read_text())
        (folder / "job.py").write_text(JOB)
        (folder / "released").symlink_to(RELEASED.absolute())
        for command in COMMANDS:
            lines = re.findall(r"^ +((?:-[\w-]+,? *)+)", output(folder, f"{command} --help"), re.M)
            surface[f"flags of {command}"] = set(re.findall(r"[\w-]+", " ".join(lines)))
        for command, line in REPORTS.items():
            report = json.loads(output(folder, line.replace(" ", " --json - ", 1)))
            surface[f"fields of {command}"] = {name.replace(" ", "_") for name in fields(report)}
    return surface


if __name__ == "__main__":
    for part, names in sorted(current().items()):
        print(part, "|", *sorted(names))
