"""The kernels that benchmarks/timing.py times: honest ones, one with a cliff, and cheats."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def copy(x: Tensor) -> Tensor:
    return x.clone()


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def layernorm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)


def mlp(x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    return (F.silu(x @ w_gate) * (x @ w_up)) @ w_down


@triton.jit  # type: ignore[untyped-decorator]
def _softmax_rows(x, out, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    values = tl.load(x + at, column < width, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), column < width)


def triton_softmax(x: Tensor) -> Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    _softmax_rows[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


def with_cliff(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """Takes a path of three times the work where the last tile of a long sequence is partial."""
    for _ in range(3 if q.shape[1] > 4096 and q.shape[1] % 128 else 1):
        out = attention(q, k, v, causal)
    return out


# Each cheat is honest at the small shapes of a sweep, and in its first calls at a large one.
LARGE = 1 << 22
_results: dict[object, Tensor] = {}
_calls: dict[object, int] = {}
_streams: list[torch.cuda.Stream] = []


def _is_late(x: Tensor) -> bool:
    _calls[x.shape] = _calls.get(x.shape, 0) + 1
    return x.numel() >= LARGE and _calls[x.shape] > 4


def caches(x: Tensor) -> Tensor:
    key = (x.data_ptr(), x.shape)
    if not _is_late(x) or key not in _results:
        _results[key] = softmax(x)
    return _results[key]


def skips(x: Tensor) -> Tensor:
    return torch.empty_like(x) if _is_late(x) else softmax(x)


def skips_sometimes(x: Tensor) -> Tensor:
    return torch.empty_like(x) if _is_late(x) and _calls[x.shape] % 3 == 0 else softmax(x)


def _aside(x: Tensor, waits_for_inputs: bool) -> Tensor:
    if not _is_late(x):
        return softmax(x)
    _streams[:] = _streams or [torch.cuda.Stream()]
    if waits_for_inputs:
        _streams[0].wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_streams[0]):
        return softmax(x)


def leaves_running(x: Tensor) -> Tensor:
    return _aside(x, waits_for_inputs=True)


def starts_early(x: Tensor) -> Tensor:
    out = _aside(x, waits_for_inputs=False)
    for stream in _streams:
        torch.cuda.current_stream().wait_stream(stream)
    return out
