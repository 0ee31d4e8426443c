"""Cross-entropy for each token, with label smoothing and ignored labels, in chunks of classes."""

import torch
import triton
import triton.language as tl

IGNORE_INDEX = -100
CHUNK = 256


@triton.jit
def loss_fwd(
    logits_ptr,
    labels_ptr,
    loss_ptr,
    stats_ptr,
    row_stride,
    vocab,
    smoothing,
    ignore,
    C: tl.constexpr,
):
    token = tl.program_id(0)
    row_ptr = logits_ptr + token * row_stride
    label = tl.load(labels_ptr + token)

    running_max = float("-inf")
    running_sum = 0.0
    logit_total = 0.0
    for first in range(0, vocab, C):
        classes = first + tl.arange(0, C)
        valid = classes < vocab
        z = tl.load(row_ptr + classes, mask=valid, other=float("-inf")).to(tl.float32)
        next_max = tl.maximum(running_max, tl.max(z))
        running_sum *= tl.exp(running_max - next_max)
        running_sum += tl.sum(tl.exp(z - next_max))
        running_max = next_max
        logit_total += tl.sum(tl.where(valid, z, 0.0))

    lse = running_max + tl.log(running_sum)
    loss = 0.0
    if label != ignore:
        picked = tl.load(row_ptr + label).to(tl.float32)
        loss = lse - (1.0 - smoothing) * picked - smoothing * logit_total / vocab
    tl.store(loss_ptr + token, loss)
    tl.store(stats_ptr + 2 * token, running_max)
    tl.store(stats_ptr + 2 * token + 1, running_sum)


@triton.jit
def loss_bwd(
    logits_ptr,
    labels_ptr,
    stats_ptr,
    dloss_ptr,
    dlogits_ptr,
    row_stride,
    vocab,
    smoothing,
    ignore,
    C: tl.constexpr,
):
    token = tl.program_id(0)
    classes = tl.program_id(1) * C + tl.arange(0, C)
    valid = classes < vocab
    label = tl.load(labels_ptr + token)
    row_max = tl.load(stats_ptr + 2 * token)
    row_sum = tl.load(stats_ptr + 2 * token + 1)
    upstream = tl.where(label != ignore, tl.load(dloss_ptr + token), 0.0)

    z = tl.load(logits_ptr + token * row_stride + classes, mask=valid, other=0.0).to(tl.float32)
    prob = tl.exp(z - row_max) / row_sum
    target = tl.where(classes == label, 1.0 - smoothing, 0.0) + smoothing / vocab
    tl.store(dlogits_ptr + token * vocab + classes, upstream * (prob - target), mask=valid)


class SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, smoothing):
        logits = logits.contiguous()
        labels = labels.contiguous()
        tokens, vocab = logits.shape
        loss = torch.empty(tokens, device=logits.device, dtype=torch.float32)
        stats = torch.empty((tokens, 2), device=logits.device, dtype=torch.float32)
        loss_fwd[(tokens,)](
            logits, labels, loss, stats, logits.stride(0), vocab, smoothing, IGNORE_INDEX, C=CHUNK
        )
        ctx.save_for_backward(logits, labels, stats)
        ctx.smoothing = smoothing
        return loss

    @staticmethod
    def backward(ctx, dloss):
        logits, labels, stats = ctx.saved_tensors
        tokens, vocab = logits.shape
        dlogits = torch.empty_like(logits)
        loss_bwd[(tokens, triton.cdiv(vocab, CHUNK))](
            logits,
            labels,
            stats,
            dloss.contiguous(),
            dlogits,
            logits.stride(0),
            vocab,
            ctx.smoothing,
            IGNORE_INDEX,
            C=CHUNK,
        )
        return dlogits, None, None


def cross_entropy(logits, labels, smoothing):
    return SmoothedLoss.apply(logits, labels, smoothing)
