"""`fix` turns down a patch that passes the check and does harm."""

import subprocess

import pytest

SOFTMAX = """
    #include <assert.h>
    #include <math.h>
    #define LIMIT {limit}
    void softmax(const float* x, float* out, int rows, int cols) {{
      {first}
      for (int r = 0; r < rows; ++r) {{
        const float* row = x + (long)r * cols;
        double most = -INFINITY, sum = 0;
        for (int c = 0; c < cols; ++c) most = fmax(most, row[c]);
        for (int c = 0; c < cols; ++c) sum += exp(row[c] - most);
        {last}
      }}
    }}
"""
VALUE = "exp(row[c] - most) / sum"
STORE = f"out[(long)r * cols + c] = {VALUE};"
# It exits with 0 if the kernel is right, and stays in bounds, at the given width.
DRIVER = """
    #include <math.h>
    #include <stdlib.h>
    void softmax(const float*, float*, int, int);
    int main(int count, char** words) {
      int cols = atoi(words[1]);
      float *x = calloc(cols, 4), *out = calloc(cols, 4);
      softmax(x, out, 1, cols);
      return !(fabs(out[cols - 1] * cols - 1) < 1e-3);
    }
"""


def fix(work, limit, first, last, *flags):
    source = work.write(SOFTMAX.format(limit=limit, first=first, last=last), "k.c", "")
    return work.fix_with_second_try(25, source, "--op", "softmax", "-o", "repaired.c", *flags)


@pytest.mark.parametrize(
    ("limit", "first", "last", "flags"),
    [
        # With the pin, `||` passes.
        (128, "", f"for (int c = 0; c < cols && c < 128; ++c) {STORE}", ["--shape", "cols=256"]),
        # Twice the cap lies just past the sweep.
        (0, "", f"for (int c = 0; c < (cols < 4096 ? cols : 4096); ++c) {STORE}", []),
        # Without the cap the values are right, and the buffer overflows.
        (
            4096,
            "static float e[LIMIT], spare[1 << 16]; int n = cols < LIMIT ? cols : LIMIT;",
            f"for (int c = 0; c < n; ++c) {{ e[c] = {VALUE}; out[(long)r * cols + c] = e[c]; }}",
            [],
        ),
    ],
    ids=["pinned", "cap", "buffer"],
)
def test_a_repair_holds_at_every_size(work, limit, first, last, flags):
    run = fix(work, limit, first, last, *flags)
    if run.status == 1:
        assert run.report["rejected"] and not (work.folder / "repaired.c").exists(), run.out
        return
    assert run.status == 0, run.err
    work.write(DRIVER, "main.c", "")
    compile_it = "cc -fsanitize=bounds -fsanitize-undefined-trap-on-error repaired.c main.c -lm"
    subprocess.run(compile_it.split(), cwd=work.folder, check=True)
    for cols in (5, 257, 5000, 100000):
        assert subprocess.run([work.folder / "a.out", str(cols)]).returncode == 0, run.out


def test_a_sound_repair_says_what_it_has_passed(work):
    last = f"for (int c = 0; c < cols / 16 * 16; ++c) {STORE}"
    run = fix(work, 0, "", last, "--shape", "rows=3")
    assert run.status == 0 and "around the constants" in run.report["tried"][1], run.out
    assert "AddressSanitizer" in " ".join(run.report["tried"] + run.report["not_tried"])


def test_a_repair_owes_nothing_beyond_a_stated_cap(work):
    # The original never reaches its buffer when there are few rows, and any repair does.
    first = "float e[LIMIT]; rows = rows - 2;"
    last = f"for (int c = 0; c < cols; ++c) {{ e[c] = {VALUE}; out[(long)r * cols + c] = e[c]; }}"
    run = fix(work, 128, first, last, "--shape", "cols<=128")
    assert run.status == 0, run.out


def test_a_repair_leaves_other_functions_and_assertions_alone(work):
    helpers = "static int last(int n) { return n - 1; }\n"
    helpers += "float end(float* x, int n) { return x[last(n)]; }\n"
    kernel = SOFTMAX.format(limit=0, first="", last=f"for (int c = 0; c < last(cols); ++c) {STORE}")
    run = work.heddle("fix", work.write(kernel, "k.c", helpers), "--op", "softmax")
    assert run.status == 0 and "\n-static" not in run.report["patch"], run.out
    first = "assert(cols % 4 == 0);"
    run = fix(work, 0, first, f"for (int c = 0; c < cols; ++c) {STORE}")
    assert run.status == 1 and "edits an assertion" in run.out


def test_a_patch_applies_whatever_the_file_is_called(work):
    name = "k\nPASS\x1b[2J.c"
    work.write(
        SOFTMAX.format(limit=0, first="", last=f"for (int c = 1; c < cols; ++c) {STORE}"), name, ""
    )
    run = work.heddle("fix", name, "--op", "softmax")
    assert "\x1b" not in run.out and "\nPASS" not in run.out
    subprocess.run(["git", "apply"], input=run.out, text=True, cwd=work.folder, check=True)
    assert work.heddle("check", name, "--op", "softmax").status == 0


@pytest.mark.parametrize("insists", ["assert(cols == 256);", "if (cols != 256) return;"])
def test_a_size_that_the_kernel_insists_on_stays_pinned(work, insists):
    last = f"for (int c = 1; c < cols; ++c) {STORE}"
    run = fix(work, 0, insists, last, "--shape", "cols=256")
    assert run.status == 0, run.out + run.err
    assert "+    for (int c = 0; c < cols; ++c) out[" in run.report["patch"]
    assert any("cols other than 256" in line for line in run.report["not_tried"])


def test_steering_round_the_faulty_path_is_no_repair(work):
    last = f"""if (cols % 2 == 0) {{
          for (int c = 0; c < cols; ++c) out[(long)r * cols + c] = sin(row[c]);
          for (int c = 0; c < cols; ++c) out[(long)r * cols + c] *= tan(row[0]);
          for (int c = 0; c < cols; ++c) out[(long)r * cols + c] += cos(row[1]);
          continue;
        }}
        for (int c = 0; c < cols; ++c) {STORE}"""
    source = work.write(SOFTMAX.format(limit=0, first="", last=last), "k.c", "")
    run = work.fix_with_second_try(10, source, "--op", "softmax")
    assert run.status == 1, run.out
    assert any("steers round" in reason for reason in run.report["rejected"]), run.out


def test_a_patch_whose_runs_cannot_be_followed_says_so(work):
    last = f"for (int c = 1; c < cols; ++c) {STORE}"
    for first, is_followed in ("", True), ("extern int close(int); close(1);", False):
        run = fix(work, 0, first, last)
        assert run.status == 0, run.out + run.err
        assert any("steers round" in line for line in run.report["not_tried"]) != is_followed


CUDA_SOFTMAX = """
    constexpr int blocks_for(int n) { n += 63; return n / 64; }
    __global__ void by_row(const float* x, float* out, int rows, int cols) {
      const long r = blockIdx.x * blockDim.x + threadIdx.x;
      if (r >= rows) return;
      const float* row = x + r * cols;
      double most = -INFINITY, sum = 0;
      for (int c = 0; c < cols; ++c) most = fmax(most, (double)row[c]);
      for (int c = 0; c < cols; ++c) sum += exp(row[c] - most);
      for (int c = 1; c < cols; ++c) out[r * cols + c] = exp(row[c] - most) / sum;
    }
    void softmax(const float* x, float* out, int rows, int cols) {
      by_row<<<blocks_for(rows), 64>>>(x, out, rows, cols);
    }
"""


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_statements_of_a_cuda_kernel_are_followed(work, device):
    run = work.heddle("fix", work.write(CUDA_SOFTMAX, "k.cu", ""), "--op", "softmax")
    assert run.status == 0, run.out + run.err
    assert not any("steers round" in line for line in run.report["not_tried"])
