"""The kernels as torch.ops.heddle.attention and torch.ops.heddle.gated_mlp."""

from typing import Any

import torch

from heddle import _kernel_runner

_library = torch.library.Library("heddle", "DEF")


def _define(name: str, schema: str, run: Any, describe: Any) -> Any:
    def refuse_backward(*_: Any) -> None:
        raise RuntimeError(f"heddle.{name} has no backward pass")

    _library.define(f"{name}({schema}) -> Tensor")
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, describe, "Meta")
    torch.library.register_autograd(f"heddle::{name}", refuse_backward, lib=_library)
    return getattr(torch.ops.heddle, name)


attention = _define(
    "attention",
    "Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None",
    lambda q, k, v, causal=False, scale=None: _kernel_runner.run(
        "attention", (q, k, v), causal, scale
    ).contiguous(),
    lambda q, *_: q.new_empty(q.shape),
)
gated_mlp = _define(
    "gated_mlp",
    "Tensor x, Tensor w_gate, Tensor w_up, Tensor w_down, str activation='silu'",
    lambda x, gate, up, down, activation="silu": _kernel_runner.run(
        "gated_mlp", (x, gate, up, down), activation
    ).contiguous(),
    lambda x, gate, up, down, *_: x.new_empty((*x.shape[:-1], down.shape[-1])),
)
