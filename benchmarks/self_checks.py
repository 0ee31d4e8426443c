"""Counts false alarms: varied PyTorch functions are checked against themselves, with gradients.

Usage: python3 benchmarks/self_checks.py [--seeds N] [--device cpu|cuda] [--twins]

With --twins, each function that has a second formula is checked against that instead.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import heddle

Function = Callable[..., Any]
ROWS = "x[t,h]"


def rope(x: Any) -> Any:
    half = x.shape[1] // 2
    angles = torch.arange(len(x)).to(x)[:, None] * 1e4 ** (-torch.arange(half).to(x) / half)
    a, b = x.chunk(2, 1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], 1)


def layer_norm(x: Any, w: Any, b: Any) -> Any:
    centred = x - x.mean(-1, True)
    return centred * (centred.square().mean(-1, True) + 1e-5).rsqrt() * w + b


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def log_sum(x: Any) -> Any:
    top = x.amax(-1, True).detach()
    return (x - top).exp().sum(-1).log() + top[:, 0]


def add_and_norm(x: Any, r: Any) -> Any:
    return F.rms_norm(x + r, x.shape[1:], eps=1e-6), x + r


# Each has its arguments, a function, and perhaps a second formula for it.
CASES: dict[str, tuple[str, Function, Function | None]] = {
    "softmax": (ROWS, lambda x: x.softmax(-1), lambda x: x.log_softmax(-1).exp()),
    "log_softmax": (ROWS, lambda x: x.log_softmax(-1), None),
    "logsumexp": (ROWS, lambda x: x.logsumexp(-1), log_sum),
    "gelu": (ROWS, lambda x: F.gelu(x), lambda x: x * 0.5 * (1 + (x / math.sqrt(2)).erf())),
    "silu": (ROWS, lambda x: F.silu(x), lambda x: x * x.sigmoid()),
    "relu": (ROWS, lambda x: x.relu(), lambda x: x.clamp(min=0)),
    "tanh": (ROWS, lambda x: x.tanh(), None),
    "softplus": (ROWS, lambda x: F.softplus(x), None),
    "clamp": (ROWS, lambda x: x.clamp(-1, 1), lambda x: F.hardtanh(x)),
    "cumsum": (ROWS, lambda x: x.cumsum(-1), None),
    "variance": ("x[t,h+1]", lambda x: x.var(-1), None),
    "max": (ROWS, lambda x: x.amax(-1), lambda x: x.max(-1).values),
    "normalize": (ROWS, lambda x: F.normalize(x), None),
    "rope": ("x[t,2*d]", rope, None),
    "swiglu": ("x[t,h] u[t,h]", lambda x, u: F.silu(x) * u, lambda x, u: x * u * x.sigmoid()),
    "layer_norm": ("x[t,h] w[h] b[h]", lambda x, w, b: F.layer_norm(x, w.shape, w, b), layer_norm),
    "add_and_norm": ("x[t,h] r[t,h]", add_and_norm, None),
    "matmul": ("a[m,k] b[k,n]", lambda a, b: a @ b, lambda a, b: (b.T @ a.T).T),
    "linear": (
        "x[t,h] w[o,h] b[o]",
        lambda x, w, b: F.linear(x, w, b),
        lambda x, w, b: x @ w.T + b,
    ),
    "attention": (
        "q[2,s,d] k[2,s,d] v[2,s,d]",
        attention,
        lambda q, k, v: F.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    ),
    "cross_entropy": ("x[t,v] y[t]:i64=0..v-1|-100", lambda x, y: F.cross_entropy(x, y), None),
    "mse": ("x[t,h] y[t,h]", lambda x, y: F.mse_loss(x, y), lambda x, y: (x - y).square().mean()),
    "embedding": ("w[v,h] i[t]:i64=0..v-1", lambda w, i: F.embedding(i, w), lambda w, i: w[i]),
    "conv1d": ("x[2,c,n] w[4,c,3]", lambda x, w: F.conv1d(x, w, padding=1), None),
    "cosine": ("x[t,h] y[t,h]", lambda x, y: F.cosine_similarity(x, y), None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=14)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtypes", nargs="+", default=["f32", "bf16", "f16"])
    parser.add_argument("--only", nargs="+", default=list(CASES))
    parser.add_argument("--twins", action="store_true")
    options = parser.parse_args()
    runs = alarms = 0
    closest = 0.0
    for name in options.only:
        arguments, function, twin = CASES[name]
        kernel = twin if options.twins else function
        for dtype in options.dtypes if kernel else ():
            for seed in range(options.seeds):
                runs += 1
                flags = {
                    "arg": arguments.split(),
                    "dtype": dtype,
                    "seed": seed,
                    "device": options.device,
                }
                try:
                    report = heddle.check(kernel, reference=function, **flags)
                except heddle.UsageError as error:
                    alarms += 1
                    print(f"{name} {dtype} seed {seed}: {error}", flush=True)
                    continue
                closest = max(closest, report["closest_call"])
                for finding in report["findings"][:1]:
                    alarms += 1
                    facts = (finding[key] for key in ("summary", "inputs", "shape", "worst"))
                    print(f"{name} {dtype} seed {seed}:", *facts, flush=True)
    print(f"{alarms} alarms in {runs} runs; the largest error was {closest:.2f} of its tolerance")


if __name__ == "__main__":
    main()
