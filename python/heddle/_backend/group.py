"""The ProcessGroup: each of PyTorch's methods as inputs and outputs of one of heddle's calls.

Methods have two names where PyTorch has renamed them. _torch_internals.py adds the private ones.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from heddle import _torch_internals
from heddle._backend import calls, joining, operators
from heddle._backend.calls import Peer, Tensors
from heddle._backend.work import PendingCalls, Work

_DEVICES = (torch.device("cpu"), torch.device("cuda"))
_SUM = dist.ReduceOp.SUM
_OP_NAMES = {int(op): name.lower() for name, op in dist.ReduceOp.RedOpType.__members__.items()}


def create(options: Any) -> Group:
    _torch_internals.require_for_backend()
    ranks = list(options.global_ranks_in_group) or list(range(options.group_size))
    pending = joining.join(options.store, ranks, options.group_rank)
    operators.serve_all(Group)
    return Group(
        pending, options.store, options.group_rank, ranks, options.group_id, options.timeout
    )


def _only(tensors: Any) -> Any:
    if not isinstance(tensors, list | tuple):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"heddle takes one tensor a rank, not {len(tensors)}")
    return tensors[0]


def _inner(lists: Any) -> list[torch.Tensor]:
    return list(lists if not lists or isinstance(lists[0], torch.Tensor) else _only(lists))


def _without_function_modes(method: Callable[..., Work]) -> Callable[..., Work]:
    """A torch function mode would be asked about every look at a tensor."""

    @functools.wraps(method)
    def run(*arguments: Any, **keywords: Any) -> Work:
        with _torch_internals.disable_function_modes():
            return method(*arguments, **keywords)

    return run


def _reduction(opts: Any, inputs: Tensors) -> tuple[str, Tensors]:
    op = getattr(opts, "reduceOp", _SUM if opts is None else opts)
    name = _OP_NAMES[int(getattr(op, "op", op))]
    if name == "premul_sum":
        factor = op.__getstate__()[1]
        inputs = [(x.detach() * factor).to(x.dtype).view(x.shape) for x in inputs]
    return name, inputs


def _batch(works: Sequence[Work], result: list[torch.Tensor]) -> Work:
    # The earlier parts end first, since they are of the same group.
    last = works[-1]
    last.after, last.outputs = works[:-1], result
    return last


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
        self._pending, self._store, self._position, self._ranks = pending, store, position, ranks
        self._name, self._description = name, "undefined"
        self.timeout_seconds = timeout.total_seconds()
        self._handle = 0

    def handle(self) -> int:
        # Not before the first call, because the description comes after the group is made.
        if not self._handle:
            title = {"default_pg": "", "undefined": f"group {self._name[:8]}"}.get(
                self._description, f"group {self._description}"
            )
            job, ranks = self._pending.job, (ctypes.c_int64 * len(self._ranks))(*self._ranks)
            self._handle = job.check(
                job.native.heddle_join(self._name.encode(), title.encode(), ranks, len(ranks))
            )
            if job.on_join and len(ranks) > 1:
                job.on_join()
        return self._handle

    def shares_gpus(self) -> bool:
        return joining.shares_gpus(self._pending.job)

    def _call(
        self,
        name: str,
        kind: int,
        shaped: Tensors,
        inputs: Tensors,
        outputs: Tensors,
        result: list[torch.Tensor],
        opts: Any,
        *more: Any,
    ) -> Work:
        first = shaped[0]
        if first.is_meta:
            return Work(self._pending, result)
        shapes = (first.shape,) if len(shaped) == 1 else tuple(x.shape for x in shaped)
        call = calls.plan(name, kind, first.dtype, first.is_cuda, shapes, *more)
        is_async = getattr(opts, "asyncOp", True)
        return calls.post(self._pending, self, call, inputs, outputs, result, is_async)

    def _peer(self, opts: Any) -> Peer:
        """`opts` is a position in the group, or a collective's options with their root."""
        root = getattr(opts, "rootRank", opts or 0)
        if not 0 <= root < len(self._ranks):
            raise ValueError(f"a group of {len(self._ranks)} has no rank {root}")
        return Peer(root, self._ranks[root])

    def _one_each(
        self, tensors: Any, own: torch.Tensor | None, *, same: bool = False
    ) -> list[torch.Tensor]:
        pieces = _inner(tensors)
        if len(pieces) != len(self._ranks):
            raise ValueError(
                f"a group of {len(self._ranks)} needs as many tensors, not {len(pieces)}"
            )
        for piece in pieces if same else [pieces[self._position]]:
            if own is not None and piece.numel() != own.numel():
                raise ValueError(f"{list(own.shape)} does not fit {list(piece.shape)} in the list")
        return pieces

    def _cut(self, whole: torch.Tensor, part: torch.Tensor) -> Tensors:
        if whole.numel() != part.numel() * len(self._ranks) or not whole.is_contiguous():
            raise ValueError(
                f"{list(whole.shape)} must be contiguous, "
                f"and {len(self._ranks)} times {list(part.shape)}"
            )
        return calls.plain(whole).detach().view(len(self._ranks), part.numel()).unbind()  # type: ignore[no-any-return]

    def _split(self, whole: torch.Tensor, sizes: Sequence[int] | None) -> Tensors:
        rows, count = len(whole), len(self._ranks)
        sizes = [int(size) for size in sizes] if sizes else [rows // count] * count
        if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
            raise ValueError(f"splits {sizes} do not share out {rows} rows among {count} ranks")
        return calls.plain(whole).detach().split(sizes)  # type: ignore[no-any-return]

    @_without_function_modes
    def allreduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:
        own = [_only(tensors)]
        name, inputs = _reduction(op if opts is None else opts, own)
        return self._call("all_reduce", calls.ALL_REDUCE, own, inputs, own, own, opts, name)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return _batch([self.allreduce(x, opts) for x in tensors], list(tensors))

    @_without_function_modes
    def reduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:
        own, root = [_only(tensors)], self._peer(opts)
        name, inputs = _reduction(op if isinstance(opts, int) else opts, own)
        outputs = own if root.position == self._position else []
        return self._call("reduce", calls.REDUCE, own, inputs, outputs, own, opts, name, root)

    @_without_function_modes
    def broadcast(self, tensors: Any, opts: Any = None, root: int = 0) -> Work:
        own, source = [_only(tensors)], self._peer(root if opts is None else opts)
        inputs, outputs = (own, []) if source.position == self._position else ([], own)
        return self._call("broadcast", calls.BROADCAST, own, inputs, outputs, own, opts, "", source)

    @_without_function_modes
    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own = _only(inputs)
        pieces = self._one_each(outputs, own)
        return self._call("all_gather", calls.GATHER, pieces, [own], pieces, pieces, opts)

    def allgather_coalesced(self, outputs: Any, inputs: Tensors, opts: Any = None) -> Work:
        works = [self.allgather([one[i] for one in outputs], x, opts) for i, x in enumerate(inputs)]
        return _batch(works, [piece for one in outputs for piece in one])

    @_without_function_modes
    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Work:
        pieces = self._cut(output, own)
        return self._call(
            "all_gather_into_tensor", calls.GATHER, [own], [own], pieces, [output], opts
        )

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return _batch([self.all_gather_single(*pair, opts) for pair in pairs], list(outputs))

    @_without_function_modes
    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own, root = [_only(inputs)], self._peer(opts)
        is_root = root.position == self._position
        pieces = self._one_each(outputs, own[0], same=True) if is_root else []
        return self._call("gather", calls.GATHER, own, own, pieces, pieces, opts, "", root)

    @_without_function_modes
    def gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Work:
        is_root = self._peer(opts).position == self._position
        work = self.gather(list(self._cut(output, own)) if is_root else [], own, opts)
        work.outputs = [output]
        return work

    @_without_function_modes
    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own, root = [_only(outputs)], self._peer(opts)
        is_root = root.position == self._position
        pieces = self._one_each(inputs, own[0], same=True) if is_root else []
        return self._call("scatter", calls.SCATTER, own, pieces, own, own, opts, "", root)

    @_without_function_modes
    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        own = [_only(outputs)]
        name, pieces = _reduction(opts, self._one_each(inputs, own[0]))
        return self._call(
            "reduce_scatter", calls.REDUCE_SCATTER, pieces, pieces, own, own, opts, name
        )

    @_without_function_modes
    def reduce_scatter_single(
        self, output: torch.Tensor, whole: torch.Tensor, opts: Any = None
    ) -> Work:
        name, (whole,) = _reduction(opts, [whole])
        own, pieces = [output], self._cut(whole.contiguous(), output)
        return self._call(
            "reduce_scatter_tensor", calls.REDUCE_SCATTER, own, pieces, own, own, opts, name
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return _batch([self.reduce_scatter_single(*pair, opts) for pair in pairs], list(outputs))

    @_without_function_modes
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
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
    ) -> Work:
        sent, received = self._split(whole, input_splits), self._split(output, output_splits)
        return self._call("all_to_all", calls.ALL_TO_ALL, sent, sent, received, [output], opts)

    @_without_function_modes
    def send(self, tensors: Any, destination: int, tag: int = 0) -> Work:
        own, peer = [_only(tensors)], self._peer(destination)
        self._pending.job.has_sent_messages = True
        return self._call("send", calls.SEND, own, own, [], own, None, "", peer, tag)

    @_without_function_modes
    def recv(self, tensors: Any, source: int | None, tag: int = 0) -> Work:
        own = [_only(tensors)]
        peer = None if source is None else self._peer(source)
        self._pending.job.has_sent_messages = True
        return self._call("recv", calls.RECEIVE, own, [], own, own, None, "", peer, tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    @_without_function_modes
    def barrier(self, opts: Any = None, timeout: Any = None) -> Work:
        # NCCL's waits for the GPU too, and scripts time their steps by that.
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        call = calls.plan("barrier", calls.BARRIER, torch.uint8, False, ())
        return calls.post(self._pending, self, call, [], [], [], getattr(opts, "asyncOp", True))

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        work = self.barrier()
        work.timeout_seconds = timeout.total_seconds() if timeout else work.timeout_seconds
        work.wait()

    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    gather_into_tensor = gather_single

    def _begin_batch(self, device: Any) -> None:
        pass

    def _end_batch(self, device: Any) -> Work:
        work = Work(self._pending, [])
        work.after = [one for one in list(self._pending.works.values()) if one.group is self]
        return work

    def shutdown(self) -> None:
        self._pending.drain(lambda work: work.group is self and not work.is_receive)

    # What a group would otherwise ask of its Backend objects. It has none, so that whatever is not
    # served here raises.

    supports_coalescing = supports_splitting = False

    @property
    def _devices_once_registered(self) -> tuple[torch.device, ...]:
        # While it is being made, PyTorch 2.16 would attach a flight recorder to each one's Backend.
        return _DEVICES if self in _torch_internals.process_groups() else ()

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
