"""No output replaces a file that it must not."""

import itertools
import os
import random
import shutil
import signal
import stat
import subprocess

import numpy as np
import pytest
from conftest import assert_agree

KERNEL = """\
#include <math.h>
#include "bound.h"
void softmax(const float* x, float* out, int rows, int cols) {
  for (int r = 0; r < rows; ++r) {
    double most = -INFINITY, sum = 0;
    for (int c = 0; c < cols; ++c) most = fmax(most, x[r * cols + c]);
    for (int c = 0; c < cols; ++c) sum += exp(x[r * cols + c] - most);
    for (int c = 0; c < cols - 1; ++c) out[r * cols + c] = exp(x[r * cols + c] - most) / sum;
  }
}
"""
JOB = 'x = 2 + 3\nraise ValueError(f"v {x * 2}")\n'
FABRIC = "fabric --simulate 4 -t bisect_device_to_device_write_ce"
COMPILED = "k.c --op softmax --source util.c --inputs dump --flag=libu.a"
SOURCES = "k.c util.c dump dump/x.npy libu.a"
# A command, its inputs, and its flags for outputs.
COMMANDS = [
    (f"check {COMPILED}", SOURCES, "--json --html --save"),
    ("check k.py:f --reference ref.py:f --arg x[n]", "k.py ref.py", "--json --html --save"),
    (f"fix {COMPILED}", SOURCES, "--json -o"),
    ("diff dump other", "dump dump/x.npy dump/old.json other/x.npy", "--json --html"),
    ("launch {} job.py --config=old.json", "job.py old.json", "--json --trace --record"),
    ("reduce job.py --test test.sh {} -- old.json", "job.py test.sh old.json", "--json -o"),
    (
        "fabric --simulate 4 -t csv_pattern --csvInputFile copies.csv",
        "copies.csv",
        "--json --html --prometheus --csvOutputFile",
    ),
    ("fabric diagnose old.json", "old.json", "--json --html --prometheus"),
    ("fabric compare old.json new.json", "old.json new.json", "--json --prometheus"),
    ("fabric plot old.json", "old.json", "--json"),
]


def run(work, line, *more):
    words = line.split()
    if words[0] == "reduce" and "-o" not in (*words, *more):
        more = (*more, "-o", "small.py")
    place = words.index("{}") if "{}" in words else len(words)
    words[place : place + 1] = more
    with work.start(*words) as process:
        out, err = process.communicate(timeout=600)
    return process.returncode, out + err


def contents(work):
    return {path: path.read_bytes() for path in work.folder.rglob("*") if path.is_file()}


@pytest.fixture
def files(work, tmp_path_factory):
    work.environment["HEDDLE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    texts = {"k.c": KERNEL, "bound.h": "// Mine.\n", "util.c": "int seven(void) { return 7; }\n"}
    texts |= {"k.py": "def f(x): return x", "ref.py": "def f(x): return x", "job.py": JOB}
    texts |= {"test.sh": "exit 0", "libu.a": "!<arch>\n", "copies.csv": "measurement_id\n"}
    for name, text in texts.items():
        (work.folder / name).write_text(text)
    (work.folder / "test.sh").chmod(0o755)
    for folder in ("dump", "other"):
        (work.folder / folder).mkdir()
        np.save(work.folder / folder / "x.npy", np.ones((3, 5), np.float32))
    assert run(work, FABRIC, "--json", "old.json")[0] == 0
    for copy in ("new.json", "dump/old.json"):
        shutil.copy(work.folder / "old.json", work.folder / copy)
    return work


def spell(work, name, generator):
    """One of the many names that a file has."""
    path, alias = work.folder / name, work.folder / "tmp" / f"alias{generator.getrandbits(32)}"
    way = generator.choice(["plain", "absolute", "dots", "link", "linked folder", "hard link"])
    if way == "link" or (way == "hard link" and path.is_dir()):
        alias.symlink_to(path)
    elif way == "hard link" and "/" not in name:
        os.link(path, alias)
    elif way == "linked folder":
        alias.symlink_to(path.parent)
        return alias / path.name
    else:
        return {"absolute": path, "dots": f"tmp/.././{name}"}.get(way, name)
    return alias


@pytest.mark.parametrize(("line", "inputs", "flags"), COMMANDS, ids=[c[0][:20] for c in COMMANDS])
def test_every_input_survives_every_output_flag(files, line, inputs, flags):
    generator = random.Random(line)
    for name, flag, _ in itertools.product(inputs.split(), flags.split(), range(4)):
        target = spell(files, name, generator)
        before = contents(files)
        status, text = run(files, line, flag, target)
        assert status == 2 and ("cannot write" in text or "new or empty" in text), (
            flag,
            target,
            text,
        )
        assert contents(files) == before
    for one, other in itertools.combinations(flags.split(), 2):
        status, text = run(files, line, one, "fresh", other, "./fresh")
        assert status == 2 and "another output" in text, text


def test_a_report_replaces_only_a_report_of_its_kind(files):
    (files.folder / "quiet.py").write_text("")
    kinds = [("diff dump other", "--json"), ("diff dump other", "--html")]
    kinds += [("launch {} quiet.py", "--trace"), (FABRIC, "--prometheus")]
    for line, flag in kinds:
        (files.folder / flag[2:]).touch()  # As mktemp leaves it.
        assert [run(files, line, flag, flag[2:])[0] for _ in range(2)] == [0, 0]
    before = contents(files)
    for line, flag in kinds:
        for name in {"json", "html", "trace", "prometheus", "bound.h"} - {flag[2:]}:
            status, text = run(files, line, flag, name)
            assert status == 2 and "is not an earlier" in text, text
    assert contents(files) == before


def test_fix_spares_a_header_and_replaces_its_source_only_in_place(files):
    status, text = run(files, "fix k.c --op softmax -o bound.h")
    assert status == 2 and (files.folder / "bound.h").read_text() == "// Mine.\n", text
    assert run(files, "fix k.c --op softmax --in-place -o k.c")[0] == 0
    assert run(files, "check k.c --op softmax")[0] == 0


def test_reduce_spares_what_the_source_imports(files):
    files.write("import helper\n" + JOB, preamble="")
    files.write("from k import f", "helper.py", "")
    for name in ("helper.py", "k.py"):
        assert "it is the input" in run(files, f"reduce job.py --err-regex v.10 -o {name}")[1]


def test_a_name_of_heddles_choosing_gains_a_number(files):
    notes, second = files.folder / "small.structural.py", files.folder / "small.structural.2.py"
    notes.write_text("notes")
    for _ in range(2):  # The second run replaces what the first has written.
        status, text = run(files, "reduce job.py --err-regex v.10")
        assert status == 0 and "heddle wrote small.structural.2.py" in text, text
    second.write_text("edited")
    assert "small.structural.3.py" in run(files, "reduce job.py --err-regex v.10")[1]
    assert (notes.read_text(), second.read_text()) == ("notes", "edited")

    (files.folder / "fabric.html").write_text("mine")
    assert (
        "heddle wrote ./fabric.2.html" in run(files, "fabric plot old.json --file_format html")[1]
    )
    assert (files.folder / "fabric.html").read_text() == "mine"


def test_what_comes_from_a_private_source_is_private(files):
    for name in ("job.py", "k.c", "old.json", "dump/x.npy"):
        (files.folder / name).chmod(0o600)
    (files.folder / "small.py").touch(0o644)
    before = set(files.folder.iterdir())
    for line in (
        "reduce job.py --err-regex v.10 --json reduce.json",
        "fix k.c --op softmax -o repaired.c --json fix.json",
        "check k.c --op softmax --save saved --html check.html",
        "launch --record recorded --trace trace.json job.py",
        "fabric plot old.json --file_format svg",
        "diff dump other --html diff.html",
    ):
        assert run(files, line)[0] in (0, 1)
    made = set(files.folder.iterdir()) - before | {files.folder / "small.py"}
    assert len(made) == 11, made
    assert [path.name for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


MODEL = """
    net = torch.nn.Linear(4, int(sys.argv[1]))
    if sys.argv[2:] != ["idle"]:
        net(torch.ones(4))
    if sys.argv[2:] == ["hang"]:
        print("recorded", flush=True)
        time.sleep(100)
"""


def test_an_earlier_recording_stays_until_the_new_one_is_usable(work):
    work.write(MODEL, preamble="import sys, time, torch\ntorch.manual_seed(0)\n")
    work.write("def", "typo.py", "")
    for folder, width in (("run", 3), ("wide", 5)):
        assert run(work, f"launch --record {folder} job.py {width}")[0] == 0
    before = contents(work)
    for rest, status in (("--python /bin/false job.py", 2), ("typo.py", 1), ("job.py 5 idle", 2)):
        assert run(work, f"launch --record run {rest}")[0] == status
        assert contents(work) == before
    # A launcher that is killed leaves the new recording beside the old, and diff reads the new.
    words = "launch", "--record", "run", "job.py", 5, "hang"
    with work.start(*words, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == "recorded\n"
        while not (work.folder / "run/.next/recording.json").exists():
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    assert_agree(work, "run", "wide")
    assert run(work, "launch --record run job.py 5")[0] == 0
    assert sorted(os.listdir(work.folder / "run")) == sorted(os.listdir(work.folder / "wide"))
    assert_agree(work, "run", "wide")
