"""`fix` on Python, Triton and local headers, and the patches that it chooses."""

import subprocess
import textwrap

import pytest

NORM = """
    import numpy as np

    def norm(x, w):
        center = x.mean(-1, keepdims=True)
        spread = np.sqrt(((x - center) ** 2).mean(-1, keepdims=True) + 1e-5)
        return (x - center) / spread * w, center[:, 0]
"""
NORM_FLAGS = ["--reference", "plain.py:norm", "--arg", "x[t,h]", "--arg", "w[h]"]
NORM_FLAGS += ["--shape", "t<=40,h<=40"]

SCALE = """
    import torch, triton
    import triton.language as tl

    @triton.jit
    def forward(x, w, out, width, pitch, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + row * pitch + at, mask=at < width, other=0.0)
        tl.store(out + row * width + at, values * tl.load(w + row), mask=at < width)

    @triton.jit
    def backward(x, dy, dw, width, pitch, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        total = tl.zeros((BLOCK,), tl.float32)
        for start in range(0, width, BLOCK):
            at = start + tl.arange(0, BLOCK)
            values = tl.load(x + row * pitch + at, mask=at < width, other=0.0)
            total += values * tl.load(dy + row * width + at, mask=at < width, other=0.0)
        tl.store(dw + row, tl.sum(total, 0))

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            x = x if x.stride(1) == 1 else x.contiguous()
            w = w.contiguous()
            rows, width = x.shape
            out = x.new_empty(rows, width)
            forward[(rows, triton.cdiv(width, 16))](x, w, out, width, x.stride(0), 16)
            context.save_for_backward(x, w)
            return out

        @staticmethod
        def backward(context, dy):
            x, w = context.saved_tensors
            dw = torch.empty_like(w)
            backward[(len(w),)](x, dy.contiguous(), dw, x.shape[1], x.stride(0), 16)
            return dy * w[:, None], dw
"""

SOFTMAX = """
    #include <math.h>
    #include "lib/tiles.h"
    void softmax(const float* x, float* out, int rows, int cols) {
      for (int r = 0; r < rows; ++r) {
        double most = -INFINITY, sum = 0;
        for (int c = 0; c < cols; ++c) most = fmax(most, x[r * cols + c]);
        for (int c = 0; c < cols; ++c) sum += exp(x[r * cols + c] - most);
        for (int t = 0; t < tiles(cols); ++t) {
          for (int c = t * 8; c < cols && c < t * 8 + 8; ++c)
            out[r * cols + c] = exp(x[r * cols + c] - most) / sum;
        }
      }
    }
"""
TILES = "#pragma once\nstatic inline int tiles(int n) { return (n + 7) / 8; }\n"


def plant(work, name, right, *faults):
    text = textwrap.dedent(right)
    for good, bad in faults:
        assert good in text
        text = text.replace(good, bad, 1)
    (work.folder / name).parent.mkdir(exist_ok=True)
    (work.folder / name).write_text(text)


def assert_restored(work, run, name, right):
    assert run.status == 0, run.out + run.err
    subprocess.run(["git", "apply"], input=run.out, text=True, cwd=work.folder, check=True)
    assert (work.folder / name).read_text() == textwrap.dedent(right)


@pytest.mark.parametrize(
    "faults",
    [
        [("/ spread * w", "/ spread")],
        [("center[:, 0]", "spread[:, 0]")],
        [("* w,", "+ w,"), ("center[:, 0]", "spread[:, 0]")],
    ],
    ids=["factor", "second_result", "two_faults"],
)
def test_numpy_is_restored_by_its_reference(work, faults):
    plant(work, "plain.py", NORM)
    plant(work, "k.py", NORM, *faults)
    run = work.heddle("fix", "k.py:norm", *NORM_FLAGS)
    assert_restored(work, run, "k.py", NORM)
    assert f"Why: {run.report['explanation']}" in run.out and "`" in run.report["explanation"]


def test_a_module_beside_the_kernel_is_edited_and_never_lost(work):
    plant(work, "plain.py", NORM)
    plant(work, "parts/math.py", NORM, ("* w,", "+ w,"))
    plant(work, "k.py", "from parts.math import norm\ndef run(x, w):\n    return norm(x, w)\n")
    faulty = (work.folder / "parts/math.py").read_text()
    run = work.heddle("fix", "k.py:run", *NORM_FLAGS, "-o", "repaired.py")
    assert run.status == 2 and "the patch edits parts/math.py" in run.err, run.out + run.err
    assert "+++ b/parts/math.py" in run.out and not (work.folder / "repaired.py").exists()
    assert (work.folder / "parts/math.py").read_text() == faulty
    assert work.heddle("fix", "k.py:run", *NORM_FLAGS, "--in-place").status == 0
    assert (work.folder / "parts/math.py").read_text() == textwrap.dedent(NORM)


def test_refusing_the_failing_inputs_is_no_repair(work):
    # One edit of `widest` makes it refuse all that it gets wrong, and none makes it right.
    kernel = """
        import numpy as np
        def softmax(x):
            widest = 64
            if x.shape[1] > widest:
                raise ValueError("too wide")
            e = np.exp(x - x.max(-1, keepdims=True))
            y = e / e.sum(-1, keepdims=True)
            y[:, 32:] = np.roll(np.roll(y, 1, 1), 2, 1)[:, 32:]
            return np.where(np.arange(x.shape[1]) < 32, y, np.roll(y, 5, 1))
    """
    plant(work, "k.py", kernel)
    run = work.heddle("fix", "k.py", "--op", "softmax", "--shape", "cols<=64", "--budget", "8")
    assert run.status == 1 and not run.report["patch"], run.out
    assert {9, 10} & {suspect["line"] for suspect in run.report["suspects"][:3]}, run.out


def test_candidates_in_python_cannot_write_the_users_files(work):
    kernel = """
        import numpy as np
        def softmax(x):
            if x.shape[0] < 0:
                open("checkpoint", "w").close()
            return np.roll(np.cumsum(x, 1), 1, 0)
    """
    plant(work, "k.py", kernel)
    (work.folder / "checkpoint").write_text("kept")
    assert work.heddle("fix", "k.py", "--op", "softmax", "--budget", "5").status == 1
    assert (work.folder / "checkpoint").read_text() == "kept"


def assert_scale_is_restored(work, kernel, fault):
    pytest.importorskip("triton")
    plant(work, "plain.py", "import torch\ndef scale(x, w):\n    return x * w[:, None]\n")
    plant(work, "k.py", kernel, fault)
    flags = ["--reference", "plain.py:scale", "--arg", "x[t,h]", "--arg", "w[t]"]
    run = work.heddle("fix", "k.py:Scale", *flags, "--shape", "t<=5,h<=70")
    assert_restored(work, run, "k.py", kernel)


@pytest.mark.parametrize(
    "fault",
    [
        ("triton.cdiv(width, 16)", "width // 16"),
        ("tl.load(w + row), mask=at < width)", "tl.load(w + row))"),
        ("x + row * pitch + at", "x + row * width + at"),
        ("total += values", "total = values"),
        ("range(0, width, BLOCK)", "range(0, width)"),
        ("range(0, width, BLOCK)", "range(0, width - BLOCK, BLOCK)"),
    ],
    ids=["grid", "mask", "stride", "backward", "step", "end"],
)
def test_triton_is_restored(work, fault):
    assert_scale_is_restored(work, SCALE, fault)


def test_a_slow_first_backward_pass_in_each_worker_costs_no_repair(work):
    library = """
        import functools, os, time
        @functools.cache
        def start_in(process):
            time.sleep(2)
        def start():
            start_in(os.getpid())
    """
    plant(work, "site-packages/slow.py", library)
    work.environment["PYTHONPATH"] = (
        f"{work.folder}/site-packages:{work.environment.get('PYTHONPATH', '')}"
    )
    work.environment["HEDDLE_THREADS"] = "3"
    kernel = SCALE.replace("torch, triton", "slow, torch, triton")
    kernel = kernel.replace("dw = torch", "slow.start(); dw = torch")
    assert_scale_is_restored(work, kernel, ("total += values", "total = values"))


def test_a_count_is_rounded_up_where_it_is_made_also_in_a_header(work):
    plant(work, "k.c", SOFTMAX)
    plant(work, "lib/tiles.h", TILES, ("(n + 7) / 8", "n / 8"))
    run = work.heddle("fix", "k.c", "--op", "softmax", "-o", "repaired.c")
    # The output stands by itself, while the header still has its fault.
    assert work.heddle("check", "repaired.c", "--op", "softmax").status == 0, run.out + run.err
    assert_restored(work, run, "lib/tiles.h", TILES)


def test_without_a_patch_the_faulty_line_is_a_suspect(work):
    plant(work, "lib/tiles.h", TILES)
    plant(
        work, "k.c", SOFTMAX, ("sum += exp(x[r * cols + c] - most)", "sum += c % 5 * c / (c + 7.)")
    )
    run = work.heddle("fix", "k.c", "--op", "softmax", "--budget", "10")
    assert run.status == 1, run.out
    assert ("k.c", 8) in [(one["file"], one["line"]) for one in run.report["suspects"][:3]], run.out


def test_a_larger_tile_that_hides_the_fault_is_no_repair(work):
    kernel = """
        import numpy as np
        TILE = 16
        def softmax(x):
            e = np.exp(x - x.max(-1, keepdims=True))
            y = e / e.sum(-1, keepdims=True)
            return np.concatenate([y[:, :TILE], np.cumsum(np.sort(np.sin(x[:, TILE:])), 1)], 1)
    """
    plant(work, "k.py", kernel)
    run = work.fix_with_second_try(30, "k.py", "--op", "softmax", "--shape", "cols<=32")
    # Within the cap, TILE = 32 passes the check.
    assert any("it fails at" in reason for reason in run.report["rejected"]), run.out
    assert "+TILE" not in run.report["patch"], run.out


def test_a_counter_that_threads_share_in_a_register_does_not_spoil_the_search(work):
    source = """
        void matmul(const float* a, const float* b, float* out, int m, int n, int k) {
          int i, j, p;
          #pragma omp parallel for num_threads(4)
          for (i = 0; i < m; ++i) {
            for (j = 0; j < n; ++j) {
              double sum = 0;
              for (p = 1; p < k; ++p) sum += (double)a[i * k + p] * b[p * n + j];
              out[i * n + j] = sum;
            }
          }
        }
    """
    run = work.heddle("fix", work.write(source, "k.c", ""), "--op", "matmul", "--budget", "300")
    assert run.status == 0, run.out + run.err
    assert "+      for (p = 0; p < k; ++p) sum" in run.report["patch"]
