"""Operators that only CUDA has, or that take more there than on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten
_KERNELS: dict[tuple[str, str], Callable[..., Any]] = {}


def _kernel(*names: str, key: str = "CUDA") -> Callable[[Callable[..., Any]], None]:
    """With the key AutogradCUDA, autograd follows the kernel's own steps."""
    return lambda function: _KERNELS.update({(name, key): function for name in names})


def _attend(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: float | None) -> Any:
    return aten._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, 0.0, is_causal, attn_mask=mask, scale=scale
    )


def _unused(like: Any, count: int) -> list[Any]:
    return [like.new_zeros((), dtype=torch.int64) for _ in range(count)]


@_kernel("_scaled_dot_product_flash_attention")
def _(
    q: Any, k: Any, v: Any, _p: float = 0, is_causal: bool = False, *_: Any, scale: Any = None
) -> Any:
    out, log_sum = _attend(q, k, v, None, is_causal, scale)
    return (
        out,
        log_sum.contiguous(),
        None,
        None,
        q.size(2),
        k.size(2),
        *_unused(q, 2),
        q.new_empty(0),
    )


@_kernel("_scaled_dot_product_flash_attention_backward")
def _(*given: Any, scale: Any = None) -> Any:
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *given[:6], 0.0, given[11], scale=scale
    )


@_kernel("_scaled_dot_product_efficient_attention")
def _(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    _wants_sum: bool,
    _p: float = 0,
    is_causal: bool = False,
    *,
    scale: Any = None,
) -> Any:
    out, log_sum = _attend(q, k, v, mask, is_causal, scale)
    return out, log_sum.contiguous(), *_unused(q, 2)


@_kernel("_scaled_dot_product_efficient_attention_backward")
def _(
    gradient: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    out: Any,
    log_sum: Any,
    *more: Any,
    scale: Any = None,
) -> Any:
    is_causal = len(more) > 4 and more[4]
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, q, k, v, out, log_sum, 0.0, is_causal, attn_mask=mask, scale=scale
    )
    return *gradients, None


@_kernel("histc")
def _(values: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    return torch.histc(values.to("cpu", torch.float64), bins, low, high).to(values)


def _softmax(operator: Any, x: Any, dim: int, to_float: bool) -> Any:
    x = x.float() if to_float else x
    return operator.out(x, dim, False, out=torch.empty(x.shape, dtype=x.dtype, device=x.device))


def _softmax_backward(operator: Any, gradient: Any, out: Any, dim: int, dtype: Any) -> Any:
    room = torch.empty(out.shape, dtype=out.dtype, device=out.device)
    return operator(gradient, out, dim, out.dtype, room).to(dtype)


_kernel("_softmax")(functools.partial(_softmax, aten._softmax))
_kernel("_log_softmax")(functools.partial(_softmax, aten._log_softmax))
_kernel("_softmax_backward_data")(
    functools.partial(
        _softmax_backward, lambda *x: aten._softmax_backward_data.out(*x[:4], grad_input=x[4])
    )
)
_kernel("_log_softmax_backward_data")(
    functools.partial(
        _softmax_backward, lambda *x: aten._log_softmax_backward_data.out(*x[:4], out=x[4])
    )
)


@_kernel("mm.dtype", "bmm.dtype")
def _(a: Any, b: Any, dtype: Any) -> Any:
    return a.to(dtype) @ b.to(dtype)


@_kernel("_fused_rms_norm_backward")
def _(*given: Any) -> Any:
    from torch._decomp import decomposition_table  # Not at the top, because it is slow to import.

    return decomposition_table[aten._fused_rms_norm_backward.default](*given)


@_kernel(*(f"_use_{by}_ctc_loss{form}" for by in ("cudnn", "miopen") for form in ("", ".Tensor")))
def _(*_given: Any) -> bool:
    return False


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


@_kernel("_thnn_fused_lstm_cell", key="AutogradCUDA")
def _(of_input: Any, of_state: Any, cell: Any, bias: Any = None, state_bias: Any = None) -> Any:
    gates = _biased(of_input, bias) + _biased(of_state, state_bias)
    take, keep, candidate, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + take.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


@_kernel("_thnn_fused_gru_cell", key="AutogradCUDA")
def _(of_input: Any, of_state: Any, state: Any, bias: Any = None, state_bias: Any = None) -> Any:
    x, h = _biased(of_input, bias).chunk(3, 1), _biased(of_state, state_bias).chunk(3, 1)
    candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return candidate + (x[1] + h[1]).sigmoid() * (state - candidate), candidate


# SyncBatchNorm's steps.


def _across(x: Any) -> list[int]:
    return [0, *range(2, x.ndim)]


def _by_channel(values: Any, x: Any) -> Any:
    return values.view(-1, *[1] * (x.ndim - 2))


def _wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@_kernel("batch_norm_stats")
def _(x: Any, eps: float) -> Any:
    variance, mean = torch.var_mean(_wide(x), _across(x), correction=0)
    return mean, (variance + eps).rsqrt()


@_kernel("batch_norm_gather_stats_with_counts")
def _(
    _x: Any,
    means: Any,
    scales: Any,
    running_mean: Any,
    running_variance: Any,
    momentum: float,
    eps: float,
    counts: Any,
) -> Any:
    total = counts.sum()
    shares = (counts / total).to(means)[:, None]
    mean = (shares * means).sum(0)
    variance = (shares * (scales**-2 - eps + (means - mean) ** 2)).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean.to(running_mean), momentum)
        running_variance.lerp_((variance * total / (total - 1)).to(running_variance), momentum)
    return mean, (variance + eps).rsqrt()


@_kernel("batch_norm_elemt")
def _(x: Any, weight: Any, bias: Any, mean: Any, scale: Any, _eps: float) -> Any:
    out = (x - _by_channel(mean, x)) * _by_channel(scale if weight is None else scale * weight, x)
    return (out if bias is None else out + _by_channel(bias, x)).to(x.dtype)


@_kernel("batch_norm_backward_reduce")
def _(gradient: Any, x: Any, mean: Any, scale: Any, weight: Any, *_wanted: bool) -> Any:
    total = _wide(gradient).sum(_across(x))
    moment = (gradient * (x - _by_channel(mean, x))).sum(_across(x))
    like = total if weight is None else weight
    return total, moment, (moment * scale).to(like), total.to(like, copy=True)


@_kernel("batch_norm_backward_elemt")
def _(
    gradient: Any, x: Any, mean: Any, scale: Any, weight: Any, total: Any, moment: Any, counts: Any
) -> Any:
    count = counts.sum()
    along = (x - _by_channel(mean, x)) * _by_channel(scale**2 * moment / count, x)
    factor = _by_channel(scale if weight is None else scale * weight, x)
    return ((gradient - _by_channel(total / count, x) - along) * factor).to(x.dtype)


def install() -> Any:
    """The kernels last as long as the library that this returns."""
    library = torch.library.Library("aten", "IMPL")
    for (name, key), kernel in _KERNELS.items():
        library.impl(name, kernel, key, allow_override=True)
    return library
