"""The forward pass of attention on [batch, seq, heads, dim], with exponentials in base 2."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def _attend(
    Q,
    K,
    V,
    Out,
    stride_b,
    stride_s,
    stride_h,
    n_heads,
    seq_len,
    head_dim,
    sm_scale,
    CAUSAL: tl.constexpr,
    BQ: tl.constexpr,
    BK: tl.constexpr,
    BD: tl.constexpr,
):
    q_block = tl.program_id(0)
    batch_head = tl.program_id(1)
    base = (batch_head // n_heads) * stride_b + (batch_head % n_heads) * stride_h

    q_pos = q_block * BQ + tl.arange(0, BQ)
    d = tl.arange(0, BD)
    q_offs = base + q_pos[:, None] * stride_s + d[None, :]
    q_mask = (q_pos[:, None] < seq_len) & (d[None, :] < head_dim)
    q = tl.load(Q + q_offs, mask=q_mask, other=0.0)
    log2_scale = sm_scale * 1.4426950408889634

    top = tl.full([BQ], float("-inf"), tl.float32)
    denom = tl.zeros([BQ], tl.float32)
    numer = tl.zeros([BQ, BD], tl.float32)

    stop = seq_len
    if CAUSAL:
        stop = tl.minimum(seq_len, (q_block + 1) * BQ)
    for start in range(0, stop, BK):
        k_pos = start + tl.arange(0, BK)
        kv_offs = base + k_pos[:, None] * stride_s + d[None, :]
        kv_mask = (k_pos[:, None] < seq_len) & (d[None, :] < head_dim)
        k = tl.load(K + kv_offs, mask=kv_mask, other=0.0)
        v = tl.load(V + kv_offs, mask=kv_mask, other=0.0)

        s = tl.dot(q, tl.trans(k), input_precision="ieee") * log2_scale
        s = tl.where(k_pos[None, :] < seq_len, s, float("-inf"))
        if CAUSAL:
            s = tl.where(q_pos[:, None] >= k_pos[None, :], s, float("-inf"))

        new_top = tl.maximum(top, tl.max(s, axis=1))
        shrink = tl.exp2(top - new_top)
        p = tl.exp2(s - new_top[:, None])
        denom = denom * shrink + tl.sum(p, axis=1)
        numer = numer * shrink[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        top = new_top

    tl.store(Out + q_offs, numer / denom[:, None], mask=q_mask)


def attention(q, k, v, causal):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, seq, heads, dim = q.shape
    out = torch.empty_like(q)
    block_q = 64
    _attend[(triton.cdiv(seq, block_q), batch * heads)](
        q,
        k,
        v,
        out,
        q.stride(0),
        q.stride(1),
        q.stride(2),
        heads,
        seq,
        dim,
        1.0 / math.sqrt(dim),
        CAUSAL=causal,
        BQ=block_q,
        BK=32,
        BD=max(16, triton.next_power_of_2(dim)),
    )
    return out
