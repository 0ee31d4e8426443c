"""`check --op mha` with a sliding window, a soft cap, a bias and the log-sum-exp."""

import math
import shutil

import numpy as np
import pytest
import torch

import heddle

CALL = "attn(q, k, v, bias, out, lse, batch, seq, heads, dim, causal, window, softcap)"
UNEQUAL = CALL.replace("causal", "kv_seq, kv_heads, causal")
SMALL = "batch<=2,heads<=4,seq<=80,dim<=16"
ONE_SHAPE = "batch=2,heads=2,seq=23,dim=8"

# An online softmax, for C++ and for CUDA. FAULT plants one mistake.
SOURCE = r"""
#include <math.h>
#ifdef __CUDACC__
#define QUERY __global__ void query
#else
#define QUERY static void query
#endif
QUERY(const float* q, const float* k, const float* v, const float* bias, float* out, float* lse,
      int seq, int heads, int dim, int causal, int window, float cap, int row) {
#ifdef __CUDACC__
  row = blockIdx.x;
#endif
  const int i = row % seq, h = row / seq % heads, b = row / seq / heads;
  const int first = (b * seq * heads + h) * dim, step = heads * dim;
  float top = -INFINITY, sum = 0, acc[128] = {0};
  for (int j = 0; j < seq; ++j) {
    if (i - j >= window + (FAULT == 1) || j - i >= (causal ? 1 : window + (FAULT == 1))) continue;
    float x = 0;
    for (int d = 0; d < dim; ++d) x += q[first + i * step + d] * k[first + j * step + d];
    x /= sqrtf(dim) * cap;
    x = cap * (FAULT == 2 ? (expf(2 * x) - 1) / (expf(2 * x) + 1) : tanhf(x)) + bias[row * seq + j];
    if (FAULT != 3 && x == -INFINITY) continue;
    const float next = fmaxf(top, x), old = expf(top - next), p = expf(x - next);
    sum = sum * old + p;
    for (int d = 0; d < dim; ++d) acc[d] = acc[d] * old + p * v[first + j * step + d];
    top = next;
  }
  for (int d = 0; d < dim; ++d) out[first + i * step + d] = acc[d] / sum;
  lse[row] = top + logf(sum);
}
extern "C" void attn(const float* q, const float* k, const float* v, const float* attn_bias,
                     float* out, float* softmax_lse, int batch, int seq, int heads, int dim,
                     int causal, int sliding_window, float softcap) {
#define ARGUMENTS \
  q, k, v, attn_bias, out, softmax_lse, seq, heads, dim, causal, sliding_window, softcap
#ifdef __CUDACC__
  query<<<batch * heads * seq, 1>>>(ARGUMENTS, 0);
#else
  for (int row = 0; row < batch * heads * seq; ++row) query(ARGUMENTS, row);
#endif
}
"""


def attend(q, k, v, bias=None, causal=False, window=None, softcap=None, fault=""):
    """Returns out and lse. Every step is rounded to the inputs' type."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scale = q.shape[-1] ** -0.5
    logits = torch.einsum("bqhd,bkhd->bhqk", q * scale, k)
    if softcap and fault != "no cap":
        cap = softcap * scale if fault == "cap first" else softcap
        logits = cap * torch.tanh(logits / cap)
    if bias is not None and fault != "no bias":
        logits = logits + (bias * scale if fault == "scaled bias" else bias)
    own = torch.arange(q.shape[1], device=q.device)[:, None] + k.shape[1] - q.shape[1]
    behind = own - torch.arange(k.shape[1], device=q.device)
    hidden = (behind < 0) & causal
    if window and fault != "no window":
        hidden |= behind.abs() >= window
    logits = logits.masked_fill(hidden, torch.finfo(q.dtype).min)
    out = torch.einsum("bhqk,bkhd->bqhd", logits.softmax(-1) * ~hidden, v)
    lse = logits.float().logsumexp(-1)
    if fault == "no maximum":
        lse = lse - logits.amax(-1)
    return out, lse / math.log(2) if fault == "base 2" else lse


def check(kernel, device, **options):
    return heddle.check(kernel, **{"op": "mha", "shape": ONE_SHAPE, "device": device} | options)


def only_finding(report):
    assert len(report["findings"]) == 1, report
    return report["findings"][0]


def check_source(folder, device, fault, **options):
    if device == "cuda" and not shutil.which("nvcc"):
        pytest.skip("no nvcc")
    file = folder / ("attn.cu" if device == "cuda" else "attn.cc")
    file.write_text(SOURCE.replace("FAULT", str(fault)))
    return heddle.check(file, device=device, shape=SMALL, no_sanitizer=True, **options)


def test_a_source_names_its_extras_and_passes_on_a_mesh(tmp_path, device):
    report = check_source(tmp_path, device, 0, mesh="2x2")
    assert report and "outputs: out, lse" in report["tried"], report
    assert "window 1" in report["tried"][0] and "masked, padded" in report["tried"][1]


@pytest.mark.parametrize(
    ("fault", "cause"), [(1, "wrong_mask"), (2, "activation_overflow"), (3, "minus_infinity")]
)
def test_faults_of_a_compiled_kernel_are_named(tmp_path, device, fault, cause):
    assert only_finding(check_source(tmp_path, device, fault))["cause"] == cause


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_a_right_kernel_stays_well_within_the_tolerance(device, dtype):
    shape = SMALL + ",kv_seq<=70,kv_heads<=2"
    report = check(attend, device, call=UNEQUAL, shape=shape, dtype=dtype, no_grad=True)
    assert report and report["closest_call"] < 0.6, report


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("no window", "wrong_mask", "window is not applied"),
        ("no cap", "wrong_activation", "cap is not applied"),
        ("cap first", "wrong_scale", "before the scale"),
        ("no bias", "wrong_mask", "bias is not added"),
        ("scaled bias", "wrong_scale", "bias is scaled"),
        ("base 2", "wrong_scale", "in base 2"),
        ("no maximum", "no_max_subtraction", "not added back"),
    ],
)
def test_mistakes_in_the_extras_are_named(device, fault, cause, words):
    def kernel(q, k, v, bias, causal, window, softcap):
        return attend(q, k, v, bias, causal, window, softcap, fault)

    finding = only_finding(check(kernel, device, call=CALL))
    assert finding["cause"] == cause and words in finding["detail"], finding
    assert finding["output"] == ("lse" if fault in ("base 2", "no maximum") else "out")


def test_gradients_follow_the_extras(device):
    def right(q, k, v, bias, causal, window, softcap):
        return attend(q, k, v, bias, causal, window, softcap)[0]

    def forgets_the_cap_backward(q, k, v, softcap):
        uncapped = attend(q, k, v)[0]
        return attend(q, k, v, softcap=softcap)[0].detach() + (uncapped - uncapped.detach())

    report = check(right, device)
    assert report and any("grad of bias" in line for line in report["tried"]), report
    assert check(forgets_the_cap_backward, device)["findings"][0]["output"] == "grad of q"


def test_optional_parameters_and_further_results_are_left_alone(device):
    def flash(q, k, v, causal=False, window=(-1, -1), softcap=0.0, bias=None):
        assert (window, softcap, bias) == ((-1, -1), 0.0, None)
        return attend(q, k, v, causal=causal)[0], q.sum(-1)

    report = check(flash, device, no_grad=True)
    assert report and "window" not in report["tried"][0], report


def test_a_built_in_window_and_cap_come_from_shape(device):
    def kernel(q, k, v, causal):
        return attend(q, k, v, causal=causal, window=5, softcap=30)[0]

    assert check(kernel, device, shape=ONE_SHAPE + ",window=5,softcap=30", no_grad=True)
    with pytest.raises(heddle.UsageError, match="no parameter of that name"):
        check(kernel, device, call="f(q, k, v, out, batch, seq, heads, dim, causal, window)")


def test_layout_reorders_the_bias_and_lse(device):
    def kernel(query, key, value, causal, bias):
        out, lse = attend(query, key, value, bias.transpose(2, 3), causal)
        return out, lse.transpose(1, 2)

    call = "f(q, k, v, bias, out, lse, batch, seq, heads, dim, causal)"
    layout = "lse=batch,seq,heads;bias=batch,heads,kv_seq,seq"
    assert check(kernel, device, call=call, layout=layout, no_grad=True)
    finding = check(kernel, device, call=call, layout="lse=batch,seq,heads")["findings"][0]
    assert "bias is indexed as [batch, heads, kv_seq, seq]" in finding["detail"]


def test_extras_need_a_kernel(tmp_path):
    with pytest.raises(heddle.UsageError, match="own attention has no"):
        heddle.check(op="mha", shape="window=4", device="cpu")
    for name in ("q", "k", "v", "out"):
        np.save(tmp_path / f"{name}.npy", np.ones((1, 2, 1, 4), np.float32))
    with pytest.raises(heddle.UsageError, match="only out can be judged"):
        heddle.check(call="f(q, k, v, out, lse, seq, dim)", inputs=tmp_path, device="cpu")
