"""Three tensor-parallel MLPs whose products run in ./matmul.so. See docs/tutorial.md."""

import ctypes

import torch
import torch.distributed as dist
from torch import nn

HIDDEN, INTER = 64, 320

kernel = ctypes.CDLL("./matmul.so").matmul
kernel.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 3
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()


class Product(nn.Module):
    """Holds this rank's piece of a weight that is split along `dim`."""

    def __init__(self, rows: int, columns: int, dim: int) -> None:
        super().__init__()
        whole = torch.randn(rows, columns) / rows**0.5
        self.weight = nn.Parameter(whole.chunk(ranks, dim)[rank].contiguous())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        (m, k), n = x.shape, self.weight.shape[1]
        out = x.new_empty(m, n)
        kernel(x.data_ptr(), self.weight.data_ptr(), out.data_ptr(), m, n, k)
        return out


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = Product(HIDDEN, INTER, dim=1), Product(INTER, HIDDEN, dim=0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        term = self.down(self.up(x).relu())
        dist.all_reduce(term)
        return x + term


torch.manual_seed(0)
result = nn.Sequential(Mlp(), Mlp(), Mlp())(torch.randn(8, HIDDEN))
if rank == 0:
    print(f"mean square {result.square().mean():.2f}")
