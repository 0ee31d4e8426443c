"""`check` of kernels with several results, indices, in-place updates, weights and gradients."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import heddle

ROWS = ["x[t,h]"]


def check(kernel, reference, arg=ROWS, **options):
    return heddle.check(kernel, reference=reference, arg=arg, device="cpu", **options)


def first(report):
    assert not report, report
    return report["findings"][0]


def test_sizes_may_be_expressions_and_axes_keep_their_names():
    def plain(packed, scales):
        gate, up = (packed * scales.repeat_interleave(4, 1)).chunk(2, 1)
        return F.silu(gate) * up

    def loses_a_row(packed, scales):
        return plain(packed, scales) * (torch.arange(len(packed)) != 3)[:, None]

    arg = ["packed[rows,4*g]", "scales[rows,g]"]
    assert check(plain, plain, arg, no_grad=True)
    finding = first(check(loses_a_row, plain, arg))
    assert (finding["bad"]["rows"], finding["cause"]) == ([[3, 3]], "unknown")
    assert "2*g" in finding["bad"]


def test_indices_stay_in_their_range_and_meet_both_ends_and_the_extra_value():
    def plain(x, labels):
        return F.cross_entropy(x, labels)

    def ignores_nothing(x, labels):
        return plain(x, labels.clamp(min=0))

    def misses_the_last(x, labels):
        return plain(x, labels.clamp(max=max(x.shape[1] - 2, 0)))

    arg = ["x[t,v]", "labels[t]:i64=0..v-1|-100"]
    report = check(plain, plain, arg)
    assert report and "backward, outputs: grad of x" in report["tried"], report
    assert not check(ignores_nothing, plain, arg) and not check(misses_the_last, plain, arg)


def test_integer_results_are_compared_exactly():
    def plain(x):
        return x.amax(-1), x.argmax(-1) + 1000000

    finding = first(
        check(lambda x: (x.amax(-1), x.argmax(-1) + 1000001), plain, out=["top", "where"])
    )
    assert finding["output"] == "where"


def add_and_norm(x, residual):
    residual += x
    return F.normalize(residual)


def test_an_inout_argument_is_compared_with_what_the_reference_leaves():
    arg = ["x[t,h]", "residual[t,h]:inout"]
    assert "outputs: out, residual" in check(add_and_norm, add_and_norm, arg)["tried"]
    assert first(check(lambda x, r: F.normalize(x + r), add_and_norm, arg))["output"] == "residual"
    unmarked = first(check(add_and_norm, add_and_norm, ["x[t,h]", "residual[t,h]"]))
    assert unmarked["cause"] == "out_of_bounds_write"


def test_an_inout_argument_may_hold_the_result():
    def in_place(x):
        x.tanh_()

    assert check(in_place, torch.tanh, ["x[t,h]:inout"])
    assert check(lambda x: x.tanh_(), lambda x: x.tanh(), ["x[t,h]:inout"])
    assert not check(in_place, lambda x: x.sigmoid(), ["x[t,h]:inout"])


def scaled_by_weight(slip):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, grad):
            x, w = ctx.saved_tensors
            return grad * w, (grad * x)[: len(x) - slip].sum(0)

    return lambda x, w: Scale.apply(x, w)


def test_gradients_are_checked_unless_that_is_switched_off():
    options = {"reference": lambda x, w: x * w, "arg": ["x[t,h]", "w[h]"]}
    assert check(scaled_by_weight(0), **options)
    assert first(check(scaled_by_weight(1), **options))["output"] == "grad of w"
    assert (
        "gradients, by request" in check(scaled_by_weight(1), no_grad=True, **options)["not_tried"]
    )


def test_either_side_of_a_kink_is_a_right_gradient():
    assert check(lambda x: x.clamp(min=0), lambda x: x.relu())
    assert check(lambda x: x.max(-1).values, lambda x: x.amax(-1), dtype="bf16")


def test_a_built_in_operation_has_its_gradients_checked_in_the_kernels_layout():
    def attend(q, k, v, causal):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    options = {"op": "mha", "layout": "batch,heads,seq,dim", "shape": "seq<=70", "device": "cpu"}
    report = heddle.check(attend, **options)
    assert "backward, outputs: grad of q, grad of k, grad of v" in report["tried"], report

    def drops_the_mean(x):
        return x.exp() / x.exp().sum(-1, keepdim=True).detach()

    stable = heddle.check(
        lambda x: drops_the_mean(x - x.amax(-1, True).detach()), op="softmax", device="cpu"
    )
    assert first(stable)["output"] == "grad of x"


class Plain(torch.nn.Module):
    def __init__(self, h):
        super().__init__()
        self.norm, self.up = torch.nn.LayerNorm(h), torch.nn.Linear(h, 6, bias=False)

    def forward(self, x):
        return self.up(self.norm(x))


class Fused(torch.nn.Module):
    uses_bias = True

    def __init__(self, h):
        super().__init__()
        self.gain, self.shift, self.w = (torch.nn.Parameter(torch.empty(s)) for s in (h, h, (6, h)))

    def forward(self, x):
        return F.layer_norm(x, x.shape[1:], self.gain, self.shift * self.uses_bias) @ self.w.T


class Unbiased(Fused):
    uses_bias = False


def test_modules_get_the_same_weights_which_are_not_their_initial_zeros():
    report = check(Fused, Plain)
    assert report and "grad of up.weight" in str(report["tried"]), report
    assert not check(Unbiased, Plain)
    with pytest.raises(heddle.UsageError, match="do not match the reference's"):
        check(torch.nn.Identity, Plain)


def test_a_maker_gives_what_no_range_can_say():
    def make(seed, t, n):
        cuts = np.sort(np.random.default_rng(seed).integers(0, t + 1, n - 1))
        return {"offsets": np.concatenate([[0], cuts, [t]])}

    def plain(x, offsets):
        return torch.stack([x[a:b].sum(0) for a, b in zip(offsets, offsets[1:], strict=False)])

    options = {"arg": ["x[t,h]", "offsets[n+1]:i32"], "make_inputs": make}
    assert check(plain, plain, **options)
    assert not check(lambda x, offsets: plain(x, offsets.clamp(max=len(x) - 1)), plain, **options)


def test_inputs_that_real_models_produce_are_tried():
    def softmax_from_first(x):
        weights = (x - x[:, :1].clamp(min=-1e38).maximum(x.amax(-1, True))).exp()
        return weights / weights.sum(-1, True) + 0 * x

    finding = first(check(softmax_from_first, lambda x: x.softmax(-1)))
    assert (finding["inputs"], finding["cause"]) == ("masked x", "minus_infinity")
    assert first(check(lambda x: x * (x >= 1), lambda x: x * (x > 1)))["inputs"] == "round"

    def wraps(x):
        return x[:, torch.arange(x.shape[1]) % 65536].sin()

    assert (
        first(check(wraps, lambda x: x.sin(), ["x[2,vocab]"], thorough=True))["shape"]["vocab"]
        > 65536
    )


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_a_function_whose_inside_rounds_passes_against_itself(dtype):
    def rotate(x):
        angles = torch.arange(len(x)).to(x)[:, None] * 0.9 ** torch.arange(x.shape[1] // 2).to(x)
        a, b = x.chunk(2, 1)
        return torch.cat(
            [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], 1
        )

    report = check(rotate, rotate, ["x[t,2*d]"], dtype=dtype)
    assert report, report


def test_a_small_error_of_logic_is_not_called_rounding():
    def norm(eps):
        return lambda x: x * (x.square().mean(-1, True) + eps).rsqrt()

    assert first(check(norm(3e-4), norm(1e-6), ["x[t,64]"]))["cause"] != "low_precision"
    coarse = check(
        lambda a, b: a.half().float() @ b.half().float(), lambda a, b: a @ b, ["a[m,k]", "b[k,n]"]
    )
    assert first(coarse)["cause"] == "low_precision"


LAYER_NORM = """
namespace lib {
template <int kFirst>
void norm(float* y, float* mean, const float* x, const float* unused, float* work,
          int ld, int count, int h) {
  for (int r = 0; r < count / h; ++r) {
    double sum = 0;
    for (int j = kFirst; j < h; ++j) sum += work[j] = x[r * ld + j];
    mean[r] = sum / h;
    for (int j = 0; j < h; ++j) y[r * h + j] = x[r * ld + j] - mean[r];
  }
}
}
"""


def test_a_compiled_kernel_has_a_reference_and_a_call_of_its_own(work):
    work.write(
        "def plain(x): return x - x.mean(1, keepdims=True), x.mean(1)", "ref.py", "import numpy\n"
    )

    def run(first_term, *flags, source=LAYER_NORM):
        call = f"lib::norm<{first_term}>(out, mean, x, NULL, work[h], stride(x), t*h, h)"
        flags += ("--arg", "x[t,h]", "--out", "out", "--out", "mean[t]", "--call", call)
        return work.heddle("check", work.write(source, "k.h", ""), "--reference", "ref.py", *flags)

    right = run(0)
    assert right.status == 0 and "outputs: out, mean" in right.report["tried"], (
        right.out + right.err
    )
    dense = run(0, source=LAYER_NORM.replace("r * ld", "r * h"))
    assert dense.report["findings"][0]["cause"] == "wrong_stride"
    assert run(1, "--save", "saved").status == 1
    build = "c++ -std=c++20 reproduce.cc && ./a.out"
    alone = subprocess.run(
        build, shell=True, cwd=work.folder / "saved", capture_output=True, text=True
    )
    assert alone.returncode == 1 and "elements are wrong; 0 bytes" in alone.stdout, alone.stderr
    assert run(0, "--inputs", "saved/inputs.safetensors").status == 0


def test_a_function_in_a_package_loads_by_its_file_or_its_module(work):
    (work.folder / "pkg").mkdir()
    work.write("DIM = -1", "pkg/__init__.py", "")
    work.write("from . import DIM\ndef f(x): return x.softmax(DIM)", "pkg/k.py", "import torch\n")
    for name in ("pkg/k.py:f", "pkg.k:f"):
        run = work.heddle("check", name, "--op", "softmax", "--no-grad", "--device", "cpu")
        assert run.status == 0, run.out + run.err


def test_a_mesh_splits_the_sizes_along_which_the_reference_falls_apart():
    def plain(x, w):
        return x.softmax(-1) @ w

    def in_tiles_of_two(x, w):
        return plain(x, w) * (torch.arange(w.shape[1]) < w.shape[1] // 2 * 2)

    arg = ["x[t,h]", "w[h,n]"]
    report = check(plain, plain, arg, mesh="2x2", shape="t=6,h=5")
    assert "the mesh splits t, and its last axis n" in report["tried"], report
    assert any("grad of w" in line for line in report["tried"])
    finding = first(check(in_tiles_of_two, plain, arg, mesh="2", shape="t=6,h=5,n=6"))
    assert finding["bad"]["n"] == [[2, 2], [5, 5]] and "local shape" in finding["detail"]
    with pytest.raises(heddle.UsageError, match="no size to split"):
        check(torch.mean, lambda x: x.mean(), mesh="2")


def test_an_autograd_function_has_the_parameters_of_its_forward():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift=0, factor=1):
            return x * factor + shift

        @staticmethod
        def backward(ctx, grad):
            return grad, None, None

    finding = first(check(Scale.apply, lambda x, factor: x * factor, [*ROWS, "factor=3"]))
    assert (finding["output"], finding["cause"]) == ("grad of x", "wrong_argument")


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_kernel_may_round_more_often_than_the_reference(dtype):
    def by_logarithms(x):
        return x.log_softmax(-1).exp()

    options = {"dtype": dtype, "no_grad": True}
    assert check(by_logarithms, lambda x: x.softmax(-1), **options)
    assert not check(lambda x: by_logarithms(x * 1.05), lambda x: x.softmax(-1), **options)


@pytest.fixture
def only_nvcc(work):
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc")
    work.environment["CUDA_VISIBLE_DEVICES"] = ""
    work.environment.pop("LD_PRELOAD", None)  # nvcc crashes under AddressSanitizer's runtime.


def test_without_a_gpu_a_cuda_kernel_is_compiled_and_its_call_checked(work, only_nvcc):
    source = """
    #include <cuda_runtime.h>
    __global__ void softmax(const float* x, float* out, int rows, int cols) { BODY }
    """

    def error(body, *flags):
        work.write(source.replace("BODY", body), "k.cu", preamble="")
        run = work.heddle("check", "k.cu", "--op", "softmax", "--grid", 1, "--block", 1, *flags)
        assert run.status == 2
        return run.err

    assert "undefined" in error("missing();")
    assert "has 4 parameters" in error("", "--call", "softmax(x, out, rows)", "--shape", "cols=3")
    overload = "} void softmax(const float* x, float* out, int rows, int cols, int block) {"
    work.write(source.replace("BODY", overload), "k.cu", preamble="")
    run = work.heddle("check", "k.cu", "--call", "softmax(x, out, rows, cols, 128)")
    assert run.status == 2 and "its call fits" in run.err, run.err
    assert "compiles for sm_100a" in error('asm("tcgen05.fence::before_thread_sync;");')


def test_the_toolkits_libraries_are_linked_where_the_file_calls_them(work, only_nvcc):
    work.environment["HEDDLE_CACHE"] = str(work.folder / "cache")
    source = """
    #include <cublas_v2.h>
    void softmax(const float* x, float* out, int rows, int cols) {}
    int main() { cublasHandle_t handle; return cublasCreate(&handle); }
    """
    run = work.heddle("check", work.write(source, "k.cu", preamble=""), "--op", "softmax")
    assert "its call fits" in run.err, run.err
    (library,) = work.folder.glob("cache/kernels/*.so")
    assert ctypes.CDLL(library).cublasCreate_v2


def test_a_backward_pass_may_recompute_from_a_saved_log_sum():
    def plain(q, k, v):
        return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v

    def flash(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    report = check(flash, plain, ["q[2,s,d]", "k[2,s,d]", "v[2,s,d]"], shape="s=21,d=47")
    assert report and any("grad of v" in line for line in report["tried"]), report


def test_terms_that_cancel_in_one_element_raise_no_alarm():
    def by_reciprocal(x, w):
        return x * (x.square().mean(-1, True) + 1e-6).rsqrt() * w

    def plain(x, w):
        return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)

    def shifted(x, w, b):
        return (x * 0.1 * w + b)[..., None]

    def shifted_later(x, w, b):
        return ((x * w + b * 10) * 0.1)[..., None]

    for seed, rows in enumerate([1, 1, 30, 30]):
        assert check(by_reciprocal, plain, [*ROWS, "w[h]"], shape=f"t={rows},h=1", seed=seed)
    assert check(shifted_later, shifted, [*ROWS, "w[h]", "b[h]"], shape="t=21,h=47", no_grad=True)


@pytest.mark.parametrize("logits", [lambda x: x, lambda x: x[:, :1] * x[:, 1:]])
def test_a_maximum_that_starts_at_minus_10000_is_found(logits):
    def kernel(x):
        terms = (logits(x) - logits(x).amax(-1, True).clamp(min=-1e4)).exp()
        return terms / terms.sum(-1, True)

    finding = first(check(kernel, lambda x: logits(x).softmax(-1), ["x[t,2]"], shape="t=50"))
    assert finding["inputs"].startswith("very") and "right on normal inputs" in finding["detail"]


def test_a_fault_at_a_size_of_one_is_pointed_out():
    finding = first(
        check(lambda x: x.sin() if x.shape[1] == 1 else x * 1, lambda x: x * 1, shape="t=50,h=1")
    )
    assert "wrong at h=1, and right at h=2" in finding["detail"]


def test_a_package_whose_extension_is_missing_still_gives_its_function(work):
    (work.folder / "pkg").mkdir()
    work.write("import pkg_extension", "pkg/__init__.py", "")
    work.write("def f(x): return x.softmax(-1)", "pkg/k.py", "import torch\n")
    run = work.heddle("check", "pkg/k.py:f", "--op", "softmax", "--no-grad", "--device", "cpu")
    assert run.status == 0 and "No module named 'pkg_extension'" in run.err, run.out + run.err


def test_padding_up_to_a_power_of_two_is_told_from_a_tree_that_loses_terms():
    def plain(x):
        return x - x.mean(-1, True) + x.var(-1, False, True)

    def padded(x):
        block = torch.nn.functional.pad(x, (0, 2 ** (x.shape[1] - 1).bit_length() - x.shape[1]))
        return x - x.mean(-1, True) + (block - x.mean(-1, True)).square().sum(-1, True) / x.shape[1]

    def tree(x):
        while (half := x.shape[1] // 2) > 0:
            x = x[:, :half] + x[:, half : 2 * half]
        return x

    def tree_from_both_ends(x):
        while (half := x.shape[1] // 2) > 0:
            x = x[:, :half] + x[:, -half:].flip(1)
        return x

    assert first(check(padded, plain))["cause"] == "tail_unmasked"
    for kernel in (tree, tree_from_both_ends):
        assert first(check(kernel, lambda x: x.sum(-1, True)))["cause"] != "tail_unmasked"


def test_a_beta_of_zero_must_not_read_the_output():
    def kernel(x, out):
        out.copy_(x * 2 + 0 * out)

    assert first(check(kernel, lambda x: x * 2))["cause"] == "output_not_initialised"


def test_an_argument_may_be_called_output():
    def kernel(output, first, spare=None):
        assert spare is None
        output.copy_(first * 2)

    assert check(kernel, lambda output, a: a * 2, ["output[t,h]:inout", "a[t,h]"], shape="t=3,h=5")


def test_gradients_flow_into_a_final_state_and_a_statistic_is_named():
    def plain(x):
        return x.cumsum(1), x.sum(1), x.mean(2)

    def loses_the_state(x):
        return x.cumsum(1), 2 * x.sum(1).detach() - x.sum(1), x.mean(2)

    options = {"shape": "b=2,t=3,d=5"}
    report = check(plain, plain, "x[b,t,d]", **options)
    assert report and any("through out3" in line for line in report["not_tried"]), report
    assert first(check(loses_the_state, plain, "x[b,t,d]", **options))["output"] == "grad of x"


def test_padding_that_shows_only_on_extreme_inputs_is_no_wrong_scale():
    def plain(x):
        return -(30 * torch.tanh(x / 30)).log_softmax(1)[:, 0]

    def caps_the_padding(x):
        lacking = (1 << (x.shape[1] - 1).bit_length()) - x.shape[1]
        return plain(torch.nn.functional.pad(x, (0, lacking), value=-torch.inf))

    assert first(check(caps_the_padding, plain, "x[t,v]", no_grad=True))["cause"] == "tail_unmasked"


def test_a_flag_may_be_a_word_and_shape_may_be_repeated():
    def doubles(x, twice):
        return x * 2

    def plain(x, twice):
        return x * 2 if twice else x

    options = {"reference": plain, "shape": ["t=3", "h=5"], "device": "cpu"}
    report = heddle.check(doubles, arg=["x[t,h]", "twice=True"], **options)
    assert report.ok and "t 3, h 5" in str(report), report
    assert not heddle.check(doubles, arg=["x[t,h]", "twice=False"], **options)
