"""heddle's own kernels."""

from __future__ import annotations

import sys
from typing import Any, TypeVar, cast

from heddle import _kernel_runner

Array = TypeVar("Array")


def dispatch(name: str, arrays: tuple[Any, ...], *settings: object) -> Any:
    torch = sys.modules.get("torch")
    # The operator is for tracing, and for autograd, which would otherwise be cut silently.
    if (
        torch is not None
        and isinstance(arrays[0], torch.Tensor)
        and (
            torch.compiler.is_compiling()
            or type(arrays[0]) is not torch.Tensor
            or arrays[0].is_meta
            or (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arrays))
        )
    ):
        from heddle import _operators  # Not at the top, because it imports PyTorch.

        return getattr(_operators, name)(*arrays, *settings)
    return _kernel_runner.run(name, arrays, *settings)


def attention(
    q: Array, k: Array, v: Array, causal: bool = False, *, scale: float | None = None
) -> Array:
    """Returns softmax(scale q k^T) v, as the kind of array that `q` is.

    `q` is [batch, seq, heads, dim]. `k` and `v` are [batch, kv_seq, kv_heads, dim], and each of
    their heads serves heads / kv_heads neighbouring ones. With `causal`, the last query sees every
    key. `scale` defaults to 1 / sqrt(dim). It runs on the caller's current stream, and has no
    backward pass.
    """
    return cast(Array, dispatch("attention", (q, k, v), bool(causal), scale))


def gated_mlp(
    x: Array, w_gate: Array, w_up: Array, w_down: Array, *, activation: str = "silu"
) -> Array:
    """Returns (activation(x w_gate) * (x w_up)) w_down, as the kind of array that `x` is.

    Weights are [in, out], contiguous or transposed. `activation` is silu, gelu, gelu_tanh or relu.
    It runs on the caller's current stream, and has no backward pass.
    """
    return cast(Array, dispatch("gated_mlp", (x, w_gate, w_up, w_down), activation))
