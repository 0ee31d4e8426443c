"""Locates the fault in an attention kernel, mends it, and checks the result."""

import pathlib
import tempfile

import heddle

kernel = pathlib.Path(__file__).parent / "kernels" / "attention_faulty.cc"

report = heddle.check(kernel, op="mha")
finding = report["findings"][0]
print(f"{finding['cause']}: tokens {finding['bad']['token']} are bad at {finding['shape']}")

with tempfile.TemporaryDirectory() as folder:
    mended = pathlib.Path(folder) / kernel.name
    print(heddle.fix(kernel, op="mha", output=mended)["patch"])
    report = heddle.check(mended, op="mha", mesh="2x4")
    print(report)
    assert report.ok
