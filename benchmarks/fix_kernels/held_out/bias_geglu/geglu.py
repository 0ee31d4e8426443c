"""gelu(gate) * up, where [gate, up] = x + bias, with the sigmoid approximation of GELU."""

import torch
import triton
import triton.language as tl

TILE_ROWS = 16
TILE_COLS = 64


@triton.jit
def load_half(X, Bias, r, c, shift, ld, n_rows, half):
    inside = (r[:, None] < n_rows) & (c[None, :] < half)
    x = tl.load(X + r[:, None] * ld + shift + c[None, :], mask=inside, other=0.0)
    b = tl.load(Bias + shift + c, mask=c < half, other=0.0)
    return x.to(tl.float32) + b.to(tl.float32)[None, :]


@triton.jit
def geglu_forward(X, Bias, Y, ld, n_rows, half, TR: tl.constexpr, TC: tl.constexpr):
    r = tl.program_id(0) * TR + tl.arange(0, TR)
    c = tl.program_id(1) * TC + tl.arange(0, TC)
    gate = load_half(X, Bias, r, c, 0, ld, n_rows, half)
    up = load_half(X, Bias, r, c, half, ld, n_rows, half)
    y = gate * tl.sigmoid(1.702 * gate) * up
    tl.store(Y + r[:, None] * half + c[None, :], y, mask=(r[:, None] < n_rows) & (c < half))


@triton.jit
def geglu_backward(X, Bias, DY, DX, DBias, ld, n_rows, half, TR: tl.constexpr, TC: tl.constexpr):
    c = tl.program_id(0) * TC + tl.arange(0, TC)
    dbias_gate = tl.zeros([TC], dtype=tl.float32)
    dbias_up = tl.zeros([TC], dtype=tl.float32)
    for r0 in range(0, n_rows, TR):
        r = r0 + tl.arange(0, TR)
        inside = (r[:, None] < n_rows) & (c[None, :] < half)
        gate = load_half(X, Bias, r, c, 0, ld, n_rows, half)
        up = load_half(X, Bias, r, c, half, ld, n_rows, half)
        dy = tl.load(DY + r[:, None] * half + c[None, :], mask=inside, other=0.0).to(tl.float32)

        sig = tl.sigmoid(1.702 * gate)
        slope = sig + 1.702 * gate * sig * (1.0 - sig)
        dgate = dy * up * slope
        dup = dy * gate * sig

        dx_ptrs = DX + r[:, None] * ld + c[None, :]
        tl.store(dx_ptrs, dgate, mask=inside)
        tl.store(dx_ptrs + half, dup, mask=inside)
        dbias_gate += tl.sum(dgate, axis=0)
        dbias_up += tl.sum(dup, axis=0)
    tl.store(DBias + c, dbias_gate, mask=c < half)
    tl.store(DBias + half + c, dbias_up, mask=c < half)


class BiasGeglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        x, bias = x.contiguous(), bias.contiguous()
        n_rows, width = x.shape
        half = width // 2
        y = x.new_empty((n_rows, half))
        grid = (triton.cdiv(n_rows, TILE_ROWS), triton.cdiv(half, TILE_COLS))
        geglu_forward[grid](x, bias, y, width, n_rows, half, TILE_ROWS, TILE_COLS)
        ctx.save_for_backward(x, bias)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, bias = ctx.saved_tensors
        dy = dy.contiguous()
        n_rows, half = dy.shape
        dx, dbias = torch.empty_like(x), torch.empty_like(bias)
        grid = ((half + TILE_COLS - 1) // TILE_COLS,)
        geglu_backward[grid](x, bias, dy, dx, dbias, 2 * half, n_rows, half, TILE_ROWS, TILE_COLS)
        return dx, dbias
