"""Serves the c10d operators for heddle's groups.

C++ callers reach only some methods of a Python ProcessGroup. For the rest they go to these
operators, which would look for a Backend object.
"""

from __future__ import annotations

import collections
import functools
import types
import warnings
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals

# The method for each operator, and the arguments that it takes before its options.
METHODS = {
    _torch_internals.ALL_GATHER_OPERATOR: "all_gather_single output_tensor input_tensor",
    _torch_internals.REDUCE_SCATTER_OPERATOR: "reduce_scatter_single output_tensor input_tensor",
    "allgather_": "allgather output_tensors input_tensors",
    "allgather_coalesced_": "allgather_coalesced output_lists input_list",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced outputs inputs",
    "allreduce_": "allreduce tensors",
    "allreduce_coalesced_": "allreduce_coalesced tensors",
    "alltoall_": "alltoall output_tensors input_tensors",
    "alltoall_base_": "all_to_all_single output input output_split_sizes input_split_sizes",
    "barrier": "barrier",
    "broadcast_": "broadcast tensors",
    "gather_": "gather output_tensors input_tensors",
    "gather_into_tensor_": "gather_single output_tensor input_tensor",
    "recv_": "recv tensors src tag",
    "recv_any_source_": "recv_anysource tensors tag",
    "reduce_": "reduce tensors",
    "reduce_scatter_": "reduce_scatter output_tensors input_tensors",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced outputs inputs",
    "scatter_": "scatter output_tensors input_tensors",
    "send": "send tensors dst tag",
}


class Handle(dist.Work):
    """C++ holds no reference to a Work's Python half, so these are kept until long after use."""

    unused: set[Handle] = set()
    used: collections.deque[Handle] = collections.deque(maxlen=4096)

    def __init__(self, work: Any) -> None:
        super().__init__()
        self._work = work
        self.unused.add(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if work := self._work:
            work.wait(timeout)
            self._work = None
            self.unused.discard(self)
            self.used.append(self)
        return True

    def get_future(self) -> Any:
        if self._work is None:
            raise RuntimeError("heddle: ask for this call's future before waiting for it")
        return self._work.get_future()


def _serve(group_type: type, name: str, original: Any, keys: Any, *values: Any) -> Any:
    schema = _torch_internals.schema_of(getattr(torch.ops.c10d, name))
    given = {argument.name: argument.default_value for argument in schema.arguments}
    given.update(zip(given, values, strict=False))
    group = dist.ProcessGroup.unbox(given["process_group"])
    if not isinstance(group, group_type):
        return original.call_boxed(keys, *values)
    method, *names = METHODS[name].split()
    arguments = [given[one] for one in names]
    if "tag" not in given:
        options = types.SimpleNamespace(
            asyncOp=given.get("async_op", True), rootRank=given.get("root_rank")
        )
        if "reduce_op" in given:
            options.reduceOp = dist.ReduceOp.RedOpType(given["reduce_op"].op())
            if options.reduceOp == dist.ReduceOp.PREMUL_SUM:
                raise RuntimeError(f"heddle cannot read the factor of PREMUL_SUM in c10d::{name}")
        arguments.append(options)
    work = getattr(group, method)(*arguments)
    handle = Handle(work)
    if work.has_ended:
        handle.wait()
    return (values[0], handle.boxed()) if len(schema.returns) == 2 else handle.boxed()


@functools.cache
def serve_all(group_type: type) -> Any:
    library = torch.library.Library("c10d", "IMPL")
    for name in (name for name in METHODS if hasattr(torch.ops.c10d, name)):
        for device in ("CPU", "CUDA"):
            original = torch.library.get_kernel(f"c10d::{name}", device)
            kernel = functools.partial(_serve, group_type, name, original)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That a kernel is replaced.
                library.impl(name, kernel, device, with_keyset=True, allow_override=True)
    return library
