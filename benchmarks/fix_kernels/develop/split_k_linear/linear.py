"""x @ w + bias, with the inner dimension split over programs that add their parts atomically."""

import torch
import triton
import triton.language as tl


@triton.jit
def split_k_kernel(
    a_ptr,
    b_ptr,
    bias_ptr,
    c_ptr,
    M,
    N,
    K,
    stride_am,
    stride_ak,
    stride_bk,
    stride_bn,
    stride_cm,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLIT_K: tl.constexpr,
):
    tile = tl.program_id(0)
    split = tl.program_id(1)
    tiles_n = tl.cdiv(N, BLOCK_N)
    tile_m = tile // tiles_n
    tile_n = tile % tiles_n

    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    inner = split * BLOCK_K + tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows[:, None] * stride_am + inner[None, :] * stride_ak
    b_ptrs = b_ptr + inner[:, None] * stride_bk + cols[None, :] * stride_bn

    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K * SPLIT_K)):
        left = K - step * BLOCK_K * SPLIT_K
        a = tl.load(a_ptrs, mask=(rows[:, None] < M) & (inner[None, :] < left), other=0.0)
        b = tl.load(b_ptrs, mask=(inner[:, None] < left) & (cols[None, :] < N), other=0.0)
        acc += tl.dot(a, b, input_precision="ieee")
        a_ptrs += BLOCK_K * SPLIT_K * stride_ak
        b_ptrs += BLOCK_K * SPLIT_K * stride_bk

    if split == 0:
        bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)
        acc += bias[None, :]

    c_ptrs = c_ptr + rows[:, None] * stride_cm + cols[None, :]
    tl.atomic_add(c_ptrs, acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


def linear(x, w, bias):
    M, K = x.shape
    N = w.shape[1]
    block_m, block_n, splits = 32, 64, 2
    y = torch.zeros((M, N), device=x.device, dtype=torch.float32)
    grid = (triton.cdiv(M, block_m) * triton.cdiv(N, block_n), splits)
    split_k_kernel[grid](
        x,
        w,
        bias.contiguous(),
        y,
        M,
        N,
        K,
        x.stride(0),
        x.stride(1),
        w.stride(0),
        w.stride(1),
        y.stride(0),
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        BLOCK_K=32,
        SPLIT_K=splits,
    )
    return y.to(x.dtype)
