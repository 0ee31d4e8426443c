"""`check` passes only what it has compared, and fails only what is the kernel's doing."""

import math
import platform
import subprocess

import numpy as np
import pytest
import torch

import heddle

SOFTMAX = """
    void {name}({parameters}) {{
      {first}
      for (int r = 0; r < rows; ++r) {{
        double most = -INFINITY, sum = 0;
        for (int c = 0; c < cols; ++c) most = fmax(most, x[r * cols + c]);
        for (int c = 0; c < cols; ++c) sum += exp(x[r * cols + c] - most);
        for (int c = 0; c < cols - ({short}); ++c)
          out[r * cols + c] = exp(x[r * cols + c] - most) / sum;
      }}
    }}
"""


def softmax(
    name="softmax", parameters="const float* x, float* out, int rows, int cols", first="", short=0
):
    return SOFTMAX.format(name=name, parameters=parameters, first=first, short=short)


def check(work, source, *flags, name="k.c"):
    return work.heddle("check", work.write(source, name, ""), "--op", "softmax", *flags)


def test_every_result_of_a_reference_is_compared():
    def plain(x, r):
        return (x + r).softmax(-1), None, (x + r).square().sum(-1)

    def loses_the_last(x, r):
        return plain(x, r)[0], None, x.square().sum(-1)

    options = {"arg": ["x[tokens,hidden]", "r[tokens,hidden]"], "reference": plain}
    assert "outputs: out, out2" in heddle.check(plain, **options)["tried"]
    report = heddle.check(loses_the_last, **options)
    assert report["findings"][0]["output"] == "out2"
    with pytest.raises(heddle.UsageError, match="no result 2"):
        heddle.check(lambda x, r: plain(x, r)[0], **options)
    report = heddle.check(lambda x: (x.softmax(-1), x.amax(-1)), op="softmax")
    assert report and "have no reference" in str(report["not_tried"])


def trips_in_torch(x):
    whole = x.shape[1] // 2 * 2
    torch.bmm(x[None, :, :whole], x.T[None])
    return x.softmax(-1)


def asserts_on_its_result(x):
    out = x.exp() / x.exp().sum(-1, keepdim=True)
    assert torch.isfinite(out).all(), "must be finite"
    return out


def raises_on_a_number_from_its_result(x):
    out = x.exp() / x.exp().sum(-1, keepdim=True)
    error = (out.sum(-1) - 1).abs().max().item()
    if not error < 1e-3:
        raise RuntimeError("rows must sum to 1")
    return out


def lets_a_library_assert(x):
    out = x.exp() / x.exp().sum(-1, keepdim=True)
    torch.testing.assert_close(out, x.softmax(-1))
    return out


def asserts_on_the_shape_of_its_result(x):
    out = x.softmax(-1)[:, : x.shape[1] // 2 * 2]
    assert out.shape == x.shape
    return out


def trips_on_strides(x):
    return x.softmax(-1) if x.is_contiguous() else [][0]


@pytest.mark.parametrize(
    "function",
    [
        trips_in_torch,
        asserts_on_its_result,
        raises_on_a_number_from_its_result,
        lets_a_library_assert,
        asserts_on_the_shape_of_its_result,
        trips_on_strides,
    ],
)
def test_a_crash_is_no_refusal(function):
    report = heddle.check(function, op="softmax")
    assert [finding["summary"] for finding in report["findings"]] == ["the kernel crashed"], report


def test_a_refusal_may_follow_a_reshape_or_come_from_an_extension():
    def reshapes(x):
        flat = x.view(-1).reshape(x.shape)
        width = flat.shape[1]
        if width > 2048:
            raise ValueError("too wide")
        assert len(flat) < 10**6 and (x < 1e4).all()
        return flat.softmax(-1)

    def even_only(x):
        if x.shape[1] % 2:
            # A function of a C module, whose ValueError says "must be".
            math.isqrt(-1)
        return x.softmax(-1)

    assert "which the kernel refuses" in " ".join(heddle.check(reshapes, op="softmax")["not_tried"])
    assert heddle.check(even_only, op="softmax")


@pytest.mark.parametrize("takes", [lambda x: x.shape[1] == 1, lambda x: x.numel() < 20])
def test_a_few_tiny_trials_are_no_pass(takes):
    def picky(x):
        if not takes(x):
            raise NotImplementedError
        return x.softmax(-1)

    with pytest.raises(heddle.UsageError, match=r"refuses \d+ of \d+ trials"):
        heddle.check(picky, op="softmax")


@pytest.mark.parametrize("op", ["softmax", "rmsnorm"])
def test_right_kernels_pass_on_a_mesh(device, op):
    def rms_norm(x, weight, eps):
        return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), eps)

    kernel = rms_norm if op == "rmsnorm" else lambda x: x.softmax(-1)
    report = heddle.check(kernel, op=op, dtype="bf16", mesh="2x2", device=device)
    assert report, report


def test_nan_against_nan_is_no_pass():
    def undefined(x):
        return (-1 - x.abs()).log()

    with pytest.raises(heddle.UsageError, match="NaN or Inf for every element"):
        heddle.check(undefined, reference=undefined, arg=["x[n]"])


def test_heddles_own_kernel_never_stands_in(work):
    (work.folder / "dump").mkdir()
    for name in ("a", "b", "result"):
        np.save(work.folder / "dump" / name, np.ones((4, 4), np.float32))
    for words, reason in (
        (["", "--op", "matmul"], "name of the kernel is empty"),
        (["--op", "softmax"], "no kernel of its own"),
        (["--op", "rmsnorm"], "no kernel of its own"),
        (["--op", "matmul", "--inputs", "dump"], "holds 'result'"),
    ):
        run = work.heddle("check", *words)
        assert run.status == 2 and reason in run.err, run.err
    with pytest.raises(heddle.UsageError, match="is empty"):
        heddle.check("", op="matmul")


def test_the_cache_sees_every_change(work):
    def define(folder, value):
        (work.folder / folder).mkdir(exist_ok=True)
        (work.folder / folder / "short.h").write_text(f"#define SHORT {value}\n")

    def archive(value):
        (work.folder / "u.c").write_text(f"int short_by(void) {{ return {value}; }}\n")
        subprocess.run(
            "cc -fPIC -c u.c && ar r libu.a u.o", shell=True, cwd=work.folder, check=True
        )

    def by_path(value):
        define(f"path{value}", value)
        work.environment["CPATH"] = f"path{value}"

    define("linked", "short_by()")
    source = "#include <math.h>\n#include <short.h>\nint short_by(void);" + softmax(short="SHORT")
    for change, flags in (
        (lambda value: define("system", value), ["-isystemsystem"]),
        (lambda value: define("first" if value else "second", value), ["-Ifirst", "-Isecond"]),
        (archive, ["-Ilinked", "-L.", "-lu"]),
        (by_path, []),
    ):
        for value in (0, 1):
            change(value)
            assert check(work, source, *(f"--flag={flag}" for flag in flags)).status == value, flags


def test_a_function_is_not_called_with_a_guess(work):
    marks = 'fclose(fopen("called", "w"));'
    for parameters in (
        "const float* x, float* out, int rows, int cols, int pitch",
        "float* out, const float* table, int rows, int cols",
        "const float* table, float* out, int cols, int rows",
    ):
        aliases = "const float* x = table;" * ("table" in parameters)
        run = check(work, softmax(parameters=parameters, first=aliases + marks))
        assert run.status == 2 and "--call" in run.err and not (work.folder / "called").exists()
    # Names that say nothing leave the usual order, which only a pass bears out.
    for order, status in (("rows = p, cols = q", 0), ("rows = q, cols = p", 2)):
        source = softmax(
            parameters="const float* x, float* out, int p, int q", first=f"int {order};"
        )
        assert check(work, source).status == status


def test_a_neighbour_is_not_checked_in_place_of_the_kernel(work):
    assert check(work, softmax(short=1) + softmax("softmax_reference")).status == 1
    run = check(work, softmax("fast", short=1) + softmax("plain"))
    assert run.status == 2 and "several functions" in run.err


def test_a_python_function_is_not_called_with_a_guess():
    for function in (lambda x: x, lambda x, eps=1e-6: x, lambda gain, x: x):
        with pytest.raises(heddle.UsageError, match="must take the tensors x, weight"):
            heddle.check(function, op="rmsnorm")


def test_a_slow_import_is_no_hang_and_a_missing_module_no_crash(work):
    work.write("import time\ntime.sleep(3)", "slow.py", "")
    source = """
        import numpy as np
        def softmax(x):
            import MODULE
            while HANGS:
                pass
            weights = np.exp(x - x.max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True)
    """
    for module, hangs, status in (("slow", "0", 0), ("slow", "1", 1), ("absent", "0", 2)):
        text = source.replace("MODULE", module).replace("HANGS", hangs)
        run = check(work, text, "--timeout", 2, name="k.py")
        assert run.status == status, run.out + run.err


def test_a_missing_gpu_is_no_crash(work):
    work.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert (
        check(work, "import torch\ndef f(x): return x.cuda().softmax(-1)", name="k.py").status == 2
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction is x86's")
def test_an_instruction_that_the_cpu_lacks_is_no_fault(work):
    # 3DNow!'s femms, which no CPU since 2011 has.
    run = check(work, softmax(first='__asm__(".byte 0x0f, 0x0e");'))
    assert run.status == 2 and "an instruction that this CPU" in run.err
    assert check(work, softmax(first="if (cols > 9) __builtin_trap();")).status == 1
