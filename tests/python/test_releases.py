"""What a release offered and wrote goes on working. The files under released/ never change."""

import json
import shutil
import sys

import pytest
import surface

import heddle

RELEASES = sorted(surface.RELEASED.iterdir())
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_no_flag_field_or_parameter_is_lost(monkeypatch):
    monkeypatch.setenv("HEDDLE_PYTHON", sys.executable)
    now = surface.current()
    for release in RELEASES:
        for line in (release / "surface.txt").read_text().splitlines():
            part, _, names = line.partition(" |")
            assert set(names.split()) - now[part] == set(), f"{release.name}: {part}"


@every_release
def test_recordings_open(work, release):
    run = work.heddle("diff", release / "two_ranks", release / "one_rank")
    assert run.status == 1, run.err
    finding, module = run.report["findings"][0], "(model)" if release.name == "0.1" else "1"
    assert (finding["module"], finding["cause"]) == (module, "missing_reduction")


def test_a_fabric_report_opens():
    """heddle/fabric has the test of the first release's."""
    report = heddle.fabric("diagnose", surface.RELEASED / "0.2/fabric.json")
    assert (report.status, report["diagnosis"]["gpus"]) == (1, [2]), report


def test_the_notes_of_the_watcher_open(work):
    run = work.heddle("triage", *sorted((surface.RELEASED / "0.2/watched").iterdir()))
    assert run.status == 1, run.err
    assert run.report["culprits"] == [{"rank": 1, "host": "node0", "gpu": "1"}]


@every_release
def test_saved_tensors_open(work, release):
    saved = release / "saved"
    inputs = ("--inputs", saved / "inputs.safetensors")
    kernel = work.write("def softmax(x): return x.softmax(-1)", "kernel.py", "import torch\n")
    run = work.heddle("check", kernel, "--op", "softmax", "--device", "cpu", *inputs)
    assert run.status == 0, run.out + run.err
    run = work.heddle("diff", saved / "actual.safetensors", saved / "expected.safetensors")
    assert run.report["findings"][0]["bad"]["dim"] == [[4, 4]]


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("rank 0 raised RuntimeError", "actual run ended early: rank 0 raised"),
        ("it has reached its size; see --record-size", "--record-size"),
    ],
)
def test_a_recording_of_the_first_release_still_says_why_it_is_short(work, reason, message):
    whole = surface.RELEASED / "0.1/one_rank"
    short = shutil.copytree(whole, work.folder / "short", copy_function=shutil.copyfile)
    events = (whole / "rank0.jsonl").read_text().splitlines()
    end = json.dumps({"event": "end", "reason": reason})
    (short / "rank0.jsonl").write_text("\n".join([*events[:3], end]))
    run = work.heddle("diff", short, whole)
    assert run.status == 2 and message in run.err, run.out + run.err
