import pytest
import torch
from conftest import ROOT

import heddle

TILE = 1
needs_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def attention(q, k, v, is_causal=False):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=is_causal)
    return out.transpose(1, 2)


def softmax_in_tiles(x):
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    rows = len(x) // TILE * TILE
    out[:rows] = x[:rows].softmax(-1)
    return out


def first(report):
    assert not report.ok, report
    return report["findings"][0]


def test_a_correct_function_passes_with_every_view(device):
    report = heddle.check(attention, op="mha", device=device, dtype="bf16", mesh="2")
    assert report, report
    assert "causal 0..1" in report["tried"][0] and "transposed, sliced" in report["tried"][1]


def test_causes_are_named(device):
    def unscaled(q, k, v):
        return attention(q * q.shape[-1] ** 0.5, k, v)

    def swapped(x, gate, up, down, out):
        out.copy_((torch.nn.functional.silu(x @ up) * (x @ gate)) @ down)

    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)).softmax(-1)

    def trips(x):
        return x.softmax(-1) if len(x) > 4 else [][0]

    for function, op, cause in (
        (unscaled, "mha", "wrong_scale"),
        (swapped, "gatemlp", "gate_up_swapped"),
        (ignores_strides, "softmax", "wrong_stride"),
        (trips, "softmax", "crash"),
    ):
        assert first(heddle.check(function, op=op, device=device))["cause"] == cause


@pytest.mark.parametrize("faulty", ["out", "grad of x"])
def test_one_tensor_read_with_the_strides_of_another(faulty):
    def read(tensor, like, part):
        # Only where the wrong strides stay within the tensor, or PyTorch would notice them.
        is_wrong = part == faulty and tensor.stride(0) >= like.stride(0) >= like.shape[1]
        return tensor.as_strided(tensor.shape, like.stride()) if is_wrong else tensor

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, y):
            context.save_for_backward(x, y)
            return x * read(y, x, "out")

        @staticmethod
        def backward(context, grad):
            x, y = context.saved_tensors
            return read(grad, y, "grad of x") * y, grad * x

    arg = ["x[t,h]", "y[t,h]"]
    finding = first(heddle.check(Product, reference=lambda x, y: x * y, arg=arg, device="cpu"))
    assert (finding["cause"], finding["output"]) == ("wrong_stride", faulty)


def test_the_setting_that_flips_the_verdict(device):
    def softmax(x, unroll=1):
        return softmax_in_tiles(x)

    report = heddle.check(
        softmax, op="softmax", device=device, vary={"unroll": [1, 2], "TILE": [1, 64]}
    )
    assert (report["flipped_by"], TILE) == (["TILE"], 1)
    assert (first(report)["cause"], first(report)["bad"]["token"]) == ("floor_division", [[64, 99]])
    with pytest.raises(heddle.UsageError, match="no parameter"):
        heddle.check(softmax, op="softmax", vary={"num_stage": [1]})


def test_refused_shapes_are_no_fault_and_are_told(device):
    def picky(x):
        assert x.shape[1] & (x.shape[1] - 1) == 0 and x.is_contiguous(), "not for me"
        return x.softmax(-1)

    def never(x):
        raise NotImplementedError("later")

    report = heddle.check(picky, op="softmax", device=device)
    assert report and report["trials"] > 10 and "not for me" in " ".join(report["not_tried"])
    with pytest.raises(heddle.UsageError, match="refuses every trial.*later"):
        heddle.check(never, op="softmax", device=device)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_any_operation_against_a_reference(device, dtype):
    def plain(x, weight, eps):
        return torch.nn.functional.layer_norm(x, x.shape[-1:], eps=eps) @ weight

    def drops_a_column(x, weight, eps):
        out = plain(x, weight, eps)
        out[:, 5] *= 1.25
        return out

    options = {"arg": ["x[tokens,hidden]", "weight[hidden,24]", "eps=1e-3"], "device": device}
    report = heddle.check(plain, reference=plain, dtype=dtype, **options)
    assert report, report
    assert first(heddle.check(drops_a_column, reference=plain, dtype=dtype, **options))["bad"][
        "dim"
    ] == [[5, 5]]


@pytest.mark.parametrize(
    "start, call", [("from own import plain", "plain"), ("import own", "own.plain")]
)
def test_a_wrapper_gets_the_arrays_of_the_function_that_it_calls(work, start, call):
    own = """
        import numpy as np
        def plain(x):
            weights = np.exp(x - x.max(-1, keepdims=True)).astype(x.dtype)
            return weights / weights.sum(-1, keepdims=True)
    """
    work.write(own, "own.py", "")
    file = work.write(f"{start}\ndef softmax(x):\n    return {call}(x)\n", "k.py", "")
    run = work.heddle("check", file, "--op", "softmax")
    assert run.status == 0, run.out + run.err


def test_numpy_functions_in_a_file(work):
    body = """
        import ctypes, time
        import numpy as np
        def plain(x):
            weights = np.exp(x - x.max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True)
        def overflows(x):
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
        def crashes(x):
            return plain(x) if len(x) != 33 else ctypes.string_at(0)
        def hangs(x):
            time.sleep(600)
    """
    file = work.write(body, "my kernels.py", "")
    for name, cause in (
        ("overflows", "no_max_subtraction"),
        ("crashes", "crash"),
        ("hangs", "hang"),
    ):
        run = work.heddle("check", f"{file}:{name}", "--op", "softmax", "--timeout", 3)
        assert (run.status, run.report["findings"][0]["cause"]) == (1, cause), run.out + run.err
    words = ["--reference", f"{file}:plain", "--arg", "x[rows,cols]"]
    assert work.heddle("check", f"{file}:plain", *words).status == 0
    assert work.heddle("check", f"{file}:overflows", *words).status == 1
    for words, reason in (
        (["check", file, "--op", "softmax"], "it has plain, overflows"),
        (["check", f"{file}:plain", "--op", "softmax", "--json", file], file),
        (
            ["check", f"{file}:plain", "--reference", f"{file}:plain", "--arg", "x"],
            "cannot read 'x'",
        ),
        (["fix", f"{file}:plain", "--op", "softmax", "-o", file], "it is the input"),
    ):
        with work.start(*words) as process:
            assert reason in process.communicate()[1] and process.returncode == 2
    assert "def plain" in (work.folder / file).read_text()


def test_vary_defines_a_macro_of_a_source(work):
    source = """
        #include <cmath>
        extern "C" void rmsnorm(const float* x, const float* w, float* out, int tokens, int hidden,
                                float eps) {
          for (int t = 0; t < tokens / TILE * TILE; ++t, x += hidden, out += hidden) {
            double sum = 0;
            for (int i = 0; i < hidden; ++i) sum += x[i] * x[i];
            for (int i = 0; i < hidden; ++i) out[i] = x[i] / std::sqrt(sum / hidden + eps) * w[i];
          }
        }
    """
    run = work.heddle(
        "check", work.write(source, "norm.cc", ""), "--op", "rmsnorm", "--vary", "TILE=1,8"
    )
    assert [one["verdict"] for one in run.report["settings"]] == ["pass", "fail"]


EXTENSION = '''
    from torch.utils.cpp_extension import load_inline
    import torch
    SOURCE = """
    #include <ATen/ATen.h>
    __global__ void Multiply(const float* a, const float* b, float* c, int m, int n, int k) {
      const int row = blockIdx.y, column = blockIdx.x * 32 + threadIdx.x;
      float sum = 0;
      for (int i = 0; i < k && column < n; ++i) sum += a[row * k + i] * b[i * n + column];
      if (column < n) c[row * n + column] = sum;
    }
    at::Tensor run(at::Tensor a, at::Tensor b, int spare) {
      TORCH_CHECK(a.is_contiguous() && b.is_contiguous(), "inputs must be contiguous");
      const int m = a.size(0), k = a.size(1), n = b.size(1);
      at::Tensor c = at::empty({m, n}, a.options());
      Multiply<<<dim3(std::max((n + spare) / 32, 1), m), 32>>>(
          a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), m, n, k);
      return c;
    }
    at::Tensor right(at::Tensor a, at::Tensor b) { return run(a, b, 31); }
    at::Tensor wrong(at::Tensor a, at::Tensor b) { return run(a, b, 0); }
    """
    HEADER = "at::Tensor right(at::Tensor, at::Tensor); at::Tensor wrong(at::Tensor, at::Tensor);"
    module = load_inline("multiply", "#include <torch/extension.h>\\n" + HEADER, SOURCE,
                         functions=["right", "wrong"], no_implicit_headers=True)
'''


def test_a_slow_compiler_is_no_hang(work):
    (work.folder / "triton/compiler").mkdir(parents=True)
    work.write("import time\ndef run():\n    time.sleep(600)\n", "triton/compiler/slow.py", "")
    body = """
        import runpy, numpy
        def softmax(x):
            runpy.run_path(__file__.replace("kernel.py", "triton/compiler/slow.py"))["run"]()
    """
    run = work.heddle("check", work.write(body, "kernel.py", ""), "--op", "softmax", "--timeout", 3)
    assert run.status == 2, run.out + run.err
    assert "was still being compiled" in run.err


def test_what_a_hung_kernel_printed_is_quoted_without_its_stack(work):
    body = """
        import time, numpy
        def softmax(x):
            print("Timeout (3 tries) on the lock", flush=True)
            time.sleep(600)
    """
    kernel = work.write(body, "kernel.py", "")
    run = work.heddle(
        "check", kernel, "--op", "softmax", "--timeout", 1, "--shape", "rows=1,cols=2"
    )
    assert run.status == 1, run.out + run.err
    assert "Timeout (3 tries) on the lock" in run.out
    assert "Thread 0x" not in run.out


@needs_a_gpu
def test_triton(work, device):
    triton = ROOT / "examples/kernels/triton_softmax.py"
    run = work.heddle("check", f"{triton}:softmax", "--op", "softmax", "--vary", "num_warps=8,16")
    assert run.status == 0, run.out + run.err
    finding = work.heddle("check", f"{triton}:drops_rows", "--op", "softmax").report["findings"][0]
    assert (finding["cause"], finding["bad"]["token"]) == ("floor_division", [[64, 99]])


@needs_a_gpu
def test_an_extension(work, device):
    file = work.write(EXTENSION, "extension.py", "")
    run = work.heddle("check", f"{file}:module.right", "--op", "matmul")
    assert run.status == 0, run.out + run.err
    finding = work.heddle("check", f"{file}:module.wrong", "--op", "matmul").report["findings"][0]
    n = finding["shape"]["n"]
    assert (finding["cause"], finding["bad"]["dim"]) == ("floor_division", [[n // 32 * 32, n - 1]])
