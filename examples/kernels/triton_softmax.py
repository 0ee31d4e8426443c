"""A Triton softmax, right and wrong.

heddle check examples/kernels/triton_softmax.py:softmax --op softmax
heddle check examples/kernels/triton_softmax.py:softmax --op softmax --vary PADDING=-1e38,0.0
"""

import torch
import triton
import triton.language as tl

PADDING = -float("inf")


@triton.jit  # type: ignore[untyped-decorator]
def kernel(x, out, row_stride, column_stride, columns, padding, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < columns
    values = tl.load(x + row * row_stride + column * column_stride, inside).to(tl.float32)
    values = tl.where(inside, values, padding)
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(out + row * columns + column, weights / tl.sum(weights, 0), inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    rows, columns = x.shape
    kernel[(rows,)](x, out, *x.stride(), columns, PADDING, triton.next_power_of_2(columns))
    return out


def drops_rows(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    rows, columns = x.shape
    kernel[(max(rows // 64 * 64, 1),)](
        x, out, *x.stride(), columns, PADDING, triton.next_power_of_2(columns)
    )
    return out
