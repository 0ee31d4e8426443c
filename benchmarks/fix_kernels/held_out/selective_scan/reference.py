import torch
import torch.nn.functional as F


def scan(u, taps, dt, A, B, C, z):
    x = (F.pad(u, (0, 0, 3, 0)).unfold(1, 4, 1) * taps).sum(-1)
    step = F.softplus(dt)[..., None]
    decay, drive = torch.exp(-step * A.abs()), step * B[:, :, None] * x[..., None]
    states = [drive[:, 0]]
    for t in range(1, u.shape[1]):
        states.append(decay[:, t] * states[-1] + drive[:, t])
    readout = (torch.stack(states, 1) * C[:, :, None]).sum(-1)
    return (readout + x) * F.silu(z), states[-1]
