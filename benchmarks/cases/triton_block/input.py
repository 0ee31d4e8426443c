"""A transformer layer on Triton kernels. Its rotary kernel does not compile for one head size."""

import math
import time
from dataclasses import dataclass

import torch
import triton
import triton.language as tl


@dataclass
class Config:
    tokens: int = 64
    heads: int = 4
    head_dim: int = 64
    expansion: int = 2
    epsilon: float = 1e-6

    @property
    def hidden(self):
        return self.heads * self.head_dim


@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, width, epsilon, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    x = tl.load(x_ptr + row * width + columns, mask=inside, other=0.0)
    mean_square = tl.sum(x * x, axis=0) / width
    weight = tl.load(weight_ptr + columns, mask=inside, other=0.0)
    normed = x * tl.rsqrt(mean_square + epsilon) * weight
    tl.store(out_ptr + row * width + columns, normed, mask=inside)


@triton.jit
def rotary_kernel(x_ptr, cos_ptr, sin_ptr, heads, HALF: tl.constexpr):
    token = tl.program_id(0)
    head = tl.program_id(1)
    pairs = tl.arange(0, HALF)
    base = x_ptr + (token * heads + head) * 2 * HALF
    first = tl.load(base + pairs)
    second = tl.load(base + HALF + pairs)
    cos = tl.load(cos_ptr + token * HALF + pairs)
    sin = tl.load(sin_ptr + token * HALF + pairs)
    tl.store(base + pairs, first * cos - second * sin)
    tl.store(base + HALF + pairs, first * sin + second * cos)


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    gate = tl.load(gate_ptr + offsets, mask=inside)
    up = tl.load(up_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


def rms_norm(x, weight, epsilon):
    out = torch.empty_like(x)
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    rms_norm_kernel[(rows,)](x, weight, out, width, epsilon, BLOCK=block)
    return out


def rotary_tables(config):
    half = config.head_dim // 2
    rates = 10000.0 ** (-torch.arange(half, device="cuda") / half)
    angles = torch.arange(config.tokens, device="cuda")[:, None] * rates
    return angles.cos(), angles.sin()


def rotate(x, tables):
    tokens, heads, dim = x.shape
    x = x.contiguous()
    rotary_kernel[(tokens, heads)](x, tables[0], tables[1], heads, HALF=dim // 2)
    return x


def swiglu(gate, up):
    out = torch.empty_like(gate)
    count = gate.numel()
    swiglu_kernel[(triton.cdiv(count, 1024),)](gate, up, out, count, BLOCK=1024)
    return out


class Layer:
    def __init__(self, config):
        self.config = config
        hidden = config.hidden
        inner = hidden * config.expansion
        self.norm = torch.ones(hidden, device="cuda")
        self.qkv = self.weight(hidden, 3 * hidden)
        self.projection = self.weight(hidden, hidden)
        self.gate = self.weight(hidden, inner)
        self.up = self.weight(hidden, inner)
        self.down = self.weight(inner, hidden)
        self.tables = rotary_tables(config)

    @staticmethod
    def weight(rows, columns):
        return torch.randn(rows, columns, device="cuda") / math.sqrt(rows)

    def attention(self, x):
        config = self.config
        packed = (x @ self.qkv).view(config.tokens, 3, config.heads, config.head_dim)
        q = rotate(packed[:, 0], self.tables).transpose(0, 1)
        k = rotate(packed[:, 1], self.tables).transpose(0, 1)
        v = packed[:, 2].transpose(0, 1)
        logits = q @ k.transpose(1, 2) / math.sqrt(config.head_dim)
        mask = torch.ones(config.tokens, config.tokens, device="cuda").tril() == 0
        mixed = logits.masked_fill(mask, -math.inf).softmax(-1) @ v
        return mixed.transpose(0, 1).reshape(config.tokens, -1) @ self.projection

    def mlp(self, x):
        return swiglu(x @ self.gate, x @ self.up) @ self.down

    def forward(self, x):
        x = x + self.attention(rms_norm(x, self.norm, self.config.epsilon))
        return x + self.mlp(rms_norm(x, self.norm, self.config.epsilon))


def measure(layer, x, repeats=3):
    layer.forward(x)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        out = layer.forward(x)
    torch.cuda.synchronize()
    return out, (time.perf_counter() - start) / repeats


def describe(config, out, seconds):
    spread = out.std().item()
    return f"head_dim {config.head_dim}: {seconds * 1e3:.2f} ms, spread {spread:.3f}"


def main():
    torch.manual_seed(0)
    for head_dim in (64, 128, 96):
        config = Config(head_dim=head_dim)
        layer = Layer(config)
        x = torch.randn(config.tokens, config.hidden, device="cuda")
        out, seconds = measure(layer, x)
        print(describe(config, out, seconds))


if __name__ == "__main__":
    main()
