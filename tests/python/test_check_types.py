"""`check` and `diff` of fp8 and unsigned tensors."""

import subprocess

import numpy as np
import pytest
import torch

import heddle

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
SCALED = ["a[m,k]:e4m3", "b[k,n]:fp8_e4m3", "sa[m]:f32", "sb[n]:f32"]
QUANTISED = {"arg": ["x[t,h]"], "out": ["q[t,h]:e4m3", "scale[t]:f32"], "shape": "t=9,h=100"}


@pytest.fixture
def check(device):
    def run(kernel, reference=None, **options):
        return heddle.check(kernel, reference=reference, device=device, **options)

    return run


def first(report):
    assert not report, report
    return report["findings"][0]


def scaled_product(a, b, sa, sb):
    return (a @ b) * sa[:, None] * sb


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f32", torch.float32)])
def test_a_product_of_fp8_is_judged_by_its_results_type(check, name, dtype):
    def kernel(a, b, sa, sb, terms=None):
        assert (a.dtype, b.dtype) == (E4M3, E4M3)
        return scaled_product(a.float()[:, :terms], b.float()[:terms], sa, sb).to(dtype)

    options = {"arg": SCALED, "out": f"out:{name}", "shape": "m=9,n=17,k=100"}
    assert check(kernel, scaled_product, **options)
    assert not check(lambda a, b, sa, sb: kernel(a, b, sa, sb, 99), scaled_product, **options)


def test_a_built_in_operation_takes_fp8_inputs(check):
    options = {"op": "matmul", "dtype": "e5m2", "shape": "m=9,n=17,k=100"}
    assert check(lambda a, b: a.float() @ b.float(), **options)
    assert not check(lambda a, b: (a.float() @ b.float()).to(E5M2), **options)


def quantise(x, largest=448):
    scale = x.abs().amax(-1).clamp(min=1e-6) / largest
    return x / scale[:, None], scale


def quantise_and_round(x):
    q, scale = quantise(x)
    return q.to(E4M3), scale


@pytest.mark.parametrize("reference", [quantise, quantise_and_round])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_quantised_result_may_tip_at_a_boundary_and_no_more(check, reference, dtype):
    def kernel(x):
        _, scale = quantise(x.float())
        return (x.float() * (1 / scale)[:, None]).to(E4M3), scale

    def for_amd(x):
        return quantise(x.float(), 240)[0].to(E4M3), kernel(x)[1]

    assert check(kernel, reference, dtype=dtype, **QUANTISED)
    assert first(check(for_amd, reference, dtype=dtype, **QUANTISED))["output"] == "q"


def test_a_scale_beside_fp8_is_held_to_f32(check):
    def kernel(x):
        q, scale = quantise_and_round(x)
        return q, scale * 1.0001

    assert first(check(kernel, quantise_and_round, **QUANTISED))["output"] == "scale"


def test_truncation_fails_against_a_reference_that_does_not_round(check):
    def kernel(x):
        q, scale = quantise(x)
        return (q.view(torch.int32) & -(1 << 20)).view(torch.float32).to(E4M3), scale

    assert first(check(kernel, quantise, **QUANTISED))["output"] == "q"


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", E4M3), ("e5m2", E5M2)])
def test_a_missing_clamp_fails_and_is_not_taken_for_an_unwritten_result(check, name, dtype):
    largest = torch.finfo(dtype).max

    def plain(x):
        return (x * largest / 2).clamp(-largest, largest)

    def unclamped(x):
        # Whether PyTorch's own cast saturates depends on its version.
        y = x * largest / 2
        return torch.where(y.abs() > largest * 1.1, -torch.nan, y).to(dtype)

    options = {"arg": "x[t,h]", "out": f"q:{name}", "shape": "t=9,h=100"}
    assert check(lambda x: plain(x).to(dtype), plain, **options)
    assert first(check(unclamped, plain, **options))["cause"] != "output_unwritten"


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", E4M3), ("e5m2", E5M2)])
def test_unwritten_fp8_is_noticed(check, name, dtype):
    def kernel(x):
        q = torch.empty(x.shape, dtype=dtype, device=x.device)
        q[:-1] = x[:-1].tanh().to(dtype)
        return q

    finding = first(
        check(kernel, lambda x: x.tanh(), arg="x[t,h]", out=f"q:{name}", shape="t=9,h=100")
    )
    assert (finding["cause"], finding["bad"]["t"]) == ("output_unwritten", [[8, 8]])


def test_large_fp8_inputs_saturate(check):
    seen = []

    def kernel(x):
        seen.append(x.float().abs().max().item())
        return x.float() * 2

    assert check(kernel, lambda x: x * 2, arg="x[t,h]:e4m3", shape="t=9,h=100")
    assert max(seen) == 448 and not np.isnan(seen).any()


def unpack(packed):
    return torch.stack([(packed >> shift) & 15 for shift in range(0, 32, 4)], -1).flatten(1) - 8.0


def test_packed_words_take_all_their_bits(check):
    def kernel(packed, mask=-1):
        assert packed.dtype == torch.uint32
        return unpack(packed.view(torch.int32) & mask)

    options = {"arg": "packed[n,k/8]:u32", "out": "out[n,k]", "shape": "n=9,k=64"}
    assert check(kernel, unpack, **options)
    assert not check(lambda packed: kernel(packed, 2**31 - 1), unpack, **options)


@pytest.mark.parametrize("bits", [16, 32])
def test_an_unsigned_result_has_the_bits_of_a_signed_reference(check, bits):
    def plain(x):
        return (x.long() << (bits - 8)).to(getattr(torch, f"int{bits}"))

    options = {"arg": "x[n]:u8", "out": f"out:u{bits}", "shape": "n=100"}
    assert check(lambda x: plain(x).view(getattr(torch, f"uint{bits}")), plain, **options)
    assert not check(lambda x: plain(x) + 1, plain, **options)


def test_u64_is_exact_or_refused(check):
    def kernel(x):
        return (x.view(torch.int64) >> 1).view(torch.uint64)

    options = {"arg": "x[n]:u64", "out": "out:u64", "shape": "n=100"}
    assert check(kernel, lambda x: x >> 1, **options)
    with pytest.raises(heddle.UsageError, match=r"2\^53"):
        check(kernel, lambda x: x >> 1, make_inputs=lambda _, n: torch.full([n], 2**60), **options)


NATIVE = {
    "cpu": """
        typedef unsigned char fp8_e4m3;
        extern "C" void kernel(const fp8_e4m3* x, const uint32_t* words, fp8_e4m3* out, int n) {
          for (int i = 0; i < n; ++i) out[i] = x[i] ^ (words[i] >> SIGN << 7);
        }""",
    "cuda": """
        __global__ void flip(const __nv_fp8_e4m3* x, const uint32_t* words, __nv_fp8_e4m3* out,
                             int n) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) out[i] = __nv_fp8_e4m3((words[i] >> SIGN & 1) ? -float(x[i]) : float(x[i]));
        }
        extern "C" void kernel(const __nv_fp8_e4m3* x, const uint32_t* words, __nv_fp8_e4m3* out,
                               int n) {
          flip<<<(n + 127) / 128, 128>>>(x, words, out, n);
        }""",
}


def test_a_source_gives_its_types_and_a_saved_failure_can_be_rerun(check, device, tmp_path):
    def plain(x, words):
        return x * (1 - 2 * (words >> 31))

    def run(sign, **options):
        source = tmp_path / f"flip{sign}.{'cu' if device == 'cuda' else 'cc'}"
        source.write_text(NATIVE[device].replace("SIGN", str(sign)))
        arg = ["x[n]", "words[n]:u32"]
        return check(source, plain, arg=arg, shape="n=100", no_sanitizer=True, **options)

    saved = tmp_path / "saved"
    assert not run(30, save=saved)
    assert run(31, inputs=saved / "inputs.safetensors")
    assert not heddle.diff(saved / "actual.safetensors", saved / "expected.safetensors")
    (reproducer,) = saved.glob("reproduce.c*")
    command = reproducer.read_text().splitlines()[1].partition("In this folder: ")[2]
    rerun = subprocess.run(command, shell=True, cwd=saved, capture_output=True, text=True)
    wrong = int(rerun.stdout.splitlines()[-1].split()[0])
    assert 30 < wrong < 70, rerun.stdout + rerun.stderr


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_casts_agree_with_pytorch_and_diff_allows_one_step(device, dtype):
    codes = torch.arange(256, dtype=torch.uint8, device=device).view(dtype)
    assert heddle.diff(codes, codes.float(), atol=0)
    mesh = heddle.DeviceMesh("2", device)
    assert heddle.DTensor.distribute(codes, mesh, "S0").gather().dtype == dtype

    x = torch.randn(64, 64, device=device) * 50
    assert heddle.diff((x * 1.001).to(dtype), x.to(dtype))
    assert not heddle.diff((x * 240 / 448).to(dtype), x.to(dtype))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_diff_of_unsigned_arrays_is_exact(dtype, tmp_path):
    top = np.full(5, np.iinfo(dtype).max, dtype)
    np.save(tmp_path / "top.npy", top)
    np.save(tmp_path / "less.npy", top - 1)
    assert heddle.diff(top, top.copy())
    assert not heddle.diff(tmp_path / "less.npy", tmp_path / "top.npy")
