"""Triton's kernels on the CPU, where its interpreter has gaps."""

import importlib.util
import os
import subprocess
import sys

import pytest

import heddle

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")

KERNEL = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.autotune([triton.Config({"B": 64}), triton.Config({"B": 128})], key=["n"])
@triton.jit
def rows(x, out, n, factor, B: tl.constexpr):
    for first in range(0, n, B):
        at = first + tl.arange(0, B)
        value = tl.load(x + tl.program_id(0) * n + at, at < n)
        tl.store(out + tl.program_id(0) * n + at, FORMULA, at < n)

def kernel(x):
    out = torch.empty(x.shape, dtype=x.dtype)
    assert torch.cuda.get_device_properties(0).multi_processor_count > 1
    with torch.cuda.device(x.device.index):
        rows[(len(x),)](x.contiguous(), out, x.shape[1], 0.5)
    return out

def plain(x):
    return (x * x + x).tanh() / 2
"""


RIGHT = "libdevice.tanh((value * value + value).to(tl.float32)) * factor"


def check(folder, formula, shape="t=3"):
    file = folder / "rows.py"
    file.write_text(KERNEL.replace("FORMULA", formula))
    options = {"arg": "x[t,h]", "dtype": "bf16", "shape": shape, "device": "cpu"}
    return heddle.check(f"{file}:kernel", reference=f"{file}:plain", **options)


@pytest.mark.parametrize("sign", "+-")
def test_bf16_libdevice_loops_and_autotuning_work(tmp_path, sign):
    report = check(
        tmp_path, f"libdevice.tanh((value * value {sign} value).to(tl.float32)) * factor"
    )
    assert report.ok == (sign == "+"), report


def test_a_gap_that_is_left_is_no_fault_of_the_kernel(tmp_path):
    with pytest.raises(heddle.UsageError, match="interpreter has no libdevice.brev"):
        check(tmp_path, "libdevice.brev(value)")


def test_a_failure_at_some_shapes_is_no_pass(tmp_path):
    formula = f"({RIGHT} if n < 20 else missing)"
    with pytest.raises(heddle.UsageError, match="NameError.*check it on a GPU"):
        check(tmp_path, formula)


@pytest.mark.parametrize("objection", ["tl.arange(0, 3)", "tl.static_assert(B == 1)"])
def test_what_the_compiler_would_reject_is_a_refusal(tmp_path, objection):
    formula = f"({RIGHT} if n < 200 else {objection})"
    report = check(tmp_path, formula)
    assert report.ok and any("it raised" in line for line in report["not_tried"]), report


def test_trials_are_cut_down_and_the_report_says_so(tmp_path):
    report = check(tmp_path, "value", shape="h<=300")
    shape = report["findings"][0]["shape"]
    assert shape["t"] * shape["h"] <= 2000
    assert any("interpreter is slow" in line for line in report["not_tried"])


def test_a_kernel_that_the_caller_has_imported_gets_libdevice_too(tmp_path):
    source = KERNEL.replace(" import libdevice", ".libdevice import tanh")
    source = source.replace("FORMULA", "tanh(value * value + value) * factor")
    source += """
import heddle
assert heddle.check(kernel, reference=plain, arg="x[t,h]", shape="t=3,h=70", device="cpu")
"""
    (tmp_path / "rows.py").write_text(source)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, tmp_path / "rows.py"], env=environment, check=True)


def test_scalar_conditions_counters_and_blocks_of_one_work(tmp_path):
    source = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def sums(x, out, rows, n, B: tl.constexpr):
    columns = tl.arange(0, B)
    for row in range(rows):
        inside = (columns < n) & (tl.program_id(0) < rows)
        value = tl.load(x + row.to(tl.int64) * n + columns, mask=inside, other=0.0)
        tl.store(out + row, tl.sum(libdevice.tanh(value), 0))

def kernel(x):
    out = x.new_empty(len(x))
    sums[(1,)](x.contiguous(), out, *x.shape, triton.next_power_of_2(x.shape[1]))
    return out

def plain(x):
    return x.tanh().sum(1)
"""
    (file := tmp_path / "sums.py").write_text(source)
    options = {"arg": "x[t,h]", "shape": "t=3,h<=5", "device": "cpu"}
    assert heddle.check(f"{file}:kernel", reference=f"{file}:plain", **options)


def test_a_store_beyond_the_launchers_own_tensor_is_a_fault(tmp_path):
    file = tmp_path / "rows.py"
    file.write_text(
        KERNEL.replace("FORMULA, at < n", RIGHT).replace(
            "torch.empty(x.shape, dtype=x.dtype)", "x.contiguous().clone()"
        )
    )
    options = {"arg": "x[t,h]", "shape": "t=1,h=60", "device": "cpu"}
    report = heddle.check(f"{file}:kernel", reference=f"{file}:plain", **options)
    assert [finding["cause"] for finding in report["findings"]] == ["out_of_bounds_write"], report
    assert "4 elements past the end of its own tensor of shape [1, 60]" in str(report)
