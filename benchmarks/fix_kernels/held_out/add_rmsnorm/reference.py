import torch


def add_rmsnorm(x, residual, weight, eps):
    summed = x + residual
    inv_rms = torch.rsqrt(summed.square().mean(-1) + eps)
    return summed * inv_rms[:, None] * (1 + weight), summed, inv_rms
