"""Turns tensors into a request for the native side, and posts it."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from heddle import _frames
from heddle._backend.work import TICK, Flight, Work

# The order of CallKind, FoldOp and DType in C++.
(
    BARRIER,
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    SCATTER,
    GATHER,
    ALL_TO_ALL,
    SEND,
    RECEIVE,
) = range(10)
FOLDS = {
    "sum": 0,
    "premul_sum": 0,
    "avg": 1,
    "max": 2,
    "min": 3,
    "product": 4,
    "band": 5,
    "bor": 6,
    "bxor": 7,
}
DTYPES = "float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 bool".split()  # noqa: SIM905

# Up to here, a trip through the host is quicker than a second turn of each rank's CUDA context.
LARGEST_VIA_HOST = 512 << 10

Tensors = Sequence[torch.Tensor]
Shapes = tuple[tuple[int, ...], ...]


class Plan(NamedTuple):
    name: str
    kind: int
    head: bytes
    terms: bytes
    description: bytes
    needs_host: bool  # On every rank alike.
    takes_infinity: bool


def _list_shapes(shapes: Shapes) -> str:
    return str(list(shapes[0])) if len(set(shapes)) == 1 else str([list(one) for one in shapes])


@functools.lru_cache(maxsize=4096)
def plan(
    name: str,
    kind: int,
    dtype: torch.dtype,
    on_gpu: bool,
    shapes: Shapes,
    op: str = "",
    peer: int = 0,
    peer_name: str = "",
    tag: int = 0,
) -> Plan:
    """`shapes` must be the same on every rank, except those of an all-to-all."""
    type_name = str(dtype).removeprefix("torch.")
    if op and (type_name not in DTYPES or (op[0] == "b" and dtype.is_floating_point)):
        raise RuntimeError(f"heddle cannot reduce {type_name} by {op}")
    is_message = kind in (SEND, RECEIVE)
    # [] and [1] are the same to every backend, and scripts rely on it.
    squeezed = tuple(tuple(size for size in shape if size != 1) for shape in shapes)
    terms = {
        "operation": "message" if is_message else name,
        "reduce op": op,
        "root": "" if is_message else peer,
        "dtype": type_name,
        "shape": "" if kind == ALL_TO_ALL else squeezed,
        "device": on_gpu,
    }
    description = name + (f"({op})" if op else "")
    if shapes:
        description += f" of {type_name}{_list_shapes(shapes)}"
    description += f" {peer_name}" * bool(peer_name) + f" with tag {tag}" * bool(tag)
    fold = FOLDS.get(op, 0)
    is_rare = fold > FOLDS["min"] or (op == "avg" and not dtype.is_floating_point)
    size = sum(torch.Size(shape).numel() for shape in shapes) * dtype.itemsize
    return Plan(
        name,
        kind,
        struct.pack("5q", kind, DTYPES.index(type_name) if op else 0, fold, peer, tag),
        "\n".join(f"{aspect}={value}" for aspect, value in terms.items()).encode(),
        description.encode(),
        is_rare or (kind != ALL_TO_ALL and size <= LARGEST_VIA_HOST),
        op in ("max", "min"),
    )


@functools.cache
def _packer(pieces: int) -> Any:
    return struct.Struct(f"6qd2q{2 * pieces}q").pack


def plain(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) is not torch.Tensor:
        if hasattr(tensor, "trigger_wait"):
            return plain(tensor.trigger_wait())
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            raise RuntimeError(
                f"heddle cannot send a {type(tensor).__name__}; pass its local tensor"
            )
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise RuntimeError(f"heddle cannot send a {tensor.layout} tensor on {tensor.device}")
    return tensor


def _is_usable(tensor: torch.Tensor, via_host: bool) -> bool:
    return not via_host and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


def _is_finite(tensor: torch.Tensor, takes_infinity: bool) -> bool:
    if not tensor.is_floating_point():
        return True
    tensor = tensor.float() if tensor.itemsize == 1 else tensor
    return not bool((tensor.isnan() if takes_infinity else ~tensor.isfinite()).any())


def _write_back(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]], gpu: int) -> None:
    """Waits for `gpu`, unless that is negative."""
    with torch._C.DisableTorchFunction(), torch.inference_mode():
        for output, stand_in in pairs:
            output.data.copy_(stand_in, non_blocking=output.is_cuda)
        if gpu >= 0:
            torch.cuda.current_stream(gpu).synchronize()


def post(
    flight: Flight,
    group: Any,
    call: Plan,
    inputs: Tensors,
    outputs: Tensors,
    result: list[torch.Tensor],
    is_async: bool,
) -> Work:
    """The caller has switched torch function modes off."""
    job = flight.job
    work = Work(flight, result)
    inputs, outputs = [*map(plain, inputs)], [*map(plain, outputs)]
    tensors = inputs + outputs
    gpu = tensors[0].get_device() if tensors else -1
    for tensor in tensors[1:]:
        if tensor.get_device() != gpu or tensor.dtype != tensors[0].dtype:
            raise ValueError(f"the tensors of {call.name} must share one device and one dtype")
    is_collective = call.kind < SEND
    if flight.works:
        # NCCL runs a group's calls in order, so one may use what an unawaited one writes.
        spans = [*map(span, tensors)]
        flight.drain(lambda earlier: earlier.group is group and earlier.overlaps(spans))
    if is_async:
        work.writes = [*map(span, outputs)]

    is_finite = not job.checks_finite or all(_is_finite(x, call.takes_infinity) for x in inputs)
    via_host = gpu >= 0 and (call.needs_host or not group.shares_gpus())
    place = "cpu" if via_host or gpu < 0 else tensors[0].device
    words: list[int] = []
    stand_ins = []
    for index, tensor in enumerate(tensors):
        if not _is_usable(tensor, via_host):
            # PyTorch keeps pinned memory until the copy from it has ended.
            stand_in = tensors[index] = torch.empty(
                tensor.shape, dtype=tensor.dtype, device=place, pin_memory=via_host
            )
            if index < len(inputs):
                stand_in.copy_(tensor.detach())
            else:
                stand_ins.append((tensor, stand_in))
        words += tensors[index].data_ptr(), tensor.nbytes
    # Each wait for the GPU costs a turn of every rank's context, so a call that blocks its caller
    # takes its place in the caller's stream.
    is_in_stream = gpu >= 0 and not is_async and not via_host
    if gpu >= 0 and is_async:
        torch.cuda.current_stream(gpu).synchronize()

    if job.on_reduction and call.kind in (ALL_REDUCE, REDUCE, REDUCE_SCATTER):
        job.on_reduction()
    site = _frames.current_site()
    sender = 0
    if call.kind == RECEIVE:
        work.sender = ctypes.c_int64()
        sender = ctypes.addressof(work.sender)
    if stand_ins or job.on_call:
        start, size = time.time(), sum(x.nbytes for x in inputs)

        def epilogue() -> None:
            _write_back(stand_ins, gpu if stand_ins and is_async else -1)
            if job.on_call:
                job.on_call(call.name, call.description, site, size, start, time.time())

        work.epilogue = epilogue
    # Earlier calls of the group end first, which Work.wait sees to.
    at_once = not is_async and not flight.works
    request = call.head + _packer(len(tensors))(
        group.handle(),
        -1 if via_host else gpu,
        is_in_stream,
        torch._C._cuda_getCurrentRawStream(gpu) if is_in_stream else 0,
        is_finite,
        sender,
        TICK * at_once,
        len(inputs),
        len(outputs),
        *words,
    )
    flight.callers.add(threading.get_ident())
    arguments = request, call.terms, call.description, os.fsencode(site)
    if at_once:
        ticket = job.check(job.native.heddle_post(*arguments))
        if not ticket:
            if work.epilogue:
                work.epilogue()
            return work
    with flight.changing:
        work.group, work.patience, work.reads = group, job.timeout or group.patience, tensors
        work.is_collective, work.is_receive = is_collective, call.kind == RECEIVE
        work.ticket = ticket if at_once else job.check(job.native.heddle_post(*arguments))
        if is_async:
            flight.add(work)
    if not is_async:
        try:
            work.wait()
        except BaseException:
            # After Ctrl-C, say, the call may still be matched, and write to its tensors.
            flight.abandoned.append(work)
            raise
    return work
