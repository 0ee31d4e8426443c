"""Which tensors, types and operations each backend takes. Errors read as the real one's do."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals
from heddle._backend.job import Job

Tensors = Sequence[torch.Tensor]

# Those versions hand NCCL a float, whose first two bytes it takes for a bf16 (PyTorch's #190745).
MISREADS_BF16_FACTORS = torch.__version__ < "2.14"

cuda_is_on_host = False  # The launcher has put the CPU behind that device.


class Rules:
    """heddle's own backend takes what any other does."""

    has_tags = True

    def check_elements(self, operation: str, op: str, dtype: torch.dtype, is_cuda: bool) -> None:
        pass

    def as_read(self, operation: str, tensor: torch.Tensor, is_output: bool) -> torch.Tensor:
        """What the backend takes a tensor for that is not contiguous."""
        return tensor

    def factor_as_read(self, factor: Any, dtype: torch.dtype) -> Any:
        """That of a PREMUL_SUM."""
        return factor


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided(
        tensor.shape, torch.empty(tensor.shape, device="meta").stride()
    )


def _is_dense(tensor: torch.Tensor) -> bool:
    by_stride = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return bool(tensor.permute(by_stride).is_contiguous())


class NcclRules(Rules):
    has_tags = False

    _TYPES = {
        *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
        *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.complex64, torch.complex128),
        *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    }
    _NAMES = {
        torch.int16: "Short",
        torch.uint16: "UInt16",
        torch.uint32: "UInt32",
        torch.uint64: "UInt64",
    }
    _SCALABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    _FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
    # By operation and whether they are outputs, the tensors that PyTorch copies for NCCL.
    _COPIED = {("all_gather", True), ("reduce_scatter", False)}
    # And those that it hands over without a look at their strides.
    _UNCHECKED = {("reduce_scatter_tensor", False), ("reduce_scatter_tensor", True)}
    _UNCHECKED |= {("scatter", False), ("scatter", True), ("gather", True)}
    # PyTorch builds these from sends and receives, and words its errors differently there.
    _OF_MESSAGES = ("all_to_all", "all_to_all_single", "gather", "scatter")

    def check_elements(self, operation: str, op: str, dtype: torch.dtype, is_cuda: bool) -> None:
        if not is_cuda:
            raise RuntimeError("No backend type associated with device type cpu")
        if dtype in self._NAMES and operation in self._OF_MESSAGES:
            raise RuntimeError(f"Unconvertible NCCL type {self._NAMES[dtype]}")
        if dtype not in self._TYPES and (op or dtype in self._NAMES):
            raise TypeError(
                "Input tensor data type is not supported for NCCL process group: "
                f"{self._NAMES.get(dtype, dtype)}"
            )
        if op and "fnuz" in str(dtype):
            raise RuntimeError("Unsupported Float8 type for NCCL reduction")
        if op in ("band", "bor", "bxor"):
            raise ValueError(f"Cannot use ReduceOp.{op.upper()} with NCCL")
        if op == "avg" and dtype == torch.bool:
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        if op == "premul_sum" and dtype not in self._SCALABLE:
            raise TypeError("PreMulSum Data type must be half, float, bfloat16 or double")

    def as_read(self, operation: str, tensor: torch.Tensor, is_output: bool) -> torch.Tensor:
        if (operation, is_output) in self._COPIED:
            return tensor
        if (operation, is_output) in self._UNCHECKED:
            if job := Job.current:
                job.suspect(
                    "strides_ignored",
                    f"NCCL ignores the strides of a tensor in {operation}; make it contiguous",
                    f"{list(tensor.shape)} with strides {list(tensor.stride())}",
                )
        elif operation in ("send", "recv"):
            if not _is_dense(tensor):
                raise ValueError("Tensors for P2P must be non-overlapping and dense")
        elif not tensor.is_contiguous(
            memory_format=self._FORMATS.get(tensor.ndim, torch.contiguous_format)
        ):
            raise ValueError("Tensors must be contiguous")
        elif operation == "all_gather":
            return tensor
        return _in_memory_order(tensor)

    def factor_as_read(self, factor: Any, dtype: torch.dtype) -> Any:
        if dtype != torch.bfloat16 or not MISREADS_BF16_FACTORS or torch.is_tensor(factor):
            return factor
        (misread,) = struct.unpack("<f", bytes(2) + struct.pack("<f", factor)[:2])
        if job := Job.current:
            job.suspect(
                "factor_misread",
                f"PyTorch {torch.__version__} gives NCCL a wrong factor for a PREMUL_SUM of "
                "bfloat16; reduce in float32, or multiply first",
                f"{misread:g} for {factor:g}",
            )
        return misread


def _reducing(options: Any, op: str) -> Any:
    options.reduceOp = getattr(dist.ReduceOp, op.upper())
    return options


class GlooRules(Rules):
    """What gloo takes changes with PyTorch's version, so a real group of one rank is asked."""

    _TRIALS: dict[str, Callable[[Any, torch.Tensor, str], Any]] = {
        "all_reduce": lambda gloo, x, op: gloo.allreduce(
            [x], _reducing(dist.AllreduceOptions(), op)
        ),
        "reduce": lambda gloo, x, op: gloo.reduce([x], _reducing(dist.ReduceOptions(), op)),
        "reduce_scatter": lambda gloo, x, op: gloo.reduce_scatter(
            [x], [[x.clone()]], _reducing(dist.ReduceScatterOptions(), op)
        ),
        "broadcast": lambda gloo, x, _: gloo.broadcast([x]),
        "all_gather": lambda gloo, x, _: gloo.allgather([[x.clone()]], [x]),
        "gather": lambda gloo, x, _: gloo.gather([[x.clone()]], [x]),
        "scatter": lambda gloo, x, _: gloo.scatter([x], [[x.clone()]]),
        "all_to_all": lambda gloo, x, _: gloo.alltoall([x], [x.clone()], dist.AllToAllOptions()),
        "all_to_all_single": lambda gloo, x, _: gloo.alltoall_base(x, x.clone(), [], []),
    }
    _TRIALS["all_gather_into_tensor"] = _TRIALS["all_gather"]
    _TRIALS["reduce_scatter_tensor"] = _TRIALS["all_reduce"]

    def __init__(self) -> None:
        self._taken: set[object] = set()

    @functools.cached_property
    def _gloo(self) -> Any:
        return _torch_internals.lone_gloo_group()

    def check_elements(self, operation: str, op: str, dtype: torch.dtype, is_cuda: bool) -> None:
        if operation in ("send", "recv") and is_cuda:
            raise RuntimeError(f"gloo's {operation} takes no tensor on a GPU: Bad address")
        if op == "premul_sum":
            raise RuntimeError("Cannot use ReduceOp.PREMUL_SUM with Gloo")
        if operation in self._TRIALS and (operation, op, dtype) not in self._taken:
            self._TRIALS[operation](
                self._gloo, torch.zeros(1, dtype=dtype, device="cpu"), op
            ).wait()
            self._taken.add((operation, op, dtype))

    def as_read(self, operation: str, tensor: torch.Tensor, is_output: bool) -> torch.Tensor:
        if operation in ("send", "recv"):
            raise RuntimeError("ProcessGroupGloo::send takes a contiguous tensor")
        if operation == "all_to_all_single":
            raise ValueError("Tensors must be contiguous")
        return tensor
