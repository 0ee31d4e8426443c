"""Locates the fault in an attention kernel, repairs it, and checks the result."""

import pathlib
import tempfile

import heddle

kernel = pathlib.Path(__file__).parent / "kernels" / "attention_faulty.cc"

report = heddle.check(kernel, op="mha")
finding = report["findings"][0]
print(f"{finding['cause']}: tokens {finding['bad']['token']} are bad at {finding['shape']}")

with tempfile.TemporaryDirectory() as folder:
    repaired = pathlib.Path(folder) / kernel.name
    print(heddle.fix(kernel, op="mha", output=repaired)["patch"])
    report = heddle.check(repaired, op="mha", mesh="2x4")
    print(report)
    assert report.ok
