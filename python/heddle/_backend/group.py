"""The ProcessGroup: each of PyTorch's methods as inputs and outputs of one of heddle's calls.

Methods have two names where PyTorch has renamed them. _torch_internals.py adds the private ones.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals
from heddle._backend import backends, calls, joining, operators, rules
from heddle._backend.calls import Peer, Tensors
from heddle._backend.pending import PendingCalls
from heddle._backend.work import Batch, Work

_DEVICES = (torch.device("cpu"), torch.device("cuda"))
Call = Work | Batch
_REPORTED_AS = {"all_to_all_single": "all_to_all"}
_SUM = dist.ReduceOp.SUM
_OP_NAMES = {int(op): name.lower() for name, op in dist.ReduceOp.RedOpType.__members__.items()}


def create(options: Any) -> Group:
    _torch_internals.require_for_backend()
    _torch_internals.hide_from_compiler()
    ranks = list(options.global_ranks_in_group) or list(range(options.group_size))
    pending = joining.join(options.store, ranks, options.group_rank)
    operators.serve_all(Group)
    return Group(
        pending, options.store, options.group_rank, ranks, options.group_id, options.timeout
    )


def only(tensors: Any) -> Any:
    if not isinstance(tensors, list | tuple):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"heddle takes one tensor a rank, not {len(tensors)}")
    return tensors[0]


def _inner(lists: Any) -> list[torch.Tensor]:
    return list(lists if not lists or isinstance(lists[0], torch.Tensor) else only(lists))


def _without_function_modes(method: Callable[..., Call]) -> Callable[..., Call]:
    """A torch function mode would be asked about every look at a tensor."""

    @functools.wraps(method)
    def run(*arguments: Any, **keywords: Any) -> Call:
        with _torch_internals.disable_function_modes():
            return method(*arguments, **keywords)

    return run


def _post(backend: backends.Backend, call: calls.Plan, *more: Any) -> Call:
    if span := _torch_internals.profiler_span(f"{backend.name}:{call.operation}"):
        with span:
            return backend.post(call, *more)
    return backend.post(call, *more)


def _op_of(opts: Any) -> Any:
    return getattr(opts, "reduceOp", _SUM if opts is None else opts)


class Group(dist.ProcessGroup):
    def __init__(
        self,
        pending: PendingCalls,
        store: Any,
        position: int,
        ranks: list[int],
        name: str,
        timeout: timedelta,
    ) -> None:
        super().__init__(position, len(ranks))
        self._pending, self._store, self._position, self.ranks = pending, store, position, ranks
        self._name, self._description = name, "undefined"
        self.timeout_seconds = timeout.total_seconds()
        self.key = name  # The same on all of its ranks.
        self.splits = 0
        self.follow("heddle")

    bound_device_id: torch.device | None = None

    def follow(self, asked: str) -> None:
        """Takes on the rules of a backend, which is named as init_process_group takes it."""
        by_device = {} if asked == "heddle" else _torch_internals.backends_by_device(asked)
        # With no GPU here, a script that names no backend may well be meant for CPUs.
        if asked == "undefined" and rules.cuda_is_on_host:
            by_device["cpu"] = "gloo"
        made = {
            name: backends.BY_NAME.get(name, backends.Backend)(self._pending, self)
            for name in set(by_device.values()) or {"heddle"}
        }
        other = next(iter(made.values()))
        self._on_cpu, self._on_gpu = (made.get(by_device.get(x.type, ""), other) for x in _DEVICES)
        self._backends = list(made.values())

    def title(self) -> str:
        return {"default_pg": "", "undefined": f"group {self._name[:8]}"}.get(
            self._description, f"group {self._description}"
        )

    def _backend_for(self, tensor: torch.Tensor) -> backends.Backend:
        return self._on_gpu if tensor.is_cuda else self._on_cpu

    def _as_read(self, name: str, tensor: torch.Tensor, *, is_output: bool) -> torch.Tensor:
        tensor = calls.plain(tensor)
        if tensor.is_contiguous():
            return tensor
        return self._backend_for(tensor).arguments.as_read(name, tensor, is_output)

    def _all_as_read(
        self, name: str, tensors: Tensors, root: Peer | None, *, is_output: bool
    ) -> Tensors:
        # PyTorch itself copies the root's own piece, and heeds its strides.
        copied = -1
        is_copied = name == "scatter" or (name == "gather" and is_output)
        if is_copied and root and root.position == self._position:
            copied = root.position if len(tensors) > 1 else 0
        return [
            calls.plain(x) if at == copied else self._as_read(name, x, is_output=is_output)
            for at, x in enumerate(tensors)
        ]

    def _call(
        self,
        name: str,
        kind: int,
        shaped: Tensors,
        inputs: Tensors,
        outputs: Tensors,
        result: list[torch.Tensor],
        opts: Any,
        op: Any = None,
        peer: Peer | None = None,
        tag: int = 0,
    ) -> Call:
        first = shaped[0]
        if first.is_meta:
            return Batch([], result)
        backend = self._backend_for(first)
        op_name = "" if op is None else _OP_NAMES[int(getattr(op, "op", op))]
        if not all(map(calls.is_plain, inputs if inputs is outputs else (*inputs, *outputs))):
            inputs = self._all_as_read(name, inputs, peer, is_output=False)
            outputs = self._all_as_read(name, outputs, peer, is_output=True)
        backend.arguments.check_elements(name, op_name, first.dtype, first.is_cuda)
        if op_name == "premul_sum":
            factor = backend.arguments.factor_as_read(op.__getstate__()[1], first.dtype)
            inputs = [(x.detach() * factor).to(x.dtype).view(x.shape) for x in inputs]
        shapes = (first.shape,) if len(shaped) == 1 else tuple(x.shape for x in shaped)
        tag = tag if backend.arguments.has_tags else 0
        name = _REPORTED_AS.get(name, name)
        call = calls.plan(name, kind, first.dtype, first.is_cuda, shapes, op_name, peer, tag)
        return _post(backend, call, inputs, outputs, result, getattr(opts, "asyncOp", True))

    def _peer(self, opts: Any) -> Peer:
        """`opts` is a position in the group, or a collective's options with their root."""
        root = getattr(opts, "rootRank", opts or 0)
        if not 0 <= root < len(self.ranks):
            raise ValueError(f"a group of {len(self.ranks)} has no rank {root}")
        return Peer(root, self.ranks[root])

    def _one_each(
        self, tensors: Any, own: torch.Tensor | None, *, same: bool = False
    ) -> list[torch.Tensor]:
        pieces = _inner(tensors)
        if len(pieces) != len(self.ranks):
            raise ValueError(
                f"a group of {len(self.ranks)} needs as many tensors, not {len(pieces)}"
            )
        for piece in pieces if same else [pieces[self._position]]:
            if own is not None and piece.numel() != own.numel():
                raise ValueError(f"{list(own.shape)} does not fit {list(piece.shape)} in the list")
        return pieces

    def _cut(self, whole: torch.Tensor, part: torch.Tensor) -> Tensors:
        if whole.numel() != part.numel() * len(self.ranks) or not whole.is_contiguous():
            raise ValueError(
                f"{list(whole.shape)} must be contiguous, "
                f"and {len(self.ranks)} times {list(part.shape)}"
            )
        return calls.plain(whole).detach().view(len(self.ranks), part.numel()).unbind()  # type: ignore[no-any-return]

    def _split(self, whole: torch.Tensor, sizes: Sequence[int] | None) -> Tensors:
        rows, count = len(whole), len(self.ranks)
        sizes = [int(size) for size in sizes] if sizes else [rows // count] * count
        if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
            raise ValueError(f"splits {sizes} do not share out {rows} rows among {count} ranks")
        return calls.plain(whole).detach().split(sizes)  # type: ignore[no-any-return]

    @_without_function_modes
    def allreduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Call:
        own = [only(tensors)]
        op = _op_of(op if opts is None else opts)
        return self._call("all_reduce", calls.ALL_REDUCE, own, own, own, own, opts, op)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Call:
        return Batch([self.allreduce(x, opts) for x in tensors], list(tensors))

    @_without_function_modes
    def reduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Call:
        own, root = [only(tensors)], self._peer(opts)
        op = _op_of(op if isinstance(opts, int) else opts)
        outputs = own if root.position == self._position else []
        return self._call("reduce", calls.REDUCE, own, own, outputs, own, opts, op, root)

    @_without_function_modes
    def broadcast(self, tensors: Any, opts: Any = None, root: int = 0) -> Call:
        own, source = [only(tensors)], self._peer(root if opts is None else opts)
        inputs, outputs = (own, []) if source.position == self._position else ([], own)
        return self._call(
            "broadcast", calls.BROADCAST, own, inputs, outputs, own, opts, None, source
        )

    @_without_function_modes
    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Call:
        own = only(inputs)
        pieces = self._one_each(outputs, own)
        return self._call("all_gather", calls.GATHER, pieces, [own], pieces, pieces, opts)

    def allgather_coalesced(self, outputs: Any, inputs: Tensors, opts: Any = None) -> Call:
        works = [self.allgather([one[i] for one in outputs], x, opts) for i, x in enumerate(inputs)]
        return Batch(works, [piece for one in outputs for piece in one])

    @_without_function_modes
    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Call:
        pieces = self._cut(self._as_read("all_gather_into_tensor", output, is_output=True), own)
        return self._call(
            "all_gather_into_tensor", calls.GATHER, [own], [own], pieces, [output], opts
        )

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Call:
        pairs = zip(outputs, inputs, strict=True)
        return Batch([self.all_gather_single(*pair, opts) for pair in pairs], list(outputs))

    @_without_function_modes
    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Call:
        own, root = [only(inputs)], self._peer(opts)
        is_root = root.position == self._position
        pieces = self._one_each(outputs, own[0], same=True) if is_root else []
        return self._call("gather", calls.GATHER, own, own, pieces, pieces, opts, None, root)

    @_without_function_modes
    def gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Call:
        is_root = self._peer(opts).position == self._position
        work = self.gather(list(self._cut(output, own)) if is_root else [], own, opts)
        work.outputs = [output]
        return work

    @_without_function_modes
    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Call:
        own, root = [only(outputs)], self._peer(opts)
        is_root = root.position == self._position
        pieces = self._one_each(inputs, own[0], same=True) if is_root else []
        return self._call("scatter", calls.SCATTER, own, pieces, own, own, opts, None, root)

    @_without_function_modes
    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Call:
        own = [only(outputs)]
        pieces = self._one_each(inputs, own[0])
        return self._call(
            "reduce_scatter", calls.REDUCE_SCATTER, pieces, pieces, own, own, opts, _op_of(opts)
        )

    @_without_function_modes
    def reduce_scatter_single(
        self, output: torch.Tensor, whole: torch.Tensor, opts: Any = None
    ) -> Call:
        whole = self._as_read("reduce_scatter_tensor", whole, is_output=False)
        own, pieces = [output], self._cut(whole.contiguous(), output)
        return self._call(
            "reduce_scatter_tensor", calls.REDUCE_SCATTER, own, pieces, own, own, opts, _op_of(opts)
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Call:
        pairs = zip(outputs, inputs, strict=True)
        return Batch([self.reduce_scatter_single(*pair, opts) for pair in pairs], list(outputs))

    @_without_function_modes
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Call:
        sent, received = self._one_each(inputs, None), self._one_each(outputs, None)
        return self._call("all_to_all", calls.ALL_TO_ALL, sent, sent, received, received, opts)

    @_without_function_modes
    def all_to_all_single(
        self,
        output: torch.Tensor,
        whole: torch.Tensor,
        output_splits: Any,
        input_splits: Any,
        opts: Any = None,
    ) -> Call:
        name = "all_to_all_single"
        sent = self._split(self._as_read(name, whole, is_output=False), input_splits)
        received = self._split(self._as_read(name, output, is_output=True), output_splits)
        return self._call(name, calls.ALL_TO_ALL, sent, sent, received, [output], opts)

    @_without_function_modes
    def send(self, tensors: Any, destination: int, tag: int = 0) -> Call:
        own, peer = [only(tensors)], self._peer(destination)
        self._pending.job.has_sent_messages = True
        return self._call("send", calls.SEND, own, own, [], own, None, None, peer, tag)

    @_without_function_modes
    def recv(self, tensors: Any, source: int | None, tag: int = 0) -> Call:
        own = [only(tensors)]
        peer = None if source is None else self._peer(source)
        self._pending.job.has_sent_messages = True
        return self._call("recv", calls.RECEIVE, own, [], own, own, None, None, peer, tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Call:
        if self._backend_for(only(tensors)).is_nccl:
            raise NotImplementedError("ProcessGroupNCCL does not support recvAnysource")
        return self.recv(tensors, None, tag)

    @_without_function_modes
    def barrier(self, opts: Any = None, timeout: Any = None) -> Call:
        backend = self._on_cpu if self.bound_device_id is None else self._on_gpu
        # NCCL's waits for the GPU too, and scripts time their steps by that.
        if backend.is_stream and torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        call = calls.plan("barrier", calls.BARRIER, torch.uint8, False, ())
        return _post(backend, call, [], [], [], getattr(opts, "asyncOp", True))

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        work = self.barrier()
        assert isinstance(work, Work)
        work.timeout_seconds = timeout.total_seconds() if timeout else work.timeout_seconds
        work.wait()

    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    gather_into_tensor = gather_single

    def is_nccl_for(self, device: torch.device) -> bool:
        return (self._on_gpu if device.type == "cuda" else self._on_cpu).is_nccl

    def begin_batch(self, device: Any) -> None:
        for backend in self._backends:
            backend.begin_batch()

    def end_batch(self, device: Any) -> Call:
        return Batch([backend.end_batch() for backend in self._backends], [])

    def shutdown(self) -> None:
        for backend in self._backends:
            backend.shut_down()

    # What a group would otherwise ask of its Backend objects. It has none, so that whatever is not
    # served here raises.

    supports_coalescing = supports_splitting = False

    @property
    def _devices_once_registered(self) -> tuple[torch.device, ...]:
        # While it is being made, PyTorch 2.16 would attach a flight recorder to each one's Backend.
        if self not in _torch_internals.process_groups():
            return ()
        return _DEVICES[1:] if self._on_cpu.is_nccl else _DEVICES

    def _serve_as_backend(self, device: Any) -> Group:
        return self

    def get_group_store(self) -> Any:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout_seconds = timeout.total_seconds()

    def _sequence_number(self) -> int:
        return 0

    def getBackendName(self) -> str:
        return "heddle"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    group_name, group_desc = property(getGroupName), property(getGroupDesc)


_torch_internals.add_aliases(Group, _torch_internals.PROCESS_GROUP_METHODS)
